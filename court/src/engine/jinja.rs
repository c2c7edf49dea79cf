//! The expressions and templates of workflow files, and the filters that they have beyond Jinja's own.

use std::{collections::BTreeMap, sync::Arc};

use include_dir::{Dir, include_dir};
use minijinja::{Environment, UndefinedBehavior, syntax::SyntaxConfig, value::Serde};
use regex::Regex;
use serde_json::{Value, json};
use tianwen_proto::{
    Context, Result,
    text::{excerpt, squeeze},
};

use super::{Sitting, Vars, folder, plan};
use crate::{Regime, decide, file::in_words};

/// Templates that any workflow can include.
static PARTS: Dir = include_dir!("$CARGO_MANIFEST_DIR/data/parts");

type Json = Serde<Value>;

fn out(value: impl serde::Serialize) -> minijinja::Value {
    Serde(value).into()
}

/// With what needs no regime.
pub fn plain() -> Environment<'static> {
    let mut jinja = Environment::new();
    jinja.set_undefined_behavior(UndefinedBehavior::Chainable);
    jinja.set_auto_escape_callback(|_| minijinja::AutoEscape::None);
    if let Ok(syntax) = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build() {
        jinja.set_syntax(syntax);
    }
    jinja.set_loader(|name| Ok(PARTS.get_file(name).and_then(|file| file.contents_utf8()).map(str::to_owned)));
    jinja.add_filter("quote", |text: String| format!("'{}'", text.replace('\'', r"'\''")));
    jinja.add_filter("slug", |text: String| folder::slug(&text));
    jinja.add_filter("markdown", |text: String| markdown(&text));
    jinja.add_filter("as_issue", |Serde(issue): Json| out(decide::completed(issue)));
    jinja.add_filter("pairs", |Serde(items): Serde<Vec<Value>>| out(pairs(&items)));
    jinja.add_filter("victor", |Serde(readings): Serde<Vec<Value>>| out(victor(&readings)));
    jinja.add_filter("by_id", |Serde(items): Serde<Vec<Value>>| {
        out(items.into_iter().map(|item| (in_words(&item["id"]), item["output"].clone())).collect::<Value>())
    });
    jinja
}

pub fn environment(regime: &Regime) -> Environment<'static> {
    let (mut jinja, regime) = (plain(), Arc::new(regime.clone()));
    let roster = regime.roles.iter().map(|role| {
        json!({ "id": role.id, "name": role.name, "layer": role.layer, "grants": role.grants, "domains": role.domains })
    });
    jinja.add_global("roles", out(roster.collect::<Vec<_>>()));
    jinja.add_global("domains", out(regime.roles.iter().flat_map(|role| &role.domains).collect::<Vec<_>>()));
    let of = regime.clone();
    jinja.add_filter("blind", move |Serde(entry): Json| out(blind(&of, &entry)));
    let of = regime.clone();
    jinja.add_function("callees", move |caller: String| out(plan::callees(&of, &caller)));
    jinja.add_filter("as_plan", move |Serde(steps): Json, caller: String, Serde(domains): Json, request: String| {
        out(plan::checked(&regime, &caller, &steps, &domains, &request))
    });
    jinja
}

/// Finds mistakes of syntax.
pub fn check<'a>(
    mut expressions: impl Iterator<Item = &'a String>,
    mut templates: impl Iterator<Item = &'a str>,
) -> Result<(), String> {
    let jinja = Environment::empty();
    let mistake = |source: &str, error: minijinja::Error| format!("`{}`: {error}", excerpt(source, 60));
    expressions
        .try_for_each(|source| jinja.compile_expression(source).map(drop).map_err(|error| mistake(source, error)))?;
    templates.try_for_each(|source| jinja.template_from_str(source).map(drop).map_err(|error| mistake(source, error)))
}

/// One line that stays text in Markdown: it opens no heading, list, tag, link or image.
fn markdown(text: &str) -> String {
    let mut line = String::new();
    for (index, letter) in squeeze(text).chars().enumerate() {
        if r"\`*[]<".contains(letter) || index == 0 && "#>-+=~|".contains(letter) {
            line.push('\\');
        }
        line.extend(Some(letter).filter(|letter| !letter.is_control()));
    }
    line
}

/// An answer and its changes without the name of any role, since a role's voice may give it away.
fn blind(regime: &Regime, entry: &Value) -> Value {
    let names = regime.roles.iter().flat_map(|role| role.name.split(' ').chain([role.id.as_str()]));
    let names: Vec<_> =
        names
            .map(|name| {
                if name.is_ascii() { format!(r"(?-u:\b){}(?-u:\b)", regex::escape(name)) } else { regex::escape(name) }
            })
            .collect();
    let hidden = |text: &Value| match Regex::new(&format!("(?i){}", names.join("|"))) {
        Ok(name) => name.replace_all(text.as_str().unwrap_or_default(), "…").into_owned(),
        Err(_) => in_words(text),
    };
    json!({ "text": hidden(&entry["text"]), "changes": hidden(&entry["changes"]) })
}

/// Each two, in both orders.
fn pairs(items: &[Value]) -> Vec<Value> {
    let all = items.iter().flat_map(|first| items.iter().map(move |second| (first, second)));
    let distinct = all.filter(|(first, second)| first["id"] != second["id"]).enumerate();
    distinct.map(|(id, (first, second))| json!({ "id": id, "first": first, "second": second })).collect()
}

/// Whoever alone has beaten the most others. One beats another only by being preferred in both orders.
fn victor(readings: &[Value]) -> Option<&str> {
    let preferences: Vec<_> = readings
        .iter()
        .filter_map(|reading| {
            let (first, second) = (reading["first"]["id"].as_str()?, reading["second"]["id"].as_str()?);
            match reading["output"]["better"].as_str()? {
                "first" => Some((first, second)),
                "second" => Some((second, first)),
                _ => None,
            }
        })
        .collect();
    let mut wins = BTreeMap::<&str, u32>::new();
    for (index, preference) in preferences.iter().enumerate() {
        *wins.entry(preference.0).or_default() += u32::from(preferences[..index].contains(preference));
    }
    let most = *wins.values().max().filter(|most| **most > 0)?;
    let mut best = wins.into_iter().filter(|(_, wins)| *wins == most).map(|(id, _)| id);
    best.next().filter(|_| best.next().is_none())
}

impl Sitting<'_> {
    /// Only the variables that are `wanted` are converted, since a step's results can be long.
    fn context(&self, vars: &Vars, wanted: impl Fn(&str) -> bool) -> minijinja::Value {
        let rulings = wanted("rulings").then(|| ("rulings", out(&*self.rulings.borrow())));
        let vars = vars.iter().filter(|(name, _)| wanted(name)).map(|(name, value)| (name.as_str(), out(value)));
        minijinja::Value::from_pairs(vars.chain(rulings))
    }

    fn eval(&self, expression: &str, vars: &Vars) -> Result<minijinja::Value> {
        let value = self.jinja.compile_expression_owned(expression.to_owned()).and_then(|compiled| {
            let used = compiled.undeclared_variables(false);
            compiled.eval(self.context(vars, |name| used.contains(name)))
        });
        value.or_input(format_args!("`{}`", excerpt(expression, 60)))
    }

    pub(super) fn evaluate(&self, expression: &str, vars: &Vars) -> Result<Value> {
        serde_json::to_value(self.eval(expression, vars)?).or_input(format_args!("`{}`", excerpt(expression, 60)))
    }

    pub(super) fn evaluate_if(&self, expression: Option<&String>, vars: &Vars) -> Result<Value> {
        expression.map_or(Ok(Value::Null), |expression| self.evaluate(expression, vars))
    }

    pub(super) fn evaluate_all(&self, expressions: &BTreeMap<String, String>, vars: &Vars) -> Result<Vars> {
        expressions.iter().map(|(name, expression)| Ok((name.clone(), self.evaluate(expression, vars)?))).collect()
    }

    /// No condition always holds.
    pub(super) fn holds(&self, condition: Option<&String>, vars: &Vars) -> Result<bool> {
        condition.map_or(Ok(true), |condition| Ok(self.eval(condition, vars)?.is_true()))
    }

    pub(super) fn render(&self, template: &str, vars: &Vars) -> Result<String> {
        if !template.contains('{') {
            return Ok(template.to_owned());
        }
        // An included part may use any variable.
        let has_parts = template.contains("{%");
        let text = self.jinja.render_str(template, self.context(vars, |name| has_parts || template.contains(name)));
        Ok(text.or_input(format_args!("`{}`", excerpt(template, 60)))?.trim().to_owned())
    }
}
