//! A role's past tasks as a suite for its overlay. All else is the loop of `improve`, gate included.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

use serde_json::json;
use tempfile::TempDir;
use tianwen_proto::{
    Context, Result,
    v1::{SuiteTask, TaskType, item::Content},
};
use tianwen_runner::{
    draft::Drafter,
    git,
    improve::{Options, Setup},
    process,
    project::{Project, SkillConfig},
    runtime::Runtime,
    source::fold,
    suite::Suite,
};
use tianwen_transcript::mask::MASK;

use super::{Mind, Occasion, Part, record::Deed};

/// Each byte of an overlay is paid for in every later Run.
const OVERLAY_BYTES: usize = 2_000;

/// The suite holds private text, so its file lasts only as long as this.
pub struct Trial {
    pub setup: Setup,
    _files: TempDir,
}

impl Mind<'_> {
    /// Those of the deeds that can be done again, each with the files of the commit that was checked out then.
    pub async fn tasks(&self, root: &Path, deeds: &[Deed<'_>]) -> Result<Vec<SuiteTask>> {
        let (mut tasks, mut known) = (vec![], HashSet::new());
        for deed in deeds.iter().filter(|deed| self.stands_alone(deed)) {
            let steps = self.client.get_workflow(&deed.workflow.goal_id).await?.steps;
            let checker = steps.into_iter().find(|step| step.number == deed.checked_by.number);
            let line = checker.and_then(|step| step.text).unwrap_or_default().check;
            let items = self.client.get_run_detail(deed.run_id()).await?.transcript.unwrap_or_default().items;
            let asked = items.into_iter().find(|item| item.id == "prompt").and_then(|item| item.content);
            let Some(Content::Message(asked)) = asked else { continue };
            let revision = git::checked_out(root, deed.step.started_us).filter(|id| git::tree_at(root, id).is_ok());
            // As one word, because a suite takes the names of the project's files to mean the project's own copies.
            let Ok(quoted) = shlex::try_quote(&line) else { continue };
            let is_whole = !line.trim().is_empty() && ![&asked.text, &line].iter().any(|text| text.contains(MASK));
            // The same request twice would be a drafter's example and a held-out task at once.
            if is_whole && known.insert(fold(&deed.workflow.request)) {
                tasks.push(SuiteTask {
                    input: asked.text,
                    check: format!("command: bash -c {quoted}"),
                    revision: revision.unwrap_or_default(),
                    origin: deed.run_id().to_owned(),
                    ..SuiteTask::default()
                });
            }
        }
        Ok(tasks)
    }

    /// Nobody else's changes bore on its check, so the check can be met without them.
    fn stands_alone(&self, deed: &Deed) -> bool {
        let mut before = deed.workflow.steps.iter().filter(|step| step.number < deed.checked_by.number);
        !before.any(|step| {
            let role = step.label.as_ref().and_then(|label| self.regime.role(&label.role).ok());
            let is_other = role.is_some_and(|role| role.grants.has('W') && role.id != self.role.id);
            is_other && step.r#type() == TaskType::Work && step.number != deed.step.number
        })
    }

    /// `candidate` is an overlay to evaluate instead of drafting one, and `command` is what goes on with this trial.
    pub async fn trial(
        &self,
        project: &Project,
        runtime: Runtime,
        tasks: &[SuiteTask],
        candidate: Option<&str>,
        mut options: Options,
        command: String,
    ) -> Result<Trial> {
        self.active(Part::Overlay).await?;
        let files = process::scratch()?;
        let save = |name: &str, text: &str| {
            let path = files.path().join(name);
            fs::write(&path, text).or_broken(path.display()).map(|()| path)
        };
        let row = |task: &SuiteTask| json!({ "input": task.input, "check": task.check, "revision": task.revision, "origin": task.origin });
        let suite = save("tasks.jsonl", &tasks.iter().map(|task| format!("{}\n", row(task))).collect::<String>())?;
        options.candidate = candidate.map(|text| save("candidate.md", text)).transpose()?;
        // The suite is made anew each time. The gate counts its attempts by the parent, so that resets nothing.
        options.new_protocol = true;

        let (path, max_bytes) = (files.path().join("overlay.md"), Some(OVERLAY_BYTES));
        let config = SkillConfig { path, suite: vec![suite], max_bytes, ..SkillConfig::default() };
        let preamble = self.assemble(Occasion { plain: true, ..Occasion::default() }).await?.up_to(Part::Personality);
        let (rival, judge, ticket_id, against) = Default::default();
        let setup = Setup {
            skill: self.skill(Part::Overlay),
            suite: Suite::load(project, &config)?,
            config: SkillConfig { path: PathBuf::new(), ..config },
            drafters: Vec::from_iter(candidate.is_none().then(|| Drafter::Model(Box::new(runtime.clone())))),
            runtime: runtime.in_role(&preamble, self.role.grants.for_broker()),
            replayed_by: Some(command),
            options,
            rival,
            judge,
            ticket_id,
            against,
        };
        Ok(Trial { setup, _files: files })
    }
}
