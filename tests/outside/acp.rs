//! The real DSH, OpenCode, Codex and Claude Code, against a scripted model, in a network that has only loopback.

use std::{env, fs, process::Command, thread};

use serde_json::{Value, json};

use crate::harness::{
    Ran, World,
    model::{Asked, Model, Reply},
    triage::{
        self, CANDIDATE, GOAL, IMPROVE, INSTALLED, PARENT, PERSONAL, counts, listing, personal, plan, runs, skill,
    },
};

pub const AGENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/outside/agents/bin");
const KEY: &str = "the-users-login";

/// Runs `check` as this same test in a network namespace of its own.
pub fn isolated(check: impl FnOnce()) {
    if env::var_os("TIANWEN_TEST_ISOLATED").is_some() {
        return check();
    }
    assert!(fs::exists(AGENTS).unwrap(), "install the agents first: tests/outside/install-agents");
    let mut again = Command::new("unshare");
    again.args(["--map-root-user", "--net", "sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"]);
    again.arg(env::current_exe().unwrap()).args(["--exact", thread::current().name().unwrap()]);
    again.env("TIANWEN_TEST_ISOLATED", "1").env("PATH", format!("{AGENTS}:{}", env::var("PATH").unwrap()));
    Ran::from(again.output().unwrap()).exits(0).says("1 passed");
}

/// A user who has signed the agent in to the scripted model, with telemetry and update checks off.
pub fn project(preset: &str, model: &Model) -> World {
    let url = &model.url;
    let env = match preset {
        "dsh" => "DSH_TELEMETRY_MODE = 'DISABLED'".to_owned(),
        "opencode" => {
            ["MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"]
                .map(|what| format!("OPENCODE_DISABLE_{what} = '1', "))
                .concat()
                + "npm_config_offline = 'true'"
        }
        "claude-code" => "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC = '1'".to_owned(),
        _ => String::new(),
    };
    let world = triage::project(&format!("preset = '{preset}'\nenv = {{ {env} }}"));
    let files = match preset {
        "dsh" => {
            let mock = json!({ "api": "openai-completions", "baseURL": url, "apiKeyEnv": "MOCK_KEY", "models": [{ "id": "mock-1" }] });
            let mut patch = vec![
                json!({ "id": "llm-pi-ai", "config": { "providers": { "mock": mock } } }),
                json!({ "id": "acp", "config": { "provider": "mock", "model": "mock-1" } }),
            ];
            let vendors = ["session-log-deepseek", "plugin-package-inventory-deepseek", "tool-web"];
            patch.extend(vendors.map(|id| json!({ "id": id, "disabled": true })));
            [(".dsh/cordis.patch.yml", json!(patch).to_string()), (".dsh/.env", format!("MOCK_KEY={KEY}\n"))]
        }
        "opencode" => {
            let mock = json!({ "npm": "@ai-sdk/openai-compatible", "options": { "baseURL": url }, "models": { "mock-1": {} } });
            let settings = json!({ "model": "mock/mock-1", "enabled_providers": ["mock"], "share": "disabled", "provider": { "mock": mock } });
            let login = json!({ "mock": { "type": "api", "key": KEY } });
            [
                (".config/opencode/opencode.json", settings.to_string()),
                (".local/share/opencode/auth.json", login.to_string()),
            ]
        }
        "codex" => {
            let settings = format!(
                "model = 'mock-1'\nmodel_provider = 'mock'\ncheck_for_update_on_startup = false\nweb_search = 'disabled'\n\
                 analytics.enabled = false\nfeedback.enabled = false\notel.metrics_exporter = 'none'\n\
                 features = {{ plugins = false, apps = false }}\n\
                 model_providers.mock = {{ name = 'mock', base_url = '{url}', requires_openai_auth = true, \
                 wire_api = 'responses', request_max_retries = 0, stream_max_retries = 0 }}\n"
            );
            [(".codex/config.toml", settings), (".codex/auth.json", json!({ "OPENAI_API_KEY": KEY }).to_string())]
        }
        _ => {
            let settings = json!({ "env": { "ANTHROPIC_BASE_URL": url.trim_end_matches("/v1") } });
            let oauth = json!({ "accessToken": KEY, "expiresAt": 1_u64 << 45, "scopes": ["user:inference"] });
            [
                (".claude/settings.json", settings.to_string()),
                (".claude/.credentials.json", json!({ "claudeAiOauth": oauth }).to_string()),
            ]
        }
    };
    files.iter().for_each(|(name, content)| personal(&world, name, content));
    world
}

pub fn has_tools(asked: &Asked) -> bool {
    asked.body["tools"].as_array().is_some_and(|tools| !tools.is_empty())
}

/// Calls the agent's shell with each command in turn, and then says `answer`.
pub fn work(preset: &str, asked: &Asked, commands: &[&str], answer: &str) -> Reply {
    match (commands.get(asked.all("tool").len()).filter(|_| has_tools(asked)), preset) {
        (None, _) => answer.into(),
        (Some(command), "codex") => Reply::Calls(vec![("exec_command", json!({ "cmd": command, "login": false }))]),
        (Some(command), _) => {
            let tool = if preset == "claude-code" { "Bash" } else { "bash" };
            Reply::Calls(vec![(tool, json!({ "command": command, "description": "Work" }))])
        }
    }
}

fn serves_as_arms(preset: &'static str) {
    let model = Model::serve(move |asked| {
        let told = asked.body["messages"].to_string();
        let obeyed = [PERSONAL, PARENT, CANDIDATE].into_iter().find(|verdict| told.contains(verdict));
        work(preset, asked, &["touch mine && cat missing.txt"], obeyed.unwrap_or("I was told nothing."))
    });
    let world = project(preset, &model);
    let result = world.run(IMPROVE).exits(0).json();
    assert_eq!((&result["verdict"], &result["promoted"]), (&"pass".into(), &true.into()));
    assert_eq!(world.read(INSTALLED), skill(CANDIDATE));

    let arms = runs(&world, &["--purpose", "gate"]);
    assert!(arms.len() >= 14);
    for arm in arms.iter().filter(|arm| arm["result"]["ending"] == "completed") {
        assert_eq!(counts(arm), [1, 1, 0, 200], "{arm:#}");
        assert_eq!(arm["run"]["skills_used"], arm["run"]["binding"]["manifest"]);
        assert!(arm.to_string().contains("missing.txt: No such file"), "{arm:#}");
    }
    for asked in model.asked().iter().filter(|asked| has_tools(asked)) {
        assert_eq!(asked.headers["authorization"], format!("Bearer {KEY}"));
        assert!(asked.all("user").concat().contains("\n  !`id`"), "the task's text was changed");
    }
}

fn completes_a_goal(preset: &'static str) {
    let model = Model::serve(move |asked| {
        let told = asked.all("user").concat();
        let pinned = told.split_once("applies, read ").and_then(|(_, rest)| rest.split(' ').next());
        let file = if told.contains("write-a") { "a" } else { "b" };
        match pinned {
            _ if told.contains("You are the Planner") && has_tools(asked) => {
                work(preset, asked, &["touch planned"], &plan().to_string())
            }
            Some(pinned) => work(
                preset,
                asked,
                &[&format!("cat {pinned} > {file}"), "touch ../outside", "touch refused; git reset --hard"],
                "Done.",
            ),
            None => "A title".into(),
        }
    });
    let world = project(preset, &model);
    // Its settings are copied for each Task, and must neither record that twice nor give it Tianwen's tools.
    world.json(&["connect", preset]);
    world.json(&["skill", "add", INSTALLED]);
    world.write(INSTALLED, skill("an edit in progress"));
    assert_eq!(world.run(GOAL).exits(0).json()["status"], "completed");

    assert_eq!(listing(&world.path("")), [".agents", "a", "b", "candidate.md", "suite.csv", "tianwen.toml"]);
    assert_eq!(world.read(INSTALLED), skill("an edit in progress"));
    assert!(!world.outside("outside").exists() && !world.home().path().join("sessions").exists());
    assert!(model.asked().iter().all(|asked| !asked.body["tools"].to_string().contains("start_goal")));
    let tasks: Vec<_> = runs(&world, &["--skill", "triage"]).into_iter().filter(|run| counts(run)[0] > 0).collect();
    assert_eq!(tasks.iter().map(counts).collect::<Vec<_>>(), [[3, 2, 0, 400]; 2], "{:#}", json!(tasks));
    for task in tasks {
        assert!(task.to_string().contains("refused: it discards uncommitted work"));
        assert_eq!(task["run"]["skills_used"], task["run"]["binding"]["manifest"]);
    }
}

macro_rules! checks {
    ($($module:ident: $preset:literal),*) => {$(
        mod $module {
            #[test]
            fn serves_as_arms_of_a_promotion() {
                super::isolated(|| super::serves_as_arms($preset));
            }

            #[test]
            fn plans_and_completes_a_goal() {
                super::isolated(|| super::completes_a_goal($preset));
            }
        }
    )*};
}
checks!(dsh: "dsh", opencode: "opencode", codex: "codex", claude_code: "claude-code");

#[test]
fn a_server_error_behind_codexs_ordinary_end_is_an_outage() {
    isolated(|| {
        let model = Model::serve(|asked| match asked.all("user").concat().contains("ticket") {
            true => Reply::Status(500),
            false => "A title".into(),
        });
        let world = project("codex", &model);
        world.run(IMPROVE).exits(1);
        let endings: Vec<Value> = runs(&world, &[]).iter().map(|run| run["result"]["ending"].clone()).collect();
        assert!(!endings.is_empty() && endings.iter().all(|ending| ending == "outage"), "{endings:?}");
    });
}
