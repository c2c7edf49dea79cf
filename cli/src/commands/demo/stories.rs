//! What happens in each demo. The agent summarises a paper, and the Skill forgets to ask for the year.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use serde_json::json;
use tianwen_proto::{
    Client, Context, Result,
    v1::{
        BindRunRequest, EvaluationReport, EvidenceClass, Feedback, GiveFeedbackRequest, ListTicketsRequest,
        OpenCaseRequest, RecordOutcomeRequest, RecordTranscriptsRequest, SkillRef, Source, SuiteTask, Transcript,
    },
};
use tianwen_runner::{
    check::Check,
    draft::{Brief, Drafter},
    folder::Folder,
    improve::{Loop, News, Options, Owner, Setup, Step},
    project::{Project, SkillConfig},
    runtime::Runtime,
    suite::Suite,
};

use super::Demo;

const INSTRUCTIONS: &str = "Name the paper that the search found.\n";
const SUITE: &str = "input,expected,split\n\
    Tides 1962,Tides (1962),discovery\nComets 1910,Comets (1910),discovery\nDunes,Dunes,discovery\n\
    Reefs 1842,Reefs (1842),gate\nMoss 1905,Moss (1905),gate\nFog,Fog,gate\nSalt,Salt,gate\n";

pub fn skill() -> SkillRef {
    SkillRef::new("demo", "cite")
}

/// The scripted model, as the agent and as the drafter.
fn model(system: &str, input: &str) -> String {
    if input.contains("current_instructions") {
        let draft = json!({
            "cause": "skill",
            "reasoning": "The instructions never ask for the year.",
            "claim": "A citation needs its year.",
            "applies_when": "The search gives one.",
            "does_not_apply_when": "The paper is undated.",
            "new_text": "Add its year in brackets, if it has one.",
        });
        return draft.to_string();
    }
    match input.split_once(' ') {
        Some((title, year)) if system.contains("year") => format!("{title} ({year})"),
        Some((title, _)) => title.to_owned(),
        None => input.to_owned(),
    }
}

pub struct Stage {
    dir: PathBuf,
    /// Each source log, as its runtime wrote it.
    written: RefCell<BTreeMap<PathBuf, String>>,
}

impl Stage {
    pub fn new(dir: &Path) -> Result<Self> {
        fs::write(dir.join("cite.md"), INSTRUCTIONS)
            .and_then(|()| fs::write(dir.join("suite.csv"), SUITE))
            .or_broken("the demo's files")?;
        Ok(Self { dir: dir.to_owned(), written: RefCell::default() })
    }

    pub fn sources_are_unchanged(&self) -> bool {
        let written = self.written.borrow();
        !written.is_empty() && written.iter().all(|(path, log)| fs::read_to_string(path).is_ok_and(|now| now == *log))
    }

    /// Returns the reason of the refusal that the story ends with, if it has one.
    pub async fn tell(&self, client: &Client, demo: Demo) -> Result<Option<String>> {
        Folder::at(client, skill(), &self.dir.join("cite.md")).register().await?;
        let met = async || self.session(client, "Dunes", "Dunes").await;
        let fail_twice = async || {
            self.session(client, "Tides 1962", "Tides (1962)").await?;
            self.session(client, "Comets 1910", "Comets (1910)").await.map(drop)
        };
        let told = match demo {
            Demo::ControlledSkillLifecycle => {
                fail_twice().await?;
                return self.lifecycle(client, &self.dir).await.map(Some);
            }
            Demo::ResearchPreview => met().await.map(drop),
            Demo::ExplicitCorrection => {
                let feedback =
                    Some(Feedback { good: false, note: "Say so when a paper is undated.".to_owned(), claimed: false });
                client
                    .give_feedback(GiveFeedbackRequest { run_id: met().await?, feedback, ..Default::default() })
                    .await
                    .map(drop)
            }
            Demo::RepeatedOutcome => fail_twice().await,
            Demo::GovernedSkillCandidate => {
                met().await?;
                fail_twice().await?;
                let ticket_id = client.tickets(ListTicketsRequest::default()).await?.pop().unwrap_or_default().id;
                let case_id = client.open_case(OpenCaseRequest { ticket_id, ..Default::default() }).await?.id;
                drafter()
                    .draft(client, &Brief::gather(client, None, &case_id).await?, Drafter::ROOM_BYTES)
                    .await
                    .map(drop)
            }
            Demo::PairedSkillEvaluation => {
                met().await?;
                let setup =
                    self.setup("suite.csv", false, Options { anyway: true, ..Options::until(Step::Promote) })?;
                Loop::run(client, &setup, &Nobody).await.map(drop)
            }
        };
        told.map(|()| None)
    }

    pub(super) fn setup(&self, suite: &str, five_task: bool, options: Options) -> Result<Setup> {
        let (path, suite) = (self.dir.join("cite.md"), vec![self.dir.join(suite)]);
        let config = SkillConfig { path, suite, five_task, ..SkillConfig::default() };
        let (suite, runtime) = (Suite::load(&Project::bare(&self.dir), &config)?, Runtime::scripted(model));
        let (rival, judge, ticket_id, against) = Default::default();
        Ok(Setup {
            skill: skill(),
            config,
            suite,
            runtime,
            rival,
            drafters: vec![drafter()],
            judge,
            options,
            ticket_id,
            against,
            replayed_by: None,
        })
    }

    /// An ordinary Run as another runtime would make it: bound, logged, imported and checked.
    pub(super) async fn session(&self, client: &Client, found: &str, expected: &str) -> Result<String> {
        let SkillRef { scope, name } = skill();
        let source = Some(Source { runtime: "demo".to_owned(), session: found.to_owned() });
        let binding = BindRunRequest {
            scope,
            source,
            skills: vec![name],
            evidence_class: EvidenceClass::Scripted.into(),
            ..Default::default()
        };
        let run_id = client.bind_run(binding).await?.id;

        let bound = client.get_run(&run_id).await?.binding.unwrap_or_default().manifest.pop().unwrap_or_default();
        let answer = model(client.get_version(&bound.version).await?.instructions(), found);
        let log = json!({ "messages": [
            { "role": "user", "content": "Cite the first paper that you find." },
            { "role": "assistant", "tool_calls": [{ "id": "1", "type": "function", "function": { "name": "search", "arguments": "{}" } }] },
            { "role": "tool", "tool_call_id": "1", "content": found },
            { "role": "assistant", "content": answer },
        ] });
        let (path, log) = (self.dir.join(format!("{run_id}.jsonl")), format!("{log}\n"));
        if self.written.borrow_mut().insert(path.clone(), log.clone()).is_none() {
            fs::write(&path, log).or_broken(path.display())?;
        }
        let mut transcripts = vec![];
        tianwen_transcript::read_file(&path, &mut |part| {
            transcripts.push(Transcript { run_id: run_id.clone(), ..part });
            Ok(())
        })?;
        client.record_transcripts(RecordTranscriptsRequest { transcripts }).await?;

        let task = SuiteTask { expected: expected.to_owned(), ..SuiteTask::default() };
        let result = Some(Check::default().judge(&task, &answer, &self.dir).await);
        Ok(client.record_outcome(RecordOutcomeRequest { run_id, result, ..Default::default() }).await?.id)
    }
}

fn drafter() -> Drafter {
    Drafter::Model(Box::new(Runtime::scripted(model)))
}

/// A demo prints only what it reads back, and approves nothing.
pub struct Nobody;

impl Owner for Nobody {
    fn tell(&self, _: News) {}

    async fn review(&self, _: &EvaluationReport) -> Result<()> {
        Ok(())
    }

    async fn approves(&self, _: &EvaluationReport) -> Result<bool> {
        Ok(false)
    }
}
