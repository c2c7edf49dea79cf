//! The engine: users' own files, being killed, and what steps may reach.

use std::{
    fs,
    process::Stdio,
    sync::{Mutex, mpsc},
};

use serde_json::json;
use tianwen_proto::v1::WorkflowStatus;

use super::requests::{roles, steps};
use crate::harness::{
    Ran,
    court::{Scripted, Turn},
    model::Reply,
};

const NOTES: &str = r#"
description = "Release notes"
inputs = { since = "v1", parts = ["api"] }
folder = "notes"

[[step]]
id = "log"
tool = "bash"
with = { command = "'echo changes since ' ~ since | quote" }

[[step]]
id = "sections"
map = "parts"
agent = "docs"
grants = "R"
prompt = "Write about {{ item.id }}."
with = { log = "log.text" }

[[step]]
id = "approval"
ask = "{{ sections | length }} sections"
choices = [{ id = "publish", label = "publish" }, { id = "again", label = "again", also = ["no"] }]
back = [{ when = "approval.choice == 'again'", to = "sections" }]

[[step]]
id = "talk"
call = "debate"
with = { rounds = "1" }
save = "record.md"
"#;

/// Answers each request by its method, with the request's id.
const MCP_SERVER: &str = r#"while read -r line; do
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}' ;;
    *tools/list*) result='{"tools":[{"name":"price","inputSchema":{"type":"object"}}]}' ;;
    *tools/call*) result='{"content":[{"type":"text","text":"seven taels"}]}' ;;
    *) continue ;;
  esac
  id=${line#*'"id":'}
  echo '{"jsonrpc":"2.0","id":'"${id%%[!0-9]*}"',"result":'"$result}"
done"#;

#[test]
fn a_users_workflow_is_a_command() {
    let court = Scripted::new(|_| None);
    court.world.write(".tianwen/workflows/notes.toml", NOTES);
    court.world.run(&["workflow"]).exits(0).says("Release notes");
    let arguments =
        ["--json", "workflow", "notes", "For 2.0", "--set", "since=1.9'; touch x", "--set", r#"parts=["api","cli"]"#];
    let done = court.typing("no\npublish\n", &arguments).exits(0).json();
    assert!(roles(&done).starts_with("hanlin hanlin hanlin hanlin ") && roles(&done).ends_with("qiju_lang"));
    assert_eq!(court.turns_of("sections")[0].data["log"], "changes since 1.9'; touch x");
    let record = fs::read_to_string(format!("{}/record.md", done["folder"].as_str().unwrap()));
    assert_eq!(record.unwrap(), "qiju_lang has done record\n");
    court.run(&["workflow", "notes", "--set", "until=2"]).exits(2).says("no input `until`");
}

#[test]
fn a_mistake_in_a_file_is_found_with_its_line_before_anything_runs() {
    let court = Scripted::new(|_| None);
    for (right, wrong, says) in [
        ("to = \"sections\"", "to = \"talk\"", "notes.toml:20: step `approval`: it goes back to `talk`"),
        ("map = \"parts\"", "map = \"parts |\"", "notes.toml:12: step `sections`: `parts |`: syntax error"),
        ("grants = \"R\"", "grant = \"R\"", "notes.toml:15: unknown field `grant`"),
        ("grants = \"R\"", "tool = \"bash\"", "exactly one of"),
        ("record.md", "../record.md", "without a folder"),
        ("id = \"log\"", "id = \"request\"", "free for a variable"),
    ] {
        court.world.write(".tianwen/workflows/notes.toml", NOTES.replace(right, wrong));
        court.run(&["workflow", "notes"]).exits(2).says(says);
    }
    assert!(court.workflows().is_empty());
    court.world.write(".tianwen/workflows/loop.toml", "[[step]]\nid = 'again'\ncall = 'loop'");
    court.run(&["workflow", "loop"]).exits(2).says("calls go deeper than 8");
}

#[test]
fn a_regime_is_added_by_a_file_and_no_step_widens_a_grant() {
    let court = Scripted::new(|turn| turn.writes("made.txt", ""));
    let solo = "id = 'solo'\nname = 'Solo'\n[[role]]\nid = 'clerk'\nname = 'Clerk'\nduty = 'All'\nlayer = 'execution'\ngrants = 'R'\n\
        [[flow.step]]\nid = 'all'\nagent = 'clerk'\ngrants = 'RWX'\n";
    court.world.write(".tianwen/regimes/solo.toml", solo);
    court.run(&["ask", "-r", "solo", "Do it all"]).exits(0).says("no grant to write files").says("clerk has done all");
    assert_eq!(roles(&court.json(&["collab", "-r", "solo", "Alone"])), ["clerk"; 6].join(" "));
    // Agents can write in the project, so a file there replaces nothing.
    court.world.write(".tianwen/regimes/ming.toml", solo.replace("solo", "ming"));
    assert!(roles(&court.json(&["ask", "--dry-run", "Do it all"])).starts_with("silijian"));
    assert!(!court.world.path("made.txt").exists());
}

#[test]
fn killed_at_any_call_a_workflow_repeats_no_finished_call_or_effect() {
    // The model holds the call of this number until the command is dead.
    let ((reached, arrivals), (holds, held)) = (mpsc::channel(), mpsc::channel::<(usize, mpsc::Receiver<()>)>());
    let (held, hold) = (Mutex::new(held), Mutex::new(None));
    let court = Scripted::new(move |turn: &Turn| {
        let mut hold = hold.lock().unwrap();
        *hold = held.lock().unwrap().try_recv().ok().or(hold.take());
        match hold.take() {
            Some((0, dead)) => _ = reached.send(()).map(|()| dead.recv()),
            later => *hold = later.map(|(calls, dead)| (calls - 1, dead)),
        }
        match (turn.step.as_str(), turn.asked.all("user").len()) {
            ("works", _) if turn.role == "bingbu" => turn.calls("bash", json!({ "command": "echo once >>effects" })),
            ("review", 1) => Some("I forget the form.".into()),
            _ => None,
        }
    });
    let calls = ["silijian", "neige", "bingbu", "bingbu", "hanlin", "duchayuan", "duchayuan"];
    for killed_at in 0..calls.len() {
        let (before, (alive, dead)) = (court.turns().len(), mpsc::channel());
        holds.send((killed_at, dead)).unwrap();
        let mut child =
            court.command(&["ask", "Do the work"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        arrivals.recv().unwrap();
        let id = court.workflows().remove(0).goal_id;
        court.run(&["decide", "--resume", &id]).exits(1).says("another command is at work");
        child.kill().and_then(|()| child.wait()).unwrap();
        drop(alive);
        assert_eq!(court.workflows()[0].status(), WorkflowStatus::Interrupted);

        let done = court.json(&["decide", "--resume", &id]);
        let expected = [&calls[..=killed_at], &calls[killed_at..]].concat();
        assert_eq!(court.turns()[before..].iter().map(|turn| &turn.role).collect::<Vec<_>>(), expected);
        assert_eq!((steps(&done).len(), &done["spent"]["input_tokens"]), (5, &json!(700)));
        assert_eq!(court.world.read("effects"), "once\n".repeat(killed_at + 1));
    }
}

#[test]
fn ctrl_c_at_a_checkpoint_says_how_to_resume() {
    let court = Scripted::new(|_| None);
    let mut command = court.command(&["decide", "Stay or move?"]);
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (_open, mut shown) = (child.stdin.take(), std::io::BufReader::new(child.stderr.take().unwrap()));
    std::io::BufRead::lines(&mut shown).find(|line| line.as_ref().unwrap().contains("correct it")).unwrap().unwrap();
    Ran::from(std::process::Command::new("kill").args(["-INT", &child.id().to_string()]).output().unwrap()).exits(0);
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert!(std::io::read_to_string(shown).unwrap().contains("go on with: tianwen decide --resume goal-"));
}

#[test]
fn an_mcp_tool_is_offered_to_a_role_that_may_write_and_its_result_reaches_the_model() {
    let court = Scripted::new(|turn| turn.calls("mcp_market_price", json!({})).filter(|_| turn.step != "draft"));
    court.world.write("server.sh", MCP_SERVER);
    court.world.write("tianwen.toml", "[mcp.market]\ncommand = 'sh'\nargs = ['server.sh']\n");
    court.json(&["ask", "Price the silk"]);
    let seen = |role| {
        let turn = court.turns_of(role).pop().unwrap();
        (turn.asked.body["tools"].to_string().contains("mcp_market_price"), turn.mentions("seven taels"))
    };
    assert_eq!([seen("bingbu"), seen("duchayuan")], [(true, true), (false, false)]);
}

#[test]
fn only_a_model_that_the_user_named_takes_over_in_an_outage_and_that_is_recorded() {
    let court = Scripted::new(|turn| {
        Some(if turn.asked.body["model"] == "spare" { "Here.".into() } else { Reply::Status(503) })
    });
    court.run(&["ask", "Anyone there?"]).exits(3).says("step `triage` (silijian) failed").says("503");
    let done = court.json(&["ask", "Anyone there?", "--fallback", "spare"]);
    let run = &steps(&done)[0]["run"];
    assert_eq!([&run["binding"]["model"], &run["usage"][0]["model"]], ["scripted", "spare"]);
    court.world.run(&["runs", "show", run["binding"]["run_id"].as_str().unwrap()]).says("fallback");
}

#[test]
fn no_agent_may_write_all_over_the_users_home() {
    let court = Scripted::new(|_| None);
    let home = court.world.outside("user");
    court.run(&["-C", home.to_str().unwrap(), "ask", "Tidy up"]).exits(2).says("an agent could change everything in");
    assert!(court.turns_of("works").is_empty());
}

#[test]
fn the_files_in_the_manual_run() {
    let court = Scripted::new(|_| None);
    let manual = include_str!("../../../docs/workflows.md").split("```toml\n").skip(1);
    let examples: Vec<_> = manual.map(|rest| rest.split_once("```").unwrap().0).collect();
    court.world.write(".tianwen/workflows/notes.toml", examples[0]);
    court.world.write(".tianwen/regimes/solo.toml", examples[2]);
    court
        .run(&["workflow", "notes", "--yes"])
        .exits(0)
        .says("git log --oneline 'v1.0..'")
        .says("hanlin has done notes");
    court.run(&["ask", "-r", "solo", "Do it all"]).exits(0).says("clerk has done work");
}
