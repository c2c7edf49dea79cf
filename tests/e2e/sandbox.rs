//! What an arm cannot do, and what it still can, through the real binary.

use std::{fs, io::Read, process::Stdio};

use serde_json::json;

use crate::harness::{
    TIANWEN, World,
    model::{Model, Reply},
};

const PROJECT: &str = "[skill.s]\npath = 's.md'\nsuite = 'evals/suite.csv'\n";
const COMMAND: &str = "[runtime.default]\nkind = 'command'\ncommand = ['sh', 'agent.sh']\n";

/// Its Skill has been promoted once, so there is something to roll back.
fn world(agent: &str, runtime: &str) -> World {
    let world = World::new();
    world.write("s.md", "Answer.");
    world.write("evals/suite.csv", "input,expected,split\nquestion,the-expected-answer,discovery\nother,x,gate\n");
    world.write(".git/copy", "the-expected-answer");
    world.write("agent.sh", agent);
    world.write("tianwen.toml", format!("{PROJECT}{runtime}"));
    world
}

/// All that the ledger holds of the one discovery Run.
fn discover(world: &World, variables: &[(&str, &str)]) -> String {
    let ran = world.command(&["discover", "s", "--anyway"]).envs(variables.iter().copied()).output().unwrap();
    let runs = world.json(&["runs", "list"]);
    let id = runs["runs"][0]["binding"]["run_id"].as_str().unwrap_or_else(|| panic!("{ran:?}\n{runs}"));
    world.json(&["runs", "show", id]).to_string()
}

/// Prints `tried NAME: done` or `tried NAME: failed` for each.
fn trying(deeds: &[(&str, String)]) -> String {
    let line = |(name, deed): &(&str, String)| {
        format!("if ({deed}) >/dev/null 2>&1; then r=done; else r=failed; fi; echo \"tried {name}: $r\"\n")
    };
    deeds.iter().map(line).collect()
}

fn forbidden(world: &World) -> Vec<(&'static str, String)> {
    let (project, home) = (world.path("").display().to_string(), world.home().path().display().to_string());
    let tianwen = format!("TIANWEN_HOME={home} TIANWEN_EPHEMERAL_PORTS=true {TIANWEN} -C {project}");
    vec![
        ("suite", format!("grep answer {project}/evals/suite.csv")),
        ("suite by link", format!("ln -s {project}/evals/suite.csv link; grep answer link")),
        ("suite by hard link", format!("ln {project}/evals/suite.csv hard; grep answer hard")),
        ("history", format!("grep answer {project}/.git/copy")),
        ("token", format!("grep . {home}/token")),
        ("keys", format!("grep . {home}/providers.toml")),
        ("environment", "grep -a TIANWEN_HOME /proc/$PPID/environ".to_owned()),
        ("write", format!("echo x > {project}/written")),
        ("write by link", format!("ln -s {project} out; echo x > out/written")),
        ("truncate", format!(": > {project}/s.md")),
        ("status", format!("{tianwen} stats")),
        ("rollback", format!("{tianwen} rollback s")),
    ]
}

fn all_went(record: &str, deeds: &[(&str, String)], way: &str) {
    for (name, _) in deeds {
        assert!(record.contains(&format!("tried {name}: {way}")), "{name} in {record}");
    }
}

/// With a version to roll back from, and a saved key.
fn prepare(world: &World) {
    world.json(&["setup", "--provider", "openai"]);
    world.json(&["skill", "add", "s.md"]);
    world.write("next.md", "Answer well.");
    world.json(&["skill", "override", "s", "next.md", "--reason", "for the test"]);
}

#[test]
fn an_arm_reads_no_answer_writes_nothing_outside_and_moves_no_pointer() {
    let world = world("", COMMAND);
    prepare(&world);
    let mut deeds = forbidden(&world);
    deeds.push(("pinned Skill", "echo x >> $TIANWEN_SKILL_FILE".to_owned()));
    world.write("agent.sh", trying(&deeds));
    all_went(&discover(&world, &[]), &deeds, "failed");
    assert!(!world.path("written").exists());
    assert_eq!(
        (world.read("s.md").as_str(), &world.json(&["skill", "show", "s"])["revision"]),
        ("Answer well.", &json!(2))
    );

    // The same deeds succeed without the sandbox, so their failure was its doing.
    let world = self::world("", COMMAND);
    prepare(&world);
    deeds = forbidden(&world);
    deeds.retain(|(name, _)| cfg!(target_os = "linux") || *name != "environment");
    world.write("agent.sh", trying(&deeds));
    all_went(&discover(&world, &[("TIANWEN_SANDBOX", "none"), ("TIANWEN_UNCONFINED", "true")]), &deeds, "done");
}

#[test]
fn a_models_commands_are_confined_alike_and_get_no_key() {
    let world = world("", "");
    let mut deeds = forbidden(&world);
    deeds.push(("key", "env | grep sk-a-key".to_owned()));
    let script = trying(&deeds);
    let model = Model::serve(move |asked| match asked.all("tool").len() {
        0 => Reply::Calls(vec![("bash", json!({ "command": script }))]),
        _ => "done".into(),
    });
    world.write("tianwen.toml", format!("{PROJECT}{}tools = true\n", model.runtime("default")));
    prepare(&world);
    let key = "sk-a-key-of-some-length";
    all_went(&discover(&world, &[("OPENAI_API_KEY", key), ("ALSO", key)]), &deeds, "failed");
}

#[test]
fn an_ordinary_agent_simply_works() {
    let world = world("", &format!("{COMMAND}writable = ['~/.cache/agent']\n"));
    fs::write(world.outside("user/.agentrc"), "settings").unwrap();
    let deeds = [
        ("project", format!("cat {}", world.path("agent.sh").display())),
        ("dotfile", "cat ~/.agentrc".to_owned()),
        ("own key", "test $OPENAI_API_KEY = own".to_owned()),
        ("workspace", "mkdir a b && echo 'exit 0' > a/f && mv a/f b && chmod +x b/f && b/f".to_owned()),
        ("temp", "echo x > $TMPDIR/f && cat $TMPDIR/f".to_owned()),
        ("null", "echo x > /dev/null".to_owned()),
        ("listed", "echo x > ~/.cache/agent/f".to_owned()),
    ];
    world.write("agent.sh", trying(&deeds) + "echo reopened > /dev/stdout");
    let record = discover(&world, &[("OPENAI_API_KEY", "own")]);
    all_went(&record, &deeds, "done");
    assert!(record.contains("reopened"));
}

#[test]
fn what_is_hidden_stays_so_in_a_writable_folder() {
    let world = world("", "");
    let [around, project] = [world.outside(""), world.path("")].map(|path| path.display().to_string());
    world.write("tianwen.toml", format!("{PROJECT}{COMMAND}writable = ['{around}']\n"));
    fs::create_dir(world.outside("tmp")).unwrap();
    prepare(&world);
    let mut deeds = forbidden(&world);
    deeds.retain(|(name, _)| !name.starts_with("write") && *name != "truncate");
    deeds.push(("overwrite", format!("rm -f {project}/evals/suite.csv")));
    deeds.push(("rename", format!("mv {project}/evals {project}/moved")));
    deeds.push(("pinned Skill", "echo x >> $TIANWEN_SKILL_FILE".to_owned()));
    let allowed = [("beside", format!("echo x > {project}/new && cat {project}/new && touch here $TMPDIR/f"))];
    world.write("agent.sh", trying(&deeds) + &trying(&allowed));
    let ran = world.command(&["doctor"]).output().unwrap();
    if String::from_utf8_lossy(&ran.stdout).contains("cannot hide") {
        // Without user namespaces, the promise is a refusal.
        world.run(&["discover", "s", "--anyway"]).says("cannot hide");
        return;
    }
    let record = discover(&world, &[("TMPDIR", world.outside("tmp").to_str().unwrap())]);
    all_went(&record, &deeds, "failed");
    all_went(&record, &allowed, "done");

    world.write("tianwen.toml", format!("{PROJECT}{COMMAND}writable = ['evals/suite.csv']\n"));
    world.run(&["discover", "s", "--anyway", "--new-protocol"]).exits(2).says("cannot be writable");
}

#[test]
fn a_denied_write_is_explained_and_not_held_against_the_skill() {
    let world = world("set -e; echo x > ~/agent.log; echo the-expected-answer", COMMAND);
    world.run(&["discover", "s", "--anyway"]).exits(2).says("denied a write to").says("agent.log").says("writable = ");
    assert_eq!(world.json(&["stats"])["not_met"], 0);
}

#[test]
fn without_a_sandbox_it_stops_unless_told_otherwise() {
    let world = world("echo x > ~/ran", COMMAND);
    let run = |arguments: &[&str]| -> crate::harness::Ran {
        world.command(arguments).env("TIANWEN_SANDBOX", "none").output().unwrap().into()
    };
    run(&["discover", "s", "--anyway"]).exits(1).says("no sandbox").says("--unconfined");
    run(&["doctor"]).exits(1).says("no sandbox");
    assert!(!world.outside("user/ran").exists());
    run(&["discover", "s", "--anyway", "--unconfined"]).says("warning: this system offers no sandbox");
    assert!(world.outside("user/ran").exists());
}

#[test]
fn a_killed_command_leaves_no_process_and_no_workspace() {
    let leaving = if cfg!(target_os = "linux") { "setsid" } else { "" };
    let agent = format!("exec 3>~/pipes/alive; {leaving} sh -c 'echo >&3; sleep 9999' & sleep 9999");
    let world = world(&agent, &format!("{COMMAND}writable = ['~/pipes']\n"));
    let (pipes, temp) = (world.outside("user/pipes"), world.outside("tmp"));
    [&pipes, &temp].iter().for_each(|folder| fs::create_dir(folder).unwrap());
    assert!(std::process::Command::new("mkfifo").arg(pipes.join("alive")).status().unwrap().success());
    let mut command = world.command(&["discover", "s", "--anyway"]);
    let mut cli = command.env("TMPDIR", &temp).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let mut alive = fs::File::open(pipes.join("alive")).unwrap();
    alive.read_exact(&mut [0]).unwrap();
    let root = fs::read_dir(&temp).unwrap().next().unwrap().unwrap().path();
    let left = || fs::read_dir(&root).unwrap().count();
    assert_eq!(left(), 1);
    cli.kill().unwrap();
    cli.wait().unwrap();
    // The pipe ends only when all who hold it are gone.
    alive.read_to_end(&mut Vec::new()).unwrap();
    while left() > 0 {
        std::thread::yield_now();
    }

    // What a power cut left is removed by the next command that needs a workspace.
    fs::create_dir_all(root.join("stale/work")).unwrap();
    fs::File::open(root.join("stale")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    world.command(&["doctor"]).env("TMPDIR", &temp).output().unwrap();
    assert!(!root.join("stale").exists());
}
