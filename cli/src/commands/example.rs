use std::{
    fs,
    path::{Path, PathBuf},
};

use tianwen_proto::{Context as _, Problem, Result};
use tianwen_runner::{
    improve::{Options, Setup, Step},
    model::ModelChoice,
    project::Project,
};

use super::{
    improve::{self, ModelFlags},
    why,
};
use crate::{Answer, context::Context, launch::Scratch, out};

macro_rules! files {
    ($($path:literal),*) => { [$(($path, include_str!(concat!("../../../examples/triage/", $path)))),*] };
}

const FILES: [(&str, &str); 5] =
    files!("tianwen.toml", "README.md", "agent.awk", "evals/triage.csv", ".agents/skills/triage/SKILL.md");
const SKILL: &str = "triage";

/// Run the whole loop on a built-in support-message router, with no key, network or set-up
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  tianwen example\n  tianwen example --provider openai   the same, with a model as the agent\n  \
    tianwen example --keep demo         and then: tianwen -C demo rollback triage"
)]
pub struct Args {
    /// Work in this new folder and in your own ledger, instead of leaving no trace
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    #[command(flatten)]
    model: ModelFlags,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        if let Some(dir) = &self.keep {
            let setup = set_up(dir, self.model.into()).await?;
            return improve::drive(context, &context.client().await?, &setup, false).await;
        }
        let mut scratch = Scratch::new().await?;
        let setup = set_up(&scratch.dir.path().join(SKILL), self.model.into()).await?;
        let promoted = improve::drive(context, &scratch.client, &setup, false).await?;
        if promoted && !context.json {
            out::say(&format!("\n$ tianwen why {SKILL}\n{}", why::explain(&scratch.client, &setup.skill).await?));
            out::say(
                "\nAll of this was in a scratch folder. To keep it and try the other commands: tianwen example --keep DIR",
            );
        }
        scratch.stop().await?;
        Ok(promoted)
    }
}

async fn set_up(dir: &Path, model: ModelChoice) -> Result<Setup> {
    let is_unused = fs::read_dir(dir).map_or(true, |mut entries| entries.next().is_none());
    if !is_unused && !dir.join("agent.awk").exists() {
        return Err(Problem::input(format!("{} is not empty", dir.display())).hint("name a new folder"));
    }
    for (name, content) in FILES.iter().filter(|_| is_unused) {
        // Without its `scope` line, each copy is a scope of its own.
        let content: String = content.split_inclusive('\n').filter(|line| !line.starts_with("scope = ")).collect();
        let path = dir.join(name);
        fs::create_dir_all(path.parent().unwrap_or(dir))
            .and_then(|()| fs::write(&path, content.trim_start()))
            .or_input(path.display())?;
    }
    let mut project = Project::find(dir)?.unwrap_or_else(|| Project::bare(dir));
    if !model.is_empty() {
        project.runtimes.clear();
    }
    let mut setup = Setup::load(&project, SKILL, Options { yes: true, model, ..Options::until(Step::Promote) })?;
    // The agent is the example's own, so a warning is enough.
    improve::confine(&mut setup, true).await.map(|()| setup)
}
