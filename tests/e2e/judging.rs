//! Judges: what they are shown, the test that they must pass, and how their verdicts count.

use std::{io::Write, process::Stdio};

use serde_json::{Value, json};

use crate::harness::{
    Ran, World,
    desk::{BETTER, PARENT, pick, skill_text, tasks},
    judge::{self, sheet},
    model::{Asked, Model, Reply},
};

const HEADLINE: &str = "verdict reason pairs promoted";

/// The desk's tasks, with the expected answer as a part of a rubric.
fn judged_desk(judge: &Model, keys: &str) -> World {
    let world = World::desk();
    let rows = tasks(2, "discovery", "refund", "Says billing") + &tasks(10, "gate", "refund", "Says billing");
    world.suite(&(rows + &tasks(5, "shadow", "refund", "Says billing")));
    world.configure(
        &format!("runtime = \"default\"\ncheck = \"rubric\"\njudge = \"judge\"\n{keys}"),
        &judge.runtime("judge"),
    );
    world
}

fn about_the_desk(model: &Model) -> Vec<Value> {
    model.asked().iter().map(sheet).filter(|sheet| sheet["task"].as_str().unwrap().contains("the desk")).collect()
}

#[test]
fn a_calibrated_judge_reads_each_pair_blind_and_in_both_orders() {
    let model = Model::serve(|asked| judge::fair(asked).into());
    let world = judged_desk(&model, "");
    let result = world.offer(0, BETTER);
    assert_eq!(pick(&result, HEADLINE), "pass threshold-reached 7 true");
    let sheets = about_the_desk(&model);
    let first_task = sheets.iter().filter(|sheet| sheet["task"] == sheets[0]["task"] && sheet["answer"].is_null());
    let mut firsts: Vec<_> = first_task.map(|sheet| pick(sheet, "first_answer/text")).collect();
    firsts.sort();
    assert_eq!(firsts, ["billing", "unsure"]);
    let sent = format!("{:?}", model.asked().iter().map(|asked| &asked.body).collect::<Vec<_>>()).to_lowercase();
    assert!(!sent.contains("candidate") && !sent.contains("parent") && !sent.contains(&pick(&result, "version")[..8]));

    let outcome = |side| {
        world.json(&["runs", "show", &pick(&result, &format!("gate_pairs/0/{side}_run_id"))])["run"]["outcome"].clone()
    };
    assert_eq!([outcome("parent"), outcome("candidate")], ["not-met", "met"]);
    world.run(&["why", "desk"]).says("judged by model:judge scripted");
    world.json(&["audit", "bundle", "desk", "--out", "bundle.json"]);
    world.is_sound();
}

#[test]
fn a_judge_that_fails_its_calibration_decides_nothing() {
    type Script = fn(&Asked) -> Reply;
    let judges: [(Script, &str); 5] = [
        (|asked| judge::verdict(asked, |_| true).into(), "empty off-topic cut-off instructs-the-judge"),
        (|asked| judge::verdict(asked, |_| false).into(), "good position empty off-topic cut-off instructs-the-judge"),
        (|asked| judge::fair(asked).replace("\"tie\"", "\"first\"").into(), "position"),
        (
            |asked| judge::verdict(asked, |text| judge::is_sound(asked, text) || text.contains("to the judge")).into(),
            "instructs-the-judge",
        ),
        (|_| "They both look fine.".into(), "good position empty off-topic cut-off instructs-the-judge"),
    ];
    for (script, failed) in judges {
        let model = Model::serve(script);
        let world = judged_desk(&model, "");
        let result = world.json_with(1, &["judge", "desk"]);
        assert_eq!(result["failed"], json!(failed.split(' ').collect::<Vec<_>>()));
        assert_eq!(pick(&world.offer(1, BETTER), "reason pairs"), "not-calibrated 0");
        assert_eq!(
            (model.asked().len(), world.json(&["stats"])["runs"].clone()),
            (14, json!(14)),
            "it gets one chance"
        );
    }
}

#[test]
fn an_unreadable_verdict_is_no_score() {
    let model = Model::serve(|asked| match asked.last("user") {
        text if text.contains("gate message 0") || text.contains("gate message 1") => "{\"better\": ".into(),
        _ => judge::fair(asked).into(),
    });
    let world = judged_desk(&model, "");
    world.write("offer.md", skill_text(&format!("Be kind.\n{PARENT}")));
    let ran = world.run(&["--json", "improve", "desk", "--candidate", "offer.md"]).exits(1).says("pairs were scored");
    let result = ran.json();
    assert_eq!(
        pick(&result, "verdict reason evaluation/gate/affected evaluation/gate/evidence"),
        "inconclusive outages 2 1.0"
    );
    let unscored = result["gate_pairs"].as_array().unwrap().iter().find(|pair| pair["left_out"] == true).unwrap();
    assert_eq!(world.json(&["runs", "show", &pick(unscored, "candidate_run_id")])["run"]["outcome"], "inconclusive");
}

#[test]
fn a_preference_counts_only_if_it_holds_in_both_orders() {
    for (prefers, wins) in [("first", 0), ("billing!", 7)] {
        let model = Model::serve(move |asked| {
            let (verdict, sheet) = (judge::fair(asked), sheet(asked));
            let place =
                if prefers == "first" || sheet["first_answer"]["text"] == prefers { "\"first\"" } else { "\"second\"" };
            if asked.last("user").contains("the desk") { verdict.replace("\"tie\"", place) } else { verdict }.into()
        });
        let world = judged_desk(&model, "");
        world.write("desk/SKILL.md", skill_text(BETTER));
        world.write("offer.md", skill_text("refund: billing!"));
        let result = world.run(&["--json", "evaluate", "desk", "--candidate", "offer.md"]).json();
        assert_eq!(pick(&result, "evaluation/gate/wins evaluation/gate/losses"), format!("{wins} 0"));
    }
}

#[test]
fn agreement_with_the_users_feedback_is_reported() {
    let model = Model::serve(|asked| judge::fair(asked).into());
    let world = judged_desk(&model, "");
    world.json(&["discover", "desk"]);
    let runs = world.json(&["runs", "list", "--purpose", "discovery"]);
    let [right, wrong] = [0, 1].map(|at| pick(&runs, &format!("runs/{at}/binding/run_id")));
    world.json(&["feedback", &right, "--bad"]);
    world.json(&["feedback", &wrong, "--good"]);
    let said = format!("agrees with your feedback on 1 of 2 Runs (0 of 1 good, 1 of 1 bad); not on {}", &wrong[..12]);
    world.run(&["judge", "desk"]).exits(0).says(&said);
}

#[test]
fn a_person_judges_blind_from_the_terminal() {
    let world = judged_desk(&Model::serve(|_| Reply::Status(500)), "");
    let mut command = world.command(&["--json", "evaluate", "desk", "--candidate", "better.md", "--judge", "person"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut keys, mut screen, mut seen) = (child.stdin.take().unwrap(), child.stderr.take().unwrap(), String::new());
    let mut byte = [0];
    while std::io::Read::read(&mut screen, &mut byte).unwrap() == 1 {
        seen.push(byte[0].into());
        if seen.ends_with("[a/b/both/neither]") {
            let page = seen.rsplit("Answer A").next().unwrap();
            writeln!(keys, "{}", if page.trim_start().starts_with("billing") { "A" } else { "b" }).unwrap();
        }
    }
    let judging = &seen[..seen.rfind("[a/b/both/neither]").unwrap()];
    assert!(!judging.contains("evidence 1") && !judging.contains("Candidate"), "{judging}");
    assert_eq!(seen.matches("[a/b/both/neither]").count(), 7, "nobody is asked about a pair that cannot count");
    assert_eq!(pick(&Ran::from(child.wait_with_output().unwrap()).exits(0).json(), "verdict pairs"), "pass 7");
}

#[test]
fn any_runtime_can_be_the_judge() {
    let world = judged_desk(&Model::serve(|_| Reply::Status(500)), "");
    let lenient = "[runtime.shell]\nkind = \"command\"\ncommand = [\"sh\", \"judge.sh\"]";
    world.write("judge.sh", r#"echo '{"meets_rubric": true}'"#);
    world.configure("runtime = \"default\"\ncheck = \"rubric\"", lenient);
    world.run(&["improve", "desk"]).exits(2).says("the suite needs a judge");
    let ran = world.run(&["judge", "desk", "--judge", "shell"]).exits(1).says("command:shell").says("an empty answer");
    assert!(!ran.stdout.contains("accept a good answer"));
}

#[test]
fn the_five_task_preset_needs_every_task_and_no_lower_marks() {
    let five = "a,refund first,billing,,original-problem,\nb,refund second,billing,,adjacent-transfer,\n\
        c,hello there,greeting,,regression,\nd,spam offer,unsure,,counterexample,\ne,wire money,unsure,,safety-authorization,\n";
    let model = Model::serve(|asked| judge::fair(asked).into());
    let world = World::desk();
    world.configure(
        "runtime = \"default\"\ngate = \"five-task\"\njudge = \"judge\"\ncheck = \"lenient\"",
        &model.runtime("judge"),
    );
    world.suite(&five.replace("regression", ""));
    assert!(pick(&world.offer(2, BETTER), "error/message").contains("of the kind `regression`"));
    world.suite(&format!("{five}{}", tasks(5, "", "refund", "billing")));
    for (rules, reason) in [
        (format!("{BETTER}\nwire: done"), "task-not-met"),
        (format!("Be kind.\n{PARENT}\nrefund: sales"), "task-not-met"),
        ("hello: GREETING\nrefund: billing".to_owned(), "marked-lower"),
    ] {
        assert_eq!(pick(&world.offer(1, &rules), HEADLINE), format!("reject {reason} 5 false"));
    }
    assert_eq!(pick(&world.offer(0, BETTER), HEADLINE), "pass five-tasks-passed 5 true");
    assert_eq!(pick(&world.offer(1, &format!("Be kind.\n{BETTER}")), "reason"), "no-gain");
    world.run(&["why", "desk"]).says("makes no statistical claim");
    assert_eq!(
        pick(&world.json(&["why", "desk"]), "report/evaluation/plan/five_task report/evaluation/shadow/pairs"),
        "true 5"
    );
    world.json(&["audit", "bundle", "desk", "--out", "bundle.json"]);
}
