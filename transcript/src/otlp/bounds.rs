//! Refuses a request of too many parts before it is decoded. Two bytes on the wire can take hundreds in memory, so a
//! limit on bytes alone bounds little.

use std::ops::Range;

use prost::encoding::{WireType, decode_key, decode_varint};
use tianwen_proto::{Problem, Result};

/// Texts, attributes, values and events.
const PARTS: usize = 4_000_000;
/// What a resource, a scope or a span counts for.
const SPAN_PARTS: usize = 16;
const SPAN_DEPTH: usize = 2;
/// The decoder refuses whatever is nested this deep.
const DEPTH: usize = 128;

pub(super) fn check_protobuf(request: &[u8]) -> Result<()> {
    let parts_above = |floor| {
        let mut parts = 0;
        count(request, 0..floor, &mut parts);
        parts
    };
    // A part takes two bytes, so the insides of most requests' spans need no count.
    check(parts_above(SPAN_DEPTH + 1) + request.len() / 2).or_else(|_| check(parts_above(DEPTH)))
}

pub(super) fn check_json(request: &[u8]) -> Result<()> {
    check(2 * request.iter().filter(|byte| **byte == b'{').count())
}

fn check(parts: usize) -> Result<()> {
    if parts <= PARTS {
        return Ok(());
    }
    Err(Problem::input("the request has too many spans or attributes").reason("too-large").hint("send smaller batches"))
}

/// Needs no schema: a text that happens to read as a message only counts for a little more than it is.
fn count(mut bytes: &[u8], depths: Range<usize>, parts: &mut usize) -> Option<()> {
    while !bytes.is_empty() && *parts <= PARTS && !depths.is_empty() {
        let wire = decode_key(&mut bytes).ok()?.1;
        let length = match wire {
            WireType::Varint => decode_varint(&mut bytes).ok().map(|_| 0)?,
            WireType::LengthDelimited => usize::try_from(decode_varint(&mut bytes).ok()?).ok()?,
            WireType::SixtyFourBit => 8,
            WireType::ThirtyTwoBit => 4,
            WireType::StartGroup | WireType::EndGroup => 0,
        };
        let field = bytes.split_off(..length)?;
        if wire == WireType::LengthDelimited {
            *parts += if depths.start <= SPAN_DEPTH { SPAN_PARTS } else { 1 };
            count(field, depths.start + 1..depths.end, parts);
        }
    }
    Some(())
}
