//! What can be read from an error log without a model: its kind, and the lines of the workspace that it cites.

use std::{
    collections::HashSet,
    path::{Component, Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;
use serde::Serialize;

const MOST_PLACES: usize = 8;
const KINDS: [(&str, &str); 5] = [
    ("Rust", r"error\[E\d{4}\]|panicked at|--> \S+\.rs:\d+|could not compile `"),
    ("Node", r"npm (ERR!|error)|node:internal|Cannot find module|error TS\d+|at .*\.[cm]?[jt]sx?:\d+:\d+"),
    ("Python", r#"Traceback \(most recent call last\)|File ".+", line \d+|\.py:\d+: \w*Error|ModuleNotFoundError"#),
    (
        "container",
        r"(?i)docker daemon|response from daemon|OCI runtime|CrashLoopBackOff|ImagePullBackOff|OOMKilled|failed to solve",
    ),
    (
        "database",
        r#"(?i)SQLSTATE|deadlock (detected|found)|duplicate (key|entry)|no such (table|column)|relation ".+" does not exist|constraint failed|ERROR \d{4} \(\w{5}\)|Mongo\w*Error"#,
    ),
];
/// Their code is somebody else's.
const LIBRARIES: [&str; 5] = ["node_modules", "site-packages", "dist-packages", ".cargo", "rustc"];

#[derive(Debug, PartialEq, Serialize)]
pub struct Cited {
    pub path: PathBuf,
    pub line: u32,
}

pub fn kinds(log: &str) -> Vec<&'static str> {
    let shows = |pattern| Regex::new(pattern).is_ok_and(|sign| sign.is_match(log));
    KINDS.into_iter().filter(|(_, pattern)| shows(pattern)).map(|(kind, _)| kind).collect()
}

/// A log may come from a container or another machine, so a path counts by its longest end that is a file here.
pub fn places(log: &str, workspace: &Path) -> Vec<Cited> {
    static PLACE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"File "([^"\n]+)", line (\d+)|([\w.@/\\-]+\.\w+)[:(](\d+)"#).expect("valid"));
    let place = |found: regex::Captures| {
        let (_, [path, line]) = found.extract();
        let path = PathBuf::from(path.replace('\\', "/"));
        let parts: Vec<_> = path.components().filter(|part| matches!(part, Component::Normal(_))).collect();
        if parts.iter().any(|part| LIBRARIES.iter().any(|library| part.as_os_str() == *library)) {
            return None;
        }
        let mut ends = (0..parts.len()).map(|skipped| parts[skipped..].iter().collect::<PathBuf>());
        Some(Cited { path: ends.find(|end| workspace.join(end).is_file())?, line: line.parse().ok()? })
    };
    let mut seen = HashSet::new();
    let places = PLACE.captures_iter(log).filter_map(place);
    places.filter(|place| seen.insert((place.path.clone(), place.line))).take(MOST_PLACES).collect()
}
