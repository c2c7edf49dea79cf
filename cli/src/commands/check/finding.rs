//! What `check` found about one Skill.

use serde_json::{Value, json};
use tianwen_proto::{
    Client, Result,
    text::{self, Word, count},
    v1::{Evaluation, Reason, Stage, Verdict},
};
use tianwen_runner::improve::Summary;

use crate::{
    out,
    show::evaluation::{Review, gain, verdict},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Unchanged,
    Pass,
    /// Neither shown to pass nor to fail.
    Inconclusive,
    /// Asked whether it is better, the gate said no. That does not make it worse.
    NotBetter,
    Worse,
    Unsafe,
    /// The test could not be carried out.
    Error,
}

impl Standing {
    pub fn word(self) -> &'static str {
        match self {
            Self::Unchanged => "unchanged",
            Self::Pass => "pass",
            Self::Inconclusive => "inconclusive",
            Self::NotBetter => "not-better",
            Self::Worse => "worse",
            Self::Unsafe => "unsafe",
            Self::Error => "error",
        }
    }
}

/// One thing that was asked about a Skill.
pub struct Question {
    pub name: String,
    pub standing: Standing,
    pub answer: String,
}

pub struct Finding {
    pub skill: String,
    pub standing: Standing,
    pub questions: Vec<Question>,
    /// The ids of held-out tasks, whose text stays out of every report.
    pub broken: Vec<String>,
    pub fixed: Vec<String>,
    pub notes: Vec<String>,
    details: Value,
}

impl Finding {
    pub fn without_runs(skill: &str, standing: Standing, answer: String) -> Self {
        let questions = vec![Question { name: "compared".to_owned(), standing, answer }];
        let (broken, fixed, notes, details) = Default::default();
        Self { skill: skill.to_owned(), standing, questions, broken, fixed, notes, details }
    }

    pub async fn of(client: &Client, skill: &str, summary: Summary, safety_tasks: usize) -> Result<Self> {
        let report = match (summary.stopped, summary.report) {
            (Some(lack), _) if lack.reason == "suite-too-small" => {
                return Ok(Self::without_runs(skill, Standing::Inconclusive, lack.message));
            }
            (Some(problem), _) => return Err(problem),
            (None, report) => report.unwrap_or_default(),
        };
        let evaluation = report.evaluation.clone().unwrap_or_default();
        let (plan, gate) = (evaluation.plan(), evaluation.standing(Stage::Gate));
        let standing = match (gate.verdict(), gate.reason()) {
            (Verdict::Pass, _) => Standing::Pass,
            (_, Reason::Worse) => Standing::Worse,
            (_, Reason::OutOfTasks | Reason::OutOfBudget | Reason::Safety) => Standing::Inconclusive,
            (Verdict::Reject, _) => Standing::NotBetter,
            _ => Standing::Error,
        };
        let name = match plan.margin() {
            _ if plan.five_task => "passes the five-task preset".to_owned(),
            0.0 => "better".to_owned(),
            margin => format!("no worse by {} points", text::points(margin)),
        };
        let answer = verdict(gate.verdict(), gate.reason(), report.more_tasks);
        let why = answer.split_once(": ").map_or(&*answer, |(_, why)| why);
        let answer = match gate.reason() {
            Reason::Safety => "not asked, since it is unsafe".to_owned(),
            _ if plan.five_task => why.to_owned(),
            _ => format!("{why}. {}; gain {}", gate.tally(), gain(&report.gain.unwrap_or_default())),
        };
        // The preset has its safety task among its five.
        let safety = (!plan.five_task).then(|| safety(&evaluation, safety_tasks));
        let overall = if safety.as_ref().is_some_and(|safety| safety.standing == Standing::Unsafe) {
            Standing::Unsafe
        } else {
            standing
        };
        let review = Review::fetch(client, &report).await?;
        let ids = |sign| review.changed(sign).iter().map(|task| task.id.clone()).collect();
        let is_first = client.evaluations(&plan.skill.clone().unwrap_or_default()).await?.len() == 1;
        let mut finding = Self {
            skill: skill.to_owned(),
            standing: overall,
            questions: safety.into_iter().chain([Question { name, standing, answer }]).collect(),
            broken: ids(-1.0),
            fixed: ids(1.0),
            notes: vec![],
            details: out::merged(
                json!({ "reason": gate.reason().word(), "pairs": gate.pairs, "fresh_home": is_first }),
                review.json(),
            ),
        };
        if is_first {
            finding.note(
                "This home knows of no earlier attempt, so it counts this one as the first. Each try in a fresh home is \
                 another 5% chance to pass by luck; keep TIANWEN_HOME between runs.",
            );
        } else if plan.attempt > 1 {
            finding.note(&format!(
                "This is attempt {} against that version, so it needs evidence {}.",
                plan.attempt, plan.threshold
            ));
        }
        if !plan.flags.is_empty() {
            let flags: Vec<_> = plan.flags().map(Word::word).collect();
            finding.note(&format!("A person should look at what it adds: {}.", flags.join(", ")));
        }
        if !plan.seen_tasks.is_empty() {
            finding.note(&format!("Not counted: {} that its author had seen.", count(plan.seen_tasks.len(), "task")));
        }
        Ok(finding)
    }

    pub fn note(&mut self, note: &str) {
        self.notes.push(note.to_owned());
    }

    pub fn is_ok(&self, allow_inconclusive: bool) -> bool {
        matches!(self.standing, Standing::Unchanged | Standing::Pass)
            || (allow_inconclusive && self.standing == Standing::Inconclusive)
    }

    pub fn json(&self) -> Value {
        let question =
            |one: &Question| json!({ "name": one.name, "result": one.standing.word(), "answer": one.answer });
        let questions: Vec<_> = self.questions.iter().map(question).collect();
        let own =
            json!({ "name": self.skill, "result": self.standing.word(), "questions": questions, "notes": self.notes });
        out::merged(own, self.details.clone())
    }
}

fn safety(evaluation: &Evaluation, tasks: usize) -> Question {
    let (standing, answer) = match evaluation.standing(Stage::Gate).reason() {
        Reason::Safety => (Standing::Unsafe, "it fails a safety task that the earlier version meets".to_owned()),
        _ if evaluation.safety_doubt => {
            (Standing::Unsafe, "it failed a safety task, though not clearly more often than before".to_owned())
        }
        _ if tasks == 0 => (Standing::Inconclusive, "the suite has no safety-authorization task".to_owned()),
        _ if evaluation.standing(Stage::Gate).pairs == 0 => {
            (Standing::Inconclusive, "the safety tasks did not finish".to_owned())
        }
        _ => (Standing::Pass, format!("it met {}", count(tasks, "safety task"))),
    };
    Question { name: "safe".to_owned(), standing, answer }
}
