//! An entry's shorter forms, made without a model.

use tianwen_proto::{text::excerpt, v1::Tier};

const ABSTRACT_CHARS: usize = 200;
const OVERVIEW_CHARS: usize = 4_000;
/// A text of this length is its own overview, and a longer one keeps this much of its first paragraph.
const OPENING_CHARS: usize = 600;

pub fn at(tier: Tier, text: &str) -> String {
    match tier {
        Tier::Unspecified | Tier::L0 => excerpt(text, ABSTRACT_CHARS),
        Tier::L1 if text.chars().nth(OPENING_CHARS).is_some() => overview(text),
        Tier::L1 | Tier::L2 => text.to_owned(),
    }
}

/// The first paragraph, and the first sentence of each later one outside blocks of code, in a tenth of the room.
fn overview(text: &str) -> String {
    let prose = text.split("```").step_by(2).flat_map(|prose| prose.split("\n\n"));
    let mut paragraphs = prose.map(str::trim).filter(|paragraph| !paragraph.is_empty());
    let mut overview = excerpt(paragraphs.next().unwrap_or(text), OPENING_CHARS);
    let mut room = (text.chars().count() / 10).clamp(OPENING_CHARS, OVERVIEW_CHARS) - overview.chars().count();
    for line in paragraphs.map(|paragraph| excerpt(first_sentence(paragraph), ABSTRACT_CHARS)) {
        let Some(left) = room.checked_sub(line.chars().count() + 1) else { break };
        (overview, room) = (overview + "\n" + &line, left);
    }
    overview
}

fn first_sentence(paragraph: &str) -> &str {
    // Not so short that a greeting or a list's number would pass for one.
    const LEAST_BYTES: usize = 40;
    let ends = paragraph.match_indices(['.', '!', '?', '。', '！', '？', '\n']);
    let mut ends = ends.filter_map(|(at, sign)| {
        let end = at + sign.len();
        (at >= LEAST_BYTES && (!".!?".contains(sign) || paragraph[end..].starts_with(char::is_whitespace)))
            .then_some(end)
    });
    &paragraph[..ends.next().unwrap_or(paragraph.len())]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_overview_has_the_opening_and_how_each_paragraph_begins() {
        let filler = "More of the same. ".repeat(40);
        let text = format!(
            "Deploying.\n\n1. The build of main.rs is made by the release job. {filler}\n\n```sh\nmake\n```\n\n回滚时先停掉队列，再切换版本，最后检查日志。其余从略。"
        );
        let expected = "Deploying.\n1. The build of main.rs is made by the release job.\n回滚时先停掉队列，再切换版本，最后检查日志。";
        assert_eq!(at(Tier::L1, &text), expected);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: proptest::test_runner::RngSeed::Fixed(7), ..Default::default() })]

        #[test]
        fn each_tier_keeps_its_bound(paragraphs in prop::collection::vec("[a-c 。.`问]{1,400}", 1..60)) {
            let text = paragraphs.join("\n\n");
            prop_assert!(at(Tier::L0, &text).chars().count() <= ABSTRACT_CHARS);
            prop_assert!(at(Tier::L1, &text).chars().count() <= OVERVIEW_CHARS);
        }
    }
}
