//! An agent's step: one Run, in which a role gets its prompt, works through the broker, and has one more try if its
//! answer cannot be read or its check fails.

use std::{borrow::Cow, cell::RefCell, collections::BTreeSet, time::Duration};

use serde_json::{Value, json};
use tianwen_proto::{
    Problem, Result,
    text::excerpt,
    v1::{
        self, BeginStepRequest, Ending, Item, Message, Outcome, Purpose, RunResult, StepEnd, StepFailure, StepLabel,
        TaskText, TaskType, ToolResult, Verdict, item::Content,
    },
};
use tianwen_runner::{
    agent::Manner,
    broker::{Broker, Policy},
    runtime::{Assignment, Runtime, Worked, item, message},
    source::unfenced,
};

use super::{
    Flow, News, Sitting, Vars,
    record::{Failed, Open},
    tool::{CHECK_LIMIT, all_grants},
    walk::{Done, Place},
};
use crate::{
    Grants, Role, Shape,
    file::in_words,
    mind::{Mind, Occasion},
};

const WORK_LIMIT: Duration = Duration::from_secs(3_600);
/// Starts the ids of the second try's items.
const AGAIN: &str = "again-";

/// What an agent is to do, all settled before its Run begins.
struct Brief<'a> {
    place: &'a Place<'a>,
    role: &'a Role,
    /// A workflow's own role has no prompt layers and no memory.
    is_own: bool,
    grants: Grants,
    shape: Option<&'a Shape>,
    prompt: String,
    check: String,
    fixed: Vars,
    /// The broker's refusals so far.
    refusals: RefCell<Vec<String>>,
    /// The paths that its file tools have changed.
    wrote: RefCell<BTreeSet<String>>,
}

impl Sitting<'_> {
    pub(super) async fn agent(&self, place: &Place<'_>, name: &str) -> Flow<Done> {
        let (role, is_own) = self.role(place, name)?;
        match self.replay(place, &role.id) {
            Some(done) => Ok(done),
            None => self.run(&self.brief(place, role, is_own).await?).await,
        }
    }

    /// Saves a result, if its step or its role has a file for it.
    pub(super) fn keep(&self, place: &Place, value: &Value, vars: &Vars) -> Result<()> {
        let role = place.step.agent.as_ref().map(|name| self.role(place, name)).transpose()?;
        let name = place.step.save.as_ref().or(role.and_then(|(role, _)| role.save.as_ref()));
        self.save(place.workflow, Some(place.step), name, value, vars)
    }

    fn role<'a>(&'a self, place: &'a Place, template: &str) -> Result<(&'a Role, bool)> {
        let (name, regime) = (self.render(template, &place.vars)?, &self.court.regime);
        match place.workflow.roles.iter().find(|role| role.id == name) {
            Some(own) => Ok((own, true)),
            None => Ok((self.court.library.seat(regime, &name)?, false)),
        }
    }

    async fn brief<'a>(&self, place: &'a Place<'a>, role: &'a Role, is_own: bool) -> Result<Brief<'a>> {
        let (step, mut vars) = (place.step, Cow::Borrowed(&place.vars));
        if step.with.values().any(|expression| expression == "project") {
            vars.to_mut().insert("project".to_owned(), self.project().await.clone());
        }
        let mut data = json!({ "you": role.id, "step": step.id });
        let given = ["request", "returned", "builds_on"].map(|name| (name.to_owned(), json!(vars.get(name))));
        let given: Vars = given.into_iter().chain(self.evaluate_all(&step.with, &vars)?).collect();
        given.into_iter().filter(|(_, value)| !in_words(value).is_empty()).for_each(|(name, value)| data[name] = value);

        let shape = step.output.as_ref().or(role.output.as_ref());
        let mut prompt = format!("{data:#}\n\n{}", self.render(step.prompt.get(self.language), &vars)?);
        if let Some(shape) = shape {
            let lead = match step.lenient {
                true => self.language.pick("The JSON has this form:", "JSON 的格式如下："),
                false => self.language.pick(
                    "Answer with one JSON object of this form, and nothing else:",
                    "只回复一个如下格式的 JSON 对象，键名与选项词保持英文，内容用中文：",
                ),
            };
            prompt += &format!("\n\n{lead}\n{}", shape.example());
        }
        let grants = role.grants.narrowed(&self.grants(place)?);
        // A model may have written the check, so it runs only where its agent could run it.
        let may_check = (grants.has('X') || step.copy) && !self.court.policy.dry_run;
        let check = if may_check { in_words(&self.evaluate_if(step.check.as_ref(), &vars)?) } else { String::new() };
        let fixed = self.evaluate_all(&step.fixed, &vars)?;
        Ok(Brief {
            place,
            role,
            is_own,
            grants,
            shape,
            prompt,
            check,
            fixed,
            refusals: RefCell::default(),
            wrote: RefCell::default(),
        })
    }

    async fn run(&self, brief: &Brief<'_>) -> Flow<Done> {
        let Brief { place, role, .. } = brief;
        let _seat = self.seats.acquire().await;
        let title = self.title(place)?;
        let domain = place.vars.get("item").map(|item| in_words(&item["domain"]));
        let domain = domain.filter(|domain| self.court.regime.roles.iter().any(|role| role.domains.contains(domain)));
        let begin = BeginStepRequest {
            r#type: TaskType::Work.into(),
            label: Some(StepLabel { role: role.id.clone(), domain: domain.unwrap_or_default(), ..Default::default() }),
            text: Some(TaskText { title: title.clone(), check: brief.check.clone(), ..TaskText::default() }),
            runtime: self.court.runtime.label(),
            model: self.court.runtime.model(),
            purpose: if place.step.judges { Purpose::Judging } else { Purpose::Ordinary }.into(),
            ..BeginStepRequest::default()
        };
        let open = self.open(place, begin).await?;
        self.audience.see(News::Began { role, title: &title });
        let ended = self.work(brief, &open).await;

        let value = ended.as_ref().map_or(&Value::Null, |(value, _)| value);
        self.audience.see(News::Answered {
            role,
            text: value["text"].as_str().unwrap_or_default(),
            is_alone: place.is_alone,
        });
        let verdict = match value["verdict"].as_str() {
            Some("pass") => Verdict::Pass,
            Some("return") => Verdict::Reject,
            _ => Verdict::Unspecified,
        };
        let denied = brief.refusals.borrow().iter().filter(|refusal| is_for_danger(refusal)).count() as u32;
        self.close(&open, StepEnd { verdict: verdict.into(), denied, ..StepEnd::default() }, ended).await
    }

    /// The system prompt, which is put on the Run, and the runtime that goes with it.
    async fn briefing(&self, brief: &Brief<'_>, open: &Open) -> Result<(String, Runtime)> {
        let (role, language, court) = (brief.role, self.language, self.court);
        if !brief.is_own {
            let mind = Mind { client: &court.client, scope: &court.project.scope, regime: &court.regime, role };
            let (run_id, goal_id, request) = (&*open.run_id, &*self.goal_id, &*self.request);
            let (dry_run, plain) = (court.policy.dry_run, brief.place.step.judges);
            let prompt = mind.assemble(Occasion { run_id, goal_id, request, dry_run, plain }).await?;
            prompt.items().into_iter().for_each(|item| open.add(item));
            let runtime = prompt.equip(court.runtime.clone());
            return Ok((prompt.text, runtime));
        }
        let own = match language {
            crate::Language::En => format!("You are {}. {}", role.title(), role.duty.get(language)),
            crate::Language::Zh => format!("你是{}。{}", role.name, role.duty.get(language)),
        };
        open.add(item("system", message(v1::Role::System, &own)));
        Ok((own, self.court.runtime.clone()))
    }

    async fn work(&self, brief: &Brief<'_>, open: &Open) -> Result<(Value, RunResult), Failed> {
        let untried = |class| move |problem| Failed::untried(class, problem);
        let (system, runtime) = self.briefing(brief, open).await.map_err(untried(StepFailure::Unknown))?;
        let rules =
            self.render("{% include 'rules.txt' %}", &brief.place.vars).map_err(untried(StepFailure::Unknown))?;
        open.add(item("rules", message(v1::Role::System, &rules)));
        let system = format!("{system}\n\n{rules}");
        let mut policy = Policy { budget: open.budget, ..self.court.policy.clone() };
        let copy = brief.place.step.copy.then(|| self.broker(&policy, &Grants::default())?.copy_workspace());
        let copy = copy.transpose().map_err(untried(StepFailure::Tool))?;
        policy.workspace = copy.as_ref().map_or(policy.workspace, |copy| copy.path().to_owned());
        let broker = |grants: &Grants| self.broker(&policy, grants).map_err(untried(StepFailure::Permission));

        let mut history = if brief.is_own || brief.place.step.judges { vec![] } else { self.earlier.clone() };
        let (mut prompt, mut grants) = (brief.prompt.clone(), brief.grants.clone());
        let mut prefix = "";
        loop {
            let is_last = prefix == AGAIN;
            let attempt = Attempt { prefix, system: &system, history: &history, prompt: &prompt };
            let worked = self.attempt(brief, open, &runtime, &broker(&grants)?, attempt).await?;
            let complaint = match read(brief, &worked, is_last) {
                Err(why) if is_last => {
                    let problem = Problem::broken(format!("its answer cannot be read, even after a repair: {why}"));
                    let result = RunResult::inconclusive(Ending::Completed, "the answer cannot be read").into();
                    let problem = problem.reason("unreadable").hint("resume it, perhaps with a stronger model");
                    return Err(Failed { class: StepFailure::Provider, problem, result });
                }
                Err(why) => {
                    // Without tools, the provider can be made to keep to the form.
                    grants = Grants::default();
                    let ask = self.language.pick(
                        "Give only the JSON object. Your answer cannot be used:",
                        "请只回复 JSON 对象。上一个回复无法使用：",
                    );
                    format!("{ask} {why}")
                }
                Ok(mut value) => {
                    if let Some(copy) = &copy {
                        value["changes"] = copy.changes().into();
                    } else if brief.shape.is_none() && !brief.wrote.borrow().is_empty() {
                        value["wrote"] = json!(*brief.wrote.borrow());
                    }
                    if brief.check.is_empty() {
                        return Ok((value, RunResult::inconclusive(Ending::Completed, "")));
                    }
                    let checker = broker(if copy.is_some() { all_grants() } else { &brief.grants })?;
                    let result = checker.check(&brief.check, CHECK_LIMIT).await.of_real_work(&brief.check);
                    self.tell_check(&brief.check, &result);
                    let why = format!("`{}`: {}", brief.check, result.problem);
                    if result.outcome() != Outcome::NotMet || copy.is_some() {
                        value["passed"] = (result.outcome() == Outcome::Met).into();
                        return Ok((value, result));
                    } else if is_last {
                        let problem = Problem::refused("not-met", format!("its check fails: {}", excerpt(&why, 600)));
                        return Err(Failed {
                            class: brief.class_or(StepFailure::Tool),
                            problem,
                            result: result.into(),
                        });
                    }
                    format!("{} {why}", self.language.pick("Mend your work. Its check fails:", "检查未通过，请修正："))
                }
            };
            let answer = Some(worked.answer).filter(|answer| !answer.trim().is_empty()).unwrap_or("…".to_owned());
            let said = |role: v1::Role, text| Message { role: role.into(), text, reply: false };
            history.extend([said(v1::Role::User, prompt), said(v1::Role::Assistant, answer)]);
            (prompt, prefix) = (complaint, AGAIN);
            self.flush(open)().await;
        }
    }

    /// Has the agent work, from wherever it had got to.
    async fn attempt(
        &self,
        brief: &Brief<'_>,
        open: &Open,
        runtime: &Runtime,
        broker: &Broker,
        Attempt { prefix, system, history, prompt }: Attempt<'_>,
    ) -> Result<Worked, Failed> {
        let own = |item: &Item| {
            let id = item.id.strip_prefix(prefix).filter(|id| !id.starts_with(AGAIN))?;
            Some(Item { id: id.to_owned(), ..item.clone() })
        };
        let earlier: Vec<_> = open.earlier.iter().filter_map(own).collect();
        earlier.iter().for_each(|item| _ = brief.note(item));
        if let Some(Content::Message(said)) =
            earlier.iter().find(|item| item.id == "answer").and_then(|item| item.content.as_ref())
        {
            return Ok(Worked::completed(said.text.clone()));
        }
        let on_item = &|item: Item| {
            if let Some(call) = brief.note(&item) {
                self.audience.see(News::Called { role: Some(brief.role), call });
            }
            open.add(Item { id: format!("{prefix}{}", item.id), ..item });
        };
        on_item(item("prompt", message(if prefix.is_empty() { v1::Role::User } else { v1::Role::Notice }, prompt)));
        let (step, temperature) = (brief.place.step, brief.place.workflow.temperature.unwrap_or_default());
        let may_be_prose = brief.shape.is_none() || step.lenient && prefix.is_empty();
        let schema = brief.shape.filter(|_| !may_be_prose).map(Shape::schema);
        let mut runtime = runtime.clone().in_manner(Manner {
            schema,
            temperature,
            earlier,
            flush: Some(self.flush(open)),
            fallback: self.court.fallback.clone(),
        });
        if let Some(listener) = (may_be_prose && brief.place.is_alone).then(|| self.audience.listener()).flatten() {
            runtime = runtime.streaming(listener);
        }
        let assignment =
            Assignment { run_id: &open.run_id, system, history, prompt, skills: &[], limit: WORK_LIMIT, on_item };
        let worked = runtime.work(broker, assignment).await;
        if worked.ending == Ending::Completed {
            if !brief.check.is_empty() {
                self.flush(open)().await;
            }
            return Ok(worked);
        }
        let (result, cause) = (worked.result().into(), format!("{}: {}", worked.problem, worked.detail));
        let (class, problem) = match (worked.stop, worked.ending) {
            (Some(problem), _) if problem.message.contains("MCP server") => (StepFailure::Tool, problem),
            (Some(problem), _) => (StepFailure::Provider, problem),
            _ if worked.over_budget => (StepFailure::Budget, Problem::refused("budget-spent", cause)),
            (_, Ending::TimedOut) => (brief.class_or(StepFailure::Timeout), Problem::refused("timed-out", cause)),
            (_, Ending::Outage) => (StepFailure::Provider, Problem::broken(worked.detail).reason("outage")),
            _ if runtime.is_model() => (StepFailure::Provider, Problem::broken(cause)),
            _ => (StepFailure::Unknown, Problem::broken(cause)),
        };
        Err(Failed { class, problem, result })
    }
}

struct Attempt<'a> {
    prefix: &'a str,
    system: &'a str,
    history: &'a [Message],
    prompt: &'a str,
}

impl Brief<'_> {
    /// Takes note of an item, and gives its tool call if it is one that has ended.
    fn note<'a>(&self, item: &'a Item) -> Option<&'a v1::ToolCall> {
        let Some(Content::ToolCall(call)) = &item.content else { return None };
        let ToolResult { text, is_error } = call.result.as_ref()?;
        if *is_error {
            self.refusals.borrow_mut().extend(text.strip_prefix("refused: ").map(str::to_owned));
        } else if ["write_file", "edit_file"].contains(&call.tool.as_str()) {
            let arguments: Value = serde_json::from_str(call.arguments()).unwrap_or_default();
            self.wrote.borrow_mut().insert(in_words(&arguments["file_path"]));
        }
        Some(call)
    }

    /// An agent that was refused something and then failed has most likely failed for that.
    fn class_or(&self, otherwise: StepFailure) -> StepFailure {
        match self.refusals.borrow().last() {
            Some(refusal) if is_for_danger(refusal) => StepFailure::Blocked,
            Some(_) => StepFailure::Permission,
            None => otherwise,
        }
    }
}

/// The broker words these as what the action does, and the others as what the Run lacks.
fn is_for_danger(refusal: &str) -> bool {
    refusal.starts_with("it ")
}

/// The step's result, or what is wrong with the answer.
fn read(brief: &Brief, worked: &Worked, is_last: bool) -> Result<Value, String> {
    let (answer, lenient) = (worked.answer.trim(), brief.place.step.lenient);
    let is_prose = !answer.is_empty() && !unfenced(answer).trim_start().starts_with('{');
    let value = match brief.shape.map(|shape| shape.read(answer)) {
        Some(Ok(value)) => value,
        None => json!({ "text": format!("{answer}{}", if worked.problem.is_empty() { "" } else { " […]" }) }),
        Some(Err(_)) if lenient && is_last => json!({}),
        Some(Err(_)) if lenient && is_prose => json!({ "text": answer }),
        // The only problem of an answer that was given is that it was cut off.
        Some(Err(why)) => return Err(if worked.problem.is_empty() { why } else { worked.problem.clone() }),
    };
    let fields = value.as_object().into_iter().flatten().filter(|(key, _)| !brief.fixed.contains_key(*key));
    Ok(brief.fixed.iter().chain(fields).map(|(key, value)| (key.clone(), value.clone())).collect())
}
