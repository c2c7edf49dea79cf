//! The built-in agent with real files, commands and an MCP server. Only the model is scripted.

use std::{
    cell::RefCell,
    os::unix::fs::symlink,
    sync::{Arc, Mutex},
    time::Duration,
};

use serde_json::{Value, json};
use tianwen_proto::v1::{Ending, Item, Outcome, SkillFiles, item::Content};
use tianwen_runner::{
    broker::{Broker, Budget, Grants, Policy},
    runtime::{Assignment, Runtime, Worked},
};

use crate::{
    Folder,
    models::{Server, choice, error, right},
    skill_files,
};

const AMPLE: Duration = Duration::from_secs(600);
/// Answers each request by its method, with the request's id.
const MCP_SERVER: &str = r#"while read -r line; do
  id=$(printf %s "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}' ;;
    *tools/list*) result='{"tools":[{"name":"look.up","description":"Looks up.","inputSchema":{"type":"object"}}]}' ;;
    *tools/call*'"word":"x"'*) result='{"content":[{"type":"text","text":"found '"$WHERE"'"}]}' ;;
    *tools/call*) result='{"content":[{"type":"text","text":"no such word"}],"isError":true}' ;;
    *) continue ;;
  esac
  printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$result"
done"#;

struct Scene {
    folder: Folder,
    policy: Policy,
    skills: Vec<(String, SkillFiles)>,
    provider: &'static str,
    shown: Option<Arc<Mutex<Vec<String>>>>,
}

struct Played {
    worked: Worked,
    items: Vec<Item>,
    requests: Vec<Value>,
}

impl Scene {
    /// The workspace is the folder `work` of a project with these files.
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = Folder::with(&[&[("tianwen.toml", ""), ("work/.keep", "")], files].concat());
        let policy = Policy::new(&folder.project().unwrap(), &folder.join("work"));
        Self { folder, policy, skills: Vec::new(), provider: "custom", shown: None }
    }

    async fn play(&self, answers: &[(u16, Value)]) -> Played {
        let (server, items) = (Server::new(answers).await, RefCell::new(Vec::new()));
        let mut runtime =
            Runtime::from_choice(&self.folder.project().unwrap(), &choice(self.provider, &server.url)).unwrap();
        if let Some(shown) = self.shown.clone() {
            runtime = runtime.streaming(Arc::new(move |text| shown.lock().unwrap().push(text.to_owned())));
        }
        let on_item = &|item| items.borrow_mut().push(item);
        let assignment = Assignment {
            run_id: "run-1",
            system: "Work.",
            history: &[],
            prompt: "Go.",
            skills: &self.skills,
            limit: AMPLE,
            on_item,
        };
        let worked = runtime.work(&Broker::new(self.policy.clone()).unwrap(), assignment).await;
        Played { worked, items: items.take(), requests: server.requests() }
    }

    /// What the model is told of each call.
    async fn results(&self, tools: &[(&str, Value)]) -> Vec<String> {
        self.play(&[calls(tools), right()]).await.results()
    }
}

impl Played {
    fn results(&self) -> Vec<String> {
        let messages = self.requests.last().unwrap()["messages"].as_array().unwrap();
        let results = messages.iter().filter(|message| message["role"] == "tool");
        results.map(|message| message["content"].as_str().unwrap().to_owned()).collect()
    }

    fn offered(&self) -> Vec<&str> {
        let tools = self.requests[0]["tools"].as_array().unwrap();
        tools.iter().map(|tool| tool["function"]["name"].as_str().unwrap()).collect()
    }

    fn ids(&self) -> Vec<&str> {
        self.items.iter().map(|item| item.id.as_str()).collect()
    }
}

fn calls(tools: &[(&str, Value)]) -> (u16, Value) {
    let call = |(name, arguments): &(&str, Value)| {
        let arguments = arguments.as_str().map_or(arguments.to_string(), str::to_owned);
        json!({"id": "same", "type": "function", "function": {"name": name, "arguments": arguments}})
    };
    let (status, mut body) = right();
    body["choices"][0]["message"] = json!({"content": null, "tool_calls": tools.iter().map(call).collect::<Vec<_>>()});
    (status, body)
}

fn bash(command: &str) -> (&'static str, Value) {
    ("bash", json!({"command": command}))
}

fn write(path: &str) -> (&'static str, Value) {
    ("write_file", json!({"file_path": path, "content": "one\ntwo\n"}))
}

fn read(path: &str) -> (&'static str, Value) {
    ("read_file", json!({"file_path": path}))
}

fn edit(path: &str, old: &str, all: bool) -> (&'static str, Value) {
    ("edit_file", json!({"file_path": path, "old_string": old, "new_string": "1\n2", "replace_all": all}))
}

fn events(events: &[Value]) -> (u16, Value) {
    let event = |data: &Value| match data {
        Value::String(text) => format!("data: {text}\n\n"),
        _ => format!("event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap_or("message")),
    };
    (200, events.iter().map(event).collect::<String>().into())
}

#[track_caller]
fn each_has(results: &[String], words: &[&str]) {
    assert!(
        results.len() == words.len() && results.iter().zip(words).all(|(text, word)| text.contains(word)),
        "{results:#?}"
    );
}

#[tokio::test]
async fn the_seven_tools_do_what_they_say() {
    let scene = Scene::with(&[("work/dos.txt", "a\r\nb\r\na\r\n")]);
    let tools = [
        write("src/new.txt"),
        ("read_file", json!({"file_path": "src/new.txt", "offset": 2, "limit": 1})),
        ("glob", json!({"pattern": "src/**/*.txt"})),
        ("grep", json!({"pattern": "^t.o", "glob": "*.txt", "context_lines": 1})),
        ("list_dir", json!({"path": "src"})),
        edit("dos.txt", "a", false),
        edit("dos.txt", "z", false),
        edit("dos.txt", "a\nb", false),
        bash("cat src/new.txt; echo oh >&2; exit 3"),
        ("bash", json!({"command": "sleep 9999", "timeout": 0.01})),
        ("read_file", json!({})),
        ("read_file", json!("{\"file_path\": ")),
        ("fly", json!({})),
    ];
    let played = scene.play(&[calls(&tools), right()]).await;
    let expected = [
        "wrote 8 bytes",
        "2\ttwo\n",
        "src/new.txt\n",
        "src/new.txt-1-one\nsrc/new.txt:2:two\n",
        "new.txt\tfile\t8 bytes",
        "occurs 2 times",
        "not in the file",
        "+2",
        "Error: exit status 3\none\ntwo\noh",
        "still running",
        "missing field `file_path`",
        "not a JSON object",
        "no tool `fly`",
    ];
    each_has(&played.results(), &expected);
    assert_eq!(scene.folder.read("work/dos.txt"), "1\r\n2\r\na\r\n");
    assert_eq!((played.worked.answer.as_str(), played.offered().len()), ("right", 7));
    // A write ends before the next call begins, and the reads after it begin together.
    assert_eq!(played.ids()[..7], ["turn-1", "call-1-0", "call-1-0", "call-1-1", "call-1-2", "call-1-3", "call-1-4"]);
    let tokens = played.items.iter().filter_map(|item| item.usage.as_ref()).map(|usage| usage.input_tokens);
    assert_eq!(tokens.collect::<Vec<_>>(), [100, 100]);
}

#[tokio::test]
async fn results_have_limits() {
    let scene = Scene::with(&[("work/huge", &"x".repeat(10_000_001))]);
    let many = "for n in $(seq 101); do echo hit > $n.txt; done; mkfifo pipe; seq 200000";
    let tools = [
        bash(many),
        ("glob", json!({"pattern": "*.txt"})),
        ("grep", json!({"pattern": "hit"})),
        read("huge"),
        read("pipe"),
    ];
    let results = scene.results(&tools).await;
    each_has(&results, &["characters left out", "first 100", "first 80", "larger than 10 MB", "no regular file"]);
    assert!(results[0].len() < 50_100 && results[0].ends_with("200000"));

    let endless = scene.play(&[calls(&[read(".keep")])]).await;
    assert_eq!((endless.worked.result().outcome(), endless.results().len()), (Outcome::NotMet, 30));
}

#[tokio::test]
async fn no_path_leads_out_of_the_workspace() {
    let scene = Scene::with(&[("secret", "secret")]);
    for (target, link) in [("secret", "work/file"), ("", "work/folder"), ("made", "work/dangling")] {
        symlink(scene.folder.join(target), scene.folder.join(link)).unwrap();
    }
    let absolute = scene.folder.join("made").display().to_string();
    let paths = ["../made", &absolute, "file", "folder/made", "dangling", "new/../../made"];
    let tools: Vec<_> = paths.iter().flat_map(|path| [write(path), read(path)]).collect();
    each_has(&scene.results(&tools).await, &["outside the workspace"; 12]);
    std::fs::hard_link(scene.folder.join("secret"), scene.folder.join("work/hard")).unwrap();
    let results =
        scene.results(&[write("hard"), ("grep", json!({"pattern": "secret"})), bash("echo x > dangling")]).await;
    each_has(&results, &["wrote", "(nothing)", "Error: exit status"]);
    assert!(!scene.folder.join("made").exists() && scene.folder.read("secret") == "secret");
}

#[tokio::test]
async fn file_tools_do_not_see_a_suite_in_the_workspace() {
    let mut scene = Scene::with(&[
        ("tianwen.toml", "[skill.s]\npath = 's'\nsuite = 'work/suite.csv'"),
        ("work/suite.csv", "answer"),
    ]);
    scene.policy.unconfined = true;
    let results = scene.results(&[read("suite.csv"), write("suite.csv"), ("grep", json!({"pattern": "answer"}))]).await;
    each_has(&results, &["hidden", "hidden", "(nothing)"]);
}

#[tokio::test]
async fn a_reader_and_a_dry_run_change_nothing() {
    let mut scene = Scene::with(&[("work/a", "a")]);
    let tools = [write("a"), edit("a", "a", true), bash("touch b"), read("a")];
    scene.policy.dry_run = true;
    each_has(&scene.results(&tools).await, &["dry run", "dry run", "dry run", "1\ta"]);
    (scene.policy.dry_run, scene.policy.grants) = (false, Grants { read: true, ..Grants::default() });
    let played = scene.play(&[calls(&tools), right()]).await;
    each_has(&played.results(), &["no grant", "no grant", "no grant", "1\ta"]);
    assert_eq!(played.offered(), ["read_file", "glob", "grep", "list_dir"]);
    let is_error = |item: &&Item| matches!(&item.content, Some(Content::ToolCall(call)) if call.result.as_ref().is_some_and(|result| result.is_error));
    assert_eq!(played.items.iter().filter(is_error).count(), 3);
    scene.policy.grants.execute = true;
    each_has(&scene.results(&[bash("touch b")]).await, &["Error: exit status"]);
    assert!(scene.folder.read("work/a") == "a" && !scene.folder.join("work/b").exists());
}

#[tokio::test]
async fn what_is_risky_needs_a_yes() {
    let mut scene = Scene::with(&[]);
    let tools = [bash("eval touch made"), write(".env")];
    each_has(&scene.results(&tools).await, &["nobody is here"; 2]);
    scene.policy.approve = Some(Arc::new(|question| Box::pin(async move { question.starts_with("eval touch") })));
    each_has(&scene.results(&tools).await, &["(no output)", "said no"]);
    assert!(scene.folder.join("work/made").exists() && !scene.folder.join("work/.env").exists());
}

#[tokio::test]
async fn a_planners_check_is_an_agents_command() {
    let mut scene = Scene::with(&[]);
    let server = Server::new(&[right()]).await;
    let connect = format!("bash -c 'exec 3>/dev/tcp/{}'", server.url[7..].trim_end_matches("/v1").replace(':', "/"));
    let broker = Broker::new(scene.policy.clone()).unwrap();
    for (line, outcome) in [
        ("test -f .keep", Outcome::Met),
        (&connect, Outcome::Met),
        ("touch ../made", Outcome::NotMet),
        ("eval true", Outcome::Inconclusive),
        ("no-such-program", Outcome::Inconclusive),
    ] {
        assert_eq!(broker.check(line, AMPLE).await.outcome(), outcome, "{line}");
    }
    let other = Broker::new(scene.policy.clone()).unwrap();
    std::fs::write(other.temp().join("f"), "x").unwrap();
    assert_eq!(broker.check(&format!("cat {}/f", other.temp().display()), AMPLE).await.outcome(), Outcome::NotMet);
    scene.policy.grants.network = false;
    assert_eq!(Broker::new(scene.policy).unwrap().check(&connect, AMPLE).await.outcome(), Outcome::NotMet);
}

#[tokio::test]
async fn a_spent_budget_stops_the_next_call() {
    let mut scene = Scene::with(&[]);
    let mut answer = calls(&[read(".keep")]);
    answer.1["model"] = "gpt-4o".into();
    // A call is 102 tokens, which cost 158 millionths of a dollar.
    for (tokens, micro_usd, requests) in [(Some(0), None, 0), (Some(103), None, 2), (None, Some(400), 3)] {
        scene.policy.budget = Budget { tokens, micro_usd };
        let played = scene.play(&[answer.clone()]).await;
        assert_eq!((played.worked.over_budget, played.requests.len()), (true, requests));
        assert_eq!(played.worked.result().outcome(), Outcome::Inconclusive);
    }
}

#[tokio::test]
async fn an_overlong_history_is_compacted_and_a_cut_off_call_gets_more_room() {
    let scene = Scene::with(&[("work/long", &"word ".repeat(5_000))]);
    let overflow = error(400, "maximum context length exceeded");
    let played = scene.play(&[calls(&[read("long")]), calls(&[read("long")]), overflow.clone(), right()]).await;
    assert_eq!(played.results().iter().map(|result| result.len() < 1_100).collect::<Vec<_>>(), [true, false]);
    assert!(played.worked.answer == "right" && played.ids().contains(&"compaction-3"));
    assert_eq!(scene.play(&[calls(&[read("long")]), overflow]).await.worked.ending, Ending::Crashed);

    let mut cut = calls(&[write("early"), ("write_file", json!("{\"file_path\": \"a"))]);
    cut.1["choices"][0]["finish_reason"] = "length".into();
    let played = scene.play(&[cut, right()]).await;
    assert_eq!(played.requests.iter().map(|request| &request["max_tokens"]).collect::<Vec<_>>(), [8_192, 32_768]);
    assert!(played.items.iter().all(|item| item.usage.is_some()) && !scene.folder.join("work/early").exists());
}

#[tokio::test]
async fn a_skill_counts_as_used_only_once_it_reaches_the_model() {
    let mut scene = Scene::with(&[]);
    let described = |name: &str| {
        skill_files(&[("SKILL.md", &format!("---\ndescription: For {name}.\n---\nDo {name}.")), ("x", "")])
    };
    scene.skills = vec![
        ("a".into(), described("a")),
        ("b".into(), described("b")),
        ("c".into(), skill_files(&[("AGENTS.md", "Always.")])),
    ];
    let played = scene.play(&[calls(&[("skill", json!({"name": "b"}))]), right()]).await;
    let system = played.requests[0]["messages"][0]["content"].as_str().unwrap();
    assert!(system.contains("- a: For a.") && system.contains("Always.") && !system.contains("Do a."), "{system}");
    each_has(&played.results(), &["Do b.\n\nThis Skill's other files are in /"]);
    let used = played.items.iter().filter_map(|item| match &item.content {
        Some(Content::SkillUse(used)) => Some(used.version.clone()),
        _ => None,
    });
    assert_eq!(used.collect::<Vec<_>>(), [2, 1].map(|at| scene.skills[at].1.version()));
}

#[tokio::test]
async fn an_mcp_tool_is_offered_to_whoever_has_its_grant() {
    let config = "[mcp.words]\ncommand = 'sh'\nargs = ['server.sh']\nenv = { WHERE = 'here' }\n";
    let mut scene = Scene::with(&[("tianwen.toml", config), ("server.sh", MCP_SERVER)]);
    let tools = [("mcp_words_look_up", json!({"word": "x"})), ("mcp_words_look_up", json!({"word": "y"}))];
    let played = scene.play(&[calls(&tools), right()]).await;
    assert_eq!(
        (played.offered().pop(), played.results()),
        (Some(tools[0].0), vec!["found here".into(), "Error: no such word".into()])
    );
    scene.policy.grants.write = false;
    each_has(&scene.results(&tools[..1]).await, &["no tool"]);
    scene.folder.write("tianwen.toml", format!("{config}read_only = true"));
    each_has(&scene.results(&tools[..1]).await, &["found here"]);
    scene.folder.write("server.sh", "echo no module >&2");
    let stop = scene.play(&[right()]).await.worked.stop.unwrap();
    assert!(stop.message.contains("`words`") && stop.message.contains("no module"), "{stop}");
}

#[tokio::test]
async fn openais_stream_carries_text_calls_and_usage() {
    let scene = Scene { shown: Some(Arc::default()), ..Scene::with(&[("work/a", "a")]) };
    let delta = |delta: Value| json!({"choices": [{"delta": delta}]});
    let part = |function: Value| delta(json!({"tool_calls": [{"index": 0, "id": "c", "function": function}]}));
    let stream = [
        delta(json!({"content": "Let me "})),
        delta(json!({"content": "look."})),
        part(json!({"name": "read_file", "arguments": "{\"file_pa"})),
        part(json!({"arguments": "th\": \"a\"}"})),
        json!({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}),
        json!("[DONE]"),
    ];
    // The last answer is from a server that cannot stream.
    let played = scene.play(&[error(429, "slow down"), events(&stream), right()]).await;
    assert_eq!(*scene.shown.as_ref().unwrap().lock().unwrap(), ["Let me ", "look.", "right"]);
    assert_eq!((played.results(), played.items[0].usage.as_ref().unwrap().input_tokens), (vec!["1\ta\n".into()], 7));
    assert!(scene.play(&[error(401, "no")]).await.worked.stop.unwrap().message.contains("key was refused"));
    assert_eq!(scene.play(&[events(&stream[..3]), error(503, "down")]).await.worked.ending, Ending::Outage);
}

#[tokio::test]
async fn anthropics_format_carries_calls_whole_and_streamed() {
    let call = json!({"type": "tool_use", "id": "t1", "name": "read_file", "input": {"file_path": "a"}});
    let usage = json!({"input_tokens": 7, "output_tokens": 3});
    let whole =
        |content: &Value| (200, json!({"model": "m", "content": [content], "stop_reason": "end_turn", "usage": usage}));
    let streamed = |block: &Value, delta: Value| {
        events(&[
            json!({"type": "message_start", "message": {"usage": usage}}),
            json!({"type": "content_block_start", "index": 0, "content_block": block}),
            json!({"type": "content_block_delta", "index": 0, "delta": delta}),
            json!({"type": "content_block_stop", "index": 0}),
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 3}}),
            json!({"type": "message_stop"}),
        ])
    };
    let streams = [
        streamed(&call, json!({"type": "input_json_delta", "partial_json": call["input"].to_string()})),
        streamed(&json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": "right"})),
    ];
    for (shown, answers) in
        [(None, [whole(&call), whole(&json!({"type": "text", "text": "right"}))]), (Some(Arc::default()), streams)]
    {
        let played = Scene { provider: "anthropic", shown, ..Scene::with(&[("work/a", "a")]) }.play(&answers).await;
        let messages = &played.requests[1]["messages"];
        let result = json!({"type": "tool_result", "tool_use_id": "t1", "content": "1\ta\n", "cache_control": {"type": "ephemeral"}});
        assert_eq!((&messages[1]["content"][0], &messages[2]["content"][0]), (&call, &result));
        let usage = played.items[0].usage.as_ref().unwrap();
        assert_eq!((played.worked.answer.as_str(), usage.input_tokens, usage.output_tokens), ("right", 7, 3));
    }
}
