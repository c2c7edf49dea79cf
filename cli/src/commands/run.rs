use futures::FutureExt;
use serde_json::json;
use tianwen_proto::{
    Problem,
    json::to_json,
    text::{Word, short},
    v1::Outcome,
};
use tianwen_runner::{folder::Folder, ordinary::Errand};

use crate::{
    Answer, asked_to_end,
    context::Context,
    out::{self, Stream},
    show,
};

/// Run an agent on real work, bound to the active version of a Skill
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tianwen run --skill triage --check \"pytest -q\" -- python3 agent.py\n\n\
    The command runs here, with TIANWEN_RUN_ID and TIANWEN_SKILL_DIR set. Only the check decides the Outcome; it gets \
    the command's output on stdin. Without one the Run is inconclusive, and you can give feedback on it.")]
pub struct Args {
    /// Pin this Skill's active version for the Run
    #[arg(long, value_name = "NAME")]
    skill: Option<String>,
    /// A line of shell that exits 0 if the work was done
    #[arg(long, value_name = "CMD")]
    check: Option<String>,
    /// A failure opens a Ticket at once, without waiting for a second
    #[arg(long)]
    severe: bool,
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<String>,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let Self { skill, check, severe, command } = self;
        let errand = Errand { command, skill, check, severe, keep_stdout_clear: context.json };
        let cancelled = asked_to_end().map(|()| Problem::refused("interrupted", "the Run was cancelled"));
        let (client, project) = (context.client().await?, context.project()?);
        if let Some(folder) = errand.skill.as_ref().and_then(|name| Folder::new(&client, &project, name).ok())
            && let Ok(Some(edit)) = folder.keep_edit().await
        {
            let (path, id) = (folder.path.display(), short(&edit.id));
            out::warn(&format!("{path} holds an unreleased edit, {id}; TIANWEN_SKILL_DIR has the released version"));
        }
        let done = errand.run(&client, &project, cancelled).await?;
        let (receipt, result) = (&done.receipt, &done.result);
        if context.json {
            out::json(&out::merged(
                json!({ "run_id": receipt.id, "outcome": result.outcome().word() }),
                to_json(receipt),
            ));
        }
        let why = if result.problem.is_empty() {
            String::new()
        } else {
            format!(" ({})", tianwen_proto::text::excerpt(&result.problem, 200))
        };
        Stream::Err.line(&format!(
            "{}: {}{why}; {}",
            short(&receipt.id),
            result.outcome().word(),
            show::decision(receipt)
        ));
        if let Some(name) = &errand.skill
            && let Err(problem) = super::watch::heed(&client, &project, name).await
        {
            out::warn(&format!("cannot follow the watch on {name}: {problem}"));
        }
        Ok(result.outcome() == Outcome::Met || (errand.check.is_none() && done.exited_cleanly))
    }
}
