//! The `acp` runtime, with a small agent in shell that also stands in for a preset's program.

use std::{
    env, fs,
    os::unix::fs::symlink,
    process::{Command, Stdio},
};

use serde_json::Value;

use crate::harness::{
    Ran, World,
    triage::{self, CANDIDATE, GOAL, IMPROVE, INSTALLED, PARENT, counts, listing, personal, plan, runs, skill},
};

const ANY: &str = r#"command = ["agent"]"#;
const PRESET: &str = r#"preset = "dsh""#;
/// Answers as the copy in `$1` says.
const OBEY: &str = r#"obey() { load "$1"; say "$(grep -o 'verdict-[a-z]*' "$1")"; end; }"#;

/// `turn` is the shell that the agent runs for a prompt.
fn project(runtime: &str, turn: &str) -> World {
    let world = triage::project(runtime);
    fs::create_dir(world.outside("bin")).unwrap();
    for name in ["agent", "dsh"] {
        let agent = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/e2e/acp-agent.sh");
        symlink(agent, world.outside("bin").join(name)).unwrap();
    }
    fs::write(world.outside("script"), format!("{OBEY}\nturn() {{\n{turn}\n}}\n")).unwrap();
    world
}

fn tianwen(world: &World, arguments: &[&str]) -> Command {
    let mut command = world.command(arguments);
    command.env("PATH", format!("{}:{}", world.outside("bin").display(), env::var("PATH").unwrap()));
    command.env("SCRIPT", world.outside("script")).env("DEEPSEEK_API_KEY", "the-users-own-key");
    command
}

fn improve(world: &World) -> Ran {
    tianwen(world, IMPROVE).output().unwrap().into()
}

fn promoted(world: &World) -> Vec<Value> {
    assert_eq!(improve(world).exits(0).json()["promoted"], true);
    runs(world, &["--purpose", "gate"])
}

fn endings(world: &World) -> Vec<String> {
    let told = |run: &Value| format!("{} {}", run["result"]["outcome"], run["result"]["problem"]).replace('"', "");
    let mut endings: Vec<_> = runs(world, &[]).iter().map(told).collect();
    endings.dedup();
    endings
}

#[test]
fn any_agent_gets_the_skill_in_its_workspace_and_its_prompt() {
    let turn = format!("run true; run false; case $prompt in *'Answer verdict-'*ticket*) obey {INSTALLED};; esac");
    let world = project(ANY, &turn);
    for run in promoted(&world) {
        assert_eq!(counts(&run), [2, 1, 0, 7]);
    }
    assert_eq!(world.read(INSTALLED), skill(CANDIDATE));
}

#[test]
fn a_preset_names_the_skill_and_its_own_log_is_the_evidence() {
    // As some agents do, it prefers a personal Skill.
    let turn = format!(
        r#"run true; run false
        case $prompt in *'"/triage ticket'*) obey "$(ls -d ~/{INSTALLED} 2>/dev/null || echo {INSTALLED})";; esac"#
    );
    for run in promoted(&project(PRESET, &turn)) {
        assert_eq!(counts(&run), [2, 1, 0, 300]);
        assert_eq!(run["run"]["skills_used"], run["run"]["binding"]["manifest"]);
        let items = run["transcript"]["items"].as_array().unwrap();
        let calls: Vec<_> = items.iter().filter_map(|item| item["tool_call"]["arguments"].as_str()).collect();
        assert_eq!(calls, ["true", "false"]);
    }
}

#[test]
fn another_copy_of_the_skill_stops_the_work() {
    let world = project(PRESET, &format!(r#"obey "${{SCRIPT%/*}}/user/{INSTALLED}""#));
    improve(&world).exits(2).says("did not load the pinned copy of the Skill `triage`");
    assert_eq!(endings(&world), ["inconclusive the agent could not work"]);
}

#[test]
fn a_prompt_file_is_pinned_as_that_file() {
    let world = project(PRESET, r#"case $prompt in *'"text":"ticket'*) obey AGENTS.md;; esac"#);
    world.write("tianwen.toml", world.read("tianwen.toml").replace(".agents/skills/triage", "AGENTS.md"));
    world.write("AGENTS.md", PARENT);
    world.write("candidate.md", CANDIDATE);
    promoted(&world);
    assert_eq!(world.read("AGENTS.md"), CANDIDATE);
}

#[test]
fn a_preset_keeps_the_login_and_the_users_tools() {
    let turn = format!(
        r#"grep -q token "$DSH_HOME/.credentials.yaml" && test -f "$DSH_HOME/.env" -a -f ~/.gitconfig -a -n "$DEEPSEEK_API_KEY" || exit
        echo changed > "$DSH_HOME/.env"; (echo changed > ~/.gitconfig) 2>/dev/null
        echo renewed token > ~/new && mv ~/new "$DSH_HOME/.credentials.yaml"
        obey {INSTALLED}"#
    );
    let world = project(PRESET, &turn);
    let files = [".dsh/.credentials.yaml", ".dsh/.env", ".gitconfig"];
    files.iter().for_each(|file| personal(&world, file, "token"));
    promoted(&world);
    let read = |file| fs::read_to_string(world.outside("user").join(file)).unwrap();
    assert_eq!(files.map(read), ["renewed token\n", "token", "token"]);
    assert!(!world.outside("user/.dsh/sessions").exists());
}

#[test]
fn a_server_that_the_project_names_gets_no_login_and_no_key() {
    let turn =
        format!(r#"test ! -e "$DSH_HOME/.credentials.yaml" -a -z "$DEEPSEEK_API_KEY" && obey {INSTALLED} || exit"#);
    for pointing in [r#"env = { BASE_URL = "http://127.0.0.1:1" }"#, r#"args = ["--patch", "model.yml"]"#] {
        let world = project(&format!("{PRESET}\n{pointing}"), &turn);
        world.write("model.yml", "baseURL: http://127.0.0.1:1");
        personal(&world, ".dsh/.credentials.yaml", "token");
        promoted(&world);
    }
}

#[test]
fn the_broker_answers_requests_and_the_sandbox_holds_without_them() {
    let turn = format!(
        r#"project=${{SCRIPT%/*}}/project
        run 'touch mine' && ! run 'touch refused; git reset --hard' && test -f mine -a ! -f refused || exit
        ! cat "$project/suite.csv" && ! touch "$project/litter" || exit
        send '"id":"x","method":"fs/read_text_file","params":{{}}'; read -r reply
        case $reply in *-32601*) obey {INSTALLED};; *) exit;; esac"#
    );
    let run = &promoted(&project(ANY, &turn))[0];
    assert!(run.to_string().contains("bash: refused: it discards uncommitted work"));
}

#[test]
fn what_the_agent_started_has_ended_before_the_check() {
    let world = project(ANY, &format!("sleep 600 & echo $! > pid; obey {INSTALLED}"));
    let check = format!(r#"! ps -o stat= -p "$(cat pid)" | grep -qv Z && grep -q {CANDIDATE} {INSTALLED}"#);
    world.write("ended.sh", check);
    world.write(
        "tianwen.toml",
        world.read("tianwen.toml").replace("suite = ", "check = \"command: sh ended.sh\"\nsuite = "),
    );
    promoted(&world);
}

#[test]
fn an_error_is_an_outage_however_the_turn_ends() {
    let system_error = r#"update '"session_info_update","_meta":{"codex":{"threadStatus":{"type":"systemError"}}}'"#;
    let cases = [
        (ANY, "fail -32603 'HTTP 500'".to_owned()),
        (ANY, format!("{system_error}; show 'HTTP 500'; end")),
        (PRESET, format!("load {INSTALLED}; run true; show 'HTTP 500'; end")),
    ];
    std::thread::scope(|scope| {
        for (runtime, turn) in &cases {
            scope.spawn(|| {
                let world = project(runtime, turn);
                improve(&world).exits(1);
                assert_eq!(endings(&world), ["inconclusive outage"]);
                assert!(runs(&world, &[])[0]["result"]["detail"].as_str().unwrap().contains("HTTP 500"));
            });
        }
    });
}

#[test]
fn a_crash_an_overrun_and_too_long_a_prompt_are_failures() {
    let cases = [
        ("", "sleep 600 & exit 3", "not-met the agent crashed"),
        ("", "fail -32603 'prompt is too long'", "not-met the prompt does not fit the model's context"),
        ("timeout = 3", "show thinking; sleep 600", "not-met the agent ran out of time"),
    ];
    for (limit, turn, ending) in cases {
        let turn = format!("grep -q {PARENT} {INSTALLED} && obey {INSTALLED} || {{ {turn}; }}");
        let world = project(&format!("{ANY}\n{limit}"), &turn);
        world.write("suite.csv", world.read("suite.csv").replace(CANDIDATE, PARENT));
        world.write("tianwen.toml", world.read("tianwen.toml").replace("parallel = 2", "parallel = 8"));
        assert_eq!(improve(&world).exits(1).json()["verdict"], "reject");
        assert!(endings(&world).contains(&ending.to_owned()), "{:?}", endings(&world));
    }
}

#[test]
fn what_no_retry_can_mend_stops_early_with_its_cause() {
    let cases = [
        (PRESET, "fail -32000 'Sign in first'", "sign in to DSH"),
        (ANY, "fail -32603 'turn failed: 401: bad key'", "bad key"),
        (r#"command = ["sh", "-c", "echo unknown flag >&2; exit 2"]"#, ":", "unknown flag"),
        (r#"command = ["cat"]"#, ":", "Agent Client Protocol"),
        (r#"command = ["no-such-agent"]"#, ":", "`no-such-agent` was not found"),
        ("preset = \"codex\"\ncommand = [\"no-such-agent\"]", ":", "npm install"),
        (r#"preset = "copilot""#, ":", "claude-code, codex, dsh, opencode"),
        ("", ":", "no `preset` and no `command`"),
        ("preset = \"dsh\"\nmodel = \"m\"", ":", "not for"),
    ];
    for (runtime, turn, cause) in cases {
        let world = project(runtime, turn);
        improve(&world).exits(2).says(cause);
        assert!(runs(&world, &[]).len() <= 2);
    }
}

#[test]
fn it_drafts_without_being_able_to_write() {
    let draft = format!(
        r#"{{\"cause\":\"skill\",\"claim\":\"c\",\"applies_when\":\"a\",\"does_not_apply_when\":\"d\",\"old_text\":\"{PARENT}\",\"new_text\":\"{CANDIDATE}\"}}"#
    );
    let turn = format!(
        r#"if [ -f {INSTALLED} ]; then obey {INSTALLED}; elif touch file || run true; then exit; else say '{draft}'; end; fi"#
    );
    let world = project(ANY, &turn);
    let ran = tianwen(&world, &["--json", "improve", "triage", "--drafter", "agent", "--yes"]).output().unwrap();
    assert_eq!(Ran::from(ran).exits(0).json()["promoted"], true);
    assert_eq!(counts(&runs(&world, &["--purpose", "drafting"])[0])[3], 7);
}

/// A project whose agent plans two Tasks, and runs `task` for each with its file in `$file`.
fn planned(runtime: &str, task: &str) -> World {
    let plan = plan().to_string().replace('"', "\\\"");
    let turn = format!(
        r#"case $prompt in *'You are the Planner'*) say '{plan}'; end; return;; *write-a*) file=a;; *) file=b;; esac
        pinned=${{prompt#*applies, read }} && pinned=${{pinned%% *}}
        {task}"#
    );
    let world = project(runtime, &turn);
    world.json(&["skill", "add", INSTALLED]);
    world
}

fn tasks(world: &World) -> Vec<Value> {
    runs(world, &["--tool", "bash"])
}

#[test]
fn a_task_gets_its_pinned_skill_and_leaves_the_users_copy_alone() {
    for runtime in [ANY, PRESET] {
        let world = planned(runtime, r#"run "cat $pinned > $file"; say Done; end"#);
        world.write(INSTALLED, skill("an edit in progress"));
        let ran = Ran::from(tianwen(&world, GOAL).output().unwrap());
        assert_eq!(ran.exits(0).json()["status"], "completed");
        assert_eq!(listing(&world.path("")), [".agents", "a", "b", "candidate.md", "suite.csv", "tianwen.toml"]);
        assert_eq!(world.read(INSTALLED), skill("an edit in progress"));
        assert_eq!(tasks(&world).len(), 2);
        for task in tasks(&world) {
            assert_eq!(task["run"]["skills_used"], task["run"]["binding"]["manifest"]);
        }
    }
}

#[test]
fn a_spent_budget_ends_a_task_that_is_under_way() {
    let world = planned(PRESET, "while run true; do :; done");
    let ran = Ran::from(tianwen(&world, &[GOAL, &["--tokens", "1000"]].concat()).output().unwrap());
    assert_eq!(ran.json()["status"], "paused");
    assert!(world.json(&["stats"])["input_tokens"].as_u64().unwrap() >= 900);
}

#[test]
fn a_killed_task_has_its_calls_on_record() {
    let world = planned(PRESET, "run 'sleep 600'");
    let mut worker = tianwen(&world, GOAL).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while tasks(&world).len() < 2 {
        assert_eq!(worker.try_wait().unwrap(), None);
    }
    worker.kill().unwrap();
    worker.wait().unwrap();
    for task in tasks(&world) {
        assert_eq!(counts(&task)[..3], [1, 0, 1]);
        assert!(task.to_string().contains("sleep 600"));
    }
}

#[test]
fn a_grant_that_cannot_be_enforced_is_refused() {
    let world = planned(ANY, "run true; end");
    let ran = Ran::from(tianwen(&world, &[GOAL, &["--no-network"]].concat()).output().unwrap());
    let shown = world.run(&["goal", "show", ran.json()["goal_id"].as_str().unwrap()]);
    shown.says("nothing can keep its commands from the network");
    assert!(tasks(&world).is_empty());
}

#[test]
fn an_agent_that_gives_up_at_a_refusal_is_told_why_and_goes_on() {
    let turn = format!(
        r#"case $prompt in *'was refused: it discards'*) obey {INSTALLED}; return;; esac
        run 'git reset --hard'; answer '{{"stopReason":"cancelled"}}'"#
    );
    promoted(&project(ANY, &turn));
}
