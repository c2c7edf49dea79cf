//! A bundle as a file: JSON with one event on each line, and bytes in base64.

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use serde::Deserialize;
use serde_json::json;
use tianwen_proto::{
    Problem, Result,
    v1::{Bundle, Inclusion, SignedCheckpoint},
};

use super::failed;

const FORMAT: u32 = 1;
const MARK: &str = "\"tianwen_bundle\"";

#[derive(Deserialize)]
struct Format {
    tianwen_bundle: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    tianwen_bundle: u32,
    key: String,
    checkpoint: String,
    statement: String,
    events: Vec<Event>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Event {
    sequence: u64,
    envelope: String,
    proof: Vec<String>,
}

pub fn write(bundle: &Bundle) -> String {
    let SignedCheckpoint { note, key, .. } = bundle.checkpoint.clone().unwrap_or_default();
    let line = |Inclusion { sequence, envelope, proof }: &Inclusion| {
        let proof: Vec<_> = proof.iter().map(|hash| BASE64.encode(hash)).collect();
        json!({ "sequence": sequence, "envelope": BASE64.encode(envelope), "proof": proof }).to_string()
    };
    let [key, note, statement] = [&key, &note, &bundle.statement].map(|text| json!(text));
    let events = bundle.events.iter().map(line).collect::<Vec<_>>().join(",\n");
    format!(
        "{{{MARK}:{FORMAT},\n\"key\":{key},\n\"checkpoint\":{note},\n\"statement\":{statement},\n\"events\":[\n{events}\n]}}\n"
    )
}

pub fn read(content: &[u8]) -> Result<Bundle> {
    let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content);
    if !content.windows(MARK.len()).any(|window| window == MARK.as_bytes()) {
        return Err(Problem::input("this is no bundle").hint("write one: tianwen audit bundle NAME --out FILE"));
    }
    let file = serde_json::from_slice::<File>(content);
    let format = file.as_ref().map(|file| file.tianwen_bundle);
    let format = format.or_else(|_| serde_json::from_slice::<Format>(content).map(|found| found.tianwen_bundle));
    if let Some(other) = format.ok().filter(|format| *format != FORMAT) {
        return Err(Problem::input(format!("this bundle has format {other}, and this release reads format {FORMAT}"))
            .hint("upgrade tianwen"));
    }
    let file = file.map_err(|error| failed(format!("it is damaged: {error}")))?;
    let event = |Event { sequence, envelope, proof }| {
        let bytes = |text: String| BASE64.decode(text).map_err(|_| failed(format!("event {sequence} is damaged")));
        Ok(Inclusion {
            sequence,
            envelope: bytes(envelope)?,
            proof: proof.into_iter().map(bytes).collect::<Result<_>>()?,
        })
    };
    Ok(Bundle {
        checkpoint: Some(SignedCheckpoint { note: file.checkpoint, key: file.key, ..SignedCheckpoint::default() }),
        statement: file.statement,
        events: file.events.into_iter().map(event).collect::<Result<_>>()?,
    })
}
