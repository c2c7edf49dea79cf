use std::collections::BTreeMap;

use serde_json::json;
use tianwen_court::mind::memory::{self, Saving};
use tianwen_proto::{
    json::to_json,
    memory::RESOURCES,
    text::{Word, count, excerpt},
    v1::{FindMemoriesRequest, Memory, MemoryList, Tier},
};

use crate::{
    Answer,
    context::Context,
    out::{self, labelled},
};

/// Browse and search what the court remembers, as the viking:// tree
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen viking ls viking://user/\n  tianwen viking find 数据库 migration\n  \
    tianwen viking read viking://agent/bingbu/lessons/3f9a0c17d2 --level 1")]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the entries in a folder, each with its abstract
    #[command(after_help = "Example:\n  tianwen viking ls viking://agent/bingbu/")]
    Ls { uri: Option<String> },
    /// Show the ten best matches
    #[command(after_help = "Example:\n  tianwen viking find flaky tests")]
    Find {
        #[arg(required = true)]
        words: Vec<String>,
    },
    /// Show one entry
    #[command(after_help = "Example:\n  tianwen viking read viking://user/memories/3f9a0c17d2")]
    Read {
        uri: String,
        /// 0 for its abstract, 1 for its overview, 2 for its full text
        #[arg(long, default_value = "2", value_parser = tier)]
        level: Tier,
    },
    /// Count the entries, and measure what the tiers save and what they recall
    #[command(after_help = "Example:\n  tianwen viking stats")]
    Stats,
    /// Store the project's manifest, readme and structure
    #[command(after_help = "Example:\n  tianwen viking index")]
    Index,
}

fn tier(typed: &str) -> Result<Tier, &'static str> {
    Tier::from_word(&format!("l{}", typed.trim_start_matches(['l', 'L']))).ok_or("write 0, 1 or 2")
}

pub fn list(context: &Context, memories: Vec<Memory>) {
    let list = MemoryList { memories, next_page: String::new() };
    let row = |memory: &Memory| {
        let figure = |figure: u32| if memory.weight == 0 { String::new() } else { figure.to_string() };
        [
            memory.uri.clone(),
            memory.r#type().word(),
            figure(memory.weight),
            figure(memory.uses),
            excerpt(&memory.text, 200),
        ]
    };
    let text = || match list.memories.is_empty() {
        true => "No entries.".to_owned(),
        false => out::table(["URI", "TYPE", "WEIGHT", "USES", "ABSTRACT"], list.memories.iter().map(row)),
    };
    context.print(|| to_json(&list), text);
}

/// How many entries each folder has.
pub fn folders(memories: &[Memory]) -> (BTreeMap<String, usize>, String) {
    let mut folders = BTreeMap::<_, usize>::new();
    memories.iter().for_each(|memory| *folders.entry(memory.folder()).or_default() += 1);
    let text = match folders.is_empty() {
        true => {
            "Nothing is remembered in this project yet. Requests add to it, and so does: tianwen viking index\n".into()
        }
        false => {
            out::table(["FOLDER", "ENTRIES"], folders.iter().map(|(uri, entries)| [uri.clone(), entries.to_string()]))
        }
    };
    (folders, text)
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let (project, client) = (context.project()?, context.client().await?);
        let scope = &project.scope;
        match self.command.unwrap_or(Command::Ls { uri: None }) {
            Command::Ls { uri } => {
                list(context, memory::browse(&client, scope, &uri.unwrap_or_default(), Tier::L0).await?)
            }
            Command::Find { words } => {
                let request =
                    FindMemoriesRequest { scope: scope.clone(), words: words.join(" "), ..Default::default() };
                list(context, client.find_memories(request).await?.memories);
            }
            Command::Read { uri, level } => {
                let memory = memory::read(&client, scope, &uri, level).await?;
                context.print(|| to_json(&memory), || memory.text.clone());
            }
            Command::Stats => {
                let all = memory::entries(&client, scope, "", Tier::L2).await?;
                stats(context, &all, memory::measure(&client, scope, &all).await?);
            }
            Command::Index => {
                if !memory::index(&client, scope, &project.root).await? {
                    out::Stream::Err.line("Nothing has changed.");
                }
                list(context, memory::entries(&client, scope, RESOURCES, Tier::L0).await?);
            }
        }
        Ok(true)
    }
}

fn stats(context: &Context, all: &[Memory], Saving { probes, recalled, tokens, full_tokens }: Saving) {
    let (folders, table) = folders(all);
    let share = |part: usize, whole: usize| (whole > 0).then(|| part as f64 / whole as f64);
    let (saved, recall) = (share(full_tokens.saturating_sub(tokens), full_tokens), share(recalled, probes));
    let measured = saved.zip(recall).map(|(saved, recall)| {
        let (asked, saved) = (count(probes, "prompt"), (100.0 * saved).floor());
        let saving = format!("{saved}%: {asked} got about {tokens} tokens, of entries that have {full_tokens} in full");
        let recall = format!("{recall:.2}: asked with a passage from an entry's middle, {recalled} got that entry");
        format!("\n{}\n{}", labelled("Saved", &saving), labelled("Recall", &recall))
    });
    context.print(
        || {
            json!({
                "entries": all.len(), "folders": folders, "probes": probes, "recall": recall,
                "tokens": tokens, "full_tokens": full_tokens, "saved": saved,
            })
        },
        || table + &measured.unwrap_or_default(),
    );
}
