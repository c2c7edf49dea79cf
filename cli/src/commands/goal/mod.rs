//! `tianwen goal`: the arguments, and the commands that only speak to the daemon. `launch` starts and resumes work,
//! `attend` stays with it, and `view` draws it.

pub mod attend;
mod launch;
pub mod view;

pub use launch::{micro_usd, open_for_agent};
use serde_json::json;
use tianwen_proto::{
    Client, Problem, Result,
    goal::task_number,
    json::to_json,
    text::{Word, excerpt, short},
    v1::{
        AnswerQuestionRequest, CancelGoalRequest, Charter, Criterion, Feedback, GiveFeedbackRequest, GoalDetail,
        GuideGoalRequest, ListGoalsRequest, ListTasksRequest, Outcome, PauseGoalRequest, RedirectGoalRequest,
    },
};

use crate::{Answer, context::Context, out, show};

/// Work towards an objective for as long as it takes. A Planner writes the Tasks
#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    after_help = "Examples:\n  tianwen goal \"Port the parser to the new API\" --check \"cargo test\"\n  \
        tianwen goal \"Write the missing docs\" --detach --usd 5 --notify 'notify-send \"$TIANWEN_NOTICE\"'\n\n\
        While it runs in the foreground, a line that you type is guidance, and Ctrl-C pauses."
)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// What is to be achieved, in a sentence or more
    #[arg(required = true)]
    objective: Option<String>,
    #[command(flatten)]
    criteria: Criteria,
    #[command(flatten)]
    grants: launch::Grants,
    #[command(flatten)]
    work: launch::Work,
}

#[derive(clap::Args)]
struct Criteria {
    /// A line of shell that must exit 0 in the end. Without any criterion, the Planner proposes some
    #[arg(long, value_name = "CMD")]
    check: Vec<String>,
    /// Something that must hold in the end, which you will be asked about
    #[arg(long, value_name = "TEXT")]
    criterion: Vec<String>,
}

impl Criteria {
    fn charter(self, objective: String) -> Charter {
        let checked = self.check.into_iter().map(|check| Criterion { text: format!("`{check}` succeeds"), check });
        Charter {
            objective,
            criteria: checked
                .chain(self.criterion.into_iter().map(|text| Criterion { text, check: String::new() }))
                .collect(),
        }
    }
}

/// A charter whose criteria are all checks.
pub fn checked(objective: String, check: Vec<String>) -> Charter {
    Criteria { check, criterion: vec![] }.charter(objective)
}

#[derive(clap::Subcommand)]
enum Command {
    /// List Goals, newest first
    #[command(after_help = "Example:\n  tianwen goal list")]
    List,
    /// Show where a Goal stands, with its graph
    #[command(after_help = "Example:\n  tianwen goal show goal-3f9a --mermaid")]
    Show {
        goal: String,
        /// Every Task, not only those around the current work
        #[arg(long)]
        all: bool,
        /// Print the graph as a Mermaid flowchart
        #[arg(long)]
        mermaid: bool,
    },
    /// Sum up what has happened, then follow a Goal and take guidance. Ctrl-C leaves it running
    #[command(after_help = "Example:\n  tianwen goal watch goal-3f9a")]
    Watch { goal: String },
    /// Give advice for what comes next
    #[command(after_help = "Example:\n  tianwen goal guide goal-3f9a \"Leave the public API as it is\"")]
    Guide { goal: String, text: String },
    /// Answer a Goal's question
    #[command(after_help = "Example:\n  tianwen goal answer goal-3f9a t4 \"Use PostgreSQL\"")]
    Answer { goal: String, task: String, text: String },
    /// Give a Goal a new objective. What is done stays done
    #[command(
        after_help = "Example:\n  tianwen goal redirect goal-3f9a \"Port only the lexer\" --check \"cargo test lexer\""
    )]
    Redirect {
        goal: String,
        objective: String,
        #[command(flatten)]
        criteria: Criteria,
    },
    /// Say how a Task went. A note on a bad one opens a Ticket, and guides the Goal
    #[command(group = clap::ArgGroup::new("verdict").required(true), after_help = "Example:\n  tianwen goal feedback goal-3f9a t2 --bad --note \"Do not delete tests\"")]
    Feedback {
        goal: String,
        task: String,
        /// It went well
        #[arg(long, group = "verdict")]
        good: bool,
        /// It went badly
        #[arg(long, group = "verdict")]
        bad: bool,
        /// What should have happened
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
    },
    /// Start no more Tasks. Those under way are finished
    #[command(after_help = "Example:\n  tianwen goal pause goal-3f9a")]
    Pause { goal: String },
    /// Go on after a pause, a block or a crash
    #[command(after_help = "Example:\n  tianwen goal resume goal-3f9a --tokens 4000000")]
    Resume {
        goal: String,
        #[command(flatten)]
        work: launch::Work,
    },
    /// End a Goal for good, and the work that is under way
    #[command(after_help = "Example:\n  tianwen goal cancel goal-3f9a")]
    Cancel { goal: String },
    /// Be a Goal's background worker
    #[command(hide = true)]
    Work { goal: String },
}

impl Args {
    /// Ctrl-C has a meaning of its own while a Goal is worked on or watched.
    pub fn minds_signals(&self) -> bool {
        matches!(self.command, None | Some(Command::Resume { .. } | Command::Watch { .. } | Command::Work { .. }))
    }

    pub async fn run(self, context: &Context) -> Answer {
        let Some(command) = self.command else {
            return launch::start(
                context,
                self.criteria.charter(self.objective.unwrap_or_default()),
                self.grants,
                self.work,
            )
            .await;
        };
        let client = context.client().await?;
        let changed = match command {
            Command::List => return list(context, &client).await,
            Command::Show { goal, all, mermaid } => return view::show(context, &client, &goal, all, mermaid).await,
            Command::Watch { goal } => return attend::watch(context, &client, &goal).await,
            Command::Resume { goal, work } => return launch::resume(context, &client, &goal, work).await,
            Command::Work { goal } => return launch::work_in_background(context, &client, &goal).await,
            Command::Feedback { goal, task, good, note, .. } => {
                return feedback(
                    context,
                    &client,
                    goal,
                    &task,
                    Feedback { good, note: note.unwrap_or_default(), claimed: false },
                )
                .await;
            }
            Command::Guide { goal, text } => {
                client.guide_goal(GuideGoalRequest { goal_id: goal, text, ..Default::default() }).await
            }
            Command::Answer { goal, task, text } => client.answer_question(answer(&goal, number(&task)?, &text)).await,
            Command::Redirect { goal, objective, criteria } => {
                client
                    .redirect_goal(RedirectGoalRequest {
                        goal_id: goal,
                        charter: Some(criteria.charter(objective)),
                        ..Default::default()
                    })
                    .await
            }
            Command::Pause { goal } => {
                client.pause_goal(PauseGoalRequest { goal_id: goal, ..Default::default() }).await
            }
            Command::Cancel { goal } => {
                client.cancel_goal(CancelGoalRequest { goal_id: goal, ..Default::default() }).await
            }
        };
        view::conclude(context, &client, &changed?.id).await.map(|_| true)
    }
}

pub fn number(label: &str) -> Result<u32> {
    task_number(label).ok_or_else(|| {
        Problem::input(format!("`{label}` is no Task")).hint("write it as `tianwen goal show` does, such as t3")
    })
}

/// For a criterion, the first word is the verdict.
fn answer(goal_id: &str, task: u32, text: &str) -> AnswerQuestionRequest {
    let first_word = text.trim().split(|letter: char| !letter.is_alphanumeric()).next().unwrap_or_default();
    let outcome =
        out::yes_or_no(first_word).map_or(Outcome::Unspecified, |yes| if yes { Outcome::Met } else { Outcome::NotMet });
    AnswerQuestionRequest {
        goal_id: goal_id.to_owned(),
        task,
        text: text.to_owned(),
        outcome: outcome.into(),
        ..Default::default()
    }
}

async fn list(context: &Context, client: &Client) -> Answer {
    let request = |page| ListGoalsRequest { scope: String::new(), page };
    let goals = tianwen_proto::all_pages(async |page| {
        client.list_goals(request(page)).await.map(|list| (list.goals, list.next_page))
    })
    .await?;
    let row = |detail: &GoalDetail| {
        let (goal, charter) = (detail.goal.clone().unwrap_or_default(), detail.charter.clone().unwrap_or_default());
        let position = format!("{} of {}", goal.done, goal.done + goal.open());
        [
            short(&goal.goal_id).to_owned(),
            goal.status().word(),
            position,
            out::time(goal.started_us),
            excerpt(&charter.objective, 70),
        ]
    };
    context.print(
        || json!({ "goals": goals.iter().map(view::json).collect::<Vec<_>>() }),
        || match goals.is_empty() {
            true => "No Goals yet: tianwen goal \"OBJECTIVE\"".to_owned(),
            false => out::table(["GOAL", "STATUS", "TASKS", "STARTED", "OBJECTIVE"], goals.iter().map(row)),
        },
    );
    Ok(true)
}

async fn feedback(context: &Context, client: &Client, goal_id: String, label: &str, feedback: Feedback) -> Answer {
    let request = ListTasksRequest { goal_id: goal_id.clone(), numbers: vec![number(label)?], ..Default::default() };
    let task = client.list_tasks(request).await?.tasks.pop().unwrap_or_default();
    let run_id = task
        .run_ids
        .last()
        .cloned()
        .ok_or_else(|| Problem::input(format!("the Goal has no Task {label} that has run")))?;
    let receipt = client
        .give_feedback(GiveFeedbackRequest { run_id, feedback: Some(feedback.clone()), ..Default::default() })
        .await?;
    if !receipt.duplicate && !feedback.note.is_empty() && !feedback.good && !client.get_goal(&goal_id).await?.is_over()
    {
        let text = format!("About {} ({}): {}", task.label(), task.text().title, feedback.note);
        client.guide_goal(GuideGoalRequest { goal_id, text, ..Default::default() }).await?;
    }
    context.print(|| to_json(&receipt), || format!("{}: {}", task.label(), show::decision(&receipt)));
    Ok(true)
}
