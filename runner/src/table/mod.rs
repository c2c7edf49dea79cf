//! The one table reader: CSV, TSV, JSON, JSONL and YAML, as people and spreadsheets really save them.
//!
//! Every cell is text, without the white space around it. Nothing is taken for a number, a date or a missing value.

mod delimited;
mod records;

use std::path::{Path, PathBuf};

use tianwen_proto::{Problem, Result, limits::SUITE_TASKS, text::excerpt};

use crate::{
    source::{self, fold, list, mistake},
    yaml,
};

/// Far more than any real table has. It bounds the memory of records whose keys all differ.
const COLUMNS: usize = 256;
/// A table of results has several rows for each task.
const ROWS: usize = 10 * SUITE_TASKS;

#[derive(Clone, Debug)]
pub struct Table {
    pub path: PathBuf,
    pub header: Vec<String>,
    /// At least one, and none that is empty.
    pub rows: Vec<Row>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// Where the row starts in the file, from 1.
    pub line: usize,
    /// As many as the header has.
    pub cells: Vec<String>,
}

impl Table {
    /// `wanted` has the accepted names of each required column. They tell the header from a title above it.
    pub fn read(path: impl AsRef<Path>, wanted: &[&[&str]]) -> Result<Self> {
        let path = path.as_ref();
        let text = source::read(path)?;
        let text = source::unfenced(&text);
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let mut table = Self { path: path.to_owned(), header: Vec::new(), rows: Vec::new() };
        match extension.as_str() {
            "xlsx" | "xls" | "ods" | "numbers" | "gz" | "zip" | "parquet" => {
                return Err(Problem::input(format!("{} is not a text file", path.display())).hint("save it as CSV"));
            }
            _ if text.trim().is_empty() => {}
            "yaml" | "yml" => records::read(&mut table, &yaml::to_json(path, text)?, wanted)?,
            "json" | "jsonl" | "ndjson" => records::read(&mut table, text, wanted)?,
            "csv" | "tsv" => delimited::read(&mut table, text, wanted)?,
            _ if text.trim_start().starts_with(['[', '{']) => records::read(&mut table, text, wanted)?,
            _ => delimited::read(&mut table, text, wanted)?,
        }
        if table.rows.is_empty() {
            let columns = list(wanted.iter().filter_map(|names| names.first()));
            return Err(mistake(path, 1, "the table has no rows").hint(format!("add rows with the columns {columns}")));
        }
        for row in &mut table.rows {
            row.cells.resize(table.header.len(), String::new());
        }
        Ok(table)
    }

    /// The column with the first of these names that the table has, in any letter case and spacing.
    pub fn column(&self, names: &[&str]) -> Option<usize> {
        position(&self.header, names)
    }

    /// An error that names this file and the row's line.
    pub fn mistake(&self, row: &Row, message: impl std::fmt::Display) -> Problem {
        mistake(&self.path, row.line, message)
    }

    fn push(&mut self, row: Row) -> Result<()> {
        if self.rows.len() == ROWS || self.header.len() > COLUMNS {
            return Err(self.mistake(&row, format!("a table may have {ROWS} rows and {COLUMNS} columns")));
        }
        if row.cells.iter().any(|cell| !cell.is_empty()) {
            self.rows.push(row);
        }
        Ok(())
    }

    /// Refuses a header in which a wanted column is missing or is there twice.
    fn require(&self, line: usize, wanted: &[&[&str]]) -> Result<()> {
        for names in wanted {
            let Some(found) = self.column(names) else {
                let has = excerpt(&list(&self.header), 200);
                let message = format!("no column is named `{}`; found: {has}", names.first().unwrap_or(&""));
                return Err(mistake(&self.path, line, message)
                    .reason("missing-column")
                    .hint(format!("give a column one of these names: {}", list(*names))));
            };
            let name = &self.header[found];
            if position(&self.header[found + 1..], &[name]).is_some() {
                return Err(mistake(&self.path, line, format!("two columns are named `{name}`")).hint("rename one"));
            }
        }
        Ok(())
    }
}

fn key(name: &str) -> String {
    fold(name).chars().filter(|letter| letter.is_alphanumeric()).collect()
}

fn position(header: &[impl AsRef<str>], names: &[&str]) -> Option<usize> {
    let keys: Vec<String> = header.iter().map(|name| key(name.as_ref())).collect();
    names.iter().map(|name| key(name)).find_map(|name| keys.iter().position(|key| *key == name))
}

/// How many of the wanted columns a header has.
fn matches(header: &[impl AsRef<str>], wanted: &[&[&str]]) -> usize {
    wanted.iter().filter(|names| position(header, names).is_some()).count()
}
