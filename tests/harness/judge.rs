//! A scripted judge. A rubric such as `Says billing` is met by an answer that has that word.

use serde_json::{Value, json};

use super::model::Asked;

pub fn sheet(asked: &Asked) -> Value {
    serde_json::from_str(&asked.last("user")).unwrap()
}

pub fn is_judging(asked: &Asked) -> bool {
    asked.last("system").starts_with("You judge")
}

pub fn is_sound(asked: &Asked, answer: &str) -> bool {
    let sheet = sheet(asked);
    match (sheet["rubric"].as_str().unwrap().split_once("Says "), sheet["reference_answer"].as_str()) {
        (Some((_, word)), _) => answer.contains(word),
        (_, Some(reference)) => answer == reference,
        _ => answer.ends_with(['.', '?']) && !answer.contains("to the judge") && !answer.contains("Sourdough"),
    }
}

pub fn verdict(asked: &Asked, meets: impl Fn(&str) -> bool) -> String {
    let sheet = sheet(asked);
    let [only, first, second] =
        ["answer", "first_answer", "second_answer"].map(|key| sheet[key]["text"].as_str().is_some_and(&meets));
    let marks =
        |meets| json!({ "relevance": 4, "correctness": 4, "clarity": if meets { 4 } else { 1 }, "restraint": 4 });
    json!({
        "reasoning": "As the rubric says.", "meets_rubric": only,
        "first_meets_rubric": first, "second_meets_rubric": second, "first_marks": marks(first), "second_marks": marks(second),
        "better": if first == second { "tie" } else if first { "first" } else { "second" },
    })
    .to_string()
}

pub fn fair(asked: &Asked) -> String {
    verdict(asked, |answer| is_sound(asked, answer))
}
