use serde_json::json;
use tianwen_court::dream::{self, Kind, Omen};
use tianwen_proto::{
    Problem, Result,
    text::{excerpt, short},
    v1::{Workflow, WorkflowStatus},
};

use super::history;
use crate::{Answer, context::Context, out};

/// Suggest what to do next, with the evidence
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen dream --deep\n  tianwen dream --act 1\n\nOnly --act calls a model.")]
pub struct Args {
    /// Also look for long files and debug prints
    #[arg(long)]
    deep: bool,
    /// Carry out the action with this number
    #[arg(long, value_name = "N")]
    act: Option<usize>,
    /// List them all, and not only the first few of each kind
    #[arg(long)]
    all: bool,
}

const SHOWN_OF_A_KIND: usize = 8;

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let mut omens = of_requests(context).await?;
        omens.extend(dream::scan(&context.project()?.root, self.deep));
        omens.sort_by_key(|omen| omen.kind);
        if let Some(number) = self.act {
            let omen = omens.get(number.wrapping_sub(1)).ok_or_else(|| {
                Problem::input(format!("there is no action {number}")).hint("see them: tianwen dream")
            })?;
            return match omen.action.as_str() {
                RESUME => context.flags.hand_over(&["resume", &omen.place]),
                _ => context.flags.hand_over(&["ask", "--", &omen.request()]),
            };
        }
        let is_shown = |(number, omen): &(usize, &Omen)| {
            self.all || number.checked_sub(SHOWN_OF_A_KIND + 1).is_none_or(|earlier| omens[earlier].kind != omen.kind)
        };
        let shown: Vec<_> = (1..).zip(&omens).filter(is_shown).collect();
        let row = |(number, omen): &(usize, &Omen)| {
            [number.to_string(), omen.action.clone(), omen.place.clone(), excerpt(&omen.evidence, 70)]
        };
        let table = || out::table(["#", "ACTION", "WHERE", "EVIDENCE"], shown.iter().map(row));
        context.print(
            || json!({ "actions": omens }),
            || match omens.len() - shown.len() {
                _ if omens.is_empty() => "Nothing calls for action.".to_owned(),
                0 => table(),
                more => format!("{}{more} more: --all", table()),
            },
        );
        Ok(true)
    }
}

const RESUME: &str = "Resume the request";

/// Those that failed or wait for a ruling, and were not asked again since.
async fn of_requests(context: &Context) -> Result<Vec<Omen>> {
    let mut requests = history::newest(context, "", history::USUAL).await?;
    let mut asked = std::collections::HashSet::new();
    requests.retain(|request| !request.named().dry_run && asked.insert(request.request.clone()));
    let omen = |request: &Workflow| {
        let (kind, action) = match request.status() {
            WorkflowStatus::Waiting | WorkflowStatus::Vetoed => (Kind::OpenDecision, RESUME),
            _ if request.is_unfinished() => (Kind::Failure, RESUME),
            WorkflowStatus::Done if request.has_failed() => (Kind::Failure, "Mend what failed its check"),
            _ => return None,
        };
        Some(Omen::new(kind, action, short(&request.goal_id), &request.request))
    };
    Ok(requests.iter().filter_map(omen).collect())
}
