use serde::{Deserialize, Serialize};
use tianwen_ledger::index::{Table, View};
use tianwen_proto::v1::{Allotment, Canary, Pointer, WatchCount, WatchState, event::Fact};

use super::roster::{Lot, Roster};
use crate::{runs::view::RUNS, state::At};

/// The newest, by Skill.
pub const WATCHES: Table<Watched> = Table::new(100);
/// By canary.
pub const ROSTERS: Table<Roster> = Table::new(101);
/// The Runs whose feedback was ever retracted.
pub const RETRACTED: Table<()> = Table::new(102);
/// The Cases whose lost grounds an owner has accepted.
pub const EXCUSED: Table<()> = Table::new(103);

#[derive(Default, Serialize, Deserialize)]
pub struct Watched {
    pub revision: u64,
    pub canary: Option<Canary>,
    pub state: WatchState,
    /// When it came to that state.
    pub count: WatchCount,
}

/// The canary that divides the Runs at this pointer, if one does.
pub fn under_way(view: &View, pointer: &Pointer) -> Option<(Canary, WatchState)> {
    let Watched { revision, canary, state, .. } = view.get(&WATCHES, (&pointer.scope, &pointer.name))?;
    let is_over = revision != pointer.revision || matches!(state, WatchState::Cleared | WatchState::Kept);
    Some((canary.filter(|_| !is_over)?, state))
}

pub fn apply(view: &mut View, fact: &Fact, at: At) {
    match fact {
        Fact::CanaryStarted(canary) => {
            let Pointer { scope, name, revision, .. } = canary.pointer.clone().unwrap_or_default();
            let (canary, state) = (Some(canary.clone()), WatchState::Watching);
            view.put(&WATCHES, (scope, name), &Watched { revision, canary, state, ..Watched::default() });
        }
        Fact::WatchChanged(changed) => {
            let Pointer { scope, name, revision, .. } = changed.pointer.clone().unwrap_or_default();
            view.update(&WATCHES, (scope, name), |watched| {
                let canary = watched.canary.take().filter(|_| watched.revision == revision);
                *watched =
                    Watched { revision, canary, state: changed.state(), count: changed.count.unwrap_or_default() };
            });
            changed.excused_case_ids.iter().for_each(|id| view.put(&EXCUSED, id, &()));
        }
        Fact::RunBound(bound) => {
            let allotments = bound.binding.iter().flat_map(|binding| &binding.allotments);
            seat(view, allotments, |roster, lot| roster.bind(lot, at.time_us));
        }
        // A claim moves no pointer, so to the watch it is no Outcome.
        Fact::OutcomeRecorded(recorded) if !recorded.claimed => {
            let allotments = view.get(&RUNS, &recorded.run_id).unwrap_or_default().binding.allotments;
            seat(view, &allotments, |roster, lot| roster.settle(lot, recorded.outcome()));
        }
        Fact::FeedbackRetracted(retracted) => view.put(&RETRACTED, &retracted.run_id, &()),
        _ => {}
    }
}

fn seat<'a>(view: &mut View, allotments: impl IntoIterator<Item = &'a Allotment>, enter: impl Fn(&mut Roster, Lot)) {
    for Allotment { canary_id, pair, gets_parent, .. } in allotments.into_iter().filter(|one| one.pair.is_some()) {
        view.update(&ROSTERS, canary_id, |roster| enter(roster, Lot { pair: *pair, gets_parent: *gets_parent }));
    }
}
