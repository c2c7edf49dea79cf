//! A step on the ledger: finding it there, beginning it, recording its Run as it goes, and ending it.

use std::{mem, sync::Arc};

use parking_lot::Mutex;
use serde_json::Value;
use tianwen_proto::{
    Problem, Result,
    v1::{
        BeginStepRequest, EndStepRequest, Ending, Item, RecordTranscriptsRequest, RunResult, StepEnd, StepFailure,
        StepLabel, TaskStatus, TaskText, Transcript, WorkflowStep,
    },
};
use tianwen_runner::{agent::Flush, broker::Budget};
use tianwen_transcript::mask;

use super::{
    Flow, Halt, Sitting,
    walk::{Done, Place},
};

/// A step that is under way.
pub struct Open {
    pub number: u32,
    /// Empty for a checkpoint.
    pub run_id: String,
    pub budget: Budget,
    /// What its Run did before it was interrupted.
    pub earlier: Vec<Item>,
    /// Its name in an error.
    name: String,
    unsent: Arc<Mutex<Vec<Item>>>,
}

/// A value as the ledger keeps it. Each text is masked by itself, so that masking cannot break the JSON around it.
pub fn stored(value: &Value) -> String {
    fn masked(value: &Value) -> Value {
        match value {
            Value::String(text) => mask::text(text).into(),
            Value::Array(entries) => entries.iter().map(masked).collect(),
            Value::Object(fields) => fields.iter().map(|(key, value)| (key.clone(), masked(value))).collect(),
            other => other.clone(),
        }
    }
    match (value.as_object().map(|fields| fields.len()), value["text"].as_str()) {
        (Some(1), Some(prose)) if !prose.starts_with('{') => prose.to_owned(),
        _ => masked(value).to_string(),
    }
}

impl Open {
    pub fn add(&self, item: Item) {
        self.unsent.lock().push(item);
    }
}

impl Sitting<'_> {
    /// This step as an earlier sitting left it, if it still follows from the same steps.
    pub(super) fn recorded(&self, place: &Place, role: &str) -> Option<&WorkflowStep> {
        self.recorded.get(&place.key).filter(|step| {
            let is_among = |some: &[u32], all: &[u32]| some.iter().all(|task| all.contains(task));
            is_among(&step.depends_on, &place.after)
                && is_among(&place.after, &step.depends_on)
                && step.label.as_ref().is_some_and(|label| label.role == role)
        })
    }

    /// The result of a Run that is done already.
    pub(super) fn replay(&self, place: &Place, role: &str) -> Option<Done> {
        let step = self.recorded(place, role).filter(|step| step.status() == TaskStatus::Done)?;
        let value = match step.output.starts_with('{') {
            true => serde_json::from_str(&step.output).ok()?,
            false => serde_json::json!({ "text": step.output }),
        };
        Some(Done { value, tasks: vec![step.number] })
    }

    /// Goes on with the step if it is open, and otherwise adds it. `begin` has what only the caller knows.
    pub(super) async fn open(&self, place: &Place<'_>, mut begin: BeginStepRequest) -> Flow<Open> {
        self.is_replaying.set(false);
        let client = &self.court.client;
        let label = StepLabel { name: place.step.id.clone(), ..begin.label.take().unwrap_or_default() };
        let name = match label.role.as_str() {
            "" => format!("step `{}`", label.name),
            role => format!("step `{}` ({role})", label.name),
        };
        // A copy of the workspace went with the worker that made it.
        let is_open = |step: &&WorkflowStep| !step.status().is_settled() && !place.step.copy;
        let (number, run_id, goal, earlier) = match self.recorded(place, &label.role).filter(is_open) {
            Some(step) => {
                let run_id =
                    step.run.iter().flat_map(|run| &run.binding).map(|run| run.run_id.clone()).collect::<String>();
                let detail =
                    if run_id.is_empty() { Default::default() } else { client.get_run_detail(&run_id).await? };
                (
                    step.number,
                    run_id,
                    client.get_goal(&self.goal_id).await?,
                    detail.transcript.unwrap_or_default().items,
                )
            }
            None => {
                let text = Some(TaskText { key: place.key.clone(), ..begin.text.take().unwrap_or_default() });
                let (worker, goal_id, depends_on) = (self.worker.clone(), self.goal_id.clone(), place.after.clone());
                let begun = client
                    .begin_step(BeginStepRequest { worker, goal_id, label: Some(label), text, depends_on, ..begin })
                    .await?;
                (begun.number, begun.run_id, begun.goal.unwrap_or_default(), vec![])
            }
        };
        if run_id.is_empty() && !goal.asking.contains(&number) {
            let skipped =
                Problem::refused("skipped", format!("{name} was skipped, since it depends on a step that failed"));
            return Err(Halt::Failed(skipped, Some(number)));
        }
        let [tokens, micro_usd, _] = goal.left();
        Ok(Open { number, run_id, budget: Budget { tokens, micro_usd }, earlier, name, unsent: Arc::default() })
    }

    /// Puts what the Run has done so far on the ledger. What cannot be sent now goes with the step's end.
    pub(super) fn flush(&self, open: &Open) -> Flush {
        let (client, run_id, unsent) = (self.court.client.clone(), open.run_id.clone(), open.unsent.clone());
        let turn = Arc::new(tokio::sync::Mutex::new(()));
        Arc::new(move || {
            let (client, run_id, unsent, turn) = (client.clone(), run_id.clone(), unsent.clone(), turn.clone());
            Box::pin(async move {
                let _in_order = turn.lock().await;
                let items = mem::take(&mut *unsent.lock());
                let transcripts = vec![Transcript { run_id, items: items.clone(), ..Transcript::default() }];
                if !items.is_empty()
                    && client.record_transcripts(RecordTranscriptsRequest { transcripts }).await.is_err()
                {
                    unsent.lock().splice(..0, items);
                }
            })
        })
    }

    pub(super) async fn end(&self, open: &Open, end: StepEnd, output: String, result: Option<RunResult>) -> Result<()> {
        let (worker, goal_id, items) = (self.worker.clone(), self.goal_id.clone(), mem::take(&mut *open.unsent.lock()));
        let (number, end) = (open.number, Some(end));
        let request = EndStepRequest { worker, goal_id, number, end, output, items, result, ..Default::default() };
        self.court.client.end_step(request).await.map(drop)
    }

    /// Ends a step that has a Run, whichever way it went.
    pub(super) async fn close(
        &self,
        open: &Open,
        end: StepEnd,
        ended: Result<(Value, RunResult), Failed>,
    ) -> Flow<Done> {
        match ended {
            Ok((value, result)) => {
                self.end(open, end, stored(&value), Some(result)).await?;
                Ok(Done { value, tasks: vec![open.number] })
            }
            Err(Failed { class, problem, result }) => {
                self.end(open, StepEnd { failure: class.into(), ..end }, problem.message.clone(), Some(*result))
                    .await?;
                let message = format!("{} failed: {problem}", open.name);
                Err(Halt::Failed(Problem { message, ..problem }, Some(open.number)))
            }
        }
    }
}

pub struct Failed {
    pub class: StepFailure,
    pub problem: Problem,
    pub result: Box<RunResult>,
}

impl Failed {
    /// The step could not be tried, which says nothing about its agent.
    pub fn untried(class: StepFailure, problem: Problem) -> Self {
        let result = RunResult::inconclusive(Ending::Abandoned, &problem.message).into();
        Self { class, problem, result }
    }
}
