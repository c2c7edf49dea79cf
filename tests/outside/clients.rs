//! Other people's clients against the real daemon: the Python package, the TypeScript example, grpcurl and the
//! official MCP SDK.

use std::{fs, path::Path, process::Command};

use serde_json::json;

use crate::{
    acp::AGENTS,
    harness::{Ran, TIANWEN, World, agent::crew, desk::pick},
};

/// Where `tests/outside/check-clients` has built them.
const BUILT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/outside");
const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn program(world: &World, path: impl AsRef<Path>) -> Command {
    let path = Path::new(BUILT).join(path);
    assert!(path.exists(), "{} is missing; run tests/outside/check-clients", path.display());
    let mut command = Command::new(path);
    command.env_clear().current_dir(world.path("")).env("HOME", world.outside("user"));
    command.env("PATH", std::env::var_os("PATH").unwrap()).env("TIANWEN_HOME", world.home().path());
    command
}

/// Each example runs once over the home's socket, and once over TCP with a token.
fn runs_the_loop(example: impl Fn(&World) -> Command) {
    for is_remote in [false, true] {
        let (server, user) = (World::new(), World::new());
        let (address, mut example) =
            (pick(&server.json(&["daemon", "start"]), "grpc"), example(if is_remote { &user } else { &server }));
        if is_remote {
            example.env("TIANWEN_ADDR", address).env("TIANWEN_TOKEN", "tw_wrong");
            Ran::from(example.output().unwrap()).exits(1).says("the token is wrong");
            example
                .env("TIANWEN_TOKEN", pick(&server.json(&["token", "issue", "app", "--role", "approver"]), "secret"));
        }
        Ran::from(example.output().unwrap()).exits(0).says("ticket-").says("revision 2: billing");

        assert_eq!(pick(&server.json(&["stats"]), "tickets candidates"), "1 1");
        let real = server.json(&["runs", "list", "--purpose", "ordinary"]);
        assert_eq!(pick(&real["totals"], "runs tool_calls not_met"), "2 2 2");
        let moves = server.facts("pointer_moved");
        assert_eq!(moves.iter().map(|moved| pick(moved, "kind")).collect::<Vec<_>>(), ["registration", "promotion"]);
        server.is_sound();
    }
}

#[test]
fn the_python_package_runs_the_loop() {
    runs_the_loop(|world| {
        let mut python = program(world, "clients/bin/python");
        python.arg(format!("{ROOT}/clients/python/example.py"));
        python
    });
}

#[test]
fn the_typescript_example_runs_the_loop() {
    runs_the_loop(|world| {
        let mut node = program(world, format!("{AGENTS}/node"));
        node.arg(format!("{BUILT}/typescript/loop.ts"));
        node
    });
}

#[test]
fn grpcurl_finds_and_makes_calls_by_reflection() {
    let world = World::desk();
    let (version, address) =
        (pick(&world.json(&["skill", "add", "desk"]), "version"), pick(&world.json(&["daemon", "start"]), "grpc"));
    let header = format!("authorization: Bearer {}", fs::read_to_string(world.home().token()).unwrap());
    let grpcurl = |words: &[&str]| {
        Ran::from(
            program(&world, "tools/bin/grpcurl").args(["-plaintext", "-H", &header]).args(words).output().unwrap(),
        )
    };
    grpcurl(&[&address, "list"]).exits(0).says("tianwen.v1.Runs").says("tianwen.v1.Work");
    grpcurl(&[&address, "describe", "tianwen.v1.BindRunRequest"]).exits(0).says("repeated string skills");
    let (skill, socket) =
        (json!({ "scope": "shop", "name": "desk" }).to_string(), format!("unix://{}", world.home().socket().display()));
    for address in [&address, &socket] {
        assert_eq!(
            grpcurl(&["-d", &skill, address, "tianwen.v1.Skills/ResolveSkill"]).exits(0).json()["version"],
            version
        );
    }
}

#[test]
fn the_official_mcp_sdk_lists_and_calls_every_tool() {
    let (world, model) = (World::desk(), crew());
    world.configure("", &model.runtime("crew"));
    world.json(&["daemon", "start"]);
    let mut client = program(&world, "clients/bin/python");
    Ran::from(client.args([&format!("{ROOT}/tests/outside/mcp_sdk.py"), TIANWEN]).output().unwrap()).exits(0);
    let claimed = |kind| world.facts(kind).iter().filter(|fact| fact["claimed"] == true).count();
    assert_eq!([claimed("outcome_recorded"), claimed("feedback_given")], [1, 1]);
    assert_eq!(pick(&world.json(&["candidate", "list", "desk"]), "candidates/0/author/kind"), "agent");
    assert!(world.path("done").exists());
}
