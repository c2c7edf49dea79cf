//! From a line that starts with `/` to the arguments of a command.

use std::sync::LazyLock;

use clap::Command;
use regex::Regex;

/// A quote counts only at the start of a word, so that `what's` and `#5` need no care.
static WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?s)"(.*?)"(?:\s|$)|'(.*?)'(?:\s|$)|“(.*?)”|(\S+)"#).expect("valid"));

/// None for a line such as `/usr/bin/env is missing`.
pub fn words(line: &str) -> Option<Vec<String>> {
    let found = WORD.captures_iter(line.strip_prefix(['/', '／'])?);
    let words: Vec<_> = found.filter_map(|word| Some(word.iter().skip(1).flatten().next()?.as_str().into())).collect();
    Some(words).filter(|words: &Vec<String>| words.first().is_none_or(|first| !first.contains('/')))
}

/// Joins the words of a text that was typed without quotes, if the command takes them only so.
pub fn mend(root: &Command, words: Vec<String>) -> Vec<String> {
    let fits = |words: &Vec<String>| root.clone().no_binary_name(true).try_get_matches_from(words).is_ok();
    let is_inner =
        |word: &String| root.find_subcommand(&words[0]).is_some_and(|top| top.find_subcommand(word).is_some());
    let joined = |from: usize| {
        let to = (from..words.len()).find(|at| words[*at].starts_with("--")).unwrap_or(words.len());
        (to > from + 1).then(|| [&words[..from], &[words[from..to].join(" ")], &words[to..]].concat())
    };
    if fits(&words) {
        return words;
    }
    // A text starts within the first few arguments, and after as many others as the command takes.
    let starts = 1 + usize::from(words.get(1).is_some_and(is_inner))..words.len().min(8);
    starts.rev().filter_map(joined).find(fits).unwrap_or(words)
}
