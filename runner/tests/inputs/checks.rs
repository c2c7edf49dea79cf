//! What each check accepts.

use std::{path::Path, time::Duration};

use futures::executor::block_on;
use proptest::prelude::*;
use tianwen_proto::v1::{Outcome, RunResult};
use tianwen_runner::check::Check;

use crate::{Folder, refused, seeded, task};

fn judge(check: &str, expected: &str, answer: &str) -> RunResult {
    let task = task("", expected, check);
    block_on(task.check.judge(&task.spec, answer, Path::new("")))
}

#[test]
fn answers_are_met_or_wrong() {
    let cases: &[(&str, &str, &[&str], &[&str])] = &[
        ("equals", "café", &[" café\r\n", "cafe\u{301}"], &["Café", "café.", ""]),
        ("equals", "007", &["007"], &["7"]),
        (
            "lenient",
            "Billing",
            &["billing.", "\"BILLING\".", "“billing.”", "**Billing**"],
            &["billing team", "billing?"],
        ),
        ("lenient", "*", &["*"], &["", "."]),
        ("contains", "(B)", &["It is (B)."], &["B", "(b)"]),
        ("contains: a: b", "", &["xa: b"], &["a"]),
        ("regex", r"^\d+$", &["12\n"], &["12a"]),
        ("regex: (?i)yes|ja", "", &["Oh YES"], &["no"]),
        (
            "number",
            "9 * 2 = 18\n#### 1,800",
            &["3 times 600 is $1,800.", "1800.00 m²", "1.8e3"],
            &["1800 or 2", "none", "-1800"],
        ),
        ("number", "-4", &["x = -4", "−4", "-$4"], &["3-4", "4"]),
        ("number", "0.5", &[".5", "It is 0.50."], &["Done.5"]),
        ("number", "12345678901234567890", &["12345678901234567890"], &["12345678901234567891"]),
        ("number: 0.1", "1.0", &["1.1", "0.9"], &["1.11"]),
        ("number: 2%", "-200", &["-204"], &["-205"]),
        (
            "json",
            r#"{"a": [1, 2], "b": null}"#,
            &["```json\n{\"b\":null,\"a\":[1.0,2]}\n```"],
            &[r#"{"a":[2,1],"b":null}"#, r#"{"a":[1,2]}"#, "{"],
        ),
    ];
    for (check, expected, right, wrong) in cases {
        for answer in *right {
            assert_eq!(judge(check, expected, answer).outcome(), Outcome::Met, "{check} {answer}");
        }
        for answer in *wrong {
            let result = judge(check, expected, answer);
            assert_eq!((result.outcome(), &*result.problem), (Outcome::NotMet, "wrong answer"), "{check} {answer}");
        }
    }
    assert_eq!(judge("equals", "a", "b\n").detail, "expected: a\ngiven: b");
}

#[test]
fn a_bad_check_is_refused() {
    for check in ["similar", "equals: x", "regex: (", "number: -1", "number: 0,5", "command:"] {
        refused(Check::parse(check), &[]);
    }
}

#[tokio::test]
async fn a_command_that_broke_is_inconclusive() {
    let workspace = Folder::with(&[("out.txt", "")]);
    for (lines, outcome) in [
        (&["test -f out.txt", "head -c 9000000 /dev/zero"][..], Outcome::Met),
        (&["false", "exit 2", "exit 101"], Outcome::NotMet),
        (
            &["exit 75", "./out.txt", "no-such-check", "kill -9 $$", "sh -c 'kill $$'; exit $?", "if true"],
            Outcome::Inconclusive,
        ),
    ] {
        for line in lines {
            let task = task("", "", &format!("command: {line}"));
            assert_eq!(task.check.judge(&task.spec, "", workspace.path()).await.outcome(), outcome, "{line}");
        }
    }
    let task = task("", "", "command: sleep 600");
    let overrun = task.check.judge_within(Duration::from_millis(1), &task.spec, "", workspace.path()).await;
    assert_eq!((overrun.outcome(), &*overrun.problem), (Outcome::Inconclusive, "the check broke"));
}

#[tokio::test]
async fn a_tasks_text_reaches_a_command_as_text() {
    let (workspace, text) = (Folder::with(&[]), "'\"; $(touch made) `touch made`");
    let line = r#"command: cat - "$TIANWEN_INPUT_FILE" > got; printf %s "$TIANWEN_EXPECTED" >> got"#;
    let (task, answer) = (task(text, text, line), "\0".repeat(200_000));
    assert_eq!(task.check.judge(&task.spec, &answer, workspace.path()).await.outcome(), Outcome::Met);
    assert!(workspace.read("got") == [&answer, text, text].concat() && !workspace.join("made").exists());
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn a_number_is_met_within_its_tolerance(cents in -99_999_i32..99_999, off in -9_i32..9, tolerance in 0_i32..9) {
        let [expected, given, check] = [cents, cents + off, tolerance].map(|cents| format!("{:.2}", f64::from(cents) / 100.0));
        let result = judge(&format!("number: {check}"), &expected, &format!("Step 1 gives {given}."));
        prop_assert_eq!(result.outcome() == Outcome::Met, off.abs() <= tolerance);
    }

    #[test]
    fn the_expected_answer_is_always_met(expected in "\\PC{1,12}") {
        for check in ["equals", "lenient", "contains"] {
            prop_assert_eq!(judge(check, &expected, &format!(" {expected}\n")).outcome(), Outcome::Met);
        }
    }
}
