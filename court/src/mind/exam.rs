//! The imperial examination. A workflow has a role answer the questions; checks and a blind judge mark them here.

use std::sync::LazyLock;

use futures::future::try_join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use tianwen_proto::{
    Client, Problem, Result,
    v1::{
        Exam, Item, Outcome, RecordExamRequest, RecordTranscriptsRequest, Role, SuiteTask, TaskStatus, Transcript,
        Workflow, WorkflowStep, exam::Answer,
    },
};
use tianwen_runner::{
    broker::{Grants, Policy},
    check::Check,
    judge::Judge,
    process,
    project::Project,
    runtime::{item, message},
    source::{fold, list},
};

use super::{Words, band, data};
use crate::Language;

pub static PAPER: LazyLock<Paper> = LazyLock::new(|| data(include_str!("../../data/mind/exam.toml")));

#[derive(Deserialize)]
pub struct Paper {
    grades: Vec<(u32, String)>,
    pub subjects: Vec<Subject>,
    pub questions: Vec<Question>,
}

#[derive(Deserialize)]
pub struct Subject {
    pub id: String,
    pub name: String,
}

#[derive(Deserialize)]
pub struct Question {
    pub id: String,
    subject: String,
    #[serde(flatten)]
    pub words: Words,
    parts: Vec<Part>,
}

#[derive(Deserialize)]
struct Part {
    marks: u32,
    check: String,
}

impl Paper {
    /// The workflow's `questions`: all, or those of one subject.
    pub fn set(&self, subject: Option<&str>, language: Language) -> Result<Vec<Value>> {
        let named = |typed: &str| {
            self.subjects.iter().find(|one| [&one.id, &one.name].contains(&&fold(typed))).ok_or_else(|| {
                let known = self.subjects.iter().map(|one| format!("{} {}", one.id, one.name));
                Problem::input(format!("there is no subject `{typed}`")).hint(format!("name one of: {}", list(known)))
            })
        };
        let subject = subject.map(named).transpose()?;
        let asked = self.questions.iter().filter(|one| subject.is_none_or(|subject| subject.id == one.subject));
        Ok(asked.map(|one| json!({ "name": one.id, "text": one.words.get(language) })).collect())
    }

    /// None while some ungraded marks could still change it.
    pub fn grade(&self, exam: &Exam) -> Option<&str> {
        let with = |more: u32| band(&self.grades, (100 * (exam.marks + more)).checked_div(exam.possible)?);
        with(0).filter(|least| Some(*least) == with(exam.answers.iter().map(|answer| answer.ungraded).sum()))
    }
}

pub struct Examiner<'a> {
    pub client: &'a Client,
    pub project: &'a Project,
    pub judge: &'a Judge,
}

/// The step that answered a question.
pub fn answer_to<'a>(workflow: &'a Workflow, question: &str) -> Option<&'a WorkflowStep> {
    let is_it = |step: &&WorkflowStep| step.text.as_ref().is_some_and(|text| text.title == question);
    workflow.steps.iter().filter(is_it).rfind(|step| step.status() == TaskStatus::Done)
}

impl Examiner<'_> {
    /// Marks the answers of a workflow that is done, and records the result unless it was a dry run.
    pub async fn mark(&self, workflow: &Workflow) -> Result<Exam> {
        let (label, language) = (workflow.label.clone().unwrap_or_default(), Language::of(&workflow.request));
        let sat: Vec<_> = PAPER.questions.iter().filter_map(|one| Some((one, answer_to(workflow, &one.id)?))).collect();
        let answers = try_join_all(sat.iter().map(|(question, step)| self.mark_one(question, step, language))).await?;
        let exam = Exam {
            scope: workflow.scope.clone(),
            regime: label.regime,
            role: sat.iter().find_map(|(_, step)| step.label.clone()).unwrap_or_default().role,
            marks: answers.iter().map(|answer| answer.marks).sum(),
            possible: answers.iter().map(|answer| answer.possible).sum(),
            answers,
        };
        if !label.dry_run {
            self.client.record_exam(RecordExamRequest { exam: Some(exam.clone()), ..Default::default() }).await?;
        }
        Ok(exam)
    }

    async fn mark_one(&self, question: &Question, step: &WorkflowStep, language: Language) -> Result<Answer> {
        let run_id = step.run.clone().and_then(|run| run.binding).unwrap_or_default().run_id;
        let (subject, id) = (question.subject.clone(), question.id.clone());
        let mut answer = Answer { run_id, subject, question: id, ..Answer::default() };
        for (Part { marks, check }, place) in question.parts.iter().zip(1..) {
            let task =
                SuiteTask { input: question.words.get(language).into(), check: check.clone(), ..Default::default() };
            answer.possible += marks;
            match self.decide(&task, &step.output, &answer.run_id, place).await? {
                Outcome::Met => answer.marks += marks,
                Outcome::NotMet => {}
                _ => answer.ungraded += marks,
            }
        }
        Ok(Answer { graded: answer.ungraded == 0, ..answer })
    }

    async fn decide(&self, task: &SuiteTask, answer: &str, run_id: &str, place: u32) -> Result<Outcome> {
        let check = Check::parse(&task.check)?;
        if !check.is_judged() {
            let (workspace, grants) = (process::scratch()?, Grants { network: false, ..Grants::ALL });
            let policy = Policy { grants, ..Policy::new(self.project, workspace.path()) };
            return Ok(check.judge_confined(policy, task, answer).await.outcome());
        }
        let mut items = vec![item("answer", message(Role::Assistant, answer))];
        let (result, stop) = self.judge.check(task, &mut items).await;
        // On the answer's own Run, so that the judge's cost is the exam's.
        let items = items.into_iter().skip(1).map(|item| Item { id: format!("part-{place}-{}", item.time_us), ..item });
        let transcripts = vec![Transcript { run_id: run_id.to_owned(), items: items.collect(), ..Default::default() }];
        self.client.record_transcripts(RecordTranscriptsRequest { transcripts }).await?;
        stop.map_or(Ok(result.outcome()), Err)
    }
}
