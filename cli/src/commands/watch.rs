use std::time::Duration;

use tianwen_proto::{
    Client, Result,
    json::to_json,
    text::{count, short},
    v1::{CanaryTerms, KeepVersionRequest, SkillRef, StartCanaryRequest, Watch, WatchState},
};
use tianwen_runner::{
    folder::{Folder, State},
    project::Project,
};

use crate::{
    Answer,
    context::Context,
    out::{self, labelled},
    show::{self, watch},
};

/// See how the active version does on real work, or put it on a canary
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen watch triage\n  tianwen watch triage --canary 20\n\n\
    It exits 1 while a Rollback is proposed. To start a canary with each Promotion, write `canary = 20` in the Skill's \
    section of tianwen.toml.")]
pub struct Args {
    name: String,
    /// Give the active version only this share of new Runs, and the others its parent
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u32).range(1..=50))]
    canary: Option<u32>,
    /// How long a pair waits for an Outcome before it is left out [default: 1day]
    #[arg(long, value_name = "TIME", requires = "canary", value_parser = humantime::parse_duration)]
    patience: Option<Duration>,
    /// End the watch, decline what it proposes, and give every Run the active version
    #[arg(long, conflicts_with = "canary")]
    keep: bool,
    /// Why, for the ledger
    #[arg(long, requires = "keep")]
    reason: Option<String>,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let (skill, client) = (context.skill(&self.name)?, context.client().await?);
        let expected_revision = client.resolve_skill(&skill).await?.revision;
        if let Some(percent) = self.canary {
            let patience_seconds = self.patience.map_or(0, |time| time.as_secs().clamp(1, u32::MAX.into()) as u32);
            let (skill, terms) = (Some(skill.clone()), Some(CanaryTerms { percent, patience_seconds }));
            client.start_canary(StartCanaryRequest { skill, expected_revision, terms, ..Default::default() }).await?;
        } else if self.keep {
            let (skill, reason) = (Some(skill.clone()), self.reason.unwrap_or_default());
            client.keep_version(KeepVersionRequest { skill, expected_revision, reason, ..Default::default() }).await?;
        }
        let watch = client.get_watch(&skill).await?;
        context.print(|| to_json(&watch), || describe(&watch));
        Ok(!watch.proposes_rollback)
    }
}

fn describe(watch: &Watch) -> String {
    let (pointer, counted) = (watch.pointer.clone().unwrap_or_default(), watch.count.unwrap_or_default());
    let (name, state) = (&pointer.name, watch.state());
    let is_over =
        watch.rolled_back || matches!(state, WatchState::Unspecified | WatchState::Cleared | WatchState::Kept);
    let mut lines = vec![("Active", format!("{name} {}", show::version(&pointer))), ("Watch", watch::verdict(watch))];
    lines.extend((state != WatchState::Unspecified).then(|| ("Pairs", watch::tally(counted))));
    lines.extend(
        (counted.waiting > 0).then(|| ("Waiting", format!("{} for an Outcome", count(counted.waiting, "pair")))),
    );
    if counted.unscored + counted.parent_unscored > 0 {
        let (new, old) = (count(counted.unscored, "Run"), counted.parent_unscored);
        lines.push(("Left out", format!("{new} of the new version and {old} of its parent, inconclusive or overdue")));
    }
    lines.extend((!is_over).then(|| ("Canary", terms(watch))));
    lines.extend(watch::proposal(watch).map(|proposal| ("Proposed", proposal)));
    lines.iter().map(|(label, text)| labelled(label, text) + "\n").collect()
}

/// Who gets which version, and what happens if the new one is worse.
pub fn terms(watch: &Watch) -> String {
    let name = watch.pointer.as_ref().map_or("", |pointer| &pointer.name);
    let Some(canary) = &watch.canary else {
        return format!("none, so it can only propose a Rollback; to start one: tianwen watch {name} --canary 20");
    };
    let then = match watch.may_roll_back {
        true => "it rolls back by itself if the new version is worse".to_owned(),
        false => format!("to let it roll back by itself: tianwen authorization grant {name} --rollback-only"),
    };
    let (percent, parent) = (canary.terms.unwrap_or_default().percent, short(&canary.parent_version));
    format!("{percent}% of bound Runs get this version, and the others {parent}\n{then}")
}

/// After a Run: says what the watch has found, and makes the folder follow a canary's Rollback.
pub async fn heed(client: &Client, project: &Project, name: &str) -> Result<()> {
    let watch = client.get_watch(SkillRef::new(&project.scope, name)).await?;
    if let Some(proposal) = watch::proposal(&watch) {
        out::warn(&format!("{name}: {proposal}"));
    }
    if let Some(folder) = Folder::new(client, project, name).ok().filter(|_| watch.rolled_back)
        && matches!(folder.state().await?, State::Lagging)
    {
        folder.follow().await?;
        out::warn(&format!("{name}: {}", watch::verdict(&watch)));
    }
    Ok(())
}
