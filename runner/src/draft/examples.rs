//! The drafter that needs no model: it shows the agent some of the tasks that it got wrong, with the right answers.

use std::collections::{BTreeSet, HashMap};

use tianwen_proto::{
    text::count,
    v1::{Author, Cause, Ending, LessonText, ProposalFault, author},
};

use super::{Brief, Finding, brief::Sample};

const HEADING: &str = "## Worked examples";
/// Each example is paid for in every later Run.
const MOST_EXAMPLES: usize = 24;

pub fn draft(brief: &Brief, most_bytes: usize) -> (Author, Result<Finding, ProposalFault>) {
    let parent = brief.base.instructions();
    let (usable, met) = (showable(&brief.failures, parent), showable(&brief.counterevidence, parent));
    // A third of the failures is kept back, so that the drafts can compete on tasks that none of them quotes.
    let mut shown = in_turns(usable.clone());
    shown.truncate(usable.len() - usable.len() / 3);

    // Where answers are labels, examples of the missed ones alone would teach the agent to forget the others.
    let labels: BTreeSet<_> = usable.iter().chain(&met).map(|(_, expected)| *expected).collect();
    if labels.len() * 4 <= usable.len() + met.len() && !shown.is_empty() {
        let share = shown.len().div_ceil(labels.len());
        for label in &labels {
            let lacking = share.saturating_sub(shown.iter().filter(|(_, expected)| expected == label).count());
            shown.extend(met.iter().filter(|(_, expected)| expected == label).take(lacking));
        }
    }
    let mut room = most_bytes.saturating_sub(parent.len() + HEADING.len() + 8);
    // Twice for each line's end, which may have two bytes.
    let mut fits = |example: &String| {
        room.checked_sub(example.len() + example.matches('\n').count()).inspect(|left| room = *left).is_some()
    };
    let examples =
        in_turns(shown).into_iter().map(|(input, expected)| format!("\nInput: {input}\nAnswer: {expected}\n"));
    let examples: Vec<_> = examples.filter(|example| fits(example)).take(MOST_EXAMPLES).collect();

    let mut sizes = vec![examples.len(), examples.len().div_ceil(2)];
    sizes.dedup();
    let (cause, reasoning) = match examples.len() {
        0 => (Cause::Unknown, "no failure is a wrong answer whose right one could be shown".to_owned()),
        _ => (
            Cause::Skill,
            format!(
                "the agent ran and gave {}, and the Skill does not show what is right there",
                count(usable.len(), "wrong answer")
            ),
        ),
    };
    let lesson = LessonText {
        claim: "The instructions alone do not convey the expected answers; worked examples do.".to_owned(),
        applies_when: "An input resembles one of the examples.".to_owned(),
        does_not_apply_when: "An input is like none of them, or the failure is a crash or a time-out.".to_owned(),
    };
    let instructions = sizes.into_iter().map(|size| with_examples(parent, &examples[..size].concat())).collect();
    (
        Author { kind: author::Kind::Examples.into(), ..Author::default() },
        Ok(Finding { cause, reasoning, lesson, instructions }),
    )
}

/// Inputs with their right answers.
fn showable<'a>(samples: &'a [Sample], instructions: &str) -> Vec<(&'a str, &'a str)> {
    let answered = samples.iter().filter(|sample| sample.ending == Ending::Completed);
    let examples = answered.filter_map(|sample| Some((sample.input.trim(), sample.expected.as_deref()?)));
    examples.filter(|(input, _)| !instructions.contains(&format!("Input: {input}\n"))).collect()
}

/// Every expected answer gets an example before any gets a second.
fn in_turns<'a>(mut examples: Vec<(&'a str, &'a str)>) -> Vec<(&'a str, &'a str)> {
    let mut seen = HashMap::<&str, usize>::new();
    examples.sort_by_cached_key(|(_, expected)| *seen.entry(expected).and_modify(|earlier| *earlier += 1).or_default());
    examples
}

/// Adds to the section of examples if the instructions end with one, and keeps their kind of line ending.
fn with_examples(instructions: &str, examples: &str) -> String {
    let last_heading = instructions.lines().rfind(|line| line.starts_with("## "));
    let heading =
        if last_heading.is_some_and(|line| line.trim() == HEADING) { String::new() } else { format!("\n{HEADING}\n") };
    let added = format!("\n{heading}{examples}");
    let added = if instructions.contains("\r\n") { added.replace('\n', "\r\n") } else { added };
    format!("{}{added}", instructions.trim_end())
}

#[cfg(test)]
mod tests {
    use super::with_examples;

    #[test]
    fn a_second_round_adds_to_the_same_section() {
        let first = with_examples("Route it.\r\n", "\nInput: a\nAnswer: b\n");
        assert_eq!(
            with_examples(&first, "\nInput: c\nAnswer: d\n").replace("\r\n", "|"),
            "Route it.||## Worked examples||Input: a|Answer: b||Input: c|Answer: d|"
        );
    }
}
