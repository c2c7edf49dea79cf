//! Scores on the public corpus in `../shared`: `cargo test -p tianwen-transcript --test corpus`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use tianwen_transcript::{failure, mask};

fn corpus(part: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/corpus").join(part)
}

#[derive(Deserialize)]
struct Labelled {
    text: String,
    tool: String,
    group: String,
    family: String,
}

/// Rows of one group must merge, and rows of different families must not. Other pairs count for nothing.
#[test]
fn tool_errors_are_grouped_as_labelled() {
    let rows = fs::read_to_string(corpus("failures/tool-errors.jsonl")).unwrap();
    let rows: Vec<Labelled> = rows.lines().map(|row| serde_json::from_str(row).unwrap()).collect();
    let rows: Vec<_> = rows.iter().map(|row| (row, failure::pattern(&row.tool, &row.text))).collect();
    let (mut right, mut wrongly_merged, mut wrongly_split) = (0.0, 0.0, 0.0);
    for (index, (a, a_pattern)) in rows.iter().enumerate() {
        for (b, b_pattern) in &rows[..index] {
            match a_pattern == b_pattern {
                true if a.group == b.group => right += 1.0,
                true if a.family != b.family => wrongly_merged += 1.0,
                false if a.group == b.group => wrongly_split += 1.0,
                _ => {}
            }
        }
    }
    let (precision, recall): (f64, f64) = (right / (right + wrongly_merged), right / (right + wrongly_split));
    println!("precision {precision:.3}, recall {recall:.3}");
    assert!(precision >= 0.95 && recall >= 0.95);
}

#[test]
fn no_published_skill_is_taken_to_hold_a_secret() {
    let mut paths = vec![corpus("skills")];
    let mut files = 0;
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else {
            assert_eq!(mask::find(&String::from_utf8_lossy(&fs::read(&path).unwrap())), None, "{}", path.display());
            files += 1;
        }
    }
    assert!(files >= 12);
}
