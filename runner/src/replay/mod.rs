//! Tasks from real work: the turn at which each of a Ticket's Runs went wrong, as a row of a suite.

mod file;
mod propose;
mod turn;

use std::path::Path;

pub use file::{add, remove_erased};
pub use propose::propose;
use serde::Serialize;
use serde_json::{Value, json};
use tianwen_proto::{
    Client, Result, all_pages,
    text::Word,
    v1::{Binding, FailureClass, ListSignalsRequest, RunDetail, SignalDetail, TaskKind, Ticket},
};
use tianwen_transcript::mask::MASK;
pub use turn::Turn;

use crate::{git, project::Project};

const MOST_RUNS: usize = 50;
/// Sources whose tools are a service's own, and need no folder.
const BRING_OWN_TOOLS: [&str; 2] = ["chat", "otlp"];

/// A task, with the columns of a suite.
#[derive(Clone, Default, Serialize)]
pub struct Row {
    pub input: String,
    pub rubric: String,
    pub kind: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Value>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub revision: String,
    /// The Run that it was made from, and the model that proposed it, if one did.
    pub origin: String,
}

#[derive(Serialize)]
pub struct Refused {
    pub run_id: String,
    pub why: String,
}

/// One task for each of the Ticket's newest Runs that can be replayed. `rubric` stands in for their notes.
pub async fn tasks_of(
    client: &Client,
    project: &Project,
    ticket: &Ticket,
    rubric: Option<&str>,
) -> Result<(Vec<Row>, Vec<Refused>)> {
    let request = |page| ListSignalsRequest { page, ticket_id: ticket.id.clone() };
    let mut signals =
        all_pages(async |page| client.list_signals(request(page)).await.map(|list| (list.signals, list.next_page)))
            .await?;
    signals.truncate(MOST_RUNS);
    let (mut rows, mut refused) = (vec![], vec![]);
    for SignalDetail { signal, text, .. } in signals {
        let signal = signal.unwrap_or_default();
        let class = signal.failure.unwrap_or_default().class();
        let own = match class {
            FailureClass::Feedback | FailureClass::Correction => text.clone(),
            _ => format!("It does the task, and does not run into this: {}", ticket.title),
        };
        let found_by = if matches!(class, FailureClass::Feedback | FailureClass::Check) { "" } else { &text };
        match replay(project, &client.get_run_detail(&signal.run_id).await?, found_by) {
            Ok(row) => rows.push(Row { rubric: rubric.map_or(own, str::to_owned), origin: signal.run_id, ..row }),
            Err(why) => refused.push(Refused { run_id: signal.run_id, why: why.to_owned() }),
        }
    }
    Ok((rows, refused))
}

fn replay(project: &Project, detail: &RunDetail, failure: &str) -> Result<Row, &'static str> {
    let (run, transcript) = (detail.run.clone().unwrap_or_default(), detail.transcript.clone().unwrap_or_default());
    let Binding { protocol_id, runtime, .. } = run.binding.unwrap_or_default();
    if !protocol_id.is_empty() {
        return Err("it ran a task of a suite already");
    }
    let turn = Turn::before(&transcript.items, failure).ok_or("it has no recorded request that the agent worked on")?;
    let task = turn.task();
    let texts = || task.history.iter().map(|said| &said.text).chain([&task.input]);
    if texts().any(|text| text.contains(MASK)) {
        return Err("its request held a secret, which was masked");
    }
    if texts().any(|text| text.contains(" bytes left out]\n")) {
        return Err("its request was too long to be kept whole");
    }
    let folder = Some(Path::new(&transcript.directory)).filter(|folder| folder.is_absolute());
    let stated = transcript.attributes.get("git.revision").cloned();
    let revision = stated
        .or_else(|| git::checked_out(folder?, Some(turn.time_us).filter(|time| *time != 0).unwrap_or(run.started_us)));
    let revision = match revision.filter(|revision| git::tree_at(&project.root, revision).is_ok()) {
        Some(revision) => revision,
        None if turn.has_calls() && (!transcript.directory.is_empty() || !BRING_OWN_TOOLS.contains(&&*runtime)) => {
            return Err("it worked on files, and their git revision is not known here");
        }
        None => String::new(),
    };
    let history = task.history.iter().map(|said| json!({ "role": said.role().word(), "content": said.text })).collect();
    Ok(Row { input: task.input, kind: TaskKind::OriginalProblem.word(), history, revision, ..Row::default() })
}
