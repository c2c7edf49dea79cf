//! Arms on other machines: `offer` is the side of `improve --workers`, and `member` that of `tianwen worker`.
//!
//! A worker has its own checkout of the project. An offer gives it names and digests, never a command, and it takes
//! the job only if what its own files declare has just those digests.

mod fixtures;
mod member;
mod offer;

use std::{collections::BTreeMap, time::Duration};

use futures::{Stream, stream};
pub use member::{Member, Tell};
pub(crate) use offer::Offerer;
use prost::Message;
use tianwen_proto::{Client, Fault, Problem, Result, Transport, v1::fleet_client::FleetClient};
use tonic::{Response, Status, Streaming};

use crate::{improve::Setup, runtime::Runtime};

const REOPEN_AFTER: Duration = Duration::from_millis(100);

/// The digests of all that an arm's result depends on, apart from the Skill's version.
fn parts(setup: &Setup) -> BTreeMap<String, String> {
    let package = setup.package();
    let tasks: Vec<_> = package.tasks.iter().flat_map(Message::encode_length_delimited_to_vec).collect();
    let parts = [
        ("tasks", blake3::hash(&tasks).to_string()),
        ("check files or fixtures", package.checks_digest),
        ("runtime", package.runtime_digest),
        ("model", package.model),
        ("judge", package.judge_digest),
        ("other runtime", setup.rival.iter().map(Runtime::digest).collect()),
    ];
    parts.into_iter().map(|(part, text)| (part.to_owned(), blake3::hash(text.as_bytes()).to_string())).collect()
}

/// The answers of a stream that is opened again wherever the active daemon is. It never ends, and an error is given
/// only once the client has lost patience or is refused.
fn following<'a, T: 'a>(
    client: &'a Client,
    open: &'a impl AsyncFn(FleetClient<Transport>) -> Result<Response<Streaming<T>>, Status>,
) -> impl Stream<Item = Result<T>> + 'a {
    stream::unfold(None, move |mut opened: Option<Streaming<T>>| async move {
        loop {
            let next = async {
                let mut stream = match opened.take() {
                    Some(stream) => stream,
                    None => {
                        let fleet = FleetClient::new(client.transport()).max_decoding_message_size(usize::MAX);
                        open(fleet).await?.into_inner()
                    }
                };
                Result::<_, Problem>::Ok((stream.message().await?, stream))
            };
            match next.await {
                Ok((Some(answer), stream)) => return Some((Ok(answer), Some(stream))),
                Err(problem) if problem.fault != Fault::Unavailable => return Some((Err(problem), None)),
                _ => tokio::time::sleep(REOPEN_AFTER).await,
            }
            if let Err(problem) = client.reach_active().await {
                return Some((Err(problem), None));
            }
        }
    })
}
