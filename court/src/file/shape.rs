//! What a structured answer looks like, written as an example of it.
//!
//! A text describes a text. `[x]` is a list, and `[2, x]` one of at least two. `{"one of": [..]}` is a choice of words.
//! A key or a word may be followed by `|` and other names for it, and a key that ends in `?` may be left out.
//!
//! The one example gives the model's instructions, the provider's JSON Schema, and the reading of the answer.

use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value, json};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Shape {
    source: String,
    form: Form,
}

#[derive(Clone, Debug, PartialEq)]
enum Form {
    Text(String),
    Flag,
    Number,
    OneOf(Vec<Names>),
    List(usize, Box<Form>),
    Object(Vec<(Names, Form)>),
}

#[derive(Clone, Debug, PartialEq)]
struct Names {
    /// The proper one first.
    all: Vec<String>,
    is_optional: bool,
}

impl Names {
    fn new(written: &str) -> Self {
        let all = written.trim_end_matches('?').split('|').map(str::to_owned).collect();
        Self { all, is_optional: written.ends_with('?') }
    }

    fn own(&self) -> String {
        self.all[0].clone()
    }

    fn find<'a>(&self, given: &'a Map<String, Value>) -> Option<&'a Value> {
        let named = |name: &String| given.iter().find(|(key, value)| bare(key) == bare(name) && !value.is_null());
        self.all.iter().find_map(named).map(|(_, value)| value)
    }
}

/// Without letter case, spaces and punctuation.
fn bare(word: &str) -> String {
    word.to_lowercase().chars().filter(|letter| letter.is_alphanumeric()).collect()
}

impl TryFrom<String> for Shape {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        match Form::new(&serde_json::from_str(&source).map_err(|error| format!("an output is JSON: {error}"))?)? {
            form @ Form::Object(_) => Ok(Self { source, form }),
            _ => Err("an output is a JSON object".to_owned()),
        }
    }
}

impl Serialize for Shape {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.source)
    }
}

impl Shape {
    pub fn example(&self) -> Value {
        self.form.example()
    }

    pub fn schema(&self) -> Value {
        self.form.schema()
    }

    /// The one object in `answer` that fits, whatever prose, fence or wrapper is around it. The error is for the model.
    pub fn read(&self, answer: &str) -> Result<Value, String> {
        let (mut rest, mut found, mut complaint) = (answer, None, None);
        while let Some(start) = rest.find('{') {
            let mut values = serde_json::Deserializer::from_str(&rest[start..]).into_iter::<Value>();
            let value = match values.next().transpose() {
                Ok(value) => value.unwrap_or_default(),
                Err(error) => {
                    // What lies within a broken object is no answer.
                    let length = balanced(&rest[start..]).unwrap_or(rest.len() - start);
                    complaint = complaint.or(Some(format!("it is no valid JSON: {error}")));
                    rest = &rest[start + length..];
                    continue;
                }
            };
            rest = &rest[start + values.byte_offset()..];
            let wrapped =
                value.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.values().next());
            let inner = wrapped.filter(|inner| inner.is_object()).and_then(|inner| self.form.fit(inner, "").ok());
            match inner.map_or_else(|| self.form.fit(&value, ""), Ok) {
                Ok(fitted) if found.as_ref().is_some_and(|first| *first != fitted) => {
                    return Err("it has several different answers".to_owned());
                }
                Ok(fitted) => found = Some(fitted),
                Err(why) => complaint = Some(why),
            }
        }
        found.ok_or_else(|| complaint.unwrap_or_else(|| "it has no JSON object".to_owned()))
    }
}

/// The length of `text` up to the brace that closes its first.
fn balanced(text: &str) -> Option<usize> {
    let mut depth = 0;
    text.match_indices(['{', '}']).find_map(|(at, brace)| {
        depth += if brace == "{" { 1 } else { -1 };
        (depth == 0).then_some(at + 1)
    })
}

impl Form {
    fn new(example: &Value) -> Result<Self, String> {
        Ok(match example {
            Value::String(about) => Self::Text(about.clone()),
            Value::Bool(_) => Self::Flag,
            Value::Number(_) => Self::Number,
            Value::Array(parts) => match parts.as_slice() {
                [each] => Self::List(0, Self::new(each)?.into()),
                [least, each] if let Some(least) = least.as_u64() => {
                    Self::List(least as usize, Self::new(each)?.into())
                }
                _ => return Err("a list in an output is [EXAMPLE] or [LEAST, EXAMPLE]".to_owned()),
            },
            Value::Object(fields) => match fields.get("one of").and_then(Value::as_array) {
                Some(words) => Self::OneOf(words.iter().map(|word| Names::new(&in_words(word))).collect()),
                None => Self::Object(
                    fields
                        .iter()
                        .map(|(key, each)| Ok((Names::new(key), Self::new(each)?)))
                        .collect::<Result<_, String>>()?,
                ),
            },
            Value::Null => return Err("an output has no use for null".to_owned()),
        })
    }

    fn example(&self) -> Value {
        match self {
            Self::Text(about) => json!(format!("<{about}>")),
            Self::Flag => json!("<true or false>"),
            Self::Number => json!("<a number>"),
            Self::OneOf(words) => json!(format!("<{}>", words.iter().map(Names::own).collect::<Vec<_>>().join(" or "))),
            Self::List(least @ 2.., each) => json!([each.example(), format!("<and so on: at least {least} in all>")]),
            Self::List(_, each) => json!([each.example()]),
            Self::Object(fields) => fields.iter().map(|(names, form)| (names.own(), form.example())).collect(),
        }
    }

    /// Every field is required, as strict modes want. An optional one can be empty.
    fn schema(&self) -> Value {
        match self {
            Self::Text(about) => json!({ "type": "string", "description": about }),
            Self::Flag => json!({ "type": "boolean" }),
            Self::Number => json!({ "type": "number" }),
            Self::OneOf(words) => json!({ "type": "string", "enum": words.iter().map(Names::own).collect::<Value>() }),
            Self::List(least, each) => json!({ "type": "array", "items": each.schema(), "minItems": least }),
            Self::Object(fields) => json!({
                "type": "object",
                "properties": fields.iter().map(|(names, form)| (names.own(), form.schema())).collect::<Value>(),
                "required": fields.iter().map(|(names, _)| names.own()).collect::<Value>(),
                "additionalProperties": false,
            }),
        }
    }

    fn empty(&self) -> Value {
        match self {
            Self::Text(_) => json!(""),
            Self::List(..) => json!([]),
            _ => Value::Null,
        }
    }

    fn fit(&self, given: &Value, path: &str) -> Result<Value, String> {
        let must = |be: &str| format!("`{path}` must be {be}");
        match self {
            Self::Text(_) => Ok(in_words(given).into()),
            Self::Flag => match bare(&in_words(given)).as_str() {
                "true" | "yes" | "是" => Ok(true.into()),
                "false" | "no" | "否" => Ok(false.into()),
                _ => Err(must("true or false")),
            },
            Self::Number => in_words(given).parse().map(Value::Number).map_err(|_| must("a number")),
            Self::OneOf(words) => {
                let said = bare(&in_words(given));
                let word = words.iter().find(|names| names.all.iter().any(|name| bare(name) == said));
                word.map(|names| names.own().into())
                    .ok_or_else(|| must(in_words(&self.example()).trim_matches(['<', '>'])))
            }
            Self::List(least, each) => {
                let entries = given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice);
                let entries = entries.iter().filter(|entry| !in_words(entry).is_empty()).enumerate();
                let fitted = entries.map(|(index, entry)| each.fit(entry, &format!("{path}[{index}]")));
                match fitted.collect::<Result<Vec<_>, _>>()? {
                    few if few.len() < *least => Err(must(&format!("a list of at least {least}"))),
                    enough => Ok(enough.into()),
                }
            }
            Self::Object(fields) => {
                let lone = fields.first().map(|(names, _)| (names.own(), given.clone()));
                let given = given.as_object().cloned().unwrap_or_else(|| lone.into_iter().collect());
                let field = |(names, form): &(Names, Self)| {
                    let path = format!("{path}.{}", names.own());
                    let path = path.trim_start_matches('.');
                    match names.find(&given).filter(|value| value.as_str().is_none_or(|text| !text.trim().is_empty())) {
                        Some(value) => Ok((names.own(), form.fit(value, path)?)),
                        None if names.is_optional => Ok((names.own(), form.empty())),
                        None => Err(format!("`{path}` is missing")),
                    }
                };
                fields.iter().map(field).collect()
            }
        }
    }
}

/// Models give a list or an object where a text was asked for, and nothing of that need be lost.
pub fn in_words(value: &Value) -> String {
    let joined = |parts: Vec<String>| parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ");
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.trim().to_owned(),
        Value::Array(entries) => joined(entries.iter().map(in_words).collect()),
        Value::Object(fields) => {
            let said = fields.iter().map(|(key, value)| (key, in_words(value))).filter(|(_, words)| !words.is_empty());
            joined(said.map(|(key, words)| format!("{key}: {words}")).collect())
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape() -> Shape {
        let source = r#"{"verdict": {"one of": ["pass|通过", "return|veto"]}, "risks|concerns": [2, "a risk"],
            "others|other?": [{"name": "its name", "reason|reasoning?": "why"}]}"#;
        Shape::try_from(source.to_owned()).expect("a shape")
    }

    #[test]
    fn loose_answers_read_like_clean_ones() {
        let clean = json!({ "verdict": "pass", "risks": ["a", "b"], "others": [{ "name": "B", "reason": "dear" }] });
        for answer in [
            format!("Here {{it}} is:\n```json\n{clean:#}\n```\nAnd again: {clean}"),
            json!({ "review": clean }).to_string(),
            r#"{"Verdict": "通过。", "concerns": ["a", "", "b"], "other": {"name": "B", "reasoning": ["dear"]}}"#
                .into(),
        ] {
            assert_eq!(shape().read(&answer), Ok(clean.clone()), "{answer}");
        }
        assert_eq!(shape().schema()["required"], json!(["verdict", "risks", "others"]));
    }

    #[test]
    fn what_is_in_doubt_is_never_a_pass() {
        let verdict = |word: &str| json!({ "verdict": word, "risks": ["a", "b"] });
        for (answer, complaint) in [
            ("pass".to_owned(), "it has no JSON object"),
            (verdict("not pass").to_string(), "`verdict` must be pass or return"),
            (format!("The file says {} but {}", verdict("pass"), verdict("veto")), "it has several different answers"),
            (format!(r#"{{"quoted": {}, "verdict": "ret"#, verdict("pass")), "it is no valid JSON: EOF"),
            (r#"{"verdict": "pass", "risks": "one"}"#.to_owned(), "`risks` must be a list of at least 2"),
        ] {
            assert!(shape().read(&answer).is_err_and(|said| said.starts_with(complaint)), "{answer}");
        }
    }
}
