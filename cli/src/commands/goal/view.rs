//! How a Goal looks: its terms, its notices, its summary and its graph.

use std::{collections::HashMap, path::Path, time::Duration};

use renderdag::{Ancestor, GraphRowRenderer, Renderer};
use serde_json::{Value, json};
use tianwen_proto::{
    Client, Result, all_pages,
    json::to_json,
    text::{Word, count, excerpt, money, short},
    v1::{
        Criterion, Goal, GoalDetail, GoalStatus, Hold, ListNoticesRequest, ListTasksRequest, Notice, Page, Task,
        TaskStatus, TaskType, notice::Kind,
    },
};
use tianwen_runner::goal::Posting;

use crate::{
    Answer,
    context::Context,
    out::{self, labelled},
};

/// A large graph is shown from a little before its first open Task.
const WINDOW: u32 = 60;
const LOOK_BACK: u32 = 15;
const NOTICES_RECALLED: u32 = 6;

pub fn json(detail: &GoalDetail) -> Value {
    let mut rest = to_json(detail);
    rest.as_object_mut().map(|keys| keys.shift_remove("goal"));
    out::merged(to_json(&detail.goal.clone().unwrap_or_default()), rest)
}

pub fn criteria(criteria: &[Criterion]) -> String {
    let line = |one: &Criterion| match one.check.as_str() {
        "" => format!("{} (you decide)\n", one.text),
        check if one.text.contains(check) => format!("{}\n", one.text),
        check => format!("{}: `{check}`\n", one.text),
    };
    criteria.iter().map(line).collect()
}

fn charter(detail: &GoalDetail) -> Vec<String> {
    let (goal, charter) = (detail.goal.clone().unwrap_or_default(), detail.charter.clone().unwrap_or_default());
    let (budget, used) = (goal.budget(), goal.used());
    let time = |seconds| humantime::format_duration(Duration::from_secs(seconds)).to_string();
    let of = |used: String, limit: u64, shown: String| if limit == 0 { used } else { format!("{used} of {shown}") };
    let totals = goal.spent.unwrap_or_default();
    let mut spent = vec![
        of(used.tokens.to_string(), budget.tokens, budget.tokens.to_string()) + " tokens",
        of(
            money(totals.cost_micro_usd, totals.unpriced_tokens),
            budget.micro_usd,
            money(budget.micro_usd.cast_signed(), 0),
        ),
        of(time(used.seconds), budget.seconds, time(budget.seconds)),
    ];
    // A runtime that reports no usage has not therefore been free.
    if used.tokens == 0 && budget.micro_usd == 0 {
        spent.remove(1);
    }
    let criteria = (!charter.criteria.is_empty()).then(|| labelled("Criteria", &criteria(&charter.criteria)));
    let head = labelled("Goal", &format!("{}: {}", short(&goal.goal_id), charter.objective));
    [head].into_iter().chain(criteria).chain([labelled("Spent", &spent.join(", "))]).collect()
}

pub fn terms(detail: &GoalDetail, workspace: &Path) -> String {
    let grants = detail.goal.as_ref().and_then(|goal| goal.terms.as_ref()?.grants).unwrap_or_default();
    let named = [
        (true, "read"),
        (grants.write, "write"),
        (grants.execute, "run commands"),
        (grants.network, "use the network"),
        (grants.mcp, "call MCP tools"),
    ];
    let may: Vec<_> = named.iter().filter(|(is_granted, _)| *is_granted).map(|(_, what)| *what).collect();
    [charter(detail).join("\n"), labelled("Agents may", &format!("{}, in {}", may.join(", "), workspace.display()))]
        .join("\n")
}

async fn named(client: &Client, goal_id: &str, numbers: &[u32]) -> Result<Vec<Task>> {
    // No Task has the number 0, which keeps an empty list from meaning all.
    let numbers = [numbers, &[0]].concat();
    Ok(client.list_tasks(ListTasksRequest { goal_id: goal_id.to_owned(), numbers, ..Default::default() }).await?.tasks)
}

fn titled(task: &Task) -> String {
    format!("{} {}", task.label(), excerpt(&task.text().title, 70))
}

fn question(goal_id: &str, task: &Task) -> String {
    let (text, label) = (task.text(), task.label());
    let (asked, answer) = match task.node().r#type() {
        TaskType::Criterion => (format!("Does this hold? {}", text.title), "yes|no"),
        _ => (format!("{}\n{}", text.title, text.instructions), "TEXT"),
    };
    labelled(
        &format!("Question {label}"),
        &format!("{}\ntianwen goal answer {} {label} {answer}", asked.trim(), short(goal_id)),
    )
}

/// The position in the plan, the newest result, the current work and the next step.
pub async fn notice(client: &Client, notice: &Notice) -> Result<String> {
    let tasks = named(client, &notice.goal_id, &[&[notice.newest, notice.next], &notice.current[..]].concat()).await?;
    let find = |number: &u32| tasks.iter().find(|task| task.node().number == *number);
    let newest = find(&notice.newest);
    if let Some(asking) = newest.filter(|_| notice.kind() == Kind::Asked) {
        return Ok(question(&notice.goal_id, asking));
    }
    let current: Vec<_> = notice.current.iter().filter_map(find).map(titled).collect();
    let parts = [
        (notice.kind() == Kind::Halted).then(|| state(notice.status(), notice.hold())),
        newest.map(|task| format!("{}: {}", task.status().word(), titled(task))),
        (!current.is_empty()).then(|| format!("now: {}", current.join(", "))),
        find(&notice.next).map(|task| format!("next: {}", titled(task))),
    ];
    Ok(labelled(
        &format!("{} of {}", notice.done, notice.planned),
        &parts.into_iter().flatten().collect::<Vec<_>>().join("; "),
    ))
}

fn state(status: GoalStatus, hold: Hold) -> String {
    let why = match hold {
        Hold::Unspecified | Hold::Owner => return status.word(),
        Hold::Budget => "the budget is spent",
        Hold::Fault => "something has to be mended",
        Hold::Question => "all that is left waits for your answer",
        Hold::NoProgress => "it keeps failing. How should it go on?",
        Hold::NoPlan => "the Planner gave no valid plan. How should it go on?",
    };
    format!("{}: {why}", status.word())
}

/// The status, what it waits for, and what to type.
async fn standing(client: &Client, detail: &GoalDetail) -> Result<Vec<String>> {
    let goal = detail.goal.clone().unwrap_or_default();
    let id = short(&goal.goal_id);
    let next = match goal.hold() {
        Hold::Unspecified | Hold::Question => String::new(),
        Hold::Owner | Hold::Fault => format!("tianwen goal resume {id}"),
        Hold::Budget => format!("tianwen goal resume {id} --tokens N, --usd N or --time T"),
        Hold::NoProgress | Hold::NoPlan => format!("tianwen goal guide {id} TEXT, or redirect or cancel it"),
    };
    let failed = if goal.failed > 0 { format!(", {} failed", goal.failed) } else { String::new() };
    let progress = format!("{} of {} done{failed}", goal.done, count(goal.done + goal.open(), "Task"));
    let lines = [state(goal.status(), goal.hold()), detail.held_because.clone(), progress, next];
    let status = labelled("Status", &lines.into_iter().filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n"));
    let questions = named(client, &goal.goal_id, &goal.asking).await?;
    Ok([status].into_iter().chain(questions.iter().map(|task| question(&goal.goal_id, task))).collect())
}

/// For whoever comes back.
pub async fn summary(client: &Client, goal_id: &str) -> Result<String> {
    let detail = client.get_goal_detail(goal_id).await?;
    let after = detail.goal.as_ref().map_or(0, |goal| goal.notices.saturating_sub(NOTICES_RECALLED));
    let mut lines = charter(&detail);
    for entry in client.list_notices(ListNoticesRequest { goal_id: goal_id.to_owned(), after }).await?.notices {
        if let Some(told) = entry.notice.filter(|told| told.kind() != Kind::Asked) {
            lines.push(format!("{} ({})", notice(client, &told).await?, out::time(entry.time_us)));
        }
    }
    lines.extend(standing(client, &detail).await?);
    Ok(lines.join("\n"))
}

/// What to type, if the Goal should be running and the worker that it had here is gone.
pub fn lacks_worker(context: &Context, goal: &Goal) -> Result<Option<String>> {
    let is_posted = goal.status() == GoalStatus::Running && Posting::load(&context.home, &goal.goal_id)?.is_some();
    let is_gone = is_posted && Posting::claim(&context.home, &goal.goal_id)?.is_some();
    Ok(is_gone.then(|| labelled("No worker", &format!("tianwen goal resume {}", short(&goal.goal_id)))))
}

/// Prints where the Goal stands as a command's result. The answer is whether it is complete.
pub async fn conclude(context: &Context, client: &Client, goal_id: &str) -> Answer {
    let detail = client.get_goal_detail(goal_id).await?;
    let goal = detail.goal.clone().unwrap_or_default();
    let mut lines = standing(client, &detail).await?;
    lines.extend(charter(&detail).pop().into_iter().chain(lacks_worker(context, &goal)?));
    context.print(|| json(&detail), || lines.join("\n"));
    Ok(goal.status() == GoalStatus::Completed)
}

pub async fn show(context: &Context, client: &Client, typed: &str, all: bool, as_mermaid: bool) -> Answer {
    let detail = client.get_goal_detail(typed).await?;
    let goal = detail.goal.clone().unwrap_or_default();
    let from =
        if all { 1 } else { goal.first_open.saturating_sub(LOOK_BACK).min(goal.tasks.saturating_sub(WINDOW) + 1) };
    let list = async |page| {
        client.list_tasks(ListTasksRequest { goal_id: goal.goal_id.clone(), page, from, ..Default::default() }).await
    };
    let tasks = match all {
        true => all_pages(async |page| list(page).await.map(|list| (list.tasks, list.next_page))).await?,
        false => list(Some(Page { size: WINDOW, token: String::new() })).await?.tasks,
    };
    let shown: Vec<_> = tasks.iter().filter(|task| all || task.status() != TaskStatus::Dropped).collect();
    if context.json {
        let graph = json!({ "graph": tasks.iter().map(to_json).collect::<Vec<_>>(), "mermaid": mermaid(&shown) });
        out::json(&out::merged(json(&detail), graph));
    } else if as_mermaid {
        out::say(&mermaid(&shown));
    } else {
        let mut lines = [charter(&detail), standing(client, &detail).await?].concat();
        lines.extend(lacks_worker(context, &goal)?);
        let hidden = goal.tasks as usize - shown.len();
        let more =
            if hidden > 0 { format!("{} not shown; --all has them", count(hidden, "Task")) } else { String::new() };
        out::say(&format!("{}\n\n{}{more}", lines.join("\n"), graph(&shown)));
    }
    Ok(true)
}

fn glyph(status: TaskStatus) -> &'static str {
    match status {
        TaskStatus::Done => "✓",
        TaskStatus::Failed => "✗",
        TaskStatus::Running => "●",
        TaskStatus::Asking => "?",
        TaskStatus::Dropped => "-",
        TaskStatus::Waiting | TaskStatus::Ready | TaskStatus::Unspecified => "○",
    }
}

/// Top to bottom, with a line from each Task down to those that wait for it.
fn graph(tasks: &[&Task]) -> String {
    let mut dependants = HashMap::<u32, Vec<_>>::new();
    for node in tasks.iter().map(|task| task.node()) {
        node.depends_on
            .iter()
            .for_each(|needed| dependants.entry(*needed).or_default().push(Ancestor::Parent(node.number)));
    }
    let mut renderer = GraphRowRenderer::new().output().with_min_row_height(0).build_box_drawing();
    let row = |task: &&Task| {
        let node = task.node();
        let details = [
            Some(task.status().word()),
            (node.r#type() != TaskType::Work).then(|| node.r#type().word()),
            (task.status() == TaskStatus::Done && node.r#type() == TaskType::Work && !node.has_check)
                .then(|| "unchecked".to_owned()),
            (node.parent != 0).then(|| format!("part of t{}", node.parent)),
            task.run_ids.last().map(|id| short(id).to_owned()),
        ];
        let text = format!("{} ({})", titled(task), details.into_iter().flatten().collect::<Vec<_>>().join(", "));
        renderer.next_row(
            node.number,
            dependants.remove(&node.number).unwrap_or_default(),
            glyph(task.status()).to_owned(),
            text,
        )
    };
    tasks.iter().map(row).collect()
}

fn mermaid(tasks: &[&Task]) -> String {
    // As entity codes, no sign in a title can end its label or become markup.
    let escape = |letter: char| {
        if letter.is_alphanumeric() || " .,-/".contains(letter) {
            letter.to_string()
        } else {
            format!("#{};", u32::from(letter))
        }
    };
    let mut chart = "flowchart TD\n".to_owned();
    for task in tasks {
        let title: String = titled(task).chars().map(escape).collect();
        chart += &format!("    {}[\"{} {title}\"]\n", task.label(), glyph(task.status()));
        chart.extend(task.node().depends_on.iter().map(|needed| format!("    t{needed} --> {}\n", task.label())));
    }
    chart
}
