//! Judges: who decides a task that has a rubric instead of an answer.
//!
//! A judge is blind. It gets a [`Sheet`], which names no version, and reads two answers once in each order.

mod agreement;
mod calibration;
mod person;
mod sheet;

use std::time::Duration;

pub use agreement::Agreement;
pub use person::{Ask, Person};
pub use sheet::{Sheet, Shown};
use tianwen_proto::{
    Problem, Result,
    text::excerpt,
    v1::{Ending, Item, Judgement, RunResult, Step, SuiteTask, item::Content},
};

use crate::runtime::{Runtime, item};

/// How often one order is asked for, until its verdict can be read.
const TRIES: usize = 2;
const UNREADABLE: &str = "the judge's verdict was unreadable";

pub enum Judge {
    Person(Person),
    Runtime(Box<Runtime>),
}

/// What a judge made of a sheet.
#[derive(Default)]
pub struct Reading {
    /// One for each order, with the answers as the sheet has them. None if any was unreadable.
    pub judgements: Vec<Judgement>,
    pub reasoning: String,
    pub items: Vec<Item>,
    /// Why there are no judgements.
    pub trouble: Option<RunResult>,
    /// Why no further reading can work either.
    pub stop: Option<Problem>,
}

impl Judge {
    pub fn name(&self) -> String {
        match self {
            Self::Person(_) => "person".to_owned(),
            Self::Runtime(runtime) => format!("{} {}", runtime.label(), runtime.model()).trim().to_owned(),
        }
    }

    /// Of its settings and of what it is told. A person has none, and needs no calibration.
    pub fn digest(&self, with_marks: bool) -> String {
        let Self::Runtime(runtime) = self else { return String::new() };
        blake3::hash(format!("{} {}", runtime.digest(), sheet::instructions(2, with_marks)).as_bytes()).to_string()
    }

    /// The longest that one reading can take.
    pub fn timeout(&self) -> Duration {
        match self {
            Self::Person(_) => Duration::from_secs(86_400),
            Self::Runtime(runtime) => runtime.question_timeout() * 2 * TRIES as u32,
        }
    }

    pub async fn read(&self, sheet: &Sheet) -> Reading {
        let mut reading = Reading::default();
        let read = match self {
            Self::Person(person) => person.read(sheet).await.map(|judgement| reading.judgements.push(judgement)),
            Self::Runtime(runtime) => reading.in_every_order(runtime, sheet).await,
        };
        if let Err(problem) = read {
            let (ending, what) = match problem.reason.as_str() {
                "unreadable" | "context-overflow" => (Ending::Completed, UNREADABLE),
                "outage" => (Ending::Outage, "outage"),
                _ => (Ending::Abandoned, "the judge could not work"),
            };
            reading.trouble = Some(RunResult { detail: problem.to_string(), ..RunResult::inconclusive(ending, what) });
            reading.stop = (ending == Ending::Abandoned).then_some(problem);
            reading.judgements.clear();
        }
        reading
    }

    /// The result of a Run that has answered a judged task, from a reading of that answer alone.
    pub async fn check(&self, task: &SuiteTask, items: &mut Vec<Item>) -> (RunResult, Option<Problem>) {
        let reading = self.read(&Sheet::new(task, vec![Shown::of(items)], false)).await;
        items.extend(reading.items);
        let is_met = reading.judgements.iter().all(|judgement| judgement.grades[0].meets_rubric);
        let failure = (!is_met).then_some(("the answer does not meet its rubric", reading.reasoning));
        let result = reading.trouble.unwrap_or_else(|| crate::check::result("rubric", Ok(failure)));
        (result, reading.stop)
    }
}

impl Reading {
    async fn in_every_order(&mut self, runtime: &Runtime, sheet: &Sheet) -> Result<()> {
        let judgement = self.once(runtime, sheet).await?;
        self.judgements.push(judgement);
        if sheet.answers.len() == 2 {
            let mut swapped = self.once(runtime, &sheet.swapped()).await?;
            swapped.grades.reverse();
            self.judgements.push(Judgement { better: swapped.better.map(|place| 1 - place), ..swapped });
        }
        Ok(())
    }

    async fn once(&mut self, runtime: &Runtime, sheet: &Sheet) -> Result<Judgement> {
        let mut last = String::new();
        for _ in 0..TRIES {
            let reply = runtime.ask(&sheet.system(), &sheet.prompt(), Some(&sheet.schema())).await?;
            let step = Step { name: "judge".to_owned(), output: reply.text.clone(), ..Step::default() };
            let id = format!("judge-{}", self.items.len());
            self.items.push(Item { usage: reply.usage, ..item(&id, Content::Step(step)) });
            if let Some((judgement, reasoning)) = sheet.verdict(&reply.text).filter(|_| !reply.truncated) {
                self.reasoning = reasoning;
                return Ok(judgement);
            }
            last = reply.text;
        }
        Err(Problem::broken(excerpt(&last, 200)).reason("unreadable"))
    }
}
