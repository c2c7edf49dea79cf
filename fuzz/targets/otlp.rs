//! Any body of an OTLP request, as either signal in either encoding.
#![no_main]

use std::convert::identity;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use tianwen_transcript::otlp::{Signal, from_json, from_protobuf};

fuzz_target!(|body: &[u8]| {
    for signal in [Signal::Traces, Signal::Logs] {
        for mapped in [from_protobuf, from_json].into_iter().flat_map(|read| read(signal, body.to_vec().into(), identity)) {
            assert_eq!(mapped.transcripts.len(), mapped.arrivals.len());
            mapped.transcripts.into_iter().for_each(tianwen_fuzz::take_in);
        }
    }
});

fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    tianwen_fuzz::mutate_json(data, size, most, seed)
});
