//! Paired results that were made elsewhere, as a table of task, parent and candidate.

use std::{collections::HashMap, path::Path};

use tianwen_proto::{Result, text::excerpt, v1::Pair};

use crate::{source::fold, table::Table};

const COLUMNS: [&[&str]; 3] = [&["task", "task id", "id", "case"], &["parent", "baseline"], &["candidate"]];
const SUMMARIES: [&str; 6] = ["total", "grand total", "average", "avg", "mean", "overall"];

/// One pair for each task, in the order of a hash of its id: a file sorted by result must not decide the verdict.
pub fn read(path: &Path) -> Result<Vec<(String, Pair)>> {
    let table = Table::read(path, &COLUMNS)?;
    let [task, parent, candidate] = COLUMNS.map(|names| table.column(names).unwrap_or_default());
    let mut trials = HashMap::<String, (&str, Vec<Pair>)>::new();
    if let Some(last) = table.rows.last().filter(|row| SUMMARIES.contains(&fold(&row.cells[task]).as_str())) {
        let message = format!("`{}` looks like a summary of the rows above, and no task", last.cells[task]);
        return Err(table.mistake(last, message).hint("remove the row, or move it up if it is a task"));
    }
    for row in &table.rows {
        let score = |column: usize| {
            let cell = &row.cells[column];
            let mistake = || {
                table.mistake(row, format!("`{}` in column `{}` is no score", excerpt(cell, 40), table.header[column]))
            };
            score(cell).ok_or_else(|| {
                mistake().hint("write a number from 0 to 1, pass or fail, or nothing for an inconclusive Run")
            })
        };
        if row.cells[task].is_empty() {
            return Err(table.mistake(row, "this row names no task"));
        }
        let id = row.cells[task].as_str();
        trials.entry(fold(id)).or_insert((id, vec![])).1.push(Pair::scored(score(parent)?, score(candidate)?));
    }
    let mut tasks: Vec<_> = trials.into_values().map(|(id, trials)| (id.to_owned(), Pair::average(&trials))).collect();
    tasks.sort_by_cached_key(|(id, _)| *blake3::hash(fold(id).as_bytes()).as_bytes());
    Ok(tasks)
}

/// Nothing if the cell is no score, and no score if the Run was inconclusive.
fn score(cell: &str) -> Option<Option<f64>> {
    let number = |text: &str| text.trim().replace(',', ".").parse::<f64>().ok();
    match fold(cell).as_str() {
        "" | "inconclusive" | "na" | "n/a" | "#n/a" | "null" | "nan" | "-" => Some(None),
        "pass" | "passed" | "met" | "true" | "yes" => Some(Some(1.0)),
        "fail" | "failed" | "not-met" | "not met" | "false" | "no" => Some(Some(0.0)),
        text => {
            let share = text.strip_suffix('%').map_or_else(|| number(text), |percent| Some(number(percent)? / 100.0));
            share.filter(|share| (0.0..=1.0).contains(share)).map(Some)
        }
    }
}
