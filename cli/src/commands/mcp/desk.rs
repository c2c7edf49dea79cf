//! Answers an agent's calls. All that the agent asks for goes to the daemon with an agent's rights, so the daemon's
//! own rules keep it from approving, and mark what it reports.

use std::{cell::RefCell, env, path::Path, process::Stdio, time::Duration};

use serde_json::{Value, json};
use tianwen_proto::{
    Client, Context as _, Problem, Result,
    json::to_json,
    new_key,
    text::short,
    v1::{
        AnswerQuestionRequest, CancelGoalRequest, Feedback, GiveFeedbackRequest, GoalDetail, GoalStatus,
        GuideGoalRequest, Item, ListGoalsRequest, Outcome, Page, PauseGoalRequest, Pointer, ProposeCandidateRequest,
        Receipt, RecordOutcomeRequest, RecordTranscriptsRequest, RedirectGoalRequest, ResumeGoalRequest, RunResult,
        SkillRef, SkillUse, Source, Transcript, item::Content,
    },
};
use tianwen_runner::{folder::Folder, goal::POLL, import::Importer, project::Project, skill};
use tokio::{process::Command, sync::OnceCell, time::Instant};

use super::call::{self, Action, Call};
use crate::{
    commands::goal::{self, view},
    context::Context,
    out,
    session::Session,
};

/// Clients give up on a call after a minute.
const LONGEST_WAIT_SECONDS: u16 = 50;
const GOALS_LISTED: u32 = 20;

pub struct Desk<'a> {
    context: &'a Context,
    /// Connected at the first call, so that listing the tools needs no daemon.
    user: OnceCell<Client>,
    /// Of `tianwen run`, if that started the agent.
    run_id: Option<String>,
    /// For an agent without a Run: this connection as a session, and the Skills that it has read.
    session: String,
    read: RefCell<Vec<Item>>,
}

impl<'a> Desk<'a> {
    pub fn new(context: &'a Context, run_id: Option<String>) -> Self {
        Self { context, user: OnceCell::new(), run_id, session: new_key(), read: RefCell::default() }
    }

    pub async fn answer(&self, call: Call) -> Result<Value> {
        let client = self.agent().await?;
        match call {
            Call::ListSkills { run } => self.list_skills(&self.project(&run)?).await,
            Call::GetSkill { name, file, run } => self.get_skill(self.pointer(&run, &name).await?, &file).await,
            Call::ListLessons { name, run } => lessons(&client, self.pointer(&run, &name).await?).await,
            Call::ReportOutcome { outcome, problem, run } => {
                let outcome = match outcome {
                    call::Outcome::Met => Outcome::Met,
                    call::Outcome::NotMet => Outcome::NotMet,
                    call::Outcome::Inconclusive => Outcome::Inconclusive,
                };
                let result = Some(RunResult { outcome: outcome.into(), problem, ..RunResult::default() });
                let request = RecordOutcomeRequest { run_id: self.run(run).await?, result, ..Default::default() };
                Ok(to_json(&client.record_outcome(request).await?))
            }
            Call::GiveFeedback { good, note, run } => {
                let feedback = Some(Feedback { good, note, ..Feedback::default() });
                let request = GiveFeedbackRequest { run_id: self.run(run).await?, feedback, ..Default::default() };
                Ok(to_json(&client.give_feedback(request).await?))
            }
            Call::ProposeCandidate { name, instructions, run } => {
                propose(&client, self.pointer(&run, &name).await?, &instructions).await
            }
            Call::StartGoal { objective, checks, runtime, run } => {
                let (charter, runtime) =
                    (goal::checked(objective, checks), Some(runtime).filter(|name| !name.is_empty()));
                let (goal_id, posting) =
                    goal::open_for_agent(self.context, self.project(&run)?, charter, runtime).await?;
                Session::of(&self.context.home, &run).follow(&goal_id);
                self.set_to_work(&goal_id, &posting.workspace).await?;
                let terms = view::terms(&client.get_goal_detail(&goal_id).await?, &posting.workspace);
                Ok(json!({ "goal_id": goal_id, "terms": terms }))
            }
            Call::ListGoals { run } => {
                let page = Some(Page { size: GOALS_LISTED, token: String::new() });
                let goals = client.list_goals(ListGoalsRequest { scope: self.project(&run)?.scope, page }).await?.goals;
                let brief = |detail: GoalDetail| {
                    let (goal, charter) =
                        (to_json(&detail.goal.unwrap_or_default()), detail.charter.unwrap_or_default());
                    json!({ "goal_id": goal["goal_id"], "status": goal["status"], "objective": charter.objective })
                };
                Ok(json!({ "goals": goals.into_iter().map(brief).collect::<Vec<_>>() }))
            }
            Call::GetGoal { goal, wait_seconds } => self.standing(&goal, wait_seconds).await,
            Call::SteerGoal { goal, action, text, task, checks, run } => {
                let goal_id = steer(&client, goal, action, text, &task, checks).await?.id;
                Session::of(&self.context.home, &run).follow(&goal_id);
                if action == Action::Resume {
                    self.set_to_work(&goal_id, &self.project(&run)?.root).await?;
                }
                self.standing(&goal_id, 0).await
            }
        }
    }

    /// For what a hook does too: registering the project's Skills, and recording the session.
    async fn user(&self) -> Result<&Client> {
        self.user.get_or_try_init(|| self.context.client()).await
    }

    async fn agent(&self) -> Result<Client> {
        Ok(self.user().await?.clone().for_agent())
    }

    /// One server may serve sessions in several folders.
    fn project(&self, run: &str) -> Result<Project> {
        let directory = Session::of(&self.context.home, run).directory().unwrap_or(self.context.directory.clone());
        Ok(Project::find(&directory)?.unwrap_or_else(|| Project::bare(directory)))
    }

    async fn run(&self, named: String) -> Result<String> {
        if !named.is_empty() {
            // Its binding may still be on the way.
            if self.agent().await?.get_run(&named).await.is_err() {
                Session::of(&self.context.home, &named).delivered().await;
            }
            return Ok(named);
        }
        if let Some(run_id) = &self.run_id {
            return Ok(run_id.clone());
        }
        let transcript = Transcript {
            source: Some(Source { runtime: "mcp".to_owned(), session: self.session.clone() }),
            scope: self.context.project()?.scope,
            items: self.read.borrow().clone(),
            ..Transcript::default()
        };
        let request = RecordTranscriptsRequest { transcripts: vec![transcript] };
        Ok(self.user().await?.record_transcripts(request).await?.receipts.pop().unwrap_or_default().id)
    }

    async fn pointer(&self, run: &str, name: &str) -> Result<Pointer> {
        let project = self.project(run)?;
        if let Ok(folder) = Folder::new(self.user().await?, &project, name) {
            folder.register().await?;
        }
        self.agent().await?.resolve_skill(SkillRef::new(&project.scope, name)).await
    }

    async fn list_skills(&self, project: &Project) -> Result<Value> {
        Importer::new(self.user().await?, project, None).register_skills().await?;
        let (client, mut skills) = (self.agent().await?, vec![]);
        for pointer in client.skills(&project.scope).await?.iter().filter(|pointer| !pointer.version.is_empty()) {
            let description =
                client.get_version(&pointer.version).await.ok().and_then(|files| skill::description(&files));
            skills.push(out::merged(to_json(pointer), json!({ "description": description })));
        }
        Ok(json!({ "skills": skills }))
    }

    async fn get_skill(&self, pointer: Pointer, path: &str) -> Result<Value> {
        let files = self.agent().await?.get_version(&pointer.version).await?;
        let paths: Vec<_> = files.files.iter().map(|file| &file.path).collect();
        let text = match files.files.iter().find(|file| file.path == path) {
            Some(file) => str::from_utf8(&file.content).or_input(format!("{path} is not text"))?,
            None if path.is_empty() => files.instructions(),
            None => return Err(Problem::not_found(format!("it has no file `{path}`, only {}", json!(paths)))),
        };
        let used = SkillUse { name: pointer.name.clone(), version: pointer.version.clone(), ..SkillUse::default() };
        let used = Item { id: pointer.version.clone(), content: Some(Content::SkillUse(used)), ..Item::default() };
        let mut read = self.read.borrow_mut();
        if !read.contains(&used) {
            read.push(used);
        }
        Ok(out::merged(to_json(&pointer), json!({ "text": text, "files": paths })))
    }

    /// Through a process that ends at once, since some agents end all that descends from their MCP servers.
    async fn set_to_work(&self, goal_id: &str, workspace: &Path) -> Result<()> {
        let mut resume = Command::new(env::current_exe().or_broken("cannot find the tianwen program")?);
        resume.args(["--json", "goal", "resume", goal_id, "--detach"]).current_dir(workspace).stdin(Stdio::null());
        let said =
            resume.env("TIANWEN_HOME", self.context.home.path()).output().await.or_broken("cannot start a worker")?;
        if said.status.success() {
            return Ok(());
        }
        let said: Value = serde_json::from_slice(&said.stdout).unwrap_or_default();
        let (id, cause) = (short(goal_id), said["error"]["message"].as_str().unwrap_or("it did not start"));
        Err(Problem::broken(format!("{id} has no worker: {cause}"))
            .hint(format!("the user runs: tianwen goal resume {id}")))
    }

    async fn standing(&self, typed: &str, wait_seconds: u16) -> Result<Value> {
        let client = self.agent().await?;
        let mut goal = client.get_goal(typed).await?;
        let (told, until) =
            (goal.notices, Instant::now() + Duration::from_secs(wait_seconds.min(LONGEST_WAIT_SECONDS).into()));
        while goal.status() == GoalStatus::Running && goal.notices == told && Instant::now() < until {
            tokio::time::sleep(POLL).await;
            goal = client.get_goal(typed).await?;
        }
        let report = [Some(view::summary(&client, &goal.goal_id).await?), view::lacks_worker(self.context, &goal)?];
        let report = report.into_iter().flatten().collect::<Vec<_>>().join("\n");
        Ok(json!({ "goal_id": goal.goal_id, "status": to_json(&goal)["status"], "report": report }))
    }
}

/// Those of each Candidate from the active version back to the first. What was rolled back is not among them.
async fn lessons(client: &Client, pointer: Pointer) -> Result<Value> {
    let mut moves = client.moves(&SkillRef::new(&pointer.scope, &pointer.name)).await?;
    let (mut version, mut lessons) = (pointer.version, vec![]);
    while let Some(at) = moves.iter().position(|moved| moved.to().version == version) {
        let mut next = moves[at].candidate_id.clone();
        moves.truncate(at);
        while !next.is_empty() {
            let candidate = client.get_candidate(&next).await?;
            if !candidate.lesson_id.is_empty() {
                let mut learned = client.get_case(&candidate.case_id).await?.lessons.into_iter();
                let own =
                    learned.find(|one| one.lesson.as_ref().is_some_and(|lesson| lesson.id == candidate.lesson_id));
                let text = own.and_then(|own| own.text);
                lessons
                    .extend(text.map(|text| out::merged(json!({ "lesson_id": candidate.lesson_id }), to_json(&text))));
            }
            (next, version) = (candidate.based_on, candidate.parent_version);
        }
    }
    Ok(json!({ "lessons": lessons }))
}

async fn propose(client: &Client, pointer: Pointer, instructions: &str) -> Result<Value> {
    if instructions.trim().is_empty() {
        return Err(Problem::input("the instructions are empty"));
    }
    let request = ProposeCandidateRequest {
        skill: Some(SkillRef::new(&pointer.scope, &pointer.name)),
        files: Some(client.get_version(&pointer.version).await?.with_instructions(instructions)),
        parent_version: pointer.version,
        ..ProposeCandidateRequest::default()
    };
    let id = client.propose_candidate(request).await?.id;
    let name = shlex::try_quote(&pointer.name).unwrap_or_default();
    let next = format!("The user can test it: tianwen improve {name} --candidate {}", short(&id));
    Ok(json!({ "candidate_id": id, "next": next }))
}

async fn steer(
    client: &Client,
    goal_id: String,
    action: Action,
    text: String,
    task: &str,
    checks: Vec<String>,
) -> Result<Receipt> {
    match action {
        Action::Guide => client.guide_goal(GuideGoalRequest { goal_id, text, ..Default::default() }).await,
        Action::Redirect => {
            let charter = Some(goal::checked(text, checks));
            client.redirect_goal(RedirectGoalRequest { goal_id, charter, ..Default::default() }).await
        }
        Action::Answer => {
            let task = goal::number(task)?;
            client.answer_question(AnswerQuestionRequest { goal_id, task, text, ..Default::default() }).await
        }
        Action::Pause => client.pause_goal(PauseGoalRequest { goal_id, ..Default::default() }).await,
        Action::Resume => client.resume_goal(ResumeGoalRequest { goal_id, ..Default::default() }).await,
        Action::Cancel => client.cancel_goal(CancelGoalRequest { goal_id, ..Default::default() }).await,
    }
}
