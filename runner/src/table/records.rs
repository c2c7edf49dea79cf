//! JSON and JSONL: objects in a row, in a list, or in a list that an object wraps. Their keys are the columns.

use std::{collections::HashMap, fmt, path::Path};

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::{Value, value::RawValue};
use tianwen_proto::{Problem, Result};

use super::{COLUMNS, Row, Table, key, matches};
use crate::source::{Lines, list, mistake};

/// Values stay unparsed, which keeps both their spelling and their place.
type Fields<'a> = Vec<(String, &'a RawValue)>;

struct Document<'a> {
    path: &'a Path,
    text: &'a str,
    lines: Lines,
}

pub fn read(table: &mut Table, text: &str, wanted: &[&[&str]]) -> Result<()> {
    let path = table.path.clone();
    let document = Document { path: &path, text, lines: Lines::of(text) };
    let mut columns = HashMap::new();
    for record in document.records(wanted)? {
        let mut cells: Vec<Option<String>> = Vec::new();
        let (merged, own): (Fields, Fields) = document.fields(record)?.into_iter().partition(|(name, _)| name == "<<");
        let mut fields: Vec<_> = own.into_iter().map(|field| (field, true)).collect();
        // YAML's `<<` brings in defaults from another mapping.
        for (_, defaults) in merged {
            fields.extend(document.fields(defaults)?.into_iter().map(|field| (field, false)));
        }
        for ((name, value), is_own) in fields {
            let column = *columns.entry(key(&name)).or_insert_with(|| {
                table.header.push(name.clone());
                table.header.len() - 1
            });
            if column > COLUMNS {
                break;
            }
            cells.resize(cells.len().max(column + 1), None);
            if cells[column].is_none() {
                cells[column] = Some(document.cell(value)?);
            } else if is_own {
                let problem = document.mistake(value, format!("`{name}` is given twice in one row"));
                return Err(problem.hint("remove one, or start a new row before it"));
            }
        }
        let cells = cells.into_iter().map(Option::unwrap_or_default).collect();
        table.push(Row { line: document.line(record), cells })?;
    }
    table.rows.first().map_or(Ok(()), |first| table.require(first.line, wanted))
}

impl<'a> Document<'a> {
    fn records(&self, wanted: &[&[&str]]) -> Result<Vec<&'a RawValue>> {
        let mut records = Vec::new();
        for value in serde_json::Deserializer::from_str(self.text).into_iter::<&RawValue>() {
            let value = value.map_err(|error| {
                mistake(self.path, error.line(), format!("not valid JSON: {error}"))
                    .hint("look for a missing quote or comma there; JSON allows no comments and no final comma")
            })?;
            records.extend(elements(value).unwrap_or_else(|| vec![value]));
        }
        records.retain(|record| record.get() != "null");
        let fit = |record| {
            let names = self.fields(record).ok()?.into_iter().map(|(name, _)| name);
            Some(matches(&names.collect::<Vec<_>>(), wanted))
        };
        let [wrapper] = records[..] else { return Ok(records) };
        let lists = self.fields(wrapper)?.into_iter().filter_map(|(name, value)| {
            let rows = elements(value)?;
            Some((fit(rows.first()?)?, name, rows))
        });
        let mut lists: Vec<_> = lists.collect();
        let best = lists.iter().map(|(fit, ..)| *fit).max();
        lists.retain(|(fit, ..)| Some(*fit) == best);
        if best < fit(wrapper) {
            return Ok(records);
        }
        if lists.len() > 1 {
            let names = list(lists.iter().map(|(_, name, _)| name));
            return Err(self
                .mistake(wrapper, format!("the file has several tables: {names}"))
                .hint("join them into one"));
        }
        Ok(lists.pop().map_or(records, |(.., rows)| rows))
    }

    fn fields(&self, record: &'a RawValue) -> Result<Fields<'a>> {
        record.deserialize_map(FieldsVisitor).map_err(|_| {
            self.mistake(record, "this is not a row").hint("write each row as keys and values, one key for each column")
        })
    }

    fn cell(&self, value: &RawValue) -> Result<String> {
        let parse = || serde_json::from_str::<Value>(value.get()).map_err(|error| self.mistake(value, error));
        Ok(match value.get().as_bytes() {
            b"null" => String::new(),
            [b'"', ..] => crate::source::unix_lines(parse()?.as_str().unwrap_or_default().trim()),
            [b'[' | b'{', ..] => parse()?.to_string(),
            _ => value.get().to_owned(),
        })
    }

    fn line(&self, value: &RawValue) -> usize {
        self.lines.at(value.get().as_ptr().addr() - self.text.as_ptr().addr())
    }

    fn mistake(&self, value: &RawValue, message: impl fmt::Display) -> Problem {
        mistake(self.path, self.line(value), message)
    }
}

fn elements(value: &RawValue) -> Option<Vec<&RawValue>> {
    serde_json::from_str(value.get()).ok()
}

/// Unlike a map, it keeps a repeated key, which in YAML is usually a row that lost its dash.
struct FieldsVisitor;

impl<'a> Visitor<'a> for FieldsVisitor {
    type Value = Fields<'a>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
