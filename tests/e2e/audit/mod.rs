//! What an outsider can check, and questions about the past.

mod bundle;
mod checkpoint;
mod golden;
mod history;

use std::{fs, path::Path};

use prost::Message;
use tianwen_ledger::{Body, Entry, Lock, Log};
use tianwen_proto::v1::{Event, event::Fact};

use crate::harness::{World, files};

fn copy(from: &Path, to: &Path) {
    _ = fs::remove_dir_all(to);
    fs::create_dir_all(to).unwrap();
    for file in files(from) {
        fs::copy(&file, to.join(file.file_name().unwrap())).unwrap();
    }
}

/// Stops the daemon, and puts the ledger aside under this name.
fn back_up(world: &World, name: &str) {
    world.json(&["daemon", "stop"]);
    copy(&world.home().ledger(), &world.outside(name));
}

fn put_back(world: &World, name: &str) {
    world.json(&["daemon", "stop"]);
    copy(&world.outside(name), &world.home().ledger());
}

/// What someone who may write the home can do: makes the ledger anew from the copy `name`, with other facts and a
/// sound chain. Each place keeps its time and its body.
fn forge(world: &World, name: &str, edit: impl FnOnce(&mut Vec<Option<Fact>>)) {
    let original = Log::open(Lock::take(&world.outside(name)).unwrap()).unwrap().reader();
    let records: Vec<_> = (1..=original.head().sequence).map(|sequence| original.record(sequence).unwrap()).collect();
    let events: Vec<_> = records.iter().map(|record| Event::decode(record.facts.as_slice()).unwrap()).collect();
    let mut facts = events.iter().map(|event| event.fact.clone()).collect();
    edit(&mut facts);
    let entries =
        records.iter().zip(events).zip(facts).filter(|(_, fact)| fact.is_some()).map(|((record, event), fact)| {
            let body = original.body(record.sequence).unwrap();
            let facts = Event { fact, ..event }.encode_to_vec();
            Entry { time_us: record.time_us, facts, body: (!body.is_empty()).then(|| Body::pack(&body)) }
        });
    let entries: Vec<_> = entries.collect();
    world.json(&["daemon", "stop"]);
    fs::remove_dir_all(world.home().ledger()).unwrap();
    let mut log = Log::open(Lock::take(&world.home().ledger()).unwrap()).unwrap();
    log.append(&entries).and_then(|_| log.seal()).unwrap();
}
