//! How a release has done on real work, and what is left of its grounds.

use tianwen_daemon::roster::{MOST_PAIRS, THRESHOLD};
use tianwen_proto::{
    text::{count, short},
    v1::{Grounds, Watch, WatchCount, WatchState},
};

use super::{some, version};

pub fn tally(WatchCount { pairs, wins, losses, evidence, .. }: WatchCount) -> String {
    format!(
        "{wins} won and {losses} lost in {}; evidence {evidence:.2}, and {THRESHOLD} is worse",
        count(pairs, "pair")
    )
}

pub fn verdict(watch: &Watch) -> String {
    let parent = short(watch.canary.as_ref().map_or(&watch.parent_version, |canary| &canary.parent_version));
    match (watch.state(), &watch.canary) {
        (WatchState::Unspecified, _) => "there is no earlier version to compare it with".to_owned(),
        (WatchState::Kept, _) => "an owner ended the watch, and every Run gets this version".to_owned(),
        (WatchState::Watching, _) => format!("not found worse than {parent} so far, of up to {MOST_PAIRS} pairs"),
        (WatchState::Cleared, _) => format!("not found worse than {parent}; the watch is over"),
        (WatchState::Inconclusive, _) => "inconclusive: too few Runs were met or not met".to_owned(),
        (WatchState::Worse, Some(canary)) if watch.rolled_back => {
            format!(
                "the canary found {} worse, and rolled it back",
                version(&canary.pointer.clone().unwrap_or_default())
            )
        }
        (WatchState::Worse, Some(_)) => format!("the canary found it worse than {parent}"),
        (WatchState::Worse, None) => format!("it does worse than {parent} did, though the work may have changed since"),
    }
}

/// Why a Rollback is proposed, and the two ways to answer.
pub fn proposal(watch: &Watch) -> Option<String> {
    let pointer = watch.pointer.as_ref().filter(|_| watch.proposes_rollback)?;
    let why = match watch.lost_grounds.first().and_then(|grounds| grounds.released.as_ref()) {
        Some(released) if released.version == pointer.version => "all the feedback behind it was retracted".to_owned(),
        Some(released) => format!("it is built on {}, all of whose feedback was retracted", version(released)),
        None => verdict(watch),
    };
    Some(format!("{why}: tianwen rollback {0}, or tianwen watch {0} --keep", pointer.name))
}

/// The mark on what came of retracted feedback.
pub fn retraction(grounds: &Grounds) -> Option<String> {
    let runs: Vec<_> = grounds.retracted_run_ids.iter().map(|id| short(id)).collect();
    let left = if grounds.lost { ", which leaves it no grounds" } else { "" };
    let failing = count(grounds.failing_runs, "failing Run");
    (!runs.is_empty()).then(|| format!("the feedback on {} of its {failing} ({}){left}", runs.len(), some(&runs, 3)))
}
