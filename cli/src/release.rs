//! A daemon outlives the program that started it, so after an upgrade the two differ.

use tianwen_proto::{Client, Problem, Result, VERSION, api_digest, v1::DaemonStatus};

use crate::{context::Context, out};

/// Refuses a daemon with other messages, which would ignore a filter or a limit that it does not know and answer all
/// the same. Another version with the same messages is worth only a warning.
pub async fn check(context: &Context, client: &Client) -> Result<DaemonStatus> {
    // Whatever keeps this call from an answer, the command's own call will say.
    let Ok(status) = client.get_status(()).await else { return Ok(DaemonStatus::default()) };
    match difference(context, &status) {
        Some(difference) if status.api != api_digest() => return Err(difference),
        Some(difference) => out::warn(&format!("{difference}; {}", difference.hint)),
        None => {}
    }
    Ok(status)
}

pub fn difference(context: &Context, status: &DaemonStatus) -> Option<Problem> {
    let message = match (status.version == VERSION, status.api == api_digest()) {
        (true, true) => return None,
        (true, false) => format!("the daemon is another build of tianwen {VERSION} than this command"),
        (false, _) => format!("the daemon is tianwen {}, and this command is {VERSION}", status.version),
    };
    let hint = match &context.remote {
        Some(address) => format!("install the same release here and at {address}"),
        None => "run `tianwen daemon stop`, and the next command starts its own version".to_owned(),
    };
    Some(Problem::broken(message).reason("version-mismatch").hint(hint))
}
