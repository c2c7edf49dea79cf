//! The drafter that needs no model: it shows the agent some of the tasks that it got wrong, with the right answers.

use std::collections::HashMap;

use tianwen_proto::{
    text::count,
    v1::{Author, Cause, Ending, LessonText, ProposalFault, author},
};

use super::{Brief, Finding};

const HEADING: &str = "## Worked examples";
/// Each example is paid for in every later Run.
const MOST_EXAMPLES: usize = 24;
const MOST_BYTES: usize = 8_000;

pub fn draft(brief: &Brief) -> (Author, Result<Finding, ProposalFault>) {
    let parent = brief.parent.instructions();
    let answered = brief.failures.iter().filter(|failure| failure.ending == Ending::Completed);
    let mut usable: Vec<_> =
        answered.filter_map(|failure| Some((failure.input.trim(), failure.expected.as_deref()?))).collect();
    usable.retain(|(input, _)| !parent.contains(&format!("Input: {input}\n")));

    // Every expected answer gets an example before any gets a second.
    let mut seen = HashMap::<&str, usize>::new();
    let mut rank = |expected| *seen.entry(expected).and_modify(|earlier| *earlier += 1).or_default();
    let mut ranked: Vec<_> = usable
        .iter()
        .map(|(input, expected)| (rank(expected), format!("\nInput: {input}\nAnswer: {expected}\n")))
        .collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    let mut room = MOST_BYTES;
    let mut fits = |example: &String| room.checked_sub(example.len()).inspect(|left| room = *left).is_some();
    // A third of the failures is kept back, so that the drafts can compete on tasks that none of them quotes.
    let most = (usable.len() - usable.len() / 3).min(MOST_EXAMPLES);
    let examples: Vec<_> =
        ranked.into_iter().map(|(_, example)| example).filter(|example| fits(example)).take(most).collect();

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
