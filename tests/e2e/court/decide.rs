//! `decide`: its nine roles, its four checkpoints, and its files.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use tianwen_proto::v1::AnswerQuestionRequest;

use super::requests::{roles, steps};
use crate::harness::{
    Ran, World,
    court::{Meeting, Scripted, Turn},
    files,
    model::Reply,
};

const DECIDE: [&str; 4] = ["--json", "decide", "--issue", "issue.json"];
const YES: [&str; 4] = ["decide", "--issue", "issue.json", "--yes"];
const MINISTRIES_APPROVED: &str = "y\ny\ny\ny\ny\ny\n";

fn court(script: impl Fn(&Turn) -> Option<Reply> + Send + Sync + 'static) -> Scripted {
    let court = Scripted::new(script);
    let issue = json!({ "id": "flat", "title": "Stay or move?", "constraints": ["under 900 a month"], "goals": ["a short commute"] });
    court.world.write("issue.json", issue.to_string());
    court
}

fn folder(decided: &Value) -> PathBuf {
    decided["folder"].as_str().unwrap().into()
}

fn names(decided: &Value) -> Vec<String> {
    let mut names: Vec<_> =
        files(&folder(decided)).iter().map(|path| path.file_name().unwrap().display().to_string()).collect();
    names.sort();
    names
}

fn file(decided: &Value, name: &str) -> Value {
    serde_json::from_str(&fs::read_to_string(folder(decided).join(name)).unwrap()).unwrap()
}

#[test]
fn nine_calls_that_know_the_issue_give_the_files_and_the_six_ministries_overlap() {
    let six = Meeting::of(6);
    let court = court(move |turn| (turn.step == "ministries").then(|| six.attend()).flatten());
    let decided = court.json(&YES);
    assert_eq!(court.turns().len(), 9);
    for turn in court.turns() {
        let body = &turn.asked.body;
        assert!(turn.mentions("under 900 a month") && turn.mentions("a short commute"), "{}", turn.role);
        assert_eq!(
            [&body["temperature"], &body["tools"], &body["response_format"]["type"]],
            [&json!(0.2), &Value::Null, &json!("json_schema")]
        );
    }
    assert_eq!(
        names(&decided).join(" "),
        "00_issue.json 01_zhongshu_draft.json 02_menxia_review.json 03_shangshu_final.json 04_libu.json 05_hubu.json \
         06_libu_ritual.json 07_bingbu.json 08_xingbu.json 09_gongbu.json checkpoint.json decision.md exec_plan.json"
    );
    let plan = file(&decided, "exec_plan.json");
    assert_eq!(
        plan["liubu"]["hubu"],
        json!({ "budget": "1 to 2 thousand", "time": "2 to 3 weeks", "gaps": ["a van"] })
    );
    assert_eq!([&plan["issue_id"], &file(&decided, "02_menxia_review.json")["issue_id"]], ["flat", "flat"]);
    let report = fs::read_to_string(folder(&decided).join("decision.md")).unwrap();
    assert!(
        report.starts_with("# Stay or move?\n\n## 背景与问题 Background\n\n**Constraints**\n\n- under 900 a month\n"),
        "{report}"
    );
    assert!(report.contains("## 兵部·执行 Execution\n\n**Steps**\n\n1. view\n2. sign\n\n"), "{report}");
    assert_eq!((report.matches("\n## ").count(), report.matches("(automatic)").count()), (11, 9));
    assert_eq!(steps(&decided).iter().filter(|step| step["end"]["automatic"] == true).count(), 9);

    assert_ne!(folder(&court.json(&YES)), folder(&decided));
}

#[test]
fn no_never_approves_and_an_unclear_answer_asks_again() {
    let court = court(|_| None);
    for (round, no) in (1..).zip(["no", "n", "否", "不"]) {
        // The draft, the review and the final are each refused once, and then the input ends.
        let typed = format!("skip\n\nmaybe\n9\n{no}\nskip\nyes\n{no}\n");
        let paused = court.typing(&typed, &DECIDE).exits(1).says("go on with: tianwen decide --resume goal-").json();
        assert_eq!(
            (&paused["status"], roles(&paused).as_str()),
            (&json!("waiting"), "zhongshu menxia zhongshu menxia shangshu menxia")
        );
        assert_eq!(
            names(&paused),
            ["00_issue.json", "01_zhongshu_draft.json", "02_menxia_review.json", "checkpoint.json"]
        );
        assert_eq!(court.turns().len(), 6 * round);
    }
}

#[test]
fn resuming_shows_the_checkpoint_again_and_approves_nothing() {
    let court = court(|_| None);
    let paused = court.typing("1\nyes\n", &DECIDE).exits(1).json();
    let moved = court.world.path("moved");
    fs::rename(folder(&paused), &moved).unwrap();
    let resume = ["--json", "decide", "--resume", "moved/checkpoint.json"];
    let again = court.run(&resume).exits(1).says("**Choice**: Move").json();
    assert_eq!((&again["steps"], court.turns().len()), (&paused["steps"], 3));
    assert_eq!(steps(&again).pop().unwrap()["status"], "asking");

    let decided = court.typing(&format!("准\n{MINISTRIES_APPROVED}"), &resume).exits(0).json();
    assert_eq!((folder(&decided), names(&decided).len(), court.turns().len()), (moved, 13, 9));
    assert!(
        decided["report"]
            .as_str()
            .unwrap()
            .contains("- The draft: Stay\n- The review: approve\n- The decision: approve\n")
    );
}

#[tokio::test]
async fn a_checkpoint_can_be_answered_over_grpc() {
    let court = court(|_| None);
    let paused = court.run(&DECIDE).exits(1).json();
    let (goal_id, task) = (paused["goal_id"].as_str().unwrap().to_owned(), steps(&paused).len() as u32);
    let answer =
        AnswerQuestionRequest { goal_id: goal_id.clone(), task, text: "2 closer".into(), ..Default::default() };
    let client = court.world.client().await;
    let agent = client.clone().with_token(&court.world.token("bot", "agent", &[])).unwrap();
    assert_eq!(
        agent.answer_question(answer.clone()).await.unwrap_err().message,
        "only a person can rule at a checkpoint"
    );
    client.answer_question(answer).await.unwrap();
    court.run(&["decide", "--resume", &goal_id]).exits(1).says("The review");
    assert_eq!(court.turns_of("menxia")[0].data["user_preference"], json!({ "option": "Move", "comment": "closer" }));
}

#[test]
fn each_comment_reaches_its_role_and_only_the_named_ministry_does_its_part_again() {
    let court = court(|_| None);
    let typed = "2 near the park\nreject add a third\n2, still the park\ncomment\nmind the cat\nrevise say it shorter\ndraft start over\n\
        skip\napprove\napprove\ny\nredo too dear\ny\ny\ny\ny\ny\n";
    let decided = court.typing(typed, &DECIDE).exits(0).json();
    let [drafts, finals, hubu] = ["zhongshu", "shangshu", "hubu"].map(|role| court.turns_of(role));
    assert_eq!(
        [&drafts[1].data["returned"]["comment"], &drafts[2].data["returned"]["comment"]],
        ["add a third", "start over"]
    );
    assert_eq!(drafts[1].data["your_last_draft"]["options"][0]["name"], "Stay");
    assert_eq!(finals[0].data["user_preference"], json!({ "option": "Move", "comment": "still the park" }));
    assert!(finals[0].mentions("mind the cat") && finals[1].mentions("say it shorter"));
    // What was said of discarded results is discarded too.
    assert!(["mind the cat", "the park", "your_last_final\\\":"].iter().all(|said| !finals[2].mentions(said)));
    assert_eq!((court.turns_of("ministries").len(), &hubu[0].data["other_ministries"]), (7, &Value::Null));
    assert_eq!(hubu[1].data["user_feedback"]["comment"], "too dear");
    assert_eq!((hubu[1].data["other_ministries"].as_array().unwrap().len(), names(&decided).len()), (5, 13));
    assert!(decided["report"].as_str().unwrap().contains("- 户部·资源 Resources: do it again — too dear\n"));
}

#[test]
fn a_sentence_that_turns_its_first_word_around_asks_again_and_a_condition_reaches_the_ministries() {
    let court = court(|_| None);
    let typed = format!(
        "skip\nno problem\napprove nothing yet\n1 more option\nyes\nyes, once it is signed\n{MINISTRIES_APPROVED}"
    );
    court.typing(&typed, &DECIDE).exits(0).says("That names no choice");
    assert_eq!(court.turns().len(), 9);
    assert!(court.turns_of("ministries").iter().all(|turn| turn.data["user_ruling"]["comment"] == "once it is signed"));
}

#[test]
fn an_issue_and_its_documents_are_read_as_people_save_them() {
    let court = court(|_| None);
    let utf16: Vec<u8> = "\u{feff}房租 is 900".encode_utf16().flat_map(u16::to_le_bytes).collect();
    court.world.write("notes/rent.txt", utf16);
    let inputs = json!([{ "Path": "notes\\rent.txt" }, { "path": "gone.md" }]);
    let issue = json!({ "Title": "Rent?", "CONSTRAINTS": "no pets", "Priority": "高", "Inputs": inputs });
    court.world.write("issue.json", issue.to_string());
    let decided =
        court.run(&["--json", "decide", "issue.json", "--yes"]).exits(0).says("There is no file gone.md").json();
    let kept = file(&decided, "00_issue.json");
    assert_eq!(json!([kept["title"], kept["constraints"], kept["priority"]]), json!(["Rent?", ["no pets"], "high"]));
    assert!(court.turns().iter().all(|turn| turn.mentions("房租 is 900")));
}

#[test]
fn a_fatal_flaw_returns_the_draft_at_most_twice() {
    let court = court(|turn| {
        let mut review = Some(turn.usual()).filter(|_| turn.role == "menxia")?;
        (review["verdict"], review["objections"]) = (json!("return"), json!(["both cost too much"]));
        Some(review.into())
    });
    assert_eq!(court.json_with(1, &YES)["status"], "vetoed");
    let drafts: Vec<_> = court.turns_of("zhongshu").iter().map(|turn| turn.mentions("both cost too much")).collect();
    assert_eq!((drafts, court.turns_of("shangshu").len()), (vec![false, true, true], 0));
}

#[test]
fn loose_answers_are_normalised_and_a_wrong_one_gets_one_repair() {
    let court = court(|turn| {
        match (turn.role.as_str(), turn.asked.all("user").len()) {
        ("zhongshu", _) => Some(format!("Here:\n```json\n{}\n```", json!({ "draft": { "plans": turn.usual()["options"] } })).into()),
        ("menxia", 1) => Some(json!({ "concerns": ["one"], "suggestions": ["a", "b"], "verdict": "pass" }).into()),
        ("shangshu", _) => Some(json!({ "imperial_choice": { "name": "# <b>Move</b>", "reasoning": "a\n\n## b" }, "alternatives": { "name": "Stay" } }).into()),
        ("xingbu", _) if turn.data["issue"]["id"] != "flat" => Some(Reply::Truncated("{\"risks\": [".into())),
        _ => None,
    }
    });
    let decided = court.json(&YES);
    assert!(court.turns_of("menxia")[1].mentions("`risks` must be a list of at least 3"));
    assert_eq!((decided["spent"]["runs"].as_i64(), court.turns().len()), (Some(9), 10));
    assert_eq!(file(&decided, "03_shangshu_final.json")["alternatives"], json!([{ "name": "Stay", "reason": "" }]));
    assert!(decided["report"].as_str().unwrap().contains("**Choice**: \\# \\<b>Move\\</b>\n\n**Reason**: a ## b\n"));

    court
        .run(&["decide", "--yes", "Tea or coffee?"])
        .exits(3)
        .says("step `ministries` (xingbu) failed")
        .says("cut off");
}

#[test]
fn a_question_becomes_an_issue_that_the_user_confirms() {
    let court = court(|_| None);
    let paused = court
        .typing("不\n预算只有两万\n是\n", &["--json", "decide", "要不要换工作？"])
        .exits(1)
        .says("议题是否如此")
        .json();
    assert_eq!(roles(&paused), "tongzheng tongzheng zhongshu");
    assert!(court.turns()[1].mentions("预算只有两万") && court.turns()[2].mentions("请为 `issue` 起草方案"));
    assert!(folder(&paused).starts_with(court.world.path("outputs/personal")));
}

#[test]
fn loose_issues_load_and_wrong_ones_are_refused_before_any_call() {
    let court = court(|_| None);
    court.world.write("notes/offer.txt", "The offer is 40% more.");
    let secret = court.world.outside("private.txt");
    fs::write(&secret, "not for the court").unwrap();
    let inputs = json!([{ "type": "context", "name": "家里", "summary": "支持" }, { "path": "offer.txt" }, { "path": "N/A" }, { "path": secret }]);
    let issue = json!({ "title": "换不换工作", "domain": "../career", "goals": "多学东西", "inputs": inputs, "deadline": "本月底", "mood": 3 });
    court.world.write("notes/loose.json", format!("\u{feff}{issue:#}").replace('\n', "\r\n"));
    let ran = court.run(&["--json", "decide", "--issue", "notes/loose.json", "--yes", "--out", "mine"]).exits(0);
    let decided = ran.says("private.txt is outside the workspace").json();
    assert!(folder(&decided).starts_with(court.world.path("mine/career")));
    let kept = file(&decided, "00_issue.json");
    assert_eq!(
        json!([kept["goals"], kept["deadline"], kept["mood"], kept["priority"]]),
        json!([["多学东西"], "本月底", 3, "medium"])
    );
    assert!(court.turns().iter().all(|turn| turn.mentions("40% more") && !turn.mentions("not for the court")));

    for (wrong, says) in [
        ("{\n\"title\": oops}", "issue.json:2:"),
        ("{}", "no `title`"),
        ("[]", "issue.json:1:"),
        (r#"{"title": "t", "priority": 1}"#, "`priority`"),
    ] {
        court.world.write("issue.json", wrong);
        court.run(&YES).exits(2).says(says);
    }
    assert_eq!(court.turns().len(), 9);
}

#[test]
fn a_model_can_be_left_to_the_server_or_to_the_provider() {
    let court = court(|_| None);
    let at = |flags: &[&str]| court.world.run(&[flags, &["--base-url", &court.model.url]].concat()).exits(0);
    at(&["decide", "--list-models"]).says("scripted");
    for (flags, model) in [(["--model", "auto"], "another"), (["--provider", "qwen"], "qwen3-max")] {
        at(&[&YES[..], &flags].concat());
        assert_eq!(court.turns().pop().unwrap().asked.body["model"], model);
    }
}

#[test]
fn an_approved_decision_becomes_a_goal() {
    // The Planner's key is refused, which leaves the Goal as it began.
    let court = court(|turn| turn.step.is_empty().then_some(Reply::Status(401)));
    let decided = court.json(&YES);
    court.run(&["decide", "--resume", decided["goal_id"].as_str().unwrap(), "--goal", "--yes"]).exits(1);
    let goals = court.world.json(&["goal", "list"]).to_string();
    assert!(
        ["Carry out this decision: Move", "under 900 a month", "view; sign"].iter().all(|part| goals.contains(part)),
        "{goals}"
    );
}

#[test]
fn personal_data_is_masked_on_the_ledger_and_not_in_the_users_files() {
    let court = court(|turn| (turn.role == "libu").then(|| json!({ "roles": ["ask lin@example.com"] }).into()));
    court.world.json(&["policy", "--mask-personal", "true"]);
    let decided = court.json(&["decide", "--yes", "Hire lin@example.com?"]);
    assert!(!decided.to_string().contains("lin@"), "{decided}");
    assert_eq!(file(&decided, "04_libu.json")["roles"][0], "ask lin@example.com");
}

#[test]
fn the_shipped_plugin_is_the_one_that_the_workflow_makes() {
    let (world, shipped) = (World::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../plugins/decide"));
    world.json(&["decide", "--plugin", "made"]);
    let contents = |folder: &Path| {
        let read = |path: PathBuf| (path.strip_prefix(folder).unwrap().to_owned(), fs::read(&path).unwrap());
        files(folder).into_iter().map(read).collect::<std::collections::BTreeMap<_, _>>()
    };
    assert!(contents(&world.path("made")) == contents(&shipped), "run: tianwen decide --plugin plugins/decide");

    let skill = world.read("made/skills/decide/SKILL.md");
    let description = skill.strip_prefix("---\nname: decide\ndescription: ").unwrap().split_once("\n---\n").unwrap().0;
    assert!(
        description.chars().count() <= 1_024 && !description.contains(['<', '>', '\n']) && !description.contains(": ")
    );
    let (court, roles) = (court(|_| None), world.read("made/skills/decide/references/roles.md"));
    let decided = court.json(&YES);
    let keys = |value: Value| value.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    let described: Vec<_> =
        roles.split("It writes `").skip(1).map(|part| part.split_once("`:\n\n```json").unwrap()).collect();
    assert_eq!(described.len(), 9);
    for (name, rest) in described {
        assert_eq!(keys(serde_json::from_str(rest.split_once("```").unwrap().0).unwrap()), keys(file(&decided, name)));
    }
    let listed =
        std::process::Command::new("python3").args(["-m", "zipfile", "-l"]).arg(shipped.join("decide.skill")).output();
    Ran::from(listed.unwrap()).exits(0).says("decide/SKILL.md").says("decide/references/roles.md");
}
