//! What the targets share.

use serde::de::IgnoredAny;
use tianwen_proto::v1::Transcript;
use tianwen_transcript::{failure, mask, price};

const ODD_VALUES: [&str; 18] = [
    "null",
    "true",
    "0",
    "-1",
    "0.5",
    "1e308",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "\"18446744073709551615\"",
    "\"\"",
    "\"é家😀\\u0000\\n\"",
    "\"9999-12-31T23:59:60Z\"",
    "\"0000-01-01T00:00:00+23:59\"",
    "[]",
    "[[null]]",
    "[{}]",
    "{}",
];

pub fn dice(seed: u32) -> [usize; 3] {
    let digest = blake3::hash(&seed.to_le_bytes());
    std::array::from_fn(|die| usize::from_le_bytes(digest.as_bytes().as_chunks().0[die]))
}

/// Changed bytes are rarely still JSON, so every other mutation swaps one whole value, for an odd one or for another
/// of the same text.
pub fn mutate_json(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let [kind, target, other] = dice(seed);
    let text = &data[..size];
    let value_near = |place: usize| {
        let place = place.checked_rem(size)?;
        let start = place + text[place..].windows(2).position(|pair| pair == b"\":")? + 2;
        let mut values = serde_json::Deserializer::from_slice(&text[start..]).into_iter::<IgnoredAny>();
        values.next()?.ok().map(|_| start..start + values.byte_offset())
    };
    let new = match kind % 4 {
        0 => Some(ODD_VALUES[other % ODD_VALUES.len()].as_bytes()),
        1 => value_near(other).map(|value| &text[value]),
        _ => None,
    };
    match new.zip(value_near(target)).map(|(new, old)| [&text[..old.start], new, &text[old.end..]].concat()) {
        Some(mutant) if mutant.len() <= max_size.min(data.len()) => {
            data[..mutant.len()].copy_from_slice(&mutant);
            mutant.len()
        }
        _ => libfuzzer_sys::fuzzer_mutate(data, size, max_size),
    }
}

/// What the daemon does to a transcript before its rules see it.
pub fn take_in(mut transcript: Transcript) {
    mask::transcript(&mut transcript);
    for item in &transcript.items {
        assert!(!item.id.is_empty(), "the daemon would refuse the whole transcript");
        item.usage.as_ref().and_then(|usage| price(usage, item.time_us));
        if let Some(found) = failure::of_item(item) {
            failure::pattern(found.source, found.text);
            failure::title(found.source, found.text);
        }
    }
}
