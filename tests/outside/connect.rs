//! The real agents, connected, in an ordinary session that nothing of Tianwen's has started.

use std::{
    env,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

use crate::{
    acp::{has_tools, isolated, project, work},
    harness::{
        Ran, World,
        agent::{crew, eventually},
        desk::pick,
        model::{Asked, Model, Reply},
        triage::{counts, personal, runs},
    },
};

const CLAUDE: &str = "../lib/node_modules/@agentclientprotocol/claude-agent-acp/node_modules/@anthropic-ai/claude-agent-sdk-linux-x64/claude";

/// The agent's own program, given one of the commands that `connect` added.
fn session(world: &World, agent: &str) -> Command {
    let words: &[&str] = match agent {
        "dsh" => &["dsh", "headless", "/tianwen-goal Write the file"],
        "opencode" => &["opencode", "run", "--command", "goal", "Write the file"],
        // The first two flags stand for the user's own yes, in /hooks and at the call.
        "codex" => &[
            "codex",
            "exec",
            "--dangerously-bypass-hook-trust",
            "-cmcp_servers.tianwen.default_tools_approval_mode='approve'",
            "--skip-git-repo-check",
            "$tianwen-goal Write the file",
        ],
        _ => &[
            &format!("{}/{CLAUDE}", crate::acp::AGENTS),
            "-p",
            "/tianwen-goal Write the file",
            "--allowedTools",
            "Bash,mcp__plugin_tianwen_tianwen",
        ],
    };
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).current_dir(world.path("")).env_clear().stdin(Stdio::null());
    command.env("PATH", env::var_os("PATH").unwrap()).env("HOME", world.outside("user")).env("PWD", world.path(""));
    command.env("DSH_HOME", world.outside("user/.dsh")).env("DSH_TELEMETRY_MODE", "DISABLED");
    let off = ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"]
        .map(|what| format!("OPENCODE_DISABLE_{what}"));
    command.envs(off.map(|name| (name, "1"))).env("npm_config_offline", "true");
    command.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    command
}

/// Does as the command says, with the Run that the hook named, and then runs a command of its own.
fn obey(agent: &str, asked: &Asked) -> Reply {
    let told = asked.body["messages"].to_string();
    let run = told.split_once("Its tools take `").and_then(|(_, rest)| rest.split('`').next());
    let tool = match agent {
        "opencode" => "tianwen_start_goal",
        "claude-code" => "mcp__plugin_tianwen_tianwen__start_goal",
        "codex" => "mcp__tianwen/start_goal",
        _ => "mcp__tianwen__start_goal",
    };
    match run {
        Some(run) if has_tools(asked) && told.contains("call `start_goal`") && asked.all("tool").is_empty() => {
            Reply::Calls(vec![(tool, json!({ "objective": "Write the file", "checks": ["test -f done"], "run": run }))])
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
    world.json(&["daemon", "start"]);
    world.json(&["connect", agent]);
    Ran::from(session(&world, agent).output().unwrap()).exits(0).says("It is under way.");

    let is_whole =
        |run: &Value| run["run"]["binding"]["runtime"] == agent && run.to_string().contains("It is under way.");
    let run = eventually(|| runs(&world, &["--purpose", "ordinary"]).into_iter().find(is_whole));
    assert_eq!(
        pick(&run["run"], "binding/observed binding/scope binding/manifest/0/name skills_used"),
        "false shop triage []"
    );
    assert!(counts(&run)[0] == 2 && run.to_string().contains("goal_id"), "{run:#}");
    eventually(|| (world.json(&["goal", "list"])["goals"][0]["status"] == "completed").then_some(()));
    assert!(world.path("done").exists());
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
