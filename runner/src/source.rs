//! A user's text file, and errors that point into it.

use std::{borrow::Cow, fmt::Display, fs::File, io::Read, path::Path};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use tianwen_proto::{Context, Problem, Result, limits::SUITE_BYTES};
use unicode_normalization::UnicodeNormalization;

/// The file's text, in whatever encoding it was saved, with `\n` for every line end.
pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(SUITE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .or_input(format_args!("cannot read {}", path.display()))?;
    if bytes.len() > SUITE_BYTES {
        return Err(Problem::input(format!("{} is larger than {} MiB", path.display(), SUITE_BYTES >> 20)));
    }
    Ok(unix_lines(&decode(&bytes)))
}

pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, true);
    detector.guess(None, Utf8Detection::Allow).decode(bytes).0
}

pub fn unix_lines(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Text without the differences of letter case, spacing and Unicode form.
pub fn fold(text: &str) -> String {
    text.nfkc().collect::<String>().to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ")
}

/// What is inside a Markdown code fence around the whole text, on the same lines; or else the text.
pub fn unfenced(text: &str) -> &str {
    let inside = text.strip_prefix("```").and_then(|rest| rest.trim_end().strip_suffix("```"));
    inside.and_then(|inside| inside.get(inside.find('\n')?..)).unwrap_or(text)
}

/// Finds the line of a byte offset.
pub struct Lines(Vec<usize>);

impl Lines {
    pub fn of(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(offset, _)| offset).collect())
    }

    pub fn at(&self, offset: usize) -> usize {
        self.0.partition_point(|end| *end < offset) + 1
    }
}

pub fn mistake(path: &Path, line: usize, message: impl Display) -> Problem {
    place(path, line, Problem::input(message))
}

/// The same problem, with the file and line that caused it.
pub fn place(path: &Path, line: usize, problem: Problem) -> Problem {
    Problem { message: format!("{}:{line}: {}", path.display(), problem.message), ..problem }
}

/// `a, b, c`, or `none`.
pub fn list(names: impl IntoIterator<Item = impl Display>) -> String {
    let names: Vec<String> = names.into_iter().map(|name| name.to_string()).collect();
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}
