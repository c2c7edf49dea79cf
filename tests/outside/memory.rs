//! What memory's tiers save on a store of 500 real texts, with the recall beside it.

use std::{collections::HashMap, fs, io::Read, path::Path};

use serde_json::Value;
use tianwen_court::mind::{backup, memory};
use tianwen_proto::{
    Client,
    memory::tokens,
    v1::{Memory, MemoryType, RecallRequest, Tier},
};

use crate::harness::{World, shared};

const SCOPE: &str = "support";
const ROLE: &str = "libu";

/// A request, and the topic of the entries that would help with it.
type Probe = (String, String);

#[derive(Default)]
struct Store {
    memories: Vec<Memory>,
}

impl Store {
    fn add(&mut self, topic: &str, text: &str) {
        let name = format!("{topic}--{}", self.memories.len());
        self.memories.push(Memory { name, ..memory::entry(MemoryType::Skill, ROLE, 6, text) });
    }

    /// Three trials of each airline task are stored whole. The fourth gives the request: all that its customer said,
    /// or only how they began.
    fn conversations(&mut self) -> [Vec<Probe>; 2] {
        let (file, mut lines) =
            (fs::File::open(shared("corpus/trajectories/tau-bench-airline.jsonl.gz")), String::new());
        flate2::read::GzDecoder::new(file.unwrap()).read_to_string(&mut lines).unwrap();
        let (mut whole, mut openings) = (vec![], vec![]);
        for run in lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
            let said = |roles: &[&str]| -> Vec<_> {
                let messages = run["messages"].as_array().unwrap().iter();
                let theirs = messages.filter(|message| roles.iter().any(|role| message["role"] == *role));
                theirs.filter_map(|message| message["content"].as_str()).collect()
            };
            let topic = format!("airline-{}", run["task_id"]);
            if run["trial"] == 3 {
                whole.push((said(&["user"]).join("\n"), topic.clone()));
                openings.push((said(&["user"])[0].to_owned(), topic));
            } else {
                self.add(&topic, &said(&["user", "assistant", "tool"]).join("\n\n"));
            }
        }
        [whole, openings]
    }

    /// A Skill's instructions are stored, and its description asks for them.
    fn documents(&mut self) -> Vec<Probe> {
        let folders = fs::read_dir(shared("corpus/skills")).unwrap().map(|entry| entry.unwrap().path());
        let mut folders: Vec<_> = folders.filter(|folder| folder.is_dir()).collect();
        folders.sort();
        let probe = |folder: &Path| {
            let (files, topic) = (tianwen_runner::skill::files(folder).unwrap(), folder.file_name().unwrap().display());
            self.add(&topic.to_string(), files.instructions());
            (tianwen_runner::skill::description(&files).unwrap().to_string(), topic.to_string())
        };
        folders.iter().map(|folder| folder.as_path()).map(probe).collect()
    }

    /// One-line bank messages fill the rest. The last three of each intent ask for the others.
    fn messages(&mut self) -> Vec<Probe> {
        let (mut seen, mut probes, mut spare) = (HashMap::<String, usize>::new(), vec![], vec![]);
        for row in csv::Reader::from_path(shared("corpus/failures/paraphrases.csv")).unwrap().into_records() {
            let row = row.unwrap();
            let (text, topic) = (row[0].to_owned(), row[1].replace(|sign: char| !sign.is_alphanumeric(), "_"));
            let place = *seen.entry(topic.clone()).and_modify(|place| *place += 1).or_default();
            if place < 27 { spare.push((place, topic, text)) } else { probes.push((text, topic)) }
        }
        spare.sort();
        spare.iter().for_each(|(_, topic, text)| self.add(topic, text));
        probes
    }
}

/// The share of tokens that was saved, and the share of requests that got an entry on their topic.
async fn measure(client: &Client, kind: &str, probes: &[Probe]) -> (f64, f64) {
    let (mut given, mut full, mut recalled) = (0, 0, 0);
    for (words, topic) in probes {
        let request = RecallRequest { scope: SCOPE.into(), role: ROLE.into(), words: words.clone(), tokens: 0 };
        let memories = client.recall(request).await.unwrap().memories;
        let size: usize = memories.iter().map(|memory| tokens(&memory.quoted())).sum();
        assert!(size <= 2_000 && memories.len() <= 5);
        given += size;
        full += memories.iter().map(|memory| memory.full_tokens).sum::<u32>();
        recalled += u32::from(memories.iter().any(|memory| memory.name.starts_with(&format!("{topic}--"))));
    }
    let (saved, recall) = (1.0 - given as f64 / f64::from(full), f64::from(recalled) / probes.len() as f64);
    println!(
        "{kind}: {} requests, {given} of {full} tokens, {:.1}% saved, recall {recall:.2}",
        probes.len(),
        100.0 * saved
    );
    (saved, recall)
}

#[tokio::test]
async fn the_tiers_save_tokens_on_500_real_entries_and_still_recall_them() {
    let (world, mut store) = (World::new(), Store::default());
    let ([conversations, openings], documents, messages) = (store.conversations(), store.documents(), store.messages());
    let (client, mut offered) = (world.client().await, store.memories.as_slice());
    // Near-duplicates are not stored, so more are offered until the store is full.
    while let room @ 1.. = 500 - memory::entries(&client, SCOPE, "", Tier::L0).await.unwrap().len() {
        backup::merge(&client, SCOPE, offered.split_off(..room).unwrap()).await.unwrap();
    }
    measure(&client, "opening lines", &openings).await;
    measure(&client, "conversations", &conversations).await;
    measure(&client, "documents", &documents).await;
    measure(&client, "messages", &messages).await;
    let (saved, recall) = measure(&client, "all", &[openings, conversations, documents, messages].concat()).await;
    assert!(recall >= 0.9);
    let stated = format!("| all | 172 | {:.1}% | {recall:.2} |", 100.0 * saved);
    assert!(include_str!("../../docs/memory.md").contains(&stated), "the manual must state what is measured: {stated}");
}
