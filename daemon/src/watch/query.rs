//! Where the watch on a Skill stands.

use tianwen_ledger::index::{Key, Order, View};
use tianwen_proto::{
    Result,
    v1::{EvidenceClass, Grounds, Move, Outcome, Pointer, Purpose, SkillRef, Watch, WatchCount, WatchState},
};

use super::{
    grounds,
    roster::{Lot, MOST_DRAWN, MOST_PAIRS, Roster},
    rules,
    view::{EXCUSED, WATCHES, under_way},
};
use crate::{
    ids::skill_key,
    learning::view::{CANDIDATES, CASES},
    release::{
        self,
        view::{MOVES, RELEASES, move_at},
    },
    runs::view::{BY_VERSION, RUNS},
};

/// The release of the active version, and then of each that it is built on.
fn releases(view: &View, skill: &SkillRef) -> impl Iterator<Item = Move> {
    let standing = view.get(&RELEASES, skill_key(skill)).unwrap_or_default().standing;
    standing.into_iter().rev().map(move |revision| move_at(view, skill, revision))
}

/// Where a Rollback would lead.
pub fn parent_version(view: &View, skill: &SkillRef) -> Option<String> {
    releases(view, skill).nth(1).map(|release| release.to().version)
}

pub fn watch(view: &View, skill: &SkillRef, now: i64) -> Result<Watch> {
    let pointer = release::view::pointer(view, skill)?;
    if pointer.version.is_empty() {
        return Ok(Watch { pointer: Some(pointer), ..Watch::default() });
    }
    let rolled_back = !move_at(view, skill, pointer.revision).canary_id.is_empty();
    let watched = view.get(&WATCHES, skill_key(skill)).filter(|one| rolled_back || one.revision == pointer.revision);
    let rolled_back = rolled_back && watched.as_ref().is_some_and(|one| one.revision < pointer.revision);
    let (parent_version, canary) = (parent_version(view, skill), under_way(view, &pointer));
    let (state, count) = match (&canary, &watched, &parent_version) {
        (Some((canary, _)), ..) => rules::stands(view, canary, now),
        (_, Some(watched), _) => (watched.state, watched.count),
        (.., Some(parent)) => against_the_past(view, &pointer, parent),
        _ => Default::default(),
    };
    let lost_grounds: Vec<_> = releases(view, skill).filter_map(|release| lost(view, &release)).collect();
    Ok(Watch {
        proposes_rollback: (state == WatchState::Worse && !rolled_back) || !lost_grounds.is_empty(),
        may_roll_back: canary.is_some() && rules::authorization(view, skill, now).is_some(),
        pointer: Some(pointer),
        parent_version: parent_version.unwrap_or_default(),
        canary: watched.and_then(|watched| watched.canary),
        state: state.into(),
        count: Some(count),
        lost_grounds,
        rolled_back,
    })
}

fn lost(view: &View, release: &Move) -> Option<Grounds> {
    let case_id = view.get(&CANDIDATES, &release.candidate_id)?.case_id;
    let grounds = grounds::of(view, view.get(&CASES, &case_id)?);
    (grounds.lost && view.get(&EXCUSED, &case_id).is_none())
        .then(|| Grounds { released: Some(release.to()), ..grounds })
}

/// Pairs the version's first Runs since the last move with its parent's last ones before that.
fn against_the_past(view: &View, pointer: &Pointer, parent: &str) -> (WatchState, WatchCount) {
    let mut moved = vec![];
    view.get(&MOVES, ((&pointer.scope, &pointer.name), pointer.revision)).unwrap_or_default().time_us.write(&mut moved);
    let outcomes = |version: &str, order| -> Vec<Outcome> {
        let runs = view.scan_after(&BY_VERSION, version, order, &moved).filter_map(|(_, id)| view.get(&RUNS, id));
        let real = runs.filter(|run| run.binding.purpose() == Purpose::Ordinary).take(MOST_DRAWN).filter(|run| {
            run.binding.scope == pointer.scope
                && run.binding.evidence_class() != EvidenceClass::Scripted
                && run.version_of(&pointer.name).version == version
        });
        let recorded = real.filter_map(|run| run.outcome).filter(|(_, recorded)| !recorded.claimed);
        let outcomes = recorded.map(|(_, recorded)| recorded.outcome());
        outcomes.filter(|outcome| *outcome != Outcome::Inconclusive).take(MOST_PAIRS as usize).collect()
    };
    let mut roster = Roster::default();
    let pairs = outcomes(&pointer.version, Order::Ascending).into_iter().zip(outcomes(parent, Order::Descending));
    for (pair, (new, old)) in (0..).zip(pairs) {
        roster.settle(Lot { pair: Some(pair), gets_parent: false }, new);
        roster.settle(Lot { pair: Some(pair), gets_parent: true }, old);
    }
    roster.count(0)
}
