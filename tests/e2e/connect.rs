//! `tianwen connect` on files as people keep them, and the hooks on Claude Code's payloads.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::PathBuf,
    process::Command,
};

use serde_json::{Value, json};

use crate::harness::{
    Ran, World,
    agent::{crew, eventually, hook},
    desk::{BETTER, SKILL_FILE, pick, skill_text},
    files,
    triage::personal,
};

const PLUGIN: &str = "user/.claude/skills/tianwen/.claude-plugin/plugin.json";
const KEY: &str = "hunter2-of-the-user";

fn settings(world: &World) -> BTreeMap<PathBuf, String> {
    files(&world.outside("user")).into_iter().map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

#[test]
fn disconnecting_gives_back_every_byte() {
    let hooks = "{\n\t\"hooks\": {\n\t\t\"Stop\": [\n\t\t\t{ \"hooks\": [{ \"type\": \"command\", \"command\": \"say done\" }] }\n\t\t]\n\t}\n}\n";
    let cases = [
        ("claude-code", ".claude/settings.json", "{ \"model\":   \"opus\" }\n"),
        ("opencode", ".config/opencode/opencode.jsonc", "{\n  // mine\n}\n"),
        ("codex", ".codex/hooks.json", hooks),
        (
            "codex",
            ".codex/config.toml",
            "# 我的\nmodel   = 'x' # why\n\n[mcp_servers.mine]\ncommand = 'a'\nargs = ['hunter2-of-the-user']\n\n[tui]\n# last\n",
        ),
        ("codex", ".codex/config.toml", "mcp_servers.mine = { command = 'a' }\nmodel = 'x'\n"),
        ("codex", ".codex/config.toml", "mcp_servers = { mine = { command = 'a' } }\n"),
        (
            "dsh",
            ".dsh/cordis.patch.yml",
            "# mine\n- id: a\n  config:\n    key: !!js process.env.KEY\n    text: |\n      hunter2-of-the-user\n",
        ),
        ("dsh", ".dsh/cordis.patch.yml", "---\n  - {id: a, disabled: true}\n"),
        ("dsh", ".dsh/cordis.patch.yml", "# [none yet]\n[]\n"),
        ("dsh", ".dsh/cordis.patch.yml", "[{\"id\": \"a\"},\n {\"id\": \"b\"}] # two\n"),
    ];
    let ways: [fn(&str) -> String; 3] =
        [str::to_owned, |text| format!("\u{feff}{}", text.replace('\n', "\r\n")), |text| text.trim_end().to_owned()];
    for ((agent, file, text), save) in cases.into_iter().flat_map(|case| ways.map(|save| (case, save))) {
        let (world, text) = (World::new(), save(text));
        personal(&world, file, &text);
        let before = settings(&world);
        world.run(&["connect", agent, "--dry-run"]).exits(0).says("+").says("Nothing was changed");
        assert_eq!(settings(&world), before);

        let shown = world.run(&["connect", agent]).exits(0).says(&format!("tianwen disconnect {agent}")).stdout;
        assert!(!shown.contains(KEY), "{shown}");
        let connected = settings(&world);
        assert!(connected.values().any(|text| text.contains(world.home().path().to_str().unwrap())));
        assert_eq!(world.json(&["connect", agent])["changes"], json!([]), "{connected:#?}");
        world.run(&["disconnect", agent]).exits(0);
        assert_eq!(settings(&world), before, "{connected:#?}");
    }
}

#[test]
fn what_the_user_changes_later_stays_and_a_link_stays_a_link() {
    let world = World::new();
    let (real, link) = (world.write("dotfiles/codex.toml", "model = 'x'\n"), world.outside("user/.codex/config.toml"));
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    fs::create_dir(link.parent().unwrap()).unwrap();
    symlink(&real, &link).unwrap();
    world.run(&["connect", "codex"]).exits(0).says("+[mcp_servers.tianwen]").says("/hooks");
    let grown =
        world.read("dotfiles/codex.toml").replace("args =", "enabled = false\nargs =") + "\n[tui]\ntheme = 'y'\n";
    world.write("dotfiles/codex.toml", grown);

    let moved: Ran =
        world.command(&["connect", "codex"]).env("TIANWEN_HOME", world.outside("it's new")).output().unwrap().into();
    moved.exits(0);
    let (config, hooks) = (world.read("dotfiles/codex.toml"), world.read("../user/.codex/hooks.json"));
    assert!(config.contains("enabled = false") && config.contains("it's new"), "{config}");
    assert_eq!((hooks.matches("hook codex").count(), hooks.matches("it's new").count()), (4, 4), "{hooks}");

    world.run(&["disconnect", "codex"]).exits(0);
    assert_eq!(world.read("dotfiles/codex.toml"), "model = 'x'\n\n[tui]\ntheme = 'y'\n");
    assert!(link.is_symlink() && real.metadata().unwrap().permissions().mode() & 0o777 == 0o640);
    assert_eq!(files(&world.outside("user")), [link]);
}

#[test]
fn a_file_that_is_broken_or_the_users_own_stops_all_of_the_change() {
    for (agent, file, text, says) in [
        ("codex", ".codex/config.toml", "model = 'x'\nkey = hunter2-of-the-user\n", "config.toml: line 2"),
        ("codex", ".codex/hooks.json", "{\n\"hooks\": [", "hooks.json: "),
        ("codex", ".codex/hooks.json", "{\"hooks\": {\"Stop\": 1}}", "`Stop` is not a list"),
        ("dsh", ".dsh/cordis.patch.yml", "id: a\n", "not one list"),
        ("dsh", ".dsh/cordis.patch.yml", "- insert:\n    - id: tianwen\n", "cannot be edited safely"),
        ("claude-code", ".claude/commands/tianwen-goal.md", "Mine.\n", "is not Tianwen's"),
    ] {
        let world = World::new();
        personal(&world, file, text);
        let before = settings(&world);
        let refusal = world.run(&["connect", agent]).exits(2).says(says).says("nothing was changed");
        assert!(!refusal.stderr.contains(KEY));
        world.run(&["disconnect", agent]);
        assert_eq!(settings(&world), before);
    }
}

/// The line of shell that the plugin has for this event, in the environment of an agent that knows nothing of Tianwen.
fn installed(world: &World, event: &str) -> Command {
    let plugin: Value = serde_json::from_slice(&fs::read(world.outside(PLUGIN)).unwrap()).unwrap();
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &pick(&plugin, &format!("hooks/{event}/0/hooks/0/command"))]).current_dir(world.path(""));
    shell.env_clear().env("HOME", world.outside("user")).env("TIANWEN_EPHEMERAL_PORTS", "true");
    shell
}

fn payload(world: &World, session: &str, event: &str, mut more: Value) -> Value {
    let log = world.outside(&format!("user/{session}.jsonl"));
    let common = json!({ "session_id": session, "transcript_path": log, "cwd": world.path(""), "hook_event_name": event, "permission_mode": "default" });
    more.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
    more
}

/// Fires a hook, waits for its delivery, and returns what it printed.
fn fire(world: &World, session: &str, event: &str, more: Value) -> String {
    let ran = hook(installed(world, event), &payload(world, session, event, more)).exits(0);
    world.delivered();
    assert_eq!(ran.stderr + &fs::read_to_string(world.home().path().join("hooks.log")).unwrap_or_default(), "");
    ran.stdout
}

fn log(world: &World, session: &str, calls: usize) {
    let line = |uuid: String, role: &str, content: Value| {
        let message = json!({ "role": role, "content": [content] });
        format!(
            "{}\n",
            json!({ "type": role, "sessionId": session, "uuid": uuid, "cwd": world.path(""), "message": message })
        )
    };
    let call = |n| {
        let id = format!("{session}-{n}");
        line(
            format!("a{id}"),
            "assistant",
            json!({ "type": "tool_use", "id": id, "name": "Bash", "input": { "command": "ls" } }),
        ) + &line(format!("u{id}"), "user", json!({ "type": "tool_result", "tool_use_id": id, "content": "ok" }))
    };
    let typed = line(
        format!("t{session}"),
        "user",
        json!({ "type": "text", "text": "/tianwen-feedback bad. Never delete tests" }),
    );
    personal(world, &format!("{session}.jsonl"), &((0..calls).map(call).collect::<String>() + &typed));
}

#[test]
fn a_session_is_bound_at_its_start_and_imported_as_it_goes_with_no_daemon_running() {
    let world = World::desk();
    world.json(&["connect", "claude-code"]);
    assert_eq!(fire(&world, "s1", "SessionStart", json!({ "source": "startup", "model": "opus" })), "");
    let shown = || world.json(&["runs", "show", "claude-code:s1"])["run"].take();
    assert_eq!(
        pick(&shown(), "binding/observed binding/scope binding/model binding/manifest/0/name"),
        "false shop opus desk"
    );

    let prompt = || fire(&world, "s1", "UserPromptSubmit", json!({ "prompt": "x".repeat(1 << 20), "prompt_id": "p1" }));
    let told: Value = serde_json::from_str(&prompt()).unwrap();
    assert!(pick(&told, "hookSpecificOutput/additionalContext").contains("`claude-code:s1`"));
    assert_eq!(prompt(), "");
    fire(&world, "s1", "SessionStart", json!({ "source": "compact" }));
    assert!(prompt().contains("claude-code:s1"));

    let endings = [
        ("Stop", json!({ "stop_hook_active": false, "last_assistant_message": "Done." })),
        ("StopFailure", json!({ "error": "rate_limit" })),
        ("SessionEnd", json!({ "reason": "prompt_input_exit" })),
    ];
    for (calls, (event, more)) in (1..).zip(endings) {
        log(&world, "s1", calls);
        world.json(&["daemon", "stop"]);
        assert_eq!(fire(&world, "s1", event, more), "");
        assert_eq!(shown()["totals"]["tool_calls"], calls);
    }
    assert_eq!(pick(&world.json(&["stats"]), "runs signals"), "1 0");
}

#[test]
fn a_binding_claims_no_version_that_the_session_may_not_have() {
    let world = World::desk();
    world.json(&["connect", "claude-code"]);
    world.configure("canary = 50", "");
    world.offer(0, BETTER);
    let binding = |session: &str, source: &str| {
        fire(&world, session, "SessionStart", json!({ "source": source }));
        log(&world, session, 1);
        fire(&world, session, "SessionEnd", json!({ "reason": "other" }));
        world.json(&["runs", "show", &format!("claude-code:{session}")])["run"]["binding"].take()
    };
    let active = pick(&world.json(&["skill", "show", "desk"]), "version");
    assert_eq!(pick(&binding("canary", "clear"), "manifest/0/version allotments"), format!("{active} []"));
    let other = pick(&world.json(&["run", "--skill", "desk", "--", "true"]), "run_id");
    assert_eq!(pick(&world.json(&["runs", "show", &other]), "run/binding/allotments/0/skill"), "desk");

    assert_eq!(pick(&binding("old", "resume"), "observed manifest"), "true []");
    world.write(SKILL_FILE, skill_text("an edit"));
    assert_eq!(pick(&binding("edited", "startup"), "observed manifest"), "false []");
    assert_eq!(world.read(SKILL_FILE), skill_text("an edit"));
}

#[test]
fn no_input_and_no_state_makes_a_hook_fail_or_wait() {
    let world = World::new();
    let (start, command) =
        (payload(&world, "s", "SessionStart", json!({})), || world.command(&["hook", "claude-code"]));
    let tool =
        json!({ "tool_name": "Bash", "tool_input": {}, "tool_use_id": "t", "error": "no", "is_interrupt": false });
    let others = [payload(&world, "s", "PostToolUseFailure", tool), payload(&world, "", "Stop", json!({})), json!([1])];
    for input in others.iter().map(Value::to_string).chain(["", "{", "\u{0}"].map(str::to_owned)) {
        assert_eq!(hook(command(), &input).exits(0).stdout, "");
    }
    for (variable, value) in [("TIANWEN_HOME", world.write("a file", "")), ("TIANWEN_RUN_ID", "run-1".into())] {
        let mut command = command();
        command.env(variable, value);
        assert_eq!(hook(command, &start).exits(0).stdout, "");
    }
    assert!(!world.home().ledger().exists());

    // A daemon that answers nobody holds up the delivery, and not the hook.
    let pid = world.daemon_pid();
    crate::harness::desk::signal(pid, rustix::process::Signal::STOP);
    hook(command(), &start).exits(0);
    hook(command(), &payload(&world, "s", "UserPromptSubmit", json!({}))).exits(0).says("claude-code:s");
    crate::harness::desk::signal(pid, rustix::process::Signal::CONT);
    world.delivered();
    assert_eq!(world.json(&["stats"])["runs"], 1);
}

#[test]
fn a_goals_notices_come_once_and_to_the_conversation_that_started_it() {
    let (world, model) = (World::new(), crew());
    world.write("inner/tianwen.toml", model.runtime("default"));
    let prompt = |session: &str| {
        let event = json!({ "hook_event_name": "UserPromptSubmit", "session_id": session, "cwd": world.path("inner") });
        hook(world.command(&["hook", "codex"]), &event).exits(0).stdout
    };
    _ = [prompt("mine"), prompt("other")];
    let objective = json!({ "objective": "Write the file", "checks": ["test -f done"], "run": "codex:mine" });
    world.mcp().call("start_goal", objective);
    let told = eventually(|| Some(prompt("mine")).filter(|told| told.contains("completed")));
    assert!(told.contains("systemMessage") && world.path("inner/done").exists());
    assert_eq!([prompt("mine"), prompt("other")], ["", ""]);
}

#[test]
fn every_command_has_a_manual_page() {
    let world = World::new();
    world.run(&["man", "pages/man1"]).exits(0);
    assert!(world.read("pages/man1/tianwen-runs-list.1").contains(r"\-\-at"));
    assert!(world.read("pages/man1/tianwen-connect.1").contains("tianwen connect claude"));
    assert!(world.path("pages/man1/tianwen.1").exists() && !world.path("pages/man1/tianwen-hook.1").exists());
}
