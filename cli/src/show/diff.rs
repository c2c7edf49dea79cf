//! What changed between two versions.

use std::{collections::BTreeSet, time::Duration};

use console::Style;
use similar::TextDiff;
use tianwen_proto::{
    Client, Result,
    v1::{File, SkillFiles},
};

use crate::out::Stream;

pub async fn between(client: &Client, old: &str, new: &str) -> Result<String> {
    match async { Result::<_>::Ok(unified(&client.get_version(old).await?, &client.get_version(new).await?)) }.await {
        Err(problem) if problem.reason == "erased" => Ok(format!("{problem}\n")),
        diff => diff,
    }
}

pub fn unified(old: &SkillFiles, new: &SkillFiles) -> String {
    let paths: BTreeSet<_> = old.files.iter().chain(&new.files).map(|file| &file.path).collect();
    let of_path = |path: &String| {
        let [before, after] = [old, new].map(|skill| skill.files.iter().find(|file| file.path == *path));
        let [is_executable, was_executable] = [after, before].map(|file| file.is_some_and(|file| file.executable));
        let mode = match (was_executable, is_executable) {
            (false, true) => format!("{path} is now executable\n"),
            (true, false) if after.is_some() => format!("{path} is no longer executable\n"),
            _ => String::new(),
        };
        let name = |side, file: Option<&File>| file.map_or("/dev/null".to_owned(), |_| format!("{side}/{path}"));
        let [old_bytes, new_bytes] = [before, after].map(|file| file.map_or(&[][..], |file| &file.content));
        mode + &match (str::from_utf8(old_bytes), str::from_utf8(new_bytes)) {
            _ if old_bytes == new_bytes => String::new(),
            (Ok(old), Ok(new)) => {
                let diff = TextDiff::configure().timeout(Duration::from_secs(2)).diff_lines(old, new);
                diff.unified_diff().header(&name("a", before), &name("b", after)).to_string()
            }
            _ => format!("{path} differs, and is not text\n"),
        }
    };
    paths.into_iter().map(of_path).collect()
}

pub fn print(stream: Stream, diff: &str) {
    for line in diff.lines() {
        let style = match line.chars().next() {
            Some('+') => Style::new().green(),
            Some('-') => Style::new().red(),
            Some('@') => Style::new().cyan(),
            _ => Style::new(),
        };
        stream.styled(line, style);
    }
}
