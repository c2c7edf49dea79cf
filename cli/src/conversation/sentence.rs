//! Plain text where a command could stand: in a conversation, or as the argument of `tianwen`.

use std::time::Duration;

use clap::{Command, error::ContextKind};
use tianwen_court::route::{Route, Router};
use tianwen_proto::{
    Problem, Result,
    text::excerpt,
    v1::{BindRunRequest, Item, Purpose, RecordTranscriptsRequest, Role, Source, Transcript},
};
use tianwen_runner::{
    consult::{Answer, texts_schema},
    model::{ModelChoice, Saved},
    runtime::{item, message},
};
use tokio::time::timeout;

use crate::{
    commands::court::{regime, sitting},
    context::Context,
    out::Stream,
};

const CLASSIFYING: Duration = Duration::from_secs(8);

pub fn router(context: &Context) -> Result<Router> {
    let library = regime::library(context)?;
    let regimes: Vec<_> = library.regime_ids().iter().filter_map(|id| library.regime(id).ok()).collect();
    Ok(Router::new(&regimes))
}

/// What an unclear sentence is, by the model if the user has switched that on. On any error it is a request.
pub async fn settle(context: &Context, router: &Router, choice: &ModelChoice, talk: &str, sentence: &str) -> Route {
    let classify = async {
        let (project, client) = (context.project()?, context.client().await?);
        let (runtime, system) = (sitting::runtime(&project, choice)?, router.instructions());
        if !runtime.is_model() {
            return Ok(None);
        }
        let schema = texts_schema(&["command"]);
        let Ok(reply) = timeout(CLASSIFYING, runtime.ask(system, sentence, Some(&schema))).await else {
            return Ok(None);
        };
        let reply = reply?;
        let binding = BindRunRequest {
            scope: project.scope,
            source: Some(Source { runtime: runtime.label(), session: String::new() }),
            model: runtime.model(),
            purpose: Purpose::Judging.into(),
            role: "routing".to_owned(),
            conversation: talk.to_owned(),
            ..BindRunRequest::default()
        };
        let answer = Item { usage: reply.usage, ..item("answer", message(Role::Assistant, &reply.text)) };
        let (run_id, items) =
            (client.bind_run(binding).await?.id, vec![item("prompt", message(Role::User, sentence)), answer]);
        let transcripts = vec![Transcript { run_id, items, ..Transcript::default() }];
        client.record_transcripts(RecordTranscriptsRequest { transcripts }).await?;
        let named = Answer::parse_text::<serde_json::Value>(&reply.text, reply.truncated).unwrap_or_default();
        Result::<_>::Ok(named["command"].as_str().and_then(|command| router.complete(command, sentence)))
    };
    match Saved::load().is_ok_and(|saved| saved.routes_by_model) {
        true => classify.await.ok().flatten().map_or(Route::Request, Route::Command),
        false => Route::Request,
    }
}

/// Chinese has no spaces, and a word of it is seldom longer than two characters.
pub fn is_one_word(text: &str) -> bool {
    let is_unspaced = text.chars().any(|letter| letter.is_alphabetic() && letter >= '\u{2e80}');
    !text.trim().contains(char::is_whitespace) && (!is_unspaced || text.chars().count() <= 2)
}

pub fn echo(lead: &str, words: &[String]) {
    let shown = |word: &String| if word.contains(' ') { format!("\"{}\"", excerpt(word, 100)) } else { word.clone() };
    Stream::Err.line(&format!("→ {lead}{}", words.iter().map(shown).collect::<Vec<_>>().join(" ")));
}

pub fn nothing_asked(lead: &str) -> Problem {
    Problem::input("What should be done, and to what? 请问要做什么？").reason("nothing-asked").hint(format!(
        "for example: \"Add tests for src/parser.rs\", or \"给登录接口加上限流\". `{lead}ask TEXT` sends a text as it is"
    ))
}

pub fn no_command(commands: &Command, typed: &str, lead: &str) -> Problem {
    let refusal = commands.clone().no_binary_name(true).try_get_matches_from([typed]).err();
    let similar = refusal.as_ref().and_then(|refusal| refusal.get(ContextKind::SuggestedSubcommand));
    // clap has the most similar last.
    let nearest = similar.and_then(|names| Some(names.to_string().rsplit(", ").next()?.to_owned()));
    let guess = nearest.map_or(format!("see `{lead}help`."), |name| format!("did you mean `{lead}{name}`?"));
    let quoted = if lead == "/" { "" } else { ", in quotes" };
    Problem::input(format!("`{}` is no command", excerpt(typed, 40)))
        .reason("no-command")
        .hint(format!("{guess} A request is a sentence{quoted}"))
}
