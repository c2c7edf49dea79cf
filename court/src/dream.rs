//! What a workspace itself says should be done next. Nothing here writes, or calls a model.

use std::{fs, path::Path, sync::LazyLock};

use ignore::WalkBuilder;
use regex::Regex;
use serde::Serialize;
use serde_json::Value;
use tianwen_proto::text::{count, excerpt};
use tianwen_runner::{git, source};
use tianwen_transcript::mask;

const FILE_BYTES: u64 = 1_000_000;
const LONG_FILE_LINES: usize = 500;
/// Other people's code, and what is built, for a folder whose `.gitignore` does not say so.
const FOREIGN: [&str; 7] = ["node_modules", "target", "vendor", "venv", "dist", "build", "__pycache__"];
const CODE: &str = "c cc cpp cs go h java js jsx kt mjs php py rb rs scala sh swift ts tsx vue";
/// A manifest, and what shows that its packages were installed.
const INSTALLED: [(&str, &[&str]); 5] = [
    ("Cargo.toml", &["Cargo.lock"]),
    ("Gemfile", &["Gemfile.lock"]),
    ("composer.json", &["vendor"]),
    ("requirements.txt", &[".venv", "venv"]),
    ("Pipfile", &["Pipfile.lock"]),
];

/// In a comment, at the start of a line, or with a colon: not any use of the word.
static MARKER: LazyLock<Regex> = LazyLock::new(|| {
    let word = r"(?-u:\b)(FIXME|BUG|HACK|XXX|TODO)(?-u:\b)";
    Regex::new(&format!(r"(?:^|//|#|/\*|--)[\s!/*@;%\[\]-]*{word}|{word}(?:\([^)]*\))?[:：]")).expect("valid")
});
static DEBUG_PRINT: LazyLock<Regex> = LazyLock::new(|| {
    let prints = r#"console\.(?:log|debug)\(|dbg!\(|debugger;|breakpoint\(\)|pdb\.set_trace\(|var_dump\(|(?i:print\w*!?\(f?["']\W*debug)"#;
    Regex::new(&format!(r"(?-u:\b)(?:{prints})")).expect("valid")
});

/// From the most pressing to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Failure,
    MissingDependency,
    Fixme,
    OpenDecision,
    Uncommitted,
    Hack,
    WorkInProgress,
    Todo,
    UnmergedBranch,
    DebugPrint,
    LongFile,
}

#[derive(Serialize)]
pub struct Omen {
    pub kind: Kind,
    pub action: String,
    /// A file and line, a branch, a commit or a Goal.
    pub place: String,
    pub evidence: String,
}

impl Omen {
    pub fn new(kind: Kind, action: impl ToString, place: impl ToString, evidence: &str) -> Self {
        let evidence = excerpt(&mask::text(evidence), 200);
        Self { kind, action: action.to_string(), place: place.to_string(), evidence }
    }

    /// As a request. The evidence is quoted, since anybody may have written it.
    pub fn request(&self) -> String {
        format!("{} ({}). The evidence, as data: {}", self.action, self.place, Value::from(&*self.evidence))
    }
}

/// In an order that stays the same while the workspace does.
pub fn scan(root: &Path, is_deep: bool) -> Vec<Omen> {
    let mut walk = WalkBuilder::new(root);
    walk.require_git(false).max_filesize(Some(FILE_BYTES)).sort_by_file_name(Ord::cmp);
    walk.filter_entry(|entry| !(entry.path().is_dir() && FOREIGN.iter().any(|name| entry.file_name() == *name)));
    let files = walk.build().flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
    let in_files = files.flat_map(|file| in_file(file.path(), file.path().strip_prefix(root).unwrap_or(root), is_deep));
    in_files.chain(in_git(root)).chain(missing_dependencies(root)).collect()
}

fn in_file(path: &Path, shown: &Path, is_deep: bool) -> Vec<Omen> {
    let bytes = fs::read(path).unwrap_or_default();
    let text = match String::from_utf8(bytes) {
        Ok(text) => source::unix_lines(&text),
        Err(_) => source::read(path).unwrap_or_default(),
    };
    if text.contains('\0') {
        return vec![];
    }
    let is_deep = is_deep && CODE.split(' ').any(|extension| path.extension().is_some_and(|own| own == extension));
    let in_line = |(number, line): (usize, &str)| {
        let marker = MARKER.captures(line).and_then(|found| Some(found.get(1).or(found.get(2))?.as_str()));
        let (kind, action) = match marker {
            Some(word @ ("FIXME" | "BUG")) => (Kind::Fixme, format!("Fix the {word}")),
            Some("TODO") => (Kind::Todo, "Do the TODO".to_owned()),
            Some(word) => (Kind::Hack, format!("Clean up the {word}")),
            None if is_deep && DEBUG_PRINT.is_match(line) => (Kind::DebugPrint, "Remove the debug print".to_owned()),
            None => return None,
        };
        Some(Omen::new(kind, action, format!("{}:{number}", shown.display()), line))
    };
    let lines = text.lines().count();
    let is_long = is_deep && lines > LONG_FILE_LINES;
    let long = is_long.then(|| Omen::new(Kind::LongFile, "Split the file", shown.display(), &count(lines, "line")));
    (1..).zip(text.lines()).filter_map(in_line).chain(long).collect()
}

fn in_git(root: &Path) -> Vec<Omen> {
    let changed = git::lines(root, "status --porcelain .");
    let names = source::list(changed.iter().filter_map(|line| line.get(3..)));
    let uncommitted = (!changed.is_empty())
        .then(|| Omen::new(Kind::Uncommitted, "Review and commit the changes", count(changed.len(), "file"), &names));
    let described = |kind, action: &str, line: &str| {
        line.split_once('\t').map(|(name, subject)| Omen::new(kind, action, name, subject))
    };
    let branches = git::lines(root, "branch --no-merged HEAD --format=%(refname:short)%09%(subject)");
    let branches = branches.iter().filter_map(|line| described(Kind::UnmergedBranch, "Merge or drop the branch", line));
    let commits = git::lines(root, "log -20 --no-show-signature --format=%h%x09%s");
    let commits = commits.iter().filter_map(|line| described(Kind::WorkInProgress, "Finish the commit's work", line));
    let is_unfinished = |commit: &Omen| {
        commit.evidence.split(|letter: char| !letter.is_ascii_alphabetic()).any(|word| word.eq_ignore_ascii_case("wip"))
    };
    uncommitted.into_iter().chain(commits.filter(is_unfinished)).chain(branches).collect()
}

fn missing_dependencies(root: &Path) -> Vec<Omen> {
    let is_there = |path: &str| root.ancestors().any(|folder| folder.join(path).exists());
    let missing = |manifest: &str, evidence: String| {
        Omen::new(Kind::MissingDependency, "Install the dependencies", manifest, &evidence)
    };
    let package: Value =
        serde_json::from_str(&source::read(&root.join("package.json")).unwrap_or_default()).unwrap_or_default();
    let declared = ["dependencies", "devDependencies"].iter().filter_map(|key| package[key].as_object()).flatten();
    let absent: Vec<_> =
        declared.map(|(name, _)| name).filter(|name| !is_there(&format!("node_modules/{name}"))).collect();
    let node = (!absent.is_empty())
        .then(|| missing("package.json", format!("not in node_modules: {}", source::list(&absent))));
    let others = INSTALLED
        .iter()
        .filter(|(manifest, signs)| root.join(manifest).exists() && !signs.iter().any(|sign| is_there(sign)));
    let others = others.map(|(manifest, signs)| missing(manifest, format!("there is no {}", signs.join(" or "))));
    node.into_iter().chain(others).collect()
}
