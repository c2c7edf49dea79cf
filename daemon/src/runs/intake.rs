//! The one way in for what an agent did. Masking, hashing and compression need no state, so they are done here,
//! before the writer's turn and on any core.

use std::borrow::Cow;

use prost::Message;
use tianwen_ledger as ledger;
use tianwen_proto::text::{hex, squeeze};
use tianwen_proto::v1::{
    Body, Failure, FailureClass, File, Item, Mark, RunResult, SkillFiles, SkillUsed, SkillVersion, Source, Transcript,
    Usage, item::Content,
};
use tianwen_proto::{Context, Problem, Result};
use tianwen_transcript::{failure, mask, price};

use crate::{
    engine::{Engine, Keys, pack},
    ids::{self, tame_name},
};

/// A masked transcript, with what the envelope will say of each item.
pub struct Intake {
    /// Without its items. Only the packed body has those, so that their many small parts are freed where they were made.
    pub transcript: Transcript,
    pub facts: Vec<ItemFacts>,
    pub landmarks: Vec<u64>,
    /// The body as it is stored if every item turns out to be new.
    pub packed: ledger::Body,
}

pub struct ItemFacts {
    pub has_id: bool,
    pub time_us: i64,
    pub mark: Mark,
    pub failure: Option<Failure>,
    pub skill: Option<SkillUsed>,
}

impl Intake {
    pub fn new(engine: &Engine, mut transcript: Transcript) -> Self {
        let keys = &engine.keys;
        mask::transcript(&mut transcript);
        let Transcript { run_id, scope, source, parent, items, .. } = &mut transcript;
        let sources = source.iter_mut().chain(parent).flat_map(|source| [&mut source.runtime, &mut source.session]);
        let ids = items.iter_mut().flat_map(|item| [&mut item.id, &mut item.parent_id]);
        [run_id, scope].into_iter().chain(sources).chain(ids).for_each(|name| conceal(keys, name));
        engine.mask_personal(&mut transcript);
        let landmarks = transcript.landmarks.drain(..).map(|landmark| keys.fingerprint(&landmark)).collect();
        let facts = transcript.items.iter().map(|item| facts(keys, item)).collect();
        let body = Body { transcript: Some(transcript), ..Body::default() };
        let packed = pack(&body);
        Self {
            transcript: Transcript { items: vec![], ..body.transcript.unwrap_or_default() },
            facts,
            landmarks,
            packed,
        }
    }
}

/// The body with only those items for which `is_kept` is true.
pub fn thinned(packed: ledger::Body, is_kept: &[bool]) -> Result<ledger::Body> {
    if !is_kept.contains(&false) {
        return Ok(packed);
    }
    let content = packed.content().ok_or_else(|| Problem::broken("a body cannot be unpacked"))?;
    let (mut body, mut is_kept) = (Body::decode(content.as_slice()).or_broken("a packed body")?, is_kept.iter());
    body.transcript.iter_mut().for_each(|transcript| transcript.items.retain(|_| is_kept.next() == Some(&true)));
    Ok(pack(&body))
}

/// Masks an id or a name in such a way that different ones stay different.
pub fn conceal(keys: &Keys, name: &mut String) {
    if let Cow::Owned(masked) = mask::text(name) {
        *name = format!("{masked} {}", hex(&keys.digest(&[name.as_bytes()])));
    }
}

fn facts(keys: &Keys, item: &Item) -> ItemFacts {
    let usage = item.usage.as_ref().filter(|usage| usage.input_tokens > 0 || usage.output_tokens > 0);
    let mut mark = Mark {
        id: keys.fingerprint(&item.id),
        parent: if item.parent_id.is_empty() { 0 } else { keys.fingerprint(&item.parent_id) },
        usage: usage.map(|usage| Usage {
            model: tame_name(&usage.model),
            cost_micro_usd: price(usage, item.time_us),
            ..*usage
        }),
        ..Mark::default()
    };
    let mut skill = None;
    match &item.content {
        Some(Content::ToolCall(call)) => {
            (mark.tool, mark.inferred) = (tame_name(&call.tool), call.inferred);
            mark.arguments_digest = call.arguments.iter().flat_map(|text| keys.digest(&[text.as_bytes()])).collect();
            mark.result_digest = call.result.iter().flat_map(|result| keys.digest(&[result.text.as_bytes()])).collect();
            mark.is_error = call.result.as_ref().is_some_and(|result| result.is_error);
        }
        // The commands of `tianwen connect` come as Skills, and must not get the blame for what follows them.
        Some(Content::SkillUse(used)) if !["tianwen-goal", "tianwen-feedback"].contains(&used.name.as_str()) => {
            // Some runtimes pass the whole file on, and others only what follows its front matter.
            let file = SkillFiles { files: vec![File { content: used.text.clone().into(), ..File::default() }] };
            skill = Some(SkillUsed {
                skill: Some(SkillVersion { name: tame_name(&used.name), version: tame_name(&used.version) }),
                instructions: instructions_digest(keys, file.instructions()),
                time_us: item.time_us,
            });
        }
        _ => {}
    }
    let failure = failure::of_item(item)
        .map(|found| Failure { time_us: item.time_us, ..failure(keys, found.class, found.source, found.text) });
    ItemFacts { has_id: !item.id.is_empty(), time_us: item.time_us, mark, failure, skill }
}

pub fn failure(keys: &Keys, class: FailureClass, source: &str, text: &str) -> Failure {
    Failure {
        class: class.into(),
        fingerprint: keys.fingerprint(&failure::pattern(source, text)),
        ..Failure::default()
    }
}

/// Runtimes pass a Skill on with their own spacing, so that does not count.
pub fn instructions_digest(keys: &Keys, text: &str) -> u64 {
    let words = squeeze(text);
    if words.is_empty() { 0 } else { keys.fingerprint(&words) }
}

pub fn run_id(keys: &Keys, source: &Source) -> String {
    ids::derive("run", &[keys.digest(&[source.runtime.as_bytes(), source.session.as_bytes()])])
}

pub fn masked(mut result: RunResult) -> RunResult {
    for text in [&mut result.check, &mut result.problem, &mut result.detail] {
        *text = mask::text(text).into_owned();
    }
    result
}
