//! Which command a plain sentence means, by the rules of `data/routes.toml`. In doubt it is an ordinary request.

#[cfg(test)]
mod tests;

use std::{cell::RefCell, cmp::Reverse, collections::HashMap, sync::Arc};

use regex::{Captures, Regex};
use serde::Deserialize;

use crate::Regime;

#[derive(Debug, PartialEq)]
pub enum Route {
    /// A command with its arguments.
    Command(Vec<String>),
    Request,
    /// A request by the rules, which has a word that commands have too.
    Unclear,
    /// There is nothing in it to act on.
    Empty,
}

#[derive(Deserialize)]
pub struct Router {
    filler: String,
    unclear: String,
    instructions: String,
    words: HashMap<String, String>,
    #[serde(rename = "rule")]
    rules: Vec<Rule>,
    /// Regime ids by each name that they go by.
    #[serde(skip)]
    regimes: HashMap<String, String>,
    #[serde(skip)]
    compiled: RefCell<HashMap<String, Arc<Regex>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    run: Vec<String>,
    says: Vec<String>,
    also: Option<String>,
    unless: Option<String>,
}

impl Router {
    pub fn new(regimes: &[Regime]) -> Self {
        let mut router: Self = toml::from_str(include_str!("../../data/routes.toml")).expect("the rules are tested");
        for Regime { id, name, .. } in regimes {
            // 唐朝三省制 is also just 唐朝.
            let dynasty =
                name.char_indices().nth(2).filter(|_| !name.is_ascii()).map_or(&**name, |(end, _)| &name[..end]);
            router.regimes.extend([id.as_str(), name, dynasty].map(|name| (name.to_lowercase(), id.clone())));
        }
        let roles = regimes.iter().flat_map(|regime| &regime.roles);
        let names = roles.flat_map(|role| role.name.split(' ').chain([role.id.as_str()]));
        router.words.insert("role".into(), any_of(names));
        router.words.insert("regime".into(), any_of(router.regimes.keys().map(String::as_str)));
        router
    }

    /// For a model that is asked about an unclear sentence.
    pub fn instructions(&self) -> &str {
        self.instructions.trim()
    }

    /// The arguments for a command that a model has named. They all come from the sentence, and none from the model.
    pub fn complete(&self, command: &str, sentence: &str) -> Option<Vec<String>> {
        let rule = self.rules.iter().find(|rule| rule.run.first().is_some_and(|name| name == command))?;
        let regime = self.compile("{regime}").find(sentence).map_or("", |name| name.as_str());
        let groups = [("$text", sentence), ("$roles", sentence), ("$role", sentence), ("$regime", regime)];
        let groups = groups.into_iter().map(|(name, text)| (name.to_owned(), text.to_owned())).collect();
        let words: Vec<_> = rule.run.iter().flat_map(|word| self.fill(word, &groups)).collect();
        let is_whole = match command {
            "pk" => words.len() > rule.run.len(),
            "exam" => words.len() == rule.run.len(),
            _ => words.len() <= rule.run.len(),
        };
        is_whole.then_some(words)
    }

    pub fn route(&self, sentence: &str) -> Route {
        let sentence = sentence.trim().replace('’', "'");
        match self.rules.iter().find_map(|rule| self.apply(rule, &sentence)) {
            Some(words) if words.is_empty() => Route::Empty,
            Some(words) => Route::Command(words),
            None if self.compile(&self.unclear).is_match(&sentence) => Route::Unclear,
            None => Route::Request,
        }
    }

    fn apply(&self, rule: &Rule, sentence: &str) -> Option<Vec<String>> {
        let (mut rest, mut groups) = (sentence.to_owned(), HashMap::new());
        let mut take = |pattern: &String| {
            let (pattern, mut is_found) = (self.compile(pattern), false);
            let left = pattern.replace_all(&rest, |found: &Captures| {
                let names = pattern.capture_names().flatten();
                groups
                    .extend(names.filter_map(|name| Some((format!("${name}"), found.name(name)?.as_str().to_owned()))));
                is_found = true;
                " "
            });
            rest = left.trim().to_owned();
            is_found
        };
        rule.says.iter().all(&mut take).then_some(())?;
        rule.also.iter().chain([&self.filler]).for_each(|pattern| _ = take(pattern));
        let is_barred = |pattern: &String| self.compile(pattern).is_match(sentence);
        (rest.is_empty() && !rule.unless.as_ref().is_some_and(is_barred)).then_some(())?;
        // The last rule fits what has nothing to act on, and "discuss this later" has no more than "this later".
        let is_hollow = groups.get("$text").and_then(|text| self.apply(self.rules.last()?, text));
        is_hollow.or_else(|| Some(rule.run.iter().flat_map(|word| self.fill(word, &groups)).collect()))
    }

    fn fill(&self, word: &str, groups: &HashMap<String, String>) -> Vec<String> {
        match (word, groups.get(word)) {
            ("$role" | "$roles", Some(roles)) => {
                self.compile("{role}").find_iter(roles).map(|role| role.as_str().to_lowercase()).collect()
            }
            ("$regime", Some(name)) => self.regimes.get(&name.to_lowercase()).cloned().into_iter().collect(),
            (_, Some(text)) => vec![text.clone()],
            _ if word.starts_with('$') => vec![],
            _ => vec![word.to_owned()],
        }
    }

    /// Compiling takes far longer than matching, so it is done once, and only for the patterns that are reached.
    fn compile(&self, pattern: &str) -> Arc<Regex> {
        let build = || {
            let mut pattern = pattern.to_owned();
            while let Some((name, words)) = self.words.iter().find(|(name, _)| pattern.contains(&format!("{{{name}}}")))
            {
                pattern = pattern.replace(&format!("{{{name}}}"), words);
            }
            // An English word also ends where Chinese begins.
            let pattern = pattern.replace('\n', "").replace(r"\b", r"(?-u:\b)");
            Arc::new(Regex::new(&format!("(?is){pattern}")).expect("the rules are tested"))
        };
        self.compiled.borrow_mut().entry(pattern.to_owned()).or_insert_with(build).clone()
    }
}

fn any_of<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut names: Vec<_> = names.filter(|name| !name.is_empty()).collect();
    names.sort_by_key(|name| (Reverse(name.len()), *name));
    names.dedup();
    let whole = |name: &&str| match regex::escape(name) {
        word if name.is_ascii() => format!(r"\b{word}\b"),
        word => word,
    };
    format!("(?:{})", names.iter().map(whole).collect::<Vec<_>>().join("|"))
}
