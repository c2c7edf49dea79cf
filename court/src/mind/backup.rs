//! Memory as a file: Tianwen's own, or TianGong's `tiangong-memory/v1`.

use std::{collections::BTreeMap, path::Path};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tianwen_proto::{
    Client, Context, Problem, Result,
    text::Word,
    v1::{Memory, MemoryType, RememberRequest},
};
use tianwen_runner::source;

use super::memory::entry;

const FORMAT: &str = "tianwen-memory/v1";
/// Even of the largest entries, so many fit in one request.
const BATCH: usize = 200;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Saved {
    r#type: String,
    role: String,
    name: String,
    #[serde(alias = "content")]
    text: String,
    #[serde(skip_serializing)]
    why: Option<String>,
    tags: Vec<String>,
    weight: Option<f64>,
    run_id: String,
    #[serde(alias = "createdAt")]
    created: Option<String>,
    #[serde(alias = "updatedAt")]
    touched: Option<String>,
    #[serde(alias = "accessCount")]
    uses: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Backup {
    format: String,
    memories: Vec<Saved>,
    court: Vec<Saved>,
    agents: BTreeMap<String, Vec<Saved>>,
    #[serde(rename = "agentId")]
    agent_id: String,
}

/// `memories` are at L2.
pub fn write(memories: Vec<Memory>) -> Value {
    let time = |micros| DateTime::<Utc>::from_timestamp_micros(micros).map(|time| time.to_rfc3339());
    let saved = |memory: Memory| Saved {
        r#type: memory.r#type().word(),
        weight: Some(memory.weight.into()),
        created: time(memory.created_us),
        touched: time(memory.touched_us),
        role: memory.role,
        name: memory.name,
        text: memory.text,
        why: None,
        tags: memory.tags,
        run_id: memory.run_id,
        uses: memory.uses,
    };
    json!({ "format": FORMAT, "memories": memories.into_iter().map(saved).collect::<Vec<_>>() })
}

pub fn read(path: &Path) -> Result<Vec<Memory>> {
    let Backup { format, memories, court, agents, agent_id } =
        serde_json::from_str(&source::read(path)?).or_input(path.display())?;
    if ![FORMAT, "tiangong-memory/v1"].contains(&format.as_str()) {
        return Err(Problem::input(format!("{} is no backup of memory", path.display()))
            .hint("make one with: tianwen memory --export > FILE"));
    }
    let lists = [(agent_id, memories), (String::new(), court)].into_iter().chain(agents);
    let all = lists.flat_map(|(role, list)| list.into_iter().map(move |saved| restored(saved, &role)));
    let placed =
        |(memory, number): (Result<Memory>, usize)| memory.or_input(format!("{}, entry {number}", path.display()));
    all.zip(1..).map(placed).collect()
}

fn restored(saved: Saved, listed_under: &str) -> Result<Memory> {
    let role = if saved.role.is_empty() { listed_under } else { &saved.role };
    let kind = MemoryType::from_word(&saved.r#type.replace("mistake", "lesson"));
    let (kind, role) = match kind.ok_or_else(|| Problem::input(format!("`{}` is no type", saved.r#type)))? {
        kind @ (MemoryType::Skill | MemoryType::Lesson) if !role.is_empty() => (kind, role),
        // What the whole court has learned is about the project.
        MemoryType::Skill | MemoryType::Lesson => (MemoryType::Context, ""),
        kind => (kind, ""),
    };
    if saved.text.trim().is_empty() {
        return Err(Problem::input("it has no text"));
    }
    let micros = |time: Option<String>| {
        let parsed = time.map(|time| DateTime::parse_from_rfc3339(&time).or_input(&time)).transpose();
        parsed.map(|time| time.map_or(0, |time| time.timestamp_micros()))
    };
    let text = [saved.text, saved.why.unwrap_or_default()].join("\n\n");
    Ok(Memory {
        name: saved.name,
        tags: saved.tags,
        run_id: saved.run_id,
        created_us: micros(saved.created)?,
        touched_us: micros(saved.touched)?,
        uses: saved.uses,
        ..entry(kind, role, saved.weight.unwrap_or(5.0).round().clamp(1.0, 10.0) as u32, &text)
    })
}

/// Adds what the tree does not have yet.
pub async fn merge(client: &Client, scope: &str, memories: &[Memory]) -> Result<()> {
    for batch in memories.chunks(BATCH) {
        let (scope, memories) = (scope.to_owned(), batch.to_vec());
        client.remember(RememberRequest { scope, memories, restoring: true, ..Default::default() }).await?;
    }
    Ok(())
}
