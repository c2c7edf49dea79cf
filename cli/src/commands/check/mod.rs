//! `tianwen check`: the gate as a step of CI. `finding` says what came of it, and `report` writes that out.

mod finding;
mod report;

use std::{fs, path::PathBuf};

use finding::{Finding, Standing};
use serde_json::json;
use tianwen_proto::{
    Client, Context as _, Problem, Result,
    v1::{AddSkillRequest, EvaluationReport, Split},
};
use tianwen_runner::{
    git::Revision,
    improve::{Loop, News, Options, Owner, Setup, Step},
    project::{EXAMPLES_DRAFTER, Project},
    skill,
};

use super::improve::{self, ModelFlags, USUAL_MARGIN, points};
use crate::{Answer, context::Context, out, show::progress::Terminal};

/// For CI: test whether the working tree's Skills are safe, and no worse than at a git revision
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen check triage\n  \
    tianwen check --against origin/main --markdown check.md --junit check.xml\n\n\
    It exits 0 if every Skill is unchanged or passes, and 1 if one is worse, unsafe or inconclusive. It releases nothing.")]
pub struct Args {
    /// Skills of tianwen.toml; by default all
    names: Vec<String>,
    /// The git revision to compare with [default: HEAD]
    #[arg(long, value_name = "REVISION")]
    against: Option<String>,
    /// The margin within which it counts as no worse [default: 5]
    #[arg(long, value_name = "POINTS", value_parser = points)]
    no_worse: Option<f64>,
    /// Ask whether it is better instead
    #[arg(long, conflicts_with = "no_worse")]
    better: bool,
    /// Exit 0 also if there were too few tasks to tell
    #[arg(long)]
    allow_inconclusive: bool,
    /// Write a Markdown report
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Write a JUnit XML report
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// The runtime of tianwen.toml that runs the agent
    #[arg(long)]
    runtime: Option<String>,
    /// Go on although the tasks, checks, runtime or model have changed since this home last ran them
    #[arg(long)]
    new_protocol: bool,
    /// Run the agent even where this system has no sandbox for it
    #[arg(long, env = "TIANWEN_UNCONFINED")]
    unconfined: bool,
    #[command(flatten)]
    model: ModelFlags,
}

/// Shows progress, and leaves the result to the report.
struct Progress<'a>(Terminal<'a>);

impl Owner for Progress<'_> {
    fn tell(&self, news: News) {
        if !matches!(news, News::Noted { .. }) {
            self.0.tell(news);
        }
    }

    async fn review(&self, _: &EvaluationReport) -> Result<()> {
        Ok(())
    }

    async fn approves(&self, _: &EvaluationReport) -> Result<bool> {
        Ok(false)
    }
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let project = context.project()?;
        let names = if self.names.is_empty() { project.skills.keys().cloned().collect() } else { self.names.clone() };
        names.iter().try_for_each(|name| project.skill(name).map(drop))?;
        if names.is_empty() {
            return Err(Problem::input("the project declares no Skill").hint("declare them with `tianwen init`"));
        }
        let revision = Revision::find(&project.root, self.against.as_deref().unwrap_or("HEAD"))?;
        // Before anything is spent, and so that an earlier report cannot pass for this one.
        self.write_reports("", "")?;

        let (client, mut findings, mut problems) = (context.client().await?, vec![], vec![]);
        for name in &names {
            findings.push(self.check(&client, &project, &revision, name).await.unwrap_or_else(|problem| {
                problems.push(problem.clone());
                Finding::without_runs(name, Standing::Error, problem.message)
            }));
        }
        // In CI the working tree is HEAD, so a forgotten flag would pass everything.
        if self.against.is_none() && findings.iter().all(|finding| finding.standing == Standing::Unchanged) {
            return Err(Problem::input("no Skill differs from HEAD, so there is nothing to check")
                .hint("name the revision to compare with, as in --against origin/main"));
        }
        let commit = &revision.commit[..8];
        self.write_reports(&report::markdown(commit, &findings), &report::junit(&findings))?;
        let ok = findings.iter().all(|finding| finding.is_ok(self.allow_inconclusive));
        let result = json!({ "ok": ok, "against": revision.commit, "skills": findings.iter().map(Finding::json).collect::<Vec<_>>() });
        let problem = problems.into_iter().next();
        context.print(
            || out::merged(result, problem.as_ref().map(out::problem_json).unwrap_or_default()),
            || report::text(commit, &findings),
        );
        problem.map_or(Ok(ok), |problem| Err(problem.reason(out::PRINTED)))
    }

    fn write_reports(&self, markdown: &str, junit: &str) -> Result<()> {
        for (path, report) in [(&self.markdown, markdown), (&self.junit, junit)] {
            let Some(path) = path else { continue };
            let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, report));
            written.or_input(format_args!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    async fn check(&self, client: &Client, project: &Project, revision: &Revision, name: &str) -> Result<Finding> {
        let config = project.skill(name)?;
        let (files, earlier) = (skill::read(&config.path)?.files, revision.skill(&config.path)?);
        let base = earlier.clone().unwrap_or_else(|| files.blank());
        if base.version() == files.version() {
            return Ok(Finding::without_runs(name, Standing::Unchanged, "its files are the same".to_owned()));
        }
        if config.suite.is_empty() {
            return Ok(Finding::without_runs(name, Standing::Inconclusive, "it changed, and has no suite".to_owned()));
        }
        let options = Options {
            runtime: self.runtime.clone(),
            drafter: Some(EXAMPLES_DRAFTER.to_owned()),
            model: self.model.clone().into(),
            new_protocol: self.new_protocol,
            anyway: true,
            margin: self.no_worse.unwrap_or(if self.better || config.five_task { 0.0 } else { USUAL_MARGIN }),
            ..Options::until(Step::Evaluate)
        };
        let mut setup = Setup { against: Some(base), ..Setup::load(project, name, options)? };
        improve::confine(&mut setup, self.unconfined).await?;
        // Registering the folder would release the very edit that is in question.
        if earlier.is_some()
            && client.pointer(&setup.skill).await.is_err_and(|problem| problem.reason == "unregistered")
        {
            let (skill, files) = (Some(setup.skill.clone()), earlier.clone());
            client.add_skill(AddSkillRequest { skill, files, ..Default::default() }).await?;
        }
        let summary =
            Loop::run(client, &setup, &Progress(Terminal::new(client, true, false))).await.map_err(|problem| {
                match problem.reason.as_str() {
                    "task-package-mismatch" => problem.hint("undo the change, or add --new-protocol"),
                    _ => problem,
                }
            })?;
        let mut finding = Finding::of(client, name, summary, setup.count(Split::Safety)).await?;
        if earlier.is_none() {
            finding.note("It is new, so it is compared with itself without instructions.");
        }
        if config.suite.iter().any(|suite| revision.has_changed(suite)) {
            finding.note("The suite changed too, and both versions ran the new one. Review that change.");
        }
        Ok(finding)
    }
}
