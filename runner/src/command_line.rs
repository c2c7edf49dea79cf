//! Commands are written from the project's folder but run in an empty workspace, so the files that they name are
//! looked up here. The contents of those files are part of what a Protocol freezes.

use std::{
    collections::BTreeSet,
    env,
    fs::File,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::{Captures, Regex};
use rustix::fs::Access;
use tianwen_proto::{Context, Problem, Result};

use crate::project::Project;

const INTERPRETERS: &[&str] =
    &["awk", "bash", "bun", "deno", "env", "java", "node", "npx", "perl", "php", "python", "ruby", "sh", "uv", "zsh"];
const SCRIPTS: &[&str] = &["awk", "cjs", "jar", "js", "mjs", "php", "pl", "py", "rb", "sh", "ts"];
/// One word of a shell command with its quotes, and the `>` before it if it is written to.
static SHELL_WORD: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(>\s*)?(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|[^\s;&|<>()"'\\])+"#).expect("a valid pattern")
});

/// Finds the project's files, and remembers which were named.
#[derive(Clone, Debug)]
pub struct ProjectFiles {
    root: PathBuf,
    /// What is in these has versions of its own, and stays out of the digest.
    skills: Vec<PathBuf>,
    named: BTreeSet<PathBuf>,
    /// Skills' own places, and the copies that stand in for them.
    pinned: Vec<(PathBuf, PathBuf)>,
}

impl ProjectFiles {
    pub fn of(project: &Project) -> Self {
        let skills = project.skills.values().map(|skill| crate::skill::home(&skill.path).to_owned()).collect();
        Self { root: project.root.clone(), skills, named: BTreeSet::new(), pinned: Vec::new() }
    }

    /// Leads paths into `skill` to its `copy`. Otherwise both arms would read the version that is installed.
    pub fn pinning(&self, skill: &Path, copy: &Path) -> Self {
        let mut files = self.clone();
        files.pinned.push((skill.to_owned(), copy.to_owned()));
        files
    }

    /// The program and its arguments, with the project's files as absolute paths.
    pub fn arguments(&mut self, words: &[String]) -> Result<Vec<String>> {
        self.require_script(words)?;
        let Some((program, arguments)) = words.split_first() else { return Ok(Vec::new()) };
        let mut found = vec![self.program(program)?];
        for (before, word) in words.iter().zip(arguments) {
            let is_script =
                matches!(before.as_str(), "-c" | "-lc" | "-ec") && matches!(stem(program), "sh" | "bash" | "zsh");
            found.push(if is_script { self.shell(word)? } else { self.argument(word).unwrap_or_else(|| word.clone()) });
        }
        Ok(found)
    }

    /// The same for a line of shell.
    pub fn shell(&mut self, line: &str) -> Result<String> {
        self.require_script(&shlex::split(line).unwrap_or_default())?;
        let locate = |word: &Captures| {
            let is_bare_program = word.get_match().start() == 0 && on_path(&word[0]);
            let plain = shlex::split(&word[0]).filter(|_| word.get(1).is_none() && !is_bare_program);
            let found = plain.and_then(|words| self.argument(words.first()?));
            found
                .and_then(|path| Some(shlex::try_quote(&path).ok()?.into_owned()))
                .unwrap_or_else(|| word[0].to_owned())
        };
        Ok(SHELL_WORD.replace_all(line, locate).into_owned())
    }

    /// Of the files that were named, wherever the project lies.
    pub fn digest(&self) -> Result<String> {
        let mut hasher = blake3::Hasher::new();
        for name in &self.named {
            let mut content = blake3::Hasher::new();
            File::open(self.root.join(name))
                .and_then(|file| content.update_reader(file).map(drop))
                .or_input(format_args!("cannot read {}", name.display()))?;
            hasher.update(name.as_os_str().as_encoded_bytes()).update(&[0]).update(content.finalize().as_bytes());
        }
        Ok(hasher.finalize().to_string())
    }

    fn program(&mut self, word: &str) -> Result<String> {
        if on_path(word) {
            return Ok(word.to_owned());
        }
        let path = self.root.join(word);
        match (path.is_file(), is_executable(&path)) {
            (true, true) => Ok(self.find(word).unwrap_or_else(|| word.to_owned())),
            (true, false) => Err(Problem::input(format!("`{word}` is not executable"))
                .hint(format!("run `chmod +x {word}`, or name its interpreter before it"))),
            (false, _) => Err(Problem::input(format!("the program `{word}` was not found"))
                .hint("install it, or correct the command in tianwen.toml")),
        }
    }

    fn argument(&mut self, word: &str) -> Option<String> {
        match word.split_once('=') {
            Some((option, value)) if option.starts_with('-') => Some(format!("{option}={}", self.find(value)?)),
            _ => self.find(word),
        }
    }

    fn find(&mut self, word: &str) -> Option<String> {
        let path: PathBuf = self.root.join(word).components().collect();
        // A bare `test` or `.` is seldom meant as the project's folder of that name.
        if !(path.is_file() || path.is_dir() && word.contains('/') && path != self.root) {
            return None;
        }
        if let Some(copy) = self.pinned.iter().find_map(|(skill, copy)| Some(copy.join(path.strip_prefix(skill).ok()?)))
        {
            return Some(copy.components().as_path().display().to_string());
        }
        if path.is_file() && !self.skills.iter().any(|skill| path.starts_with(skill)) {
            self.named.extend(path.strip_prefix(&self.root).map(Path::to_owned));
        }
        Some(path.display().to_string())
    }

    /// An interpreter reports a missing script as any other failure, which would be held against the Skill.
    fn require_script(&self, words: &[String]) -> Result<()> {
        let is_script = |word: &&String| {
            let is_path = !word.starts_with(['-', '~']) && !word.contains([' ', '$', ':', '*', '=']);
            is_path && word.rsplit_once('.').is_some_and(|(_, extension)| SCRIPTS.contains(&extension))
        };
        let interpreted = words.first().is_some_and(|program| INTERPRETERS.contains(&stem(program)));
        let candidates = words.iter().take(if interpreted { words.len() } else { 1 });
        match candidates.take_while(|word| !matches!(word.as_str(), "-c" | "-m" | "&&" | "||" | "|")).find(is_script) {
            Some(script) if !self.root.join(script).is_file() => {
                Err(Problem::input(format!("the script `{script}` is not in {}", self.root.display()))
                    .hint(format!("correct its name; in a check, `$PWD/{script}` means a file that the agent wrote")))
            }
            _ => Ok(()),
        }
    }
}

/// `python` for `.venv/bin/python3.12`.
fn stem(program: &str) -> &str {
    program
        .rsplit('/')
        .next()
        .unwrap_or(program)
        .trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.')
}

pub fn on_path(program: &str) -> bool {
    let folders = env::var_os("PATH").unwrap_or_default();
    !program.contains('/') && env::split_paths(&folders).any(|folder| is_executable(&folder.join(program)))
}

fn is_executable(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok()
}
