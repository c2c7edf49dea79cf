//! The runner against real files, real processes and a model server on loopback.
#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod agent;
mod checks;
mod classifier;
mod example;
mod models;
mod processes;
mod projects;
mod runtimes;
mod skills;
mod suites;
mod tables;

use std::{
    fs,
    path::{Path, PathBuf},
};

use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;
use tianwen_proto::{
    Problem, Result,
    v1::{File, SkillFiles, SuiteTask},
};
use tianwen_runner::{check::Check, project::Project, suite::Task};

/// A scratch folder with some files in it.
struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        for (name, content) in files {
            folder.write(name, content);
        }
        folder
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn join(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.join(name)).unwrap()
    }

    fn project(&self) -> Result<Project> {
        Project::find(self.path()).map(Option::unwrap)
    }
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

fn skill_files(files: &[(&str, &str)]) -> SkillFiles {
    let file = |(path, content): &(&str, &str)| File {
        path: path.to_string(),
        content: content.as_bytes().to_vec(),
        executable: path.ends_with(".sh"),
    };
    SkillFiles { files: files.iter().map(file).collect() }
}

fn task(input: &str, expected: &str, check: &str) -> Task {
    let spec = SuiteTask { id: "t1".into(), input: input.into(), expected: expected.into(), ..SuiteTask::default() };
    Task { scene: Default::default(), spec, check: Check::parse(check).unwrap() }
}

/// Asserts a refusal with all of these words and a hint.
#[track_caller]
fn refused<T>(result: Result<T>, words: &[&str]) -> Problem {
    let Err(problem) = result else { panic!("accepted, but expected {words:?}") };
    assert!(words.iter().all(|word| problem.message.contains(word)), "`{problem}` lacks one of {words:?}");
    assert!(!problem.hint.is_empty(), "`{problem}` has no hint");
    problem
}
