//! YAML rewritten as JSON, line for line, so that one reader serves both and errors keep their place.
//!
//! A scalar keeps its spelling: `007` and `no` become strings, and `1.50` stays `1.50`.

use std::{collections::HashMap, path::Path};

use granit_parser::{Event, Parser, ScalarStyle};
use serde_json::{Value, value::RawValue};
use tianwen_proto::{Result, limits::SUITE_BYTES};

use crate::source::mistake;

/// A list or mapping that has begun.
struct Open {
    is_mapping: bool,
    nodes: usize,
    anchor: usize,
    start: usize,
}

/// One JSON value for each document.
pub fn to_json(path: &Path, yaml: &str) -> Result<String> {
    let (mut json, mut line) = (String::new(), 1);
    let mut open: Vec<Open> = Vec::new();
    let mut anchors = HashMap::new();
    for event in Parser::new_from_str(yaml) {
        let (event, span) = event.map_err(|error| {
            mistake(path, error.marker().line(), format!("not valid YAML: {}", error.info()))
                .hint("check the indentation, and put quotes around a value that contains `: ` or starts with a sign")
        })?;
        let mut is_key = false;
        if event.is_node() {
            json.push_str(match open.last_mut() {
                Some(parent) => {
                    is_key = parent.is_mapping && parent.nodes % 2 == 0;
                    parent.nodes += 1;
                    match parent.nodes {
                        1 => "",
                        _ if parent.is_mapping && !is_key => ":",
                        _ => ",",
                    }
                }
                None => " ",
            });
            while line < span.start.line() {
                json.push('\n');
                line += 1;
            }
        }
        let start = json.len();
        match event {
            Event::Scalar { value, style, anchor_id, .. } => {
                json.push_str(&scalar(&value, matches!(style, ScalarStyle::Plain { .. }) && !is_key));
                anchors.insert(anchor_id, start..json.len());
            }
            _ if is_key => {
                return Err(mistake(path, line, "a key is not plain text")
                    .hint("put quotes around a value that starts with `{` or `[`"));
            }
            Event::Alias { anchor_id, .. } => {
                let range = anchors.get(&anchor_id).filter(|range| start + range.len() <= 2 * SUITE_BYTES);
                let range = range.ok_or_else(|| mistake(path, line, "this alias repeats itself or too much text"))?;
                json.push_str(&json[range.clone()].replace('\n', ""));
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                let is_mapping = matches!(event, Event::MappingStart { .. });
                json.push(if is_mapping { '{' } else { '[' });
                open.push(Open { is_mapping, nodes: 0, anchor: anchor_id, start });
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                if let Some(ended) = open.pop() {
                    json.push(if ended.is_mapping { '}' } else { ']' });
                    anchors.insert(ended.anchor, ended.start..json.len());
                }
            }
            _ => {}
        }
    }
    Ok(json)
}

fn scalar(text: &str, unquoted: bool) -> String {
    match text {
        "" | "~" if unquoted => "null".to_owned(),
        _ if unquoted && serde_json::from_str::<&RawValue>(text).is_ok() => text.to_owned(),
        _ => Value::from(text).to_string(),
    }
}
