//! A person as the judge. They see the answers once, in the random order of the lease.

use std::fmt::Write;

use futures::future::LocalBoxFuture;
use tianwen_proto::{
    Result,
    text::Word,
    v1::{Grade, Judgement},
};

use super::{Sheet, sheet::DIMENSIONS};

/// Shows a text, and returns the line that is typed.
pub type Ask = fn(String) -> LocalBoxFuture<'static, Result<String>>;

pub struct Person(pub Ask);

impl Person {
    pub(super) async fn read(&self, sheet: &Sheet) -> Result<Judgement> {
        let (ask, mut text) = (self.0, page(sheet));
        let mut insist = async |question: &str, understand: &dyn Fn(&str) -> Option<Vec<u32>>| loop {
            if let Some(answer) = understand(&ask(std::mem::take(&mut text) + question).await?.to_lowercase()) {
                return Result::<_>::Ok(answer);
            }
        };
        let one_of = |choices: &'static [(&str, &[u32])]| {
            move |typed: &str| choices.iter().find(|(word, _)| *word == typed).map(|(_, meaning)| meaning.to_vec())
        };
        let meets = match sheet.answers.len() {
            1 => {
                insist(
                    "Does it meet the rubric? [y/n]",
                    &one_of(&[("y", &[1]), ("yes", &[1]), ("n", &[0]), ("no", &[0])]),
                )
                .await?
            }
            _ => {
                let choices = one_of(&[("a", &[1, 0]), ("b", &[0, 1]), ("both", &[1, 1]), ("neither", &[0, 0])]);
                insist("Which meets the rubric? [a/b/both/neither]", &choices).await?
            }
        };
        let better = match meets[..] {
            [one, other] if one != other => Some(other),
            [_, _] if !sheet.with_marks => {
                insist("Which is better? [a/b/same]", &one_of(&[("a", &[0]), ("b", &[1]), ("same", &[])])).await?.pop()
            }
            _ => None,
        };
        let mut grades = vec![];
        for (meets, letter) in meets.into_iter().zip(['A', 'B']) {
            let four_marks = |typed: &str| {
                let marks = typed.chars().filter(|sign| !" ,;".contains(*sign)).map(|digit| digit.to_digit(5));
                marks.collect::<Option<Vec<_>>>().filter(|marks| marks.len() == DIMENSIONS.len())
            };
            let question = format!("Mark {letter} from 0 to 4 for {}, as in 4 3 4 2:", DIMENSIONS.join(", "));
            let marks = if sheet.with_marks { insist(&question, &four_marks).await? } else { vec![] };
            grades.push(Grade { meets_rubric: meets == 1, marks });
        }
        Ok(Judgement { grades, better })
    }
}

/// Recorded text is indented, so it cannot pose as a heading or as the question.
fn page(sheet: &Sheet) -> String {
    let mut page = "\n".to_owned();
    let mut section =
        |heading: &str, text: &str| _ = writeln!(page, "{heading}\n    {}", text.trim().replace('\n', "\n    "));
    sheet.task.history.iter().for_each(|said| section(&format!("Earlier, {}", said.role().word()), &said.text));
    let (rubric, reference) = sheet.standard();
    section("Task", &sheet.task.input);
    section("Rubric", rubric);
    if !reference.is_empty() {
        section("A right answer", reference);
    }
    for (answer, letter) in sheet.answers.iter().zip([" A", " B"]) {
        let calls: String = answer.tool_calls.iter().map(|call| format!("calls {call}\n")).collect();
        section(&format!("Answer{}", if sheet.answers.len() == 1 { "" } else { letter }), &(calls + &answer.text));
    }
    page
}
