use std::{collections::BTreeSet, time::Duration};

use chrono::Utc;
use tianwen_proto::{
    Problem,
    json::to_json,
    text::{count, short},
    v1::{EraseRequest, Erasure, Remnant, remnant::Kind},
};
use tianwen_runner::replay;

use crate::{
    Answer,
    context::Context,
    out::{self, Stream, labelled},
};

/// Remove the text of Runs from the disk for good, with all that was derived from it
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("what").required(true).multiple(true).args(["runs", "user", "attribute", "scope", "older_than"]),
    after_help = "Examples:\n  tianwen erase run-3f9a --yes\n  tianwen erase --user u-1042 --dry-run\n  \
        tianwen erase --scope support-bot --older-than 90d\n\nA Run must pass every filter that is given."
)]
pub struct Args {
    /// Ids of Runs, traces, Goals or conversations, instead of filters
    #[arg(conflicts_with_all = ["user", "attribute", "scope", "older_than"], value_parser = filled)]
    runs: Vec<String>,
    /// Runs with this value in `user.id`, or any other attribute under `user.` or `enduser.`
    #[arg(long, value_name = "ID", value_parser = filled)]
    user: Option<String>,
    /// Runs with this attribute
    #[arg(long, value_name = "KEY=VALUE", value_parser = attribute)]
    attribute: Option<(String, String)>,
    /// Runs of this scope. On its own, all of the scope's text
    #[arg(long, value_parser = filled)]
    scope: Option<String>,
    /// Runs in which nothing has happened for this long, such as 90d
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,
    /// Only say what would be erased
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

/// An unset variable in a script must not widen the erasure.
fn filled(typed: &str) -> Result<String, &'static str> {
    (!typed.trim().is_empty()).then(|| typed.to_owned()).ok_or("it is empty")
}

fn attribute(typed: &str) -> Result<(String, String), &'static str> {
    let (key, value) = typed.split_once('=').ok_or("write KEY=VALUE")?;
    Ok((filled(key)?, filled(value)?))
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let ago = |age: Duration| Utc::now().timestamp_micros() - i64::try_from(age.as_micros()).unwrap_or(i64::MAX);
        let request = EraseRequest {
            ids: self.runs,
            user: self.user.unwrap_or_default(),
            attributes: self.attribute.into_iter().collect(),
            scope: self.scope.unwrap_or_default(),
            before_us: self.older_than.map_or(0, ago),
            dry_run: self.dry_run || !self.yes,
            ..EraseRequest::default()
        };
        let client = context.client().await?;
        let mut erasure = client.erase(request.clone()).await?;
        if !self.yes && !self.dry_run && !is_empty(&erasure) {
            Stream::Err.line(&report(context, &erasure));
            if !out::confirm("This cannot be undone. Erase it?").await? {
                return Err(Problem::refused("not-confirmed", "nothing was erased").hint("to erase it, add --yes"));
            }
            erasure = client.erase(EraseRequest { dry_run: false, ..request }).await?;
        }
        context.print(|| to_json(&erasure), || report(context, &erasure));
        if !self.dry_run {
            for (path, tasks) in replay::remove_erased(&client, &context.project()?).await? {
                Stream::Err.line(&labelled("Removed", &format!("{} from {}", count(tasks, "task"), path.display())));
            }
        }
        Ok(true)
    }
}

fn is_empty(erasure: &Erasure) -> bool {
    erasure.runs == 0 && erasure.bodies == 0
}

fn report(context: &Context, erasure: &Erasure) -> String {
    if is_empty(erasure) {
        return "Nothing matches that still has text.".to_owned();
    }
    let noun = |noun: &str| match noun {
        "version" => "draft".to_owned(),
        "ticket" => "Ticket note".to_owned(),
        _ => noun[..1].to_uppercase() + &noun[1..],
    };
    let derived: Vec<_> = erasure.derived.iter().map(|(kind, number)| count(number, &noun(kind))).collect();
    let cancelled: Vec<_> = erasure.cancelled_goal_ids.iter().map(|id| short(id)).collect();
    let remnants: BTreeSet<_> = erasure.remnants.iter().map(|remnant| remains(context, remnant) + "\n").collect();
    let lines = [
        (if erasure.id.is_empty() { "Would erase" } else { "Erased" }, count(erasure.runs, "Run")),
        ("Derived", derived.join(", ")),
        ("Cancels", cancelled.join(", ")),
        ("Remains", remnants.into_iter().collect()),
        ("Not reached", "source logs, workspaces, exports, backups, and what was sent to a model".to_owned()),
        ("Recorded", short(&erasure.id).to_owned()),
    ];
    lines.iter().filter(|(_, text)| !text.is_empty()).map(|(label, text)| labelled(label, text) + "\n").collect()
}

fn remains(context: &Context, remnant: &Remnant) -> String {
    let (id, skill) = (short(&remnant.id), remnant.skill.clone().unwrap_or_default());
    let name = &skill.name;
    match remnant.kind() {
        Kind::VersionQuotes => format!("version {id} of {name} quotes it, as may the Runs that had that version"),
        Kind::VersionDerived => format!("version {id} of {name} was released, and may draw on it"),
        Kind::Suite => {
            let project = context.project().ok().filter(|project| project.scope == skill.scope);
            let suite = project.iter().filter_map(|project| project.skills.get(name)).flat_map(|skill| &skill.suite);
            let paths: Vec<_> = suite.map(|path| path.display().to_string()).collect();
            let place = if paths.is_empty() { format!("the suite file of {name}") } else { paths.join(" or ") };
            format!("{place} holds it: take it out, or the next `improve` stores it again")
        }
        Kind::Database => {
            "PostgreSQL's WAL and free space have it until they are reused, and a stopped daemon's copy until it starts"
                .to_owned()
        }
        Kind::GoalQuotes | Kind::Unspecified => format!("{id} quotes it: tianwen erase {id}"),
    }
}
