//! From imported logs to the inbox, an analysis and a fix.

mod analysis;
mod corrections;
mod fix;
mod ranking;

use serde_json::{Value, json};

use crate::harness::World;

const LONG_AGO: &str = "2020-01-01T00:00:00Z";

/// What happens in a session after the agent's first reply.
#[derive(Clone, Copy)]
enum Then<'a> {
    Nothing,
    PersonSays(&'a str),
    ToolFails(&'a str),
}

/// A project with an AGENTS.md that `init` has found.
fn project() -> World {
    let world = World::new();
    world.write("AGENTS.md", "# Shop\n\nBe brief.\n");
    world.run(&["init"]).exits(0);
    world
}

fn now() -> String {
    chrono::Utc::now().to_rfc3339()
}

/// Imports one Claude Code session for each of `events`.
fn sessions(world: &World, time: &str, events: &[Then]) {
    costly_sessions(world, time, 100, events);
}

fn costly_sessions(world: &World, time: &str, tokens: u64, events: &[Then]) {
    let batch = tianwen_proto::new_key();
    for (number, then) in events.iter().enumerate() {
        let call = json!([{ "type": "tool_use", "id": "t", "name": "Bash", "input": { "command": "npm install" } }]);
        let result = |text, is_error| json!([{ "type": "tool_result", "tool_use_id": "t", "is_error": is_error, "content": text }]);
        let mut turns = vec![("user", json!("Add the parser.")), ("assistant", call)];
        turns.extend(match *then {
            Then::Nothing => vec![("user", result("done", false))],
            Then::PersonSays(words) => vec![("user", result("done", false)), ("user", json!(words))],
            Then::ToolFails(error) => vec![("user", result(error, true))],
        });
        let lines = turns.into_iter().enumerate().map(|(turn, (role, content))| {
            let message = json!({ "id": "m", "role": role, "content": content, "usage": { "input_tokens": tokens } });
            let line = json!({
                "type": role, "sessionId": format!("{batch}{number}"), "uuid": turn.to_string(), "parentUuid": null,
                "cwd": world.path(""), "timestamp": time, "message": message,
            });
            format!("{line}\n")
        });
        world.write(&format!("logs/{batch}/{number}.jsonl"), lines.collect::<String>());
    }
    assert_eq!(world.json(&["import", &format!("logs/{batch}")])["runs"], events.len());
}

/// One text of each entry of a list.
fn each<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|entry| entry[key].as_str().unwrap()).collect()
}

fn first_ticket(world: &World) -> String {
    each(&world.json(&["ticket", "list"])["tickets"], "id")[0].to_owned()
}

/// Stops the daemon and deletes its index, so that what follows comes from the ledger alone.
fn rebuild(world: &World) {
    world.run(&["daemon", "stop"]).exits(0);
    std::fs::remove_dir_all(world.home().index()).unwrap();
}
