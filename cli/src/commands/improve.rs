use std::path::PathBuf;

use serde_json::json;
use tianwen_proto::{
    Client, Result,
    text::{self, Word, short},
    v1::{Stage, Verdict},
};
use tianwen_runner::{
    improve::{Loop, Options, Question, Setup, Step, Summary},
    judge::{Ask, Judge},
    model::ModelChoice,
};

use crate::{
    Answer,
    context::Context,
    out::{self, labelled},
    show::{self, evaluation::Review, progress::Terminal},
};

#[derive(Clone, clap::Args)]
pub struct Args {
    /// A Skill of tianwen.toml
    name: String,
    /// Evaluate this folder, file or Candidate instead of drafting
    #[arg(long, value_name = "PATH")]
    candidate: Option<PathBuf>,
    /// The runtime of tianwen.toml that runs the agent
    #[arg(long)]
    runtime: Option<String>,
    /// The runtime that drafts beside the worked examples, or `examples` for those alone
    #[arg(long, value_name = "RUNTIME")]
    drafter: Option<String>,
    /// The runtime that judges tasks with a rubric, or `person` to judge them yourself
    #[arg(long, value_name = "RUNTIME")]
    judge: Option<String>,
    /// Approve the Promotion without being asked
    #[arg(long, short)]
    yes: bool,
    /// Start afresh, because the tasks, checks, runtime or model have changed
    #[arg(long)]
    new_protocol: bool,
    /// Run a suite that is too small to pass, to see what is fixed and broken
    #[arg(long)]
    anyway: bool,
    /// Show the text of the fixed and broken tasks; a Candidate written after reading it may overfit
    #[arg(long)]
    show_tasks: bool,
    /// Run the agent even where this system has no sandbox for it
    #[arg(long, env = "TIANWEN_UNCONFINED")]
    unconfined: bool,
    /// Leave the arms to `tianwen worker` on other machines: to any, or to those with all these labels
    #[arg(long, value_name = "LABELS", num_args = 0..=1, require_equals = true, value_delimiter = ',')]
    workers: Option<Vec<String>>,
    #[command(flatten)]
    question: QuestionFlags,
    #[command(flatten)]
    model: ModelFlags,
    #[arg(skip)]
    is_attended: bool,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Other questions than whether a Candidate is better")]
struct QuestionFlags {
    /// Whether it is no worse by this many points
    #[arg(long, value_name = "POINTS", value_parser = points)]
    no_worse: Option<f64>,
    /// Whether it is no worse (by 5 points, unless given) and costs less
    #[arg(long)]
    cheaper: bool,
    /// Which rules can be dropped; the shorter Skill then has to be no worse and cheaper
    #[arg(long, conflicts_with_all = ["candidate", "against_none", "on"])]
    prune: bool,
    /// Whether the active version is better than no Skill. It ends at the gate
    #[arg(long, conflicts_with_all = ["candidate", "on", "cheaper"])]
    against_none: bool,
    /// Whether the active version is no worse and cheaper on this runtime. It ends at the gate
    #[arg(long, value_name = "RUNTIME", conflicts_with = "candidate")]
    on: Option<String>,
}

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ModelFlags {
    /// anthropic, openai, openrouter, deepseek, qwen, ollama, lmstudio, uncommonroute or custom
    #[arg(long, short)]
    provider: Option<String>,
    /// The server of a custom provider, such as http://127.0.0.1:8080/v1
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// The model's name
    #[arg(long, short)]
    model: Option<String>,
}

pub const ASK: Ask = |question| Box::pin(async move { out::ask_line(&question).await });
pub const USUAL_MARGIN: f64 = 0.05;

/// Percentage points, as a share.
pub fn points(typed: &str) -> Result<f64, &'static str> {
    text::typed_share(typed)
        .filter(|share| (0.005..=0.5).contains(share))
        .ok_or("write points from 0.5 to 50, such as 5")
}

impl From<ModelChoice> for ModelFlags {
    fn from(ModelChoice { provider, base_url, model }: ModelChoice) -> Self {
        Self { provider, base_url, model }
    }
}

impl From<ModelFlags> for ModelChoice {
    fn from(ModelFlags { provider, base_url, model }: ModelFlags) -> Self {
        Self { provider, base_url, model }
    }
}

impl Args {
    pub async fn run(self, context: &Context, until: Step, resume_only: bool) -> Answer {
        let show_tasks = self.show_tasks;
        let setup = Self { is_attended: true, ..self }.set_up(context, until, resume_only).await?;
        let client = context.client().await?;
        super::consent::for_tasks(&client, &setup).await?;
        if until > Step::Discover {
            super::consent::for_drafters(context, &client, &setup, true).await?;
        }
        drive(context, &client, &setup, show_tasks).await
    }

    pub async fn set_up(self, context: &Context, until: Step, resume_only: bool) -> Result<Setup> {
        let QuestionFlags { no_worse, cheaper, prune, against_none, on } = self.question;
        let cheaper = cheaper || prune || (on.is_some() && no_worse.is_none());
        let question = match on {
            Some(runtime) => Question::OnRuntime(runtime),
            None if against_none => Question::AgainstNoSkill,
            None if prune => Question::Prune,
            None => Question::Replace,
        };
        let Self { name, candidate, runtime, drafter, judge, yes, new_protocol, anyway, unconfined, .. } = self;
        let options = Options {
            until: if question.is_advisory() { Step::Evaluate } else { until },
            margin: no_worse.unwrap_or(if cheaper { USUAL_MARGIN } else { 0.0 }),
            ask: self.is_attended.then_some(ASK),
            model: self.model.into(),
            workers: self.workers,
            question,
            resume_only,
            candidate,
            runtime,
            drafter,
            judge,
            yes,
            new_protocol,
            anyway,
            cheaper,
        };
        let mut setup = Setup::load(&context.project()?, &name, options)?;
        confine(&mut setup, unconfined).await.map(|()| setup)
    }
}

/// Where the system cannot confine the agent, says so, and goes on only if that was or is agreed.
pub async fn confine(setup: &mut Setup, is_agreed: bool) -> Result<()> {
    match setup.confine(false) {
        Err(lack) if lack.reason == "no-sandbox" => {
            if !is_agreed && !out::confirm(&format!("{lack}. Go on all the same?")).await? {
                return Err(lack);
            }
            out::warn(&lack.message);
            setup.confine(true)
        }
        confined => confined,
    }
}

/// Runs the loop with the terminal as its owner, and prints where it ended.
pub async fn drive(context: &Context, client: &Client, setup: &Setup, show_tasks: bool) -> Answer {
    let mut terminal = Terminal::new(client, context.json, show_tasks);
    terminal.hides_progress = matches!(setup.judge, Some(Judge::Person(_)));
    conclude(context, client, setup, &Loop::run(client, setup, &terminal).await?).await
}

pub async fn conclude(context: &Context, client: &Client, setup: &Setup, summary: &Summary) -> Answer {
    let Summary { pointer, promoted, candidate, report, stopped } = summary;
    let evaluation = report.as_ref().and_then(|report| report.evaluation.clone()).unwrap_or_default();
    let (verdict, reason) = evaluation.verdict();
    let (name, until) = (&setup.skill.name, setup.options.until);
    let is_reached = *promoted
        || (stopped.is_none() && (until < Step::Evaluate || (until < Step::Promote && verdict == Verdict::Pass)));

    let ending = match (stopped, until) {
        _ if *promoted => labelled(
            "Promoted",
            &format!("{name} is now {}\nto take it back: tianwen rollback {name}", show::version(pointer)),
        ),
        (Some(problem), _) => labelled("Stopped", &format!("{problem}\n{}", problem.hint)),
        _ if setup.options.question.is_advisory() => labelled("Answer", &answer(setup, verdict)),
        _ if !is_reached => labelled("Kept", &format!("{name} stays at {}", show::version(pointer))),
        (None, Step::Discover) => labelled("Next", &setup.command("draft")),
        (None, Step::Draft) => {
            let best = candidate.as_ref().map_or("", |candidate| short(&candidate.id));
            labelled(
                "Next",
                &format!(
                    "read the best draft with `tianwen candidate show {best}`, then: {}",
                    setup.command("evaluate")
                ),
            )
        }
        (None, Step::Evaluate) => labelled("Next", &setup.command("shadow")),
        (None, _) => labelled("Next", &setup.command("promote")),
    };
    let ending = match *promoted && setup.config.canary.is_some() {
        true => ending + "\n" + &labelled("Canary", &super::watch::terms(&client.get_watch(&setup.skill).await?)),
        false => ending,
    };
    if !context.json {
        out::say(&ending);
        return Ok(is_reached);
    }
    out::Stream::Err.line(&ending);
    let headline = json!({
        "verdict": if verdict == Verdict::Unspecified { Verdict::Inconclusive } else { verdict }.word(),
        "reason": stopped.as_ref().map_or(reason.word(), |problem| problem.reason.clone()),
        "pairs": evaluation.standing(Stage::Gate).pairs,
        "promoted": promoted,
        "version": pointer.version,
        "revision": pointer.revision,
        "candidate_id": candidate.as_ref().map_or("", |candidate| &candidate.id),
    });
    out::json(&match report {
        Some(report) => out::merged(headline, Review::fetch(client, report).await?.json()),
        None => headline,
    });
    Ok(is_reached)
}

fn answer(setup: &Setup, verdict: Verdict) -> String {
    let name = &setup.skill.name;
    match (&setup.options.question, verdict == Verdict::Pass) {
        (Question::OnRuntime(runtime), true) => {
            format!("yes; to move {name} there, set runtime = \"{runtime}\" in its section of tianwen.toml")
        }
        (Question::OnRuntime(runtime), false) => format!("this gives no grounds to move {name} to `{runtime}`"),
        (_, true) => format!("yes, {name} does better than no Skill"),
        (_, false) => format!("{name} is not shown to do better than no Skill"),
    }
}
