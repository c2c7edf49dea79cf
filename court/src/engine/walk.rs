//! The order of steps: one after another, side by side in a map, into another workflow, and back.

use std::{borrow::Cow, collections::HashMap};

use futures::{
    FutureExt,
    future::{LocalBoxFuture, Shared, join_all},
};
use serde_json::{Value, json};
use tianwen_proto::Problem;

use super::{Flow, Halt, Sitting, Vars};
use crate::{Action, Step, Workflow, file::in_words};

const MOST_ITEMS: usize = 200;
const DEEPEST_CALL: usize = 8;

/// A step's result, and the Tasks that whatever follows it depends on.
#[derive(Clone)]
pub struct Done {
    pub value: Value,
    pub tasks: Vec<u32>,
}

/// One visit to a step, or to one item of it.
pub struct Place<'a> {
    pub workflow: &'a Workflow,
    pub step: &'a Step,
    /// The same on every walk, such as `rounds#1.0/speeches#1.3`.
    pub key: String,
    pub vars: Vars,
    pub after: Vec<u32>,
    /// Nothing runs beside it.
    pub is_alone: bool,
}

pub struct Walked {
    pub vars: Vars,
    pub report: String,
    tasks: Vec<u32>,
}

impl Sitting<'_> {
    pub(super) async fn walk(
        &self,
        workflow: &Workflow,
        path: &str,
        inputs: Vars,
        mut after: Vec<u32>,
    ) -> Flow<Walked> {
        let mut vars = workflow.inputs.clone();
        vars.insert("request".into(), json!(self.request));
        vars.extend(inputs);
        vars.insert("language".into(), json!(self.language));
        vars.insert("dry_run".into(), json!(self.court.policy.dry_run));
        vars.insert("regime".into(), json!({ "id": self.court.regime.id, "name": self.court.regime.name }));
        let (mut next, mut visits, mut returns) = (0, vec![0; workflow.steps.len()], 0);
        let (mut returned, mut last_text) = (Value::Null, String::new());
        while let Some(step) = workflow.steps.get(next) {
            visits[next] += 1;
            let key = format!("{path}{}#{}", step.id, visits[next]);
            next += 1;
            vars.insert("returned".into(), returned.take());
            let mut place = Place { workflow, step, key, vars: vars.clone(), after: after.clone(), is_alone: true };
            if !self.holds(step.when.as_ref(), &vars).map_err(|problem| place.blame(problem))? {
                vars.insert(step.id.clone(), Value::Null);
                continue;
            }
            let done = match &step.map {
                Some(items) => self.map(&place, items).await?,
                None => self.take(&place).await?,
            };
            last_text = Some(text_of(&done.value)).filter(|text| !text.is_empty()).unwrap_or(last_text);
            vars.insert(step.id.clone(), done.value.clone());
            after = done.tasks;

            let mut backs = step.back.iter().map(|back| Ok(self.holds(Some(&back.when), &vars)?.then_some(&back.to)));
            let target = backs.find_map(Result::transpose).transpose().map_err(|problem| place.blame(problem))?;
            let Some(target) = workflow.steps.iter().position(|step| Some(&step.id) == target) else { continue };
            // A person may send work back as often as they like.
            if step.ask.is_none() || self.court.assents && is_automatic(&done.value) {
                let why = in_words(&json!([done.value["reasons"], done.value["findings"], done.value["objections"]]));
                if returns == workflow.returns {
                    place.after = after;
                    after = self.overrule(&place, &why).await?;
                    continue;
                }
                returns += 1;
                let (from, to) = (&step.id, &workflow.steps[target].id);
                let (en, zh) = (format!("`{from}` returns it to `{to}`"), format!("`{from}` 驳回至 `{to}`"));
                self.note(&format!("{} ({returns}/{}): {why}", self.language.pick(en, zh), workflow.returns));
            }
            self.discard(&workflow.steps[target..]);
            (returned, next) = (done.value, target);
        }
        let report = match &workflow.report {
            Some(template) => self.render(template.get(self.language), &vars)?,
            None => last_text,
        };
        Ok(Walked { vars, report, tasks: after })
    }

    async fn take(&self, place: &Place<'_>) -> Flow<Done> {
        let step = place.step;
        let taken = async {
            let done = match step.action().ok_or_else(|| Problem::input("it has no action"))? {
                Action::Agent(name) => self.agent(place, name).await?,
                Action::Tool(name) => self.tool(place, name).await?,
                Action::Check => self.check(place).await?,
                Action::Ask(shown) => self.checkpoint(place, shown).await?,
                Action::Call(name) => self.call(place, name).await?,
                Action::Set(expression) => {
                    Done { value: self.evaluate(expression, &place.vars)?, tasks: place.after.clone() }
                }
            };
            let (mut vars, tell) = (Cow::Borrowed(&place.vars), step.tell.get(self.language));
            if !tell.is_empty() || step.save.is_some() {
                vars.to_mut().extend([step.id.as_str(), "result"].map(|name| (name.to_owned(), done.value.clone())));
            }
            self.note(&self.render(tell, &vars)?);
            self.keep(place, &done.value, &vars)?;
            Ok(done)
        };
        taken.await.map_err(|halt| match halt {
            Halt::Failed(problem, None) => place.blame(problem).into(),
            other => other,
        })
    }

    fn call<'a>(&'a self, place: &'a Place, name: &'a str) -> LocalBoxFuture<'a, Flow<Done>> {
        Box::pin(async move {
            if place.key.matches('/').count() >= DEEPEST_CALL {
                return Err(Problem::input(format!("calls go deeper than {DEEPEST_CALL}")).into());
            }
            let (called, inputs) = (self.court.workflow(name)?, self.evaluate_all(&place.step.with, &place.vars)?);
            let mut walked = self.walk(&called, &format!("{}/", place.key), inputs, place.after.clone()).await?;
            let results = called.steps.iter().filter_map(|step| walked.vars.remove_entry(&step.id));
            let value = results.chain([("text".to_owned(), json!(walked.report))]).collect();
            Ok(Done { value, tasks: walked.tasks })
        })
    }

    /// The result has each item with its `output`.
    async fn map(&self, place: &Place<'_>, items: &str) -> Flow<Done> {
        let items = self.items(items, &place.vars).map_err(|problem| place.blame(problem))?;
        let mut begun: Vec<Shared<LocalBoxFuture<Flow<Done>>>> = vec![];
        let mut places = HashMap::new();
        for (index, item) in items.iter().enumerate() {
            let named = item["dependencies"].as_array().into_iter().flatten().map(|id| {
                let unknown = || Problem::input(format!("`{}` depends on {id}, which is no earlier item", item["id"]));
                places.get(&in_words(id)).copied().ok_or_else(|| place.blame(unknown()))
            });
            let needed: Vec<usize> =
                if place.step.serial { (0..index).collect() } else { named.collect::<Result<_, _>>()? };
            let needed: Vec<_> = needed.into_iter().map(|needed| begun[needed].clone()).collect();
            let is_alone = place.is_alone && (place.step.serial || items.len() == 1);
            let key = format!("{}.{index}", place.key);
            let own = Place { key, vars: place.vars.clone(), after: place.after.clone(), is_alone, ..*place };
            begun.push(self.take_item(own, item, needed).boxed_local().shared());
            places.insert(in_words(&item["id"]), index);
        }
        let (mut results, mut tasks, mut halts) = (vec![], vec![], vec![]);
        for taken in join_all(begun).await {
            match taken {
                Ok(done) => {
                    results.push(done.value);
                    tasks.extend(done.tasks);
                }
                Err(halt) => halts.push(halt),
            }
        }
        match halts.into_iter().reduce(joined) {
            Some(halt) => Err(halt),
            None => {
                Ok(Done { value: results.into(), tasks: if tasks.is_empty() { place.after.clone() } else { tasks } })
            }
        }
    }

    fn items(&self, expression: &str, vars: &Vars) -> Result<Vec<Value>, Problem> {
        match self.evaluate(expression, vars)? {
            Value::Null => Ok(vec![]),
            Value::Array(items) if items.len() <= MOST_ITEMS => {
                Ok(items.into_iter().map(|item| if item.is_object() { item } else { json!({ "id": item }) }).collect())
            }
            _ => Err(Problem::input(format!("`{expression}` must be a list of at most {MOST_ITEMS}"))),
        }
    }

    async fn take_item(
        &self,
        mut place: Place<'_>,
        item: &Value,
        needed: Vec<impl Future<Output = Flow<Done>>>,
    ) -> Flow<Done> {
        let mut builds_on = vec![];
        for needed in join_all(needed).await {
            match needed {
                Ok(done) => {
                    builds_on.push(done.value);
                    place.after.extend(done.tasks);
                }
                // The daemon skips a step that depends on this.
                Err(Halt::Failed(_, Some(task))) => place.after.push(task),
                Err(halt) => return Err(halt),
            }
        }
        let mut before = place.vars.get(&place.step.id).and_then(Value::as_array).into_iter().flatten();
        let previous = before.find(|earlier| earlier["id"] == item["id"]).map(|earlier| earlier["output"].clone());
        for (name, value) in [("item", item.clone()), ("builds_on", builds_on.into()), ("previous", json!(previous))] {
            place.vars.insert(name.to_owned(), value);
        }
        let done = match previous {
            Some(value)
                if !self.holds(place.step.redo.as_ref(), &place.vars).map_err(|problem| place.blame(problem))? =>
            {
                self.keep(&place, &value, &place.vars)?;
                Done { value, tasks: place.after }
            }
            _ => self.take(&place).await?,
        };
        let mut value = item.clone();
        value["output"] = done.value;
        Ok(Done { value, ..done })
    }
}

impl Place<'_> {
    fn blame(&self, problem: Problem) -> Problem {
        Problem { message: format!("step `{}`: {problem}", self.step.id), ..problem }
    }
}

fn is_automatic(value: &Value) -> bool {
    value["automatic"] == true || value.as_array().into_iter().flatten().any(|item| is_automatic(&item["output"]))
}

/// Every cause is told, once. Of a failure and a wait, the failure counts.
fn joined(first: Halt, second: Halt) -> Halt {
    match (first, second) {
        (Halt::Failed(first, task), Halt::Failed(second, _)) if !first.message.contains(&second.message) => {
            Halt::Failed(Problem { message: format!("{first}\n{second}"), ..first }, task)
        }
        (Halt::Ruled(..), failed @ Halt::Failed(..)) => failed,
        (first, _) => first,
    }
}

/// The prose in a step's result.
fn text_of(value: &Value) -> String {
    match value.as_array().map(Vec::as_slice) {
        None => value["text"].as_str().filter(|_| value.get("ok").is_none()).unwrap_or_default().to_owned(),
        Some([only]) => text_of(&only["output"]),
        Some(items) => {
            let said = items.iter().map(|item| (item.get("role").unwrap_or(&item["id"]), text_of(&item["output"])));
            let said =
                said.filter(|(_, text)| !text.is_empty()).map(|(who, text)| format!("{}: {text}", in_words(who)));
            said.collect::<Vec<_>>().join("\n\n")
        }
    }
}
