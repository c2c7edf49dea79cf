//! `tianwen "TEXT"`: finds the command that stands for what is no command's name.

use std::{env, ffi::OsString, path::PathBuf};

use clap::{ArgMatches, FromArgMatches};
use tianwen_court::route::Route;
use tianwen_proto::{Context as _, Result};

use crate::{
    command_line,
    commands::court::regime,
    context::Context,
    conversation::{self, sentence},
    flags::Flags,
};

/// The program's arguments, with a command in place of `text`.
pub async fn rewrite(matches: &ArgMatches, text: &str, after: &ArgMatches) -> Result<Vec<OsString>> {
    let after: Vec<_> = after.get_many::<OsString>("").into_iter().flatten().cloned().collect();
    let mut before: Vec<_> = env::args_os().collect();
    before.truncate(before.len() - after.len() - 1);
    before.pop_if(|last| last == "--");
    let with = |words: &[&str], last: &[&str]| {
        let [words, last] = [words, last].map(|words| words.iter().map(OsString::from).collect::<Vec<_>>());
        [&before[..], &words, &after, &last].concat()
    };
    let request = with(&["ask"], &["--", text]);
    // Flags may follow the text. If a request takes no such flags, no model is asked either.
    let as_request = command_line().try_get_matches_from(&request).ok();
    let known = as_request.as_ref().unwrap_or(matches);
    let (here, flags) = (env::current_dir().or_input("the working folder")?, Flags::from_arg_matches(known));
    let context = Context::new(known.get_one::<PathBuf>("directory").cloned(), flags.unwrap_or_default(), None)?;

    let is_one_word = sentence::is_one_word(text);
    let route = if regime::library(&context)?.workflow_names().iter().any(|name| name == text) {
        Route::Command(vec!["workflow".to_owned(), text.to_owned()])
    } else if is_one_word && text.is_ascii() {
        Route::Request
    } else {
        let router = sentence::router(&context)?;
        match router.route(text) {
            Route::Unclear if as_request.is_some() && !is_one_word => {
                sentence::settle(&context, &router, &context.flags.choice(), &conversation::current(), text).await
            }
            route => route,
        }
    };
    env::set_current_dir(here).or_input("the working folder")?;
    match route {
        Route::Command(words) => {
            sentence::echo("tianwen ", &words);
            Ok(with(&words.iter().map(String::as_str).collect::<Vec<_>>(), &[]))
        }
        Route::Empty => Err(sentence::nothing_asked("tianwen ")),
        _ if is_one_word => Err(sentence::no_command(&command_line(), text, "tianwen ")),
        _ => Ok(request),
    }
}
