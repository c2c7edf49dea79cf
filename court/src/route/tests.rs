//! The rules of `data/routes.toml`, on the sentences of `sentences.txt`.

use std::path::Path;

use crate::{
    Library,
    route::{Route, Router},
};
use tianwen_proto::Home;

fn router() -> Router {
    let nowhere = Path::new("/nonexistent");
    Router::new(&Library::new(&Home::at(nowhere).unwrap(), nowhere).regimes().unwrap())
}

#[test]
fn each_sentence_goes_where_it_should() {
    let router = router();
    let astray = |line: &str| {
        let (sentence, wanted) = line.split_once(" => ").unwrap_or((line, ""));
        let got = match router.route(sentence) {
            Route::Command(words) => words.join("|"),
            Route::Empty => "?".to_owned(),
            Route::Request | Route::Unclear => String::new(),
        };
        (got != wanted).then(|| format!("{line}, but got `{got}`"))
    };
    let lines = include_str!("sentences.txt").lines().filter(|line| !line.starts_with('#'));
    assert_eq!(lines.filter_map(astray).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_command_that_a_model_names_gets_its_arguments_from_the_sentence_or_is_not_run() {
    let (router, sentence) = (router(), "is hubu or 兵部 quicker at this");
    assert_eq!(router.complete("pk", sentence).unwrap(), ["pk", "hubu", "兵部", sentence]);
    for command in ["exam", "rank", "erase", "request"] {
        assert_eq!(router.complete(command, sentence), None, "{command}");
    }
    assert_eq!(router.complete("pk", "is hubu quick"), None);
}
