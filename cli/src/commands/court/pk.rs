use serde_json::json;
use tianwen_proto::{Problem, v1::WorkflowStatus};
use tianwen_runner::project::PERSON_JUDGE;

use super::sitting::{self, Flags};
use crate::{Answer, context::Context};

/// Each two entrants are judged twice.
const MOST_ENTRANTS: usize = 6;

/// Have roles compete on one task, each in its own copy of the project
#[derive(clap::Args)]
#[command(
    override_usage = "tianwen pk [OPTIONS] <ROLE> <ROLE>... <TASK>",
    after_help = "Examples:\n  tianwen pk bingbu gongbu \"Write a stable merge sort\"\n  \
        tianwen pk --judge person --check \"cargo test\" 兵部 工部 \"Speed up the parser\""
)]
pub struct Args {
    /// Two or more roles, and then the task
    #[arg(required = true, num_args = 3.., value_name = "WORDS")]
    words: Vec<String>,
    /// A role, or `person` to pick the winner yourself [default: the regime's reviewer]
    #[arg(long, value_name = "ROLE")]
    judge: Option<String>,
    /// A line of shell, run in each copy. Whoever passes it beats whoever does not
    #[arg(long, value_name = "CMD")]
    check: Option<String>,
    #[command(flatten)]
    flags: Flags,
}

impl Args {
    pub async fn run(mut self, context: &Context) -> Answer {
        let (library, regime) = sitting::regime(context, self.flags.regime.as_deref())?;
        let (task, mut entrants) = (self.words.pop().unwrap_or_default(), vec![]);
        for typed in &self.words {
            let id = &library.role(&regime, typed)?.id;
            if entrants.contains(&id) || entrants.len() == MOST_ENTRANTS {
                return Err(Problem::input(format!("a contest is between 2 to {MOST_ENTRANTS} different roles")));
            }
            entrants.push(id);
        }
        let judge = match self.judge.as_deref() {
            Some(PERSON_JUDGE | "me" | "user") => PERSON_JUDGE,
            named => &library.seat(&regime, named.unwrap_or("reviewer"))?.id,
        };
        if entrants.iter().any(|entrant| *entrant == judge) {
            return Err(
                Problem::input(format!("{judge} cannot judge its own answer")).hint("name another with --judge")
            );
        }
        let inputs = json!({ "entrants": entrants, "judge": judge, "check": self.check });
        let rest = sitting::start(context, &self.flags, Some("pk"), &task, inputs).await?;
        // A contest that was held to its end is a yes, whatever its checks said.
        let is_done = rest.record.status() == WorkflowStatus::Done;
        sitting::conclude(context, &self.flags, rest).map(|_| is_done)
    }
}
