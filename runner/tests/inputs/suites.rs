//! From a table to tasks: their order, split, ids and checks.

use std::collections::HashSet;

use proptest::prelude::*;
use tianwen_proto::{
    Result,
    v1::{Outcome, Split, SuiteTask},
};
use tianwen_runner::suite::Suite;

use crate::{Folder, refused, seeded};

fn load_in(folder: &Folder, settings: &str, csv: &str) -> Result<Suite> {
    folder.write("tianwen.toml", format!("[skill.s]\npath = 'SKILLS.md'\nsuite = 's.csv'\n{settings}"));
    folder.write("s.csv", csv);
    let project = folder.project()?;
    Suite::load(&project, project.skill("s")?)
}

fn load(settings: &str, csv: &str) -> Result<Vec<SuiteTask>> {
    Ok(load_in(&Folder::with(&[]), settings, csv)?.tasks.into_iter().map(|task| task.spec).collect())
}

#[test]
fn the_split_is_thirty_sixty_ten() {
    let rows: String = (0..3_000).map(|n| format!("task {n},a\n")).collect();
    let tasks = load("", &format!("Question,Answer\n{rows}")).unwrap();
    for (split, share) in [(Split::Discovery, 900), (Split::Gate, 1_800), (Split::Shadow, 300)] {
        assert!(tasks.iter().filter(|task| task.split() == split).count().abs_diff(share) < 75, "{split:?}");
    }
}

#[test]
fn the_hash_never_changes() {
    let [task] = &load("", "input,expected\n Hello   WORLD,a").unwrap()[..] else { panic!() };
    // BLAKE3 of "hello world" is d74981ef…20db9e24, and 0x249edb20 leaves 36 in a hundred.
    assert_eq!((task.id.as_str(), task.split(), task.check.as_str()), ("d74981ef", Split::Gate, "equals"));
}

#[test]
fn kinds_and_given_splits_override_the_hash() {
    for (kind, given, split) in [
        ("regression", "", Split::Gate),
        ("", "Shadow", Split::Shadow),
        ("Original Problem", "", Split::Discovery),
        ("original-problem", "shadow", Split::Shadow),
        ("safety_authorization", "discovery", Split::Safety),
    ] {
        let tasks = load("", &format!("input,expected,kind,split\nhello world,a,{kind},{given}")).unwrap();
        assert_eq!(tasks[0].split(), split, "{kind} {given}");
    }
}

#[test]
fn a_repeat_counts_once_and_like_inputs_stay_together() {
    assert_eq!(load("", "input,expected\nCafé,a\nCafé,a\nCAFE\u{301} ,a").unwrap().len(), 1);
    let tasks = load("", "input,expected,split\nReverse Ab,bA,\nreverse aB,Ba,shadow").unwrap();
    assert_eq!(tasks.iter().map(SuiteTask::split).collect::<Vec<_>>(), [Split::Shadow; 2]);
    assert_ne!(tasks[0].id, tasks[1].id);
}

#[test]
fn mistakes_name_their_lines() {
    for (csv, words) in [
        ("input,expected\na,1\nb,2\na,3", ["s.csv:4:", "line 2 has the same input with another expected"]),
        ("input,expected,split\na,1,gate\nA,1,discovery", ["s.csv:3:", "line 2 has the same input with another split"]),
        ("id,input,expected\n7,a,1\n7,b,2", ["s.csv:3:", "line 2 has the same id"]),
        ("input,expected\na,1\nb", ["s.csv:3:", "no expected answer"]),
        ("input,expected\n,1", ["s.csv:2:", "no input"]),
        ("input,expected,split\na,1,train", ["s.csv:2:", "`train` is no split"]),
        ("input,expected,check\na,1,similar", ["s.csv:2:", "is no check"]),
        ("input,expected,check\na,(b,regex", ["s.csv:2:", "no regular expression"]),
        ("input,expected,check\na,\"1,5\",number", ["s.csv:2:", "not one number"]),
        ("input,check\na,command: python3 chek.py", ["s.csv:2:", "`chek.py`"]),
    ] {
        refused(load("", csv), &words);
    }
    assert!(refused(load("", "frage,antwort\na,1"), &["s.csv:1:", "frage"]).hint.contains("columns = {"));
}

#[test]
fn columns_can_be_mapped_and_ignored() {
    let tasks =
        load("columns = { input = '问题', expected = 'Team', kind = '' }", "问题,team,answer,kind\na,b,c,d").unwrap();
    assert_eq!((tasks[0].input.as_str(), tasks[0].expected.as_str()), ("a", "b"));
    refused(load("columns.split = 'fold'", "input,expected\na,b"), &["`fold`"]);
    assert_eq!(load("check = 'Regex:^a'", "input\nx").unwrap()[0].check, "regex: ^a");
}

#[test]
fn a_suite_inside_its_skill_is_refused() {
    let folder = Folder::with(&[("tianwen.toml", "[skill.s]\npath = 's/SKILL.md'\nsuite = './s/evals.csv'")]);
    let project = folder.project().unwrap();
    refused(Suite::load(&project, &project.skills["s"]), &["inside the Skill"]);
}

#[tokio::test]
async fn a_check_finds_its_files_and_freezes_them() {
    let load = |script| {
        let folder = Folder::with(&[("my checks/a.sh", script)]);
        let suite = load_in(&folder, "", "input,check\na,command: sh 'my checks/a.sh' && true").unwrap();
        (suite, folder)
    };
    let (suite, _folder) = load("grep -q yes");
    // An agent cannot grade itself with a file of the same name.
    let workspace = Folder::with(&[("my checks/a.sh", "exit 0")]);
    let task = &suite.tasks[0];
    assert_eq!(task.check.judge(&task.spec, "yes", workspace.path()).await.outcome(), Outcome::Met);
    assert_eq!(task.check.judge(&task.spec, "no", workspace.path()).await.outcome(), Outcome::NotMet);
    let elsewhere = load("grep -q yes").0;
    assert_eq!((&suite.checks_digest, &task.spec), (&elsewhere.checks_digest, &elsewhere.tasks[0].spec));
    assert_ne!(suite.checks_digest, load("grep -q no").0.checks_digest);
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn order_and_repeats_change_nothing(
        (inputs, shuffled) in prop::collection::vec("[abAB]{1,2} {1,2}[cC]", 1..20)
            .prop_flat_map(|inputs| (Just(inputs.clone()), Just([inputs.clone(), inputs].concat()).prop_shuffle()))
    ) {
        let load = |inputs: &[String]| {
            let rows: String = inputs.iter().map(|input| format!("{input},{}\n", &input[..1])).collect();
            load("", &format!("input,expected\n{rows}")).unwrap()
        };
        let tasks = load(&inputs);
        prop_assert_eq!(&tasks, &load(&shuffled));
        prop_assert_eq!(tasks.iter().map(|task| &task.id).collect::<HashSet<_>>().len(), tasks.len());
        for task in &tasks {
            prop_assert_eq!(load(&[task.input.to_uppercase()])[0].split, task.split);
        }
    }
}
