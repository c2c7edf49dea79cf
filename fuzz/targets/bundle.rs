//! Any file as a bundle, and its events again under a good signature, as a dishonest owner could give them.
#![no_main]

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use serde_json::Value;
use tianwen_daemon::bundle;
use tianwen_ledger::proof::{
    Checkpoint, Signer,
    merkle::{leaf, sha256},
};
use tianwen_proto::{
    text::hex,
    v1::{Bundle, Inclusion, SignedCheckpoint},
};

fuzz_target!(|bytes: &[u8]| {
    _ = bundle::check(bytes, None);
    if let Some(forged) = forge(bytes) {
        let failure = bundle::check(bundle::write(&forged).as_bytes(), None).unwrap_or_default().failure;
        assert!(!failure.contains("checkpoint is not what"), "the forgery does not reach the rules");
    }
});

// A bundle has one event on each line. Most mutations move such a line, or change the facts within it.
fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    let mut lines: Vec<_> = data[..size].split(|byte| *byte == b'\n').map(<[u8]>::to_vec).collect();
    let [kind, one, other] = tianwen_fuzz::dice(seed);
    let (one, other) = (one % lines.len(), other % lines.len());
    match (kind % 10, envelope(&lines[one])) {
        (0, _) | (_, None) => return tianwen_fuzz::mutate_json(data, size, most, seed),
        (1, _) => lines.swap(one, other),
        (2, _) => _ = lines.remove(one),
        (3, _) => lines.insert(other, lines[one].clone()),
        (_, Some(envelope)) => {
            let mut facts = envelope.get(if envelope[20..24] == [0; 4] { 24 } else { 56 }..).unwrap_or(&[]).to_vec();
            let length = facts.len();
            facts.resize(length + 16, 0);
            let length = fuzzer_mutate(&mut facts, length, length + 16);
            let envelope = [&envelope[..16], &(length as u64).to_le_bytes(), &facts[..length]].concat();
            lines[one] = format!(r#"{{"sequence":1,"envelope":"{}","proof":[]}},"#, BASE64.encode(envelope)).into();
        }
    }
    let mutant = lines.join(&b'\n');
    let length = mutant.len().min(most).min(data.len());
    data[..length].copy_from_slice(&mutant[..length]);
    length
});

fn field(line: &[u8], name: &str) -> Option<String> {
    let value = std::str::from_utf8(line).ok()?.split_once(&format!("\"{name}\":"))?.1;
    serde_json::Deserializer::from_str(value).into_iter::<Value>().next()?.ok()?.as_str().map(str::to_owned)
}

fn envelope(line: &[u8]) -> Option<Vec<u8>> {
    BASE64.decode(field(line, "envelope")?).ok().filter(|envelope| envelope.len() >= 24)
}

/// A ledger of just these events, and a bundle of all of it.
fn forge(bytes: &[u8]) -> Option<Bundle> {
    let lines = || bytes.split(|byte| *byte == b'\n');
    let statement = lines().find_map(|line| field(line, "statement"))?;
    let event = |(sequence, envelope): (u64, Vec<u8>)| Inclusion {
        sequence,
        envelope: [&sequence.to_le_bytes(), &envelope[8..]].concat(),
        proof: vec![],
    };
    let mut events: Vec<_> = (1..).zip(lines().filter_map(envelope)).map(event).collect();
    let mut level: Vec<_> = events.iter().map(|event| leaf(&event.envelope)).collect();
    let digest = hex(&sha256(&[level.as_flattened()]));
    for height in 0..events.len().next_power_of_two().ilog2() {
        for (index, event) in events.iter_mut().enumerate() {
            event.proof.extend(level.get(index >> height ^ 1).map(Vec::from));
        }
        level =
            level.chunks(2).map(|pair| pair.get(1).map_or(pair[0], |right| sha256(&[&[1], &pair[0], right]))).collect();
    }
    let (signer, size) = (Signer::derive(b"forger", &[0; 32]), events.len() as u64);
    let note =
        signer.sign(&Checkpoint { origin: signer.verifier.name.clone(), size, root: *level.first()? }.to_string());
    let subject: String = statement.split_inclusive('\n').take(4).collect();
    let statement = signer.sign(&format!("{subject}{size}\n{digest}\n"));
    let checkpoint = Some(SignedCheckpoint { note, key: signer.verifier.to_string(), ..Default::default() });
    Some(Bundle { checkpoint, statement, events })
}
