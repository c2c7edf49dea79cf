//! The real agents, connected, in an ordinary session that nothing of Tianwen's has started.

use std::{
    env,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

use crate::{
    acp::{AGENTS, has_tools, isolated, project, work},
    harness::{
        Ran, World,
        agent::{crew, eventually},
        desk::pick,
        model::{Asked, Model, Reply},
        triage::{counts, personal, runs},
    },
};

const NOTE: &str = "Never delete tests";
pub const CLAUDE: &str = "../lib/node_modules/@agentclientprotocol/claude-agent-acp/node_modules/@anthropic-ai/claude-agent-sdk-linux-x64/claude";

/// One turn in the agent's own program: a command that `connect` added, in a new session or in this one.
fn turn(world: &World, agent: &str, name: &str, words: &str, session: Option<&str>) -> Ran {
    let resume = |flag| session.into_iter().flat_map(move |id| [flag, id]);
    let mut command =
        Command::new(if agent == "claude-code" { format!("{AGENTS}/{CLAUDE}") } else { agent.to_owned() });
    match agent {
        "dsh" => command.arg("headless").args(resume("--session-id")).arg(format!("/tianwen-{name} {words}")),
        "opencode" => command.arg("run").args(resume("--session")).args(["--command", name, words]),
        // The last two flags stand for the user's own yes, in /hooks and at the call.
        "codex" => command
            .arg("exec")
            .args(resume("resume"))
            .args([&format!("$tianwen-{name} {words}"), "--skip-git-repo-check", "--dangerously-bypass-hook-trust"])
            .arg("-cmcp_servers.tianwen.default_tools_approval_mode='approve'"),
        _ => command.args(resume("--resume")).args([
            "-p",
            &format!("/tianwen-{name} {words}"),
            "--allowedTools",
            "Bash,mcp__plugin_tianwen_tianwen",
        ]),
    };
    command.current_dir(world.path("")).env_clear().stdin(Stdio::null());
    command.env("PATH", env::var_os("PATH").unwrap()).env("HOME", world.outside("user")).env("PWD", world.path(""));
    command.env("DSH_HOME", world.outside("user/.dsh")).env("DSH_TELEMETRY_MODE", "DISABLED");
    let off = ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"]
        .map(|what| format!("OPENCODE_DISABLE_{what}"));
    command.envs(off.map(|name| (name, "1"))).env("npm_config_offline", "true");
    command.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    Ran::from(command.output().unwrap()).exits(0)
}

/// Does as each command says, with the Run that the hook named. In between it runs a command of its own.
fn obey(agent: &str, asked: &Asked) -> Reply {
    let told = asked.body["messages"].to_string();
    let run = told.split_once("Its tools take `").and_then(|(_, rest)| rest.split('`').next());
    let call = |name: &str, arguments| {
        let prefix = match agent {
            "opencode" => "tianwen_",
            "claude-code" => "mcp__plugin_tianwen_tianwen__",
            "codex" => "mcp__tianwen/",
            _ => "mcp__tianwen__",
        };
        Reply::Calls(vec![(format!("{prefix}{name}").leak(), arguments)])
    };
    match asked.all("tool").len() {
        _ if !has_tools(asked) => "A title".into(),
        0 if told.contains("call `start_goal`") => {
            call("start_goal", json!({ "objective": "Write the file", "checks": ["test -f done"], "run": run }))
        }
        2 if told.contains("tool `give_feedback`") && told.contains(NOTE) => {
            call("give_feedback", json!({ "good": false, "note": NOTE, "run": run }))
        }
        3 if told.contains("progress of their Goals") && told.contains("completed") => {
            "Noted, and your Goal is done.".into()
        }
        _ => work(agent, asked, &["", "echo mine"], "It is under way."),
    }
}

fn records_a_session_and_starts_a_goal(agent: &'static str) {
    let (model, crew) = (Model::serve(move |asked| obey(agent, asked)), crew());
    let world = project(agent, &model);
    let skill = "[skill.triage]\npath = \".agents/skills/triage\"\n";
    world.write("tianwen.toml", format!("scope = \"shop\"\n{skill}{}", crew.runtime("default")));
    if agent == "dsh" {
        let default = r#"[{"id": "agent-default-model", "config": {"provider": "mock", "model": "mock-1"}},"#;
        personal(
            &world,
            ".dsh/cordis.patch.yml",
            &world.read("../user/.dsh/cordis.patch.yml").replacen('[', default, 1),
        );
    }
    if agent == "opencode" {
        // As after its first start with a network. Until then it holds up every plugin for an npm install.
        let lock = json!({ "packages": { "": { "dependencies": { "@opencode-ai/plugin": "*" } } } });
        personal(&world, ".config/opencode/package-lock.json", &lock.to_string());
        personal(&world, ".config/opencode/node_modules/.keep", "");
    }
    world.json(&["daemon", "start"]);
    world.json(&["connect", agent]);
    let recorded = |answer: &str| {
        let is_whole = |run: &Value| run["run"]["binding"]["runtime"] == agent && run.to_string().contains(answer);
        eventually(|| runs(&world, &["--purpose", "ordinary"]).into_iter().find(is_whole))
    };

    turn(&world, agent, "goal", "Write the file", None).says("It is under way.");
    let run = recorded("It is under way.");
    assert_eq!(pick(&run["run"]["binding"], "observed scope manifest/0/name"), "false shop triage");
    assert!(counts(&run)[0] == 2 && run.to_string().contains("goal_id"), "{run:#}");
    eventually(|| (world.json(&["goal", "list"])["goals"][0]["status"] == "completed").then_some(()));
    assert!(world.path("done").exists());

    let session = pick(&run, "transcript/source/session");
    turn(&world, agent, "feedback", &format!("Bad. {NOTE}"), Some(&session)).says("your Goal is done");
    let later = recorded("your Goal is done");
    assert_eq!((&later["run"]["binding"], counts(&later)[0]), (&run["run"]["binding"], 3));
    // The commands are no Skills of the user's, and their words are no second complaint.
    assert_eq!(pick(&later, "run/skills_used feedback/0/claimed"), "[] true");
    assert_eq!(pick(&world.json(&["ticket", "list"]), "tickets/0/skill/name"), "triage");
    assert_eq!(world.json(&["stats"])["signals"], 1);
    world.delivered();
}

macro_rules! checks {
    ($($name:ident: $agent:literal),*) => {$(
        #[test]
        fn $name() {
            isolated(|| records_a_session_and_starts_a_goal($agent));
        }
    )*};
}
checks!(dsh: "dsh", opencode: "opencode", codex: "codex", claude_code: "claude-code");
