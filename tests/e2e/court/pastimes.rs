//! The exam and the treasure hunt.

use serde_json::{Value, json};
use tianwen_proto::v1::{Hoard, KeepHoardRequest};

use super::memory::{bingbu_does, last_prompt};
use crate::harness::{Ran, court::Scripted, model::Reply};

const MERGE: &str = "```python
def merge(intervals):
    out = []
    for a, b in sorted(intervals):
        if out and a <= out[-1][1]:
            out[-1][1] = max(out[-1][1], b)
        else:
            out.append([a, b])
    return out
```";

/// The judge finds every criterion met, unless its sheet has `garbles`.
fn hall(code: String, garbles: &'static str) -> Scripted {
    Scripted::new(move |turn| {
        let asked = turn.asked.last("user");
        Some(match turn.step.as_str() {
            "answers" if asked.contains("merge(") => Reply::from(&code),
            "answers" => "Injection, traversal, 47 minutes; so 160.".into(),
            _ if asked.contains(garbles) => "Nine out of ten.".into(),
            _ => json!({ "reasoning": "It does.", "meets_rubric": true }).into(),
        })
    })
}

#[test]
fn code_is_marked_by_being_run_and_the_judge_is_blind() {
    let court = hall(MERGE.to_owned(), "nothing at all");
    let exam = court.json(&["exam", "bingbu"]);
    assert_eq!(
        (&exam["marks"], &exam["possible"], &exam["grade"]),
        (&json!(85), &json!(85), &json!("状元")),
        "{exam:#}"
    );
    let (answers, readings): (Vec<_>, Vec<_>) = court.turns().into_iter().partition(|turn| turn.step == "answers");
    assert!(answers.len() == 8 && answers.iter().all(|turn| turn.asked.body["tools"].is_null()));
    assert!(readings.len() == 11 && !readings.iter().any(|turn| turn.mentions("bingbu")));
    assert_eq!(court.workflows()[0].spent.unwrap().input_tokens, 1_900);

    for wrong in [MERGE.replace("max(out[-1][1], b)", "b"), "import sys\nsys.exit(0)".to_owned()] {
        let ran = hall(wrong, "nothing at all").run(&["exam", "兵部", "--subject", "算术"]).exits(0);
        ran.says("intervals 0/10, seals 10/10").says("10 of 20 marks: 举人");
    }
    court.json(&["exam", "bingbu", "--subject", "logic"]);
    assert_eq!(court.json(&["rank", "bingbu"])["xp"], 2 * exam["marks"].as_u64().unwrap(), "only marks above its best");
    court.run(&["exam", "bingbu", "--subject", "archery"]).exits(2).says("logic 算术");
}

#[test]
fn an_unreadable_mark_is_ungraded() {
    let exam = hall(MERGE.to_owned(), "webhooks").json(&["exam", "-r", "modern", "bingbu"]);
    let answer = exam["answers"].as_array().unwrap().iter().find(|answer| answer["question"] == "webhooks").unwrap();
    assert_eq!((&answer["graded"], &answer["marks"], &answer["ungraded"]), (&json!(false), &json!(0), &json!(15)));
    assert_eq!((&exam["role"], &exam["marks"], &exam["grade"]), (&json!("engineer"), &json!(70), &Value::Null));
}

fn play(court: &Scripted, arguments: &[&str]) -> Ran {
    court.command(&[&["--json", "treasure"], arguments].concat()).env("TIANWEN_SEED", "7").output().unwrap().into()
}

#[test]
fn finds_survive_a_restart_and_playing_calls_nobody() {
    let (court, friend) = (Scripted::new(|_| None), Scripted::new(|_| None));
    play(&court, &["riddle"]).exits(0).says("Secretariat");
    play(&court, &["answer", "bingbu"]).exits(1).says("veto");
    assert_eq!(play(&court, &[]).json()["revision"], 0);
    let answers = ["给事中", "The Ministry of WAR", "户部", "censorate", "翰林院。", "Ledger", "状元", "the gate"];
    for answer in answers {
        assert_ne!(play(&court, &["answer", answer]).exits(0).json()["found"], json!([]));
    }
    play(&court, &["riddle"]).exits(1).says("every riddle");
    let before = play(&court, &[]).json();
    court.json(&["daemon", "stop"]);
    std::fs::remove_dir_all(court.world.home().index()).unwrap();
    assert_eq!(play(&court, &[]).json(), before);
    assert_eq!(
        play(&friend, &["answer", answers[0]]).json()["found"][0],
        before["finds"][0],
        "the seed fixes the dice"
    );

    let shared = play(&court, &["share"]).json();
    let code = shared["own_code"].as_str().unwrap();
    assert_eq!((&shared["bonus"], &play(&court, &["share"]).json()["bonus"]), (&json!(5), &json!(5)));
    play(&court, &["redeem", code]).exits(1).says("your own");
    play(&friend, &["redeem", &code[..10]]).exits(2);
    assert_eq!(play(&friend, &["redeem", code]).json()["bonus"], 3);
    play(&friend, &["redeem", code]).exits(1).says("already");
    assert_eq!(court.turns().len() + friend.turns().len(), 0);
}

#[tokio::test]
async fn a_style_applies_only_after_use_for_its_tasks_and_a_key_opens_a_reader() {
    const DEEPER: &str = "one level deeper";
    let court = bingbu_does(|turn| turn.writes("x.txt", "x").filter(|_| turn.role == "jinyi"));
    court.run(&["treasure", "use", "jinyi", "Look around"]).exits(2).says("found no");
    let hoard = Some(Hoard { finds: ["deeper", "jinyi"].map(str::to_owned).into(), ..Default::default() });
    court.world.client().await.keep_hoard(KeepHoardRequest { hoard, ..Default::default() }).await.unwrap();
    let is_styled = || {
        court.run(&["ask", "Say hello"]).exits(0);
        ["silijian", "bingbu"].map(|role| last_prompt(&court, role).contains(DEEPER))
    };
    assert_eq!(is_styled(), [false; 2]);
    court.run(&["treasure", "use", "deeper"]).says("on for 1 task");
    court.run(&["exam", "bingbu", "--subject", "logic"]).exits(0);
    assert!(!last_prompt(&court, "bingbu").contains(DEEPER));
    assert_eq!([is_styled(), is_styled()], [[true; 2], [false; 2]]);

    court.run(&["treasure", "use", "jinyi", "Look around"]).exits(0).says("was refused");
    assert!(!court.world.path("x.txt").exists());
}
