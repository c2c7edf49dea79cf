use std::{collections::BTreeSet, mem};

use tianwen_ledger::index::View;
use tianwen_proto::{
    Problem, Result,
    limits::TEXT_BYTES,
    memory::{RESOURCES, USER, normal, of_role},
    outline::is_id,
    text::excerpt,
    v1::{
        Body, ForgetRequest, MemoriesRetired, MemoriesUsed, Memory, MemoryType, Receipt, UseMemoriesRequest,
        event::Fact,
    },
};
use tianwen_transcript::mask;

use super::view::{MEMORIES, USES, under};
use crate::{
    engine::Tx,
    erasure::view::is_erased,
    ids::{check_name, made},
    runs::{self, view::RUNS},
};

const PER_ROLE: usize = 500;
const SHARED: usize = 200;
const HEAVIEST: u32 = 10;
const TAGS: usize = 32;

/// Refuses what cannot be an entry, and masks what can.
pub fn admit(scope: &str, memory: Memory) -> Result<Memory> {
    let is_a_roles = matches!(memory.r#type(), MemoryType::Skill | MemoryType::Lesson);
    if memory.r#type() == MemoryType::Unspecified || is_a_roles == memory.role.is_empty() {
        return Err(Problem::input("an entry needs a type, and a role exactly if it is a skill or a lesson"));
    }
    if memory.text.trim().is_empty() || memory.text.len() > TEXT_BYTES || memory.tags.len() > TAGS {
        return Err(Problem::input(format!("an entry has a text of up to {} KiB, and {TAGS} tags", TEXT_BYTES >> 10)));
    }
    if !(1..=HEAVIEST).contains(&memory.weight) {
        return Err(Problem::input(format!("a weight is from 1 to {HEAVIEST}, not {}", memory.weight)));
    }
    check_name(scope, "a scope")?;
    for part in [&memory.role, &memory.name].into_iter().filter(|part| !part.is_empty()) {
        check_name(part, "a part of a URI")?;
        if !part.chars().all(|letter| letter.is_alphanumeric() || "-_".contains(letter)) {
            return Err(Problem::input(format!("`{}` cannot be a part of a URI", excerpt(part, 40))));
        }
    }
    Ok(Memory {
        scope: scope.to_owned(),
        text: mask::text(memory.text.trim()).into_owned(),
        tags: memory.tags.iter().map(|tag| excerpt(&mask::text(tag), 80)).collect(),
        run_id: Some(memory.run_id.clone()).filter(|id| is_id(id)).unwrap_or_default(),
        tier: 0,
        full_tokens: 0,
        ..memory
    })
}

/// Each entry comes with the URI of one that it is like, if there is any.
pub fn remember(tx: &mut Tx, scope: &str, news: Vec<(Memory, Option<String>)>, restoring: bool) -> Result<Receipt> {
    let (mut roles, mut last) = (BTreeSet::new(), String::new());
    for (mut memory, like) in news {
        if is_erased(tx, &memory.run_id) {
            continue;
        }
        memory.id = tx.new_id("memory");
        match like.and_then(|uri| tx.get(&MEMORIES, (scope, uri))) {
            Some((old, _)) if restoring || request_of(tx, &old.run_id) == request_of(tx, &memory.run_id) => continue,
            // The newer words stand, since the little that differs may be what matters.
            Some((old, _)) => {
                let weight = (old.weight + 1).min(HEAVIEST);
                memory = Memory { name: old.name, weight, created_us: old.created_us, uses: old.uses, ..memory };
                memory.touched_us = tx.now;
            }
            None if restoring && memory.created_us > 0 => memory.touched_us = memory.touched_us.max(memory.created_us),
            None => (memory.created_us, memory.touched_us, memory.uses) = (tx.now, tx.now, 0),
        }
        // A backup adds to the tree, and overwrites nothing in it.
        let is_taken = restoring && !under(tx, scope, &(memory.folder() + &memory.name)).is_empty();
        if memory.name.is_empty() || is_taken {
            memory.name = memory.id[memory.id.len() - 10..].to_owned();
        }
        memory.uri = memory.folder() + &memory.name;
        let body = Body { text: mem::take(&mut memory.text), tags: mem::take(&mut memory.tags), ..Body::default() };
        roles.insert(memory.role.clone());
        last.clone_from(&memory.uri);
        tx.record_with(Fact::MemoryStored(memory), &body);
    }
    let uris = roles.iter().flat_map(|role| beyond_the_cap(tx, scope, role)).collect();
    retire(tx, scope, uris);
    made(&last)
}

/// The steps of one request all hear the same words, which were still said only once.
fn request_of(view: &View, run_id: &str) -> String {
    let goal_id = view.get(&RUNS, run_id).map(|run| run.binding.goal_id);
    goal_id.filter(|id| !id.is_empty()).unwrap_or(run_id.to_owned())
}

/// The least useful of a role's entries, or of the shared ones.
fn beyond_the_cap(view: &View, scope: &str, role: &str) -> Vec<String> {
    let (mut rows, cap) = match role {
        "" => ([under(view, scope, USER), under(view, scope, RESOURCES)].concat(), SHARED),
        role => (under(view, scope, &of_role(role)), PER_ROLE),
    };
    rows.sort_by_key(|(memory, body)| (memory.weight + memory.uses.min(HEAVIEST / 2), memory.touched_us, *body));
    rows.truncate(rows.len().saturating_sub(cap));
    rows.into_iter().map(|(memory, _)| memory.uri).collect()
}

pub fn forget(tx: &mut Tx, request: ForgetRequest) -> Result<Receipt> {
    let mut uris = BTreeSet::new();
    for typed in &request.uris {
        uris.extend(under(tx, &request.scope, &normal(typed)?).into_iter().map(|(memory, _)| memory.uri));
    }
    retire(tx, &request.scope, uris.into_iter().collect());
    made("")
}

fn retire(tx: &mut Tx, scope: &str, uris: Vec<String>) {
    if !uris.is_empty() {
        tx.record(Fact::MemoriesRetired(MemoriesRetired { scope: scope.to_owned(), uris }));
    }
}

pub fn count_use(tx: &mut Tx, request: UseMemoriesRequest) -> Result<Receipt> {
    let binding = runs::rules::find(tx, tx.keys, &request.run_id)?.binding;
    let (run_id, scope) = (binding.run_id, binding.scope);
    let is_new = |uri: &String| tx.get(&MEMORIES, (&scope, uri)).is_some() && tx.get(&USES, (&run_id, uri)).is_none();
    let uris: Vec<_> = BTreeSet::from_iter(request.uris).into_iter().filter(is_new).collect();
    if !uris.is_empty() {
        tx.record(Fact::MemoriesUsed(MemoriesUsed { run_id: run_id.clone(), scope, uris }));
    }
    made(&run_id)
}
