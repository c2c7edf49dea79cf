//! Keeps secrets out of storage. A secret shows by its own shape ([`shapes`]) or by what it is called ([`named`]).
//!
//! Masking errs toward hiding, since a leak cannot be taken back. Refusing a Skill errs the other way.

mod named;
mod personal;
mod shapes;

use std::{borrow::Cow, collections::BTreeMap, mem, ops::Range};

pub use personal::Personal;
use tianwen_proto::{
    limits::TEXT_BYTES,
    v1::{Item, Transcript, item::Content},
};

use crate::re;

pub const MASK: &str = "[masked]";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Secret {
    /// Counted from 1.
    pub line: usize,
    /// Such as `private key`.
    pub kind: &'static str,
}

struct Hit {
    range: Range<usize>,
    kind: &'static str,
    /// Its shape alone says that it is a secret.
    shaped: bool,
}

fn hits(text: &str) -> Vec<Hit> {
    let mut hits = Vec::new();
    // Most fields are empty or an id. Counting takes no branch, which random digits would defeat.
    if text.len() <= 64 && text.bytes().filter(|byte| byte.is_ascii_hexdigit() | (*byte == b'-')).count() == text.len()
    {
        return hits;
    }
    shapes::find(text, &mut hits);
    // A lone name, such as an attribute's, has no value after it.
    if !text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte)) {
        named::find(text, &mut hits);
    }
    hits.sort_by_key(|hit| hit.range.start);
    hits
}

/// Replaces each secret with `[masked]`. Masking the result again changes nothing.
pub fn text(text: &str) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(text);
    // A mask changes the surroundings of its neighbours, which can make one of them recognisable.
    for _ in 0..4 {
        let hits = hits(&text);
        if hits.is_empty() {
            break;
        }
        let (mut masked, mut done) = (String::with_capacity(text.len()), 0);
        for Hit { range, .. } in hits {
            if range.start >= done {
                masked.extend([&text[done..range.start], MASK]);
            }
            done = done.max(range.end);
        }
        text = Cow::Owned(masked + &text[done..]);
    }
    text
}

/// The first thing that is almost surely a real secret, and no stand-in for one.
pub fn find(text: &str) -> Option<Secret> {
    let stand_in = re!(r"(?i)xxxx|\.\.\.|your|example|sample|placeholder|dummy|redacted|change.?me|pass(word)?\d*$");
    let hit = hits(text).into_iter().find(|hit| {
        let value = &text[hit.range.clone()];
        let classes = [u8::is_ascii_digit, u8::is_ascii_lowercase, u8::is_ascii_uppercase];
        let mixed = classes.iter().filter(|class| value.as_bytes().iter().any(class)).count() >= 2;
        let random = value.len() >= 20 && re!(r"[0-9][A-Za-z]+[0-9]+[A-Za-z]").is_match(value);
        hit.kind == shapes::PRIVATE_KEY || (!stand_in.is_match(value) && if hit.shaped { mixed } else { random })
    })?;
    Some(Secret { line: text[..hit.range.start].matches('\n').count() + 1, kind: hit.kind })
}

/// Masks every text, attribute and name, and leaves out the middle of any that is too long to store. Ids and the scope
/// must stay distinct, so they are left to the receiver.
pub fn transcript(transcript: &mut Transcript) {
    let Transcript { directory, outcome_check, outcome_problem, outcome_detail, .. } = transcript;
    clean([directory, outcome_check, outcome_problem, outcome_detail]);
    clean_attributes(&mut transcript.attributes);
    transcript.items.iter_mut().for_each(item);
}

pub(crate) fn item(item: &mut Item) {
    clean([&mut item.place]);
    clean(item.usage.as_mut().map(|usage| &mut usage.model));
    match &mut item.content {
        Some(Content::Message(message)) => clean([&mut message.text]),
        Some(Content::ToolCall(call)) => {
            clean([&mut call.tool]);
            clean(&mut call.arguments);
            clean(call.result.as_mut().map(|result| &mut result.text));
        }
        Some(Content::SkillUse(skill)) => clean([&mut skill.name, &mut skill.version, &mut skill.text]),
        Some(Content::Step(step)) => {
            clean([&mut step.name, &mut step.input, &mut step.output, &mut step.error]);
            clean_attributes(&mut step.attributes);
        }
        None => {}
    }
}

fn clean<'a>(fields: impl IntoIterator<Item = &'a mut String>) {
    for field in fields {
        if let Cow::Owned(masked) = text(field) {
            *field = masked;
        }
        shorten(field);
    }
}

fn clean_attributes(attributes: &mut BTreeMap<String, String>) {
    for (mut key, mut value) in mem::take(attributes) {
        if named::is_secret_attribute(&key, &value) {
            value = MASK.to_owned();
        }
        clean([&mut key, &mut value]);
        attributes.insert(key, value);
    }
}

fn shorten(text: &mut String) {
    /// Leaves room for the note.
    const KEPT: usize = TEXT_BYTES / 2 - 32;
    if text.len() > TEXT_BYTES {
        let (head, tail) = (text.floor_char_boundary(KEPT), text.ceil_char_boundary(text.len() - KEPT));
        *text = format!("{}\n[{} bytes left out]\n{}", &text[..head], tail - head, &text[tail..]);
    }
}
