//! CSV and TSV. The header says where the table starts and what separates its cells.

use std::cmp::Reverse;

use csv::{ReaderBuilder, StringRecord};
use regex::Regex;
use tianwen_proto::{Context, Result};

use super::{Row, Table, matches};
use crate::source::{Lines, mistake};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down a header is looked for.
const TITLE_LINES: usize = 100;
const QUOTING: &str = "put double quotes around the whole cell, and double each quote inside it";

pub fn read(table: &mut Table, text: &str, wanted: &[&[&str]]) -> Result<()> {
    let Some((above, separator)) = find_header(text, wanted) else { return Ok(()) };
    let title: usize = text.split_inclusive('\n').take(above).map(str::len).sum();
    let text = tidy_quotes(table, &("\n".repeat(above) + &text[title..]), separator)?;
    let lines = Lines::of(&text);
    for record in records(&text, separator) {
        let record = record.or_input(table.path.display())?;
        // A record's position is before the empty lines that were skipped to reach it.
        let start = record.position().map_or(0, |position| position.byte() as usize);
        let line = lines.at(text.len() - text[start..].trim_start_matches('\n').len());
        let row = Row { line, cells: record.iter().map(|cell| cell.trim().to_owned()).collect() };
        let width = table.header.len();
        let is_comment = width > 1 && matches!(row.cells.as_slice(), [only] if only.starts_with("# "));
        if width == 0 {
            table.header = row.cells;
            table.require(line, wanted)?;
        } else if row.cells.iter().skip(width).any(|cell| !cell.is_empty()) {
            let message = format!("this row has {} cells, and the header has {width}", row.cells.len());
            let hint = format!("if a cell contains {:?}, {QUOTING}", char::from(separator));
            return Err(table.mistake(&row, message).hint(hint));
        } else if !is_comment && row.cells != table.header {
            table.push(row)?;
        }
    }
    Ok(())
}

fn records(text: &str, separator: u8) -> impl Iterator<Item = csv::Result<StringRecord>> {
    ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes())
        .into_records()
}

/// The number of lines above the first one that has most of the wanted columns, and its separator.
fn find_header(text: &str, wanted: &[&[&str]]) -> Option<(usize, u8)> {
    let lines = text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()).take(TITLE_LINES);
    let readings = lines.flat_map(|(above, line)| {
        SEPARATORS.into_iter().filter_map(move |separator| {
            let record = records(line, separator).next()?.ok()?;
            let cells: Vec<&str> = record.iter().take(super::COLUMNS).collect();
            Some(((Reverse(matches(&cells, wanted)), above, Reverse(cells.len())), separator))
        })
    });
    readings.min_by_key(|(rank, _)| *rank).map(|((_, above, _), separator)| (above, separator))
}

/// Rewrites hand-typed quoting as strict CSV. Left alone, a stray quote would silently swallow the rows after it.
fn tidy_quotes(table: &Table, text: &str, separator: u8) -> Result<String> {
    let pattern = format!(r#"(?m)(^|\x{separator:02x}) *"((?:[^"]|"")*)("?)([^\x{separator:02x}\n]*)"#);
    let (mut tidy, mut copied) = (String::with_capacity(text.len()), 0);
    for cell in Regex::new(&pattern).or_broken("cannot read quotes")?.captures_iter(text) {
        let (whole, [before, inside, closing, after]) = cell.extract();
        let start = cell.get_match().start();
        let goes_on = !after.trim().is_empty();
        if closing.is_empty() || (goes_on && inside.contains('\n')) {
            let message = "a quote opens a cell here and does not close it";
            return Err(mistake(&table.path, Lines::of(text).at(start), message).hint(QUOTING));
        }
        // In `"Soon" is too vague`, the quotes are part of the text.
        let content = if goes_on { format!("\"{inside}\"{after}").replace('"', "\"\"") } else { inside.to_owned() };
        tidy.extend([&text[copied..start], before, "\"", &content, "\""]);
        copied = start + whole.len();
    }
    Ok(tidy + &text[copied..])
}
