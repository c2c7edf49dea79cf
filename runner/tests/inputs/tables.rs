//! Tables as people and spreadsheets save them.

use proptest::prelude::*;
use serde_json::json;
use tianwen_proto::Result;
use tianwen_runner::table::Table;

use crate::{Folder, refused, seeded};

fn table(name: &str, content: impl AsRef<[u8]>) -> Result<Table> {
    Table::read(Folder::with(&[]).write(name, content), &[&["input"], &["expected", "target"]])
}

fn pairs(name: &str, content: impl AsRef<[u8]>) -> Vec<[String; 2]> {
    let table = table(name, content).unwrap();
    let columns = [&["input"][..], &["expected", "target"]].map(|names| table.column(names).unwrap());
    table.rows.iter().map(|row| columns.map(|column| row.cells[column].clone())).collect()
}

#[test]
fn every_spelling_reads_like_the_clean_file() {
    let clean = [["Café, s'il vous plaît", "007"], ["NA", "1.50"]];
    let csv = "input,expected\n\"Café, s'il vous plaît\",007\nNA,1.50\n";
    for (name, text) in [
        ("t.csv", csv),
        (
            "t.CSV",
            "\u{feff}sep=;\r\nOur \"input; March\r\n;\r\n Input ;EXPECTED;\r\nCafé, s'il vous plaît;007;\r\n;;\r\nNA;1.50",
        ),
        ("t.csv", "expected, input\r007, \"Café, s'il vous plaît\" \r# to do\rexpected, input\r1.50, NA\r"),
        ("t.txt", "input\tnotes\ttarget\nCafé, s'il vous plaît\t\t007\nNA\t\"a\nb\"\t1.50\n"),
        ("t.csv", &format!("```csv\n{csv}```\n")),
        (
            "t.json",
            r#"{"tags": ["a"], "rows": [{"input": "Café, s'il vous plaît", "target": "007"}, {"target": 1.50, "Input": "NA"}]}"#,
        ),
        (
            "t.jsonl",
            "{\"input\": \"Caf\\u00e9, s'il vous plaît\", \"expected\": \"007\"}\n\n{\"input\": \"NA\", \"expected\": 1.50}",
        ),
        (
            "t.yaml",
            "tests:\n- input: >\n    Café, s'il\n    vous plaît\n  expected: 007\n- {input: NA, expected: 1.50}\n",
        ),
        (
            "t.yml",
            "&a\ninput: Café, s'il vous plaît\nexpected: 007\n---\n- &b {}\n- {<<: {input: NA, expected: x}, expected: 1.50}\n",
        ),
    ] {
        assert_eq!(pairs(name, text), clean, "{text}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{csv}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(pairs("t.csv", utf16), clean);
    assert_eq!(pairs("t.csv", encoding_rs::WINDOWS_1252.encode(csv).0), clean);
}

#[test]
fn scalars_keep_their_spelling() {
    for scalar in ["no", "True", "true", "0x1F", "1e3", "12345678901234567890123", "2024-01-02", "1_000", "-0"] {
        assert_eq!(pairs("t.yaml", format!("- input: &x {scalar}\n  expected: *x")), [[scalar, scalar]]);
    }
    assert_eq!(pairs("t.yaml", "- input: a\n  expected: {n: [1, x]}"), [["a", r#"{"n":[1,"x"]}"#]]);
    assert_eq!(pairs("t.csv", "input,expected\n\"Soon\" is vague,5\" nail"), [["\"Soon\" is vague", "5\" nail"]]);
}

#[test]
fn rows_know_their_lines() {
    let lines = |name, text| table(name, text).unwrap().rows.iter().map(|row| row.line).collect::<Vec<_>>();
    assert_eq!(lines("t.csv", "Title\r\n\r\ninput,expected\r\n\"a\r\nb\",1\r\n\r\n\r\nc,2"), [4, 8]);
    assert_eq!(lines("t.json", "[\n{\"input\": 1,\n\"expected\": 2},\n\n{\"input\": 3}]"), [2, 5]);
    assert_eq!(lines("t.yaml", "# c\n- input: |\n    a\n    b\n  expected: 1\n\n- input: c\n"), [2, 7]);
}

#[test]
fn mistakes_name_their_line() {
    for (name, text, words) in [
        ("t.csv", "input,expected\na,1\nHello, you,2\n", ["t.csv:3:", "3 cells"]),
        ("t.csv", "input,expected\na,1\n\"b,2\nc,3\n", ["t.csv:3:", "quote"]),
        ("t.csv", "input,expected\n\"a,1\nb,2\n\"c\",3\n", ["t.csv:2:", "quote"]),
        ("t.csv", "Title\ninput,result\na,1\n", ["t.csv:2:", "found: input, result"]),
        ("t.csv", "input,expected,Expected\na,1,2\n", ["t.csv:1:", "two columns"]),
        ("t.csv", "input,expected\n", ["t.csv:1:", "no rows"]),
        ("t.xlsx", "PK", ["t.xlsx", "not a text file"]),
        ("t.jsonl", "{\"input\": 1}\n{\"input\" 2}\n", ["t.jsonl:2:", "JSON"]),
        ("t.json", "[{\"input\": 1},\n2]", ["t.json:2:", "not a row"]),
        ("t.json", r#"{"a": [{"input": 1}], "b": [{"input": 2}]}"#, ["t.json:1:", "several tables: a, b"]),
        ("t.yaml", "- input: a\n  expected: b\n  input: c\n", ["t.yaml:3:", "twice"]),
        ("t.yaml", "- input: a\n  expected: b: c\n", ["t.yaml:2:", "YAML"]),
    ] {
        refused(table(name, text), &words);
    }
}

#[test]
fn what_would_explode_is_refused() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let aliases = format!("a0: &a0 {}\n{}", "x".repeat(9_999), (1..12).map(level).collect::<String>());
    assert!(table("t.yaml", aliases).unwrap_err().message.contains("too much"));
    let deep = format!(r#"{{"expected": 1, "input": {}{}}}"#, "[".repeat(20_000), "]".repeat(20_000));
    assert!(table("t.json", &deep).is_err() && table("t.yaml", &deep).is_err());
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn any_cells_survive_every_format(rows in prop::collection::vec(["[é0\"',;|:{-][a1 \n\t\",;#\\\\天]{0,8}[z\"😀]"; 2], 1..5)) {
        for separator in *b",;\t" {
            let mut csv = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
            csv.write_record(["input", "expected"]).unwrap();
            rows.iter().for_each(|row| csv.write_record(row).unwrap());
            prop_assert_eq!(&pairs("t.csv", csv.into_inner().unwrap()), &rows);
        }
        let json: Vec<_> = rows.iter().map(|[input, expected]| json!({"input": input, "expected": expected})).collect();
        for name in ["t.json", "t.yaml"] {
            prop_assert_eq!(&pairs(name, format!("{:#}", json!(json))), &rows);
        }
    }

    #[test]
    fn noise_is_read_or_refused_with_its_file(noise in "(input|expected|[\\[\\]{}\",:\n &*é-]|- |: |<<){0,24}") {
        for (name, start) in [("t.csv", "input,expected\n"), ("t.json", ""), ("t.yaml", "")] {
            match table(name, format!("{start}{noise}")) {
                Ok(table) => prop_assert!(table.rows.iter().all(|row| row.cells.len() == table.header.len())),
                Err(problem) => prop_assert!(problem.message.contains(name)),
            }
        }
    }
}
