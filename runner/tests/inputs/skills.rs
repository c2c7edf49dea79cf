//! Reading and installing Skills.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use proptest::prelude::*;
use tianwen_runner::skill;

use crate::{Folder, refused, seeded, skill_files};

const MAIN: &str = "\u{feff}---\r\nname: >-\r\n  triage\r\ndescription: >-\r\n  Two\r\n  lines\r\n---\r\nBody  \r\n";

fn names(folder: &Folder, dir: &str) -> Vec<String> {
    let entries = fs::read_dir(folder.join(dir)).unwrap();
    let mut names: Vec<String> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_skill_is_read_byte_for_byte() {
    let folder = Folder::with(&[("triage/SKILL.md", MAIN), ("triage/a/b.md", "b"), ("AGENTS.md", "Be brief.")]);
    for skipped in [".git/HEAD", ".DS_Store", "a/__pycache__/b.pyc", ".env"] {
        folder.write(&format!("triage/{skipped}"), "");
    }
    for path in ["triage", "triage/", "triage/SKILL.md"] {
        let skill = skill::read(folder.join(path)).unwrap();
        assert_eq!((skill.name.as_str(), skill.warnings.len()), ("triage", 0));
        assert_eq!(skill.files, skill_files(&[("SKILL.md", MAIN), ("a/b.md", "b")]));
    }
    let prompt = skill::read(folder.join("AGENTS.md")).unwrap();
    assert_eq!((prompt.name.as_str(), prompt.files.instructions(), prompt.warnings.len()), ("AGENTS", "Be brief.", 0));
    let candidate = skill::read_candidate(folder.join("AGENTS.md"), &skill::files(folder.join("triage")).unwrap());
    assert_eq!(candidate.unwrap(), skill_files(&[("SKILL.md", "Be brief."), ("a/b.md", "b")]));
}

#[test]
fn broken_front_matter_is_refused_with_its_line() {
    for (text, place) in [
        ("---\nname: a\ndescription: Use when: always\n---\n", "SKILL.md:3:"),
        ("---\r\nname: a\r\ndescription: Use when: always\r\n---\r\n", "SKILL.md:3:"),
        ("---\nname: a\nBody", "SKILL.md:1:"),
        ("---\njust words\n---\n", "SKILL.md:2:"),
    ] {
        let folder = Folder::with(&[("SKILL.md", text)]);
        refused(skill::read(folder.path()), &[place]);
        assert_eq!(skill::files(folder.path()).unwrap(), skill_files(&[("SKILL.md", text)]));
    }
}

#[test]
fn departures_from_the_specification_are_warnings() {
    let folder = Folder::with(&[("a/SKILL.md", "---\nname: My Skill\n---"), ("b/SKILL.md", "---\n---\nBody")]);
    let [a, b] = ["a", "b"].map(|name| skill::read(folder.join(name)).unwrap());
    assert_eq!((a.name.as_str(), a.warnings.len(), b.name.as_str(), b.warnings.len()), ("My Skill", 3, "b", 2));
}

#[test]
fn what_is_no_skill_is_refused() {
    let folder = Folder::with(&[("none/README.md", ""), ("private", ""), ("out/SKILL.md", ""), ("big/SKILL.md", "")]);
    refused(skill::read(folder.join("none")), &["has no SKILL.md"]);
    symlink("../private", folder.join("out/link")).unwrap();
    refused(skill::read(folder.join("out")), &["leads out"]);
    fs::File::create(folder.join("big/data")).unwrap().set_len(1 << 32).unwrap();
    refused(skill::read(folder.join("big")), &["16 MiB"]);
    assert!(skill::write(folder.join("new"), &skill_files(&[("SKILL.md", ""), ("../private", "x")])).is_err());
    assert_eq!(folder.read("private"), "");
}

#[test]
fn installing_keeps_links_and_what_is_skipped() {
    let folder = Folder::with(&[("skills/a/SKILL.md", "1"), ("skills/a/.git/refs/x", "git"), ("skills/a/old/x", "")]);
    symlink("skills/a", folder.join("link")).unwrap();
    fs::set_permissions(folder.join("skills/a/SKILL.md"), fs::Permissions::from_mode(0o600)).unwrap();
    for text in ["2", "3"] {
        let version = skill_files(&[("SKILL.md", text), ("bin/run.sh", "true")]);
        skill::install(folder.join("link"), &version).unwrap();
        assert_eq!(skill::files(folder.join("skills/a")).unwrap(), version);
        assert_eq!(folder.join("link/SKILL.md").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert!(folder.join("link").is_symlink() && folder.read("link/.git/refs/x") == "git");
    assert_eq!(
        ["", "skills", "link"].map(|dir| names(&folder, dir).join(" ")),
        ["link skills", "a", ".git SKILL.md bin"]
    );
}

#[test]
fn a_prompt_file_is_installed_through_its_link() {
    let folder = Folder::with(&[]);
    symlink("AGENTS.md", folder.join("CLAUDE.md")).unwrap();
    for text in ["made", "replaced"] {
        skill::install(folder.join("CLAUDE.md"), &skill_files(&[("CLAUDE.md", text)])).unwrap();
        assert_eq!((folder.read("AGENTS.md").as_str(), names(&folder, "").len()), (text, 2));
    }
}

#[test]
fn a_skill_md_beside_the_project_file_stands_alone() {
    let folder = Folder::with(&[("tianwen.toml", ""), ("suite.csv", ""), ("SKILL.md", "1")]);
    assert_eq!(skill::files(folder.join("SKILL.md")).unwrap(), skill_files(&[("SKILL.md", "1")]));
    skill::install(folder.join("SKILL.md"), &skill_files(&[("SKILL.md", "2")])).unwrap();
    assert_eq!((folder.read("SKILL.md").as_str(), names(&folder, "").len()), ("2", 3));
}

#[test]
fn a_link_inside_does_not_follow_a_changed_file() {
    let folder = Folder::with(&[("a/SKILL.md", "1")]);
    symlink("SKILL.md", folder.join("a/README.md")).unwrap();
    let version = skill_files(&[("README.md", "1"), ("SKILL.md", "2")]);
    skill::install(folder.join("a"), &version).unwrap();
    assert_eq!(skill::files(folder.join("a")).unwrap(), version);
}

#[test]
fn racing_installations_leave_one_version_and_never_a_sibling() {
    let folder = Folder::with(&[]);
    let versions = ["one", "two"].map(|text| skill_files(&[("SKILL.md", text), (text, "")]));
    skill::install(folder.join("skills/a"), &versions[0]).unwrap();
    std::thread::scope(|threads| {
        let install = |version| (0..10).try_for_each(|_| skill::install(folder.join("skills/a"), version)).unwrap();
        let writers = versions.each_ref().map(|version| threads.spawn(move || install(version)));
        while writers.iter().any(|writer| !writer.is_finished()) {
            assert_eq!(names(&folder, "skills"), ["a"]);
        }
    });
    assert!(versions.contains(&skill::files(folder.join("skills/a")).unwrap()));
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn any_version_replaces_any_other(versions in prop::collection::vec(
        prop::collection::btree_map("[ab]", ("(|/c|/d/e\\.sh)", "[xy]"), 0..3), 1..5
    )) {
        let folder = Folder::with(&[]);
        for version in versions {
            let paths = version.into_iter().map(|(top, (rest, text))| (top + &rest, text));
            let files: BTreeMap<String, String> = paths.chain([("SKILL.md".into(), "x".into())]).collect();
            let files = skill_files(&files.iter().map(|(path, text)| (&**path, &**text)).collect::<Vec<_>>());
            skill::install(folder.join("a"), &files).unwrap();
            prop_assert_eq!(skill::files(folder.join("a")).unwrap(), files);
            prop_assert_eq!(names(&folder, ""), ["a"]);
        }
    }
}
