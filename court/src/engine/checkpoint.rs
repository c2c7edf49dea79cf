//! Where a person rules. Only an answer that names a choice is one, and silence never is.

use serde_json::{Value, json};
use tianwen_proto::{
    text::excerpt,
    v1::{self, BeginStepRequest, StepEnd, TaskStatus, TaskText, TaskType, WorkflowStatus},
};
use tianwen_runner::source::fold;

use super::{
    Flow, Halt, Sitting,
    walk::{Done, Place},
};
use crate::{
    Language, Text,
    file::{Choice, in_words},
};

/// A choice that lists one of these words has them all.
const SYNONYMS: [&[&str]; 2] = [
    &["yes", "y", "ok", "是", "好", "准", "同意", "批准", "通过", "确认"],
    &["no", "n", "否", "不", "不准", "不同意", "不行", "驳回"],
];

pub struct Checkpoint {
    pub title: String,
    pub shown: String,
    pub language: Language,
    /// Each can be picked by its number too.
    pub choices: Vec<Choice>,
}

pub struct Ruling {
    pub choice: Choice,
    pub comment: String,
}

impl Checkpoint {
    /// Like [`Self::understand`], but not for a sentence whose second word may turn its first around.
    pub fn understand_typed(&self, typed: &str) -> Option<Ruling> {
        match fold(typed).split(' ').collect::<Vec<_>>()[..] {
            ["no", _, ..] | [_, "nothing" | "none" | "not" | "neither" | "more", ..]
                if !typed.split_whitespace().next()?.ends_with([',', ':', ';', '.', '，', '：']) =>
            {
                None
            }
            _ => self.understand(typed),
        }
    }

    /// The first word is the choice, and the rest a comment.
    pub fn understand(&self, typed: &str) -> Option<Ruling> {
        let is_gap = |letter: char| letter.is_whitespace() || ",:;，：；、。".contains(letter);
        let (word, comment) = typed.trim().split_once(is_gap).unwrap_or((typed.trim(), ""));
        let word = fold(word.trim_end_matches(['.', '!', '！']));
        let is_named = |choice: &&Choice| {
            let mut names = choice.also.iter().chain([&choice.id]).map(String::as_str);
            let are_synonyms = |name| SYNONYMS.iter().any(|same| same.contains(&name) && same.contains(&word.as_str()));
            names.any(|name| name == word || are_synonyms(name))
        };
        let numbered = || self.choices.get(word.parse::<usize>().ok()?.checked_sub(1)?);
        let choice = self.choices.iter().find(is_named).or_else(numbered)?.clone();
        Some(Ruling { choice, comment: comment.trim_start_matches(is_gap).to_owned() })
    }
}

impl Sitting<'_> {
    pub(super) async fn checkpoint(&self, place: &Place<'_>, shown: &Text) -> Flow<Done> {
        let options = self.evaluate_if(place.step.options.as_ref(), &place.vars)?;
        let option = |(number, label): (u32, &Value)| Choice {
            id: number.to_string(),
            label: Text::One(in_words(label)),
            ..Choice::default()
        };
        let options = (1..).zip(options.as_array().into_iter().flatten()).map(option);
        let checkpoint = Checkpoint {
            title: self.title(place)?,
            shown: self.render(shown.get(self.language), &place.vars)?,
            language: self.language,
            choices: options.chain(place.step.choices.iter().cloned()).collect(),
        };
        let waiting = || {
            Halt::Ruled(
                WorkflowStatus::Waiting,
                format!("{}{}", self.language.pick("It waits for a ruling: ", "等待圣裁："), checkpoint.title),
            )
        };
        self.rule(place, &checkpoint, place.step.choices.first()).await?.ok_or_else(waiting)
    }

    /// A review still objects when the returns have run out. Gives the Tasks to go on from, if a person overrides it.
    pub(super) async fn overrule(&self, place: &Place<'_>, why: &str) -> Flow<Vec<u32>> {
        let choice = |id: &str, en: &str, zh: &str, also: &[&str]| Choice {
            id: id.to_owned(),
            label: Text::Both { en: en.to_owned(), zh: zh.to_owned() },
            also: also.iter().map(|word| (*word).to_owned()).collect(),
            needs_comment: false,
        };
        let checkpoint = Checkpoint {
            title: self
                .language
                .pick("The review still objects, and no return is left", "驳回次数已尽，审议仍有异议")
                .to_owned(),
            shown: why.to_owned(),
            language: self.language,
            choices: vec![
                choice("override", "go on despite it", "圣裁照准，继续执行", &[]),
                choice("abandon", "give it up", "作罢", &["no"]),
            ],
        };
        let (key, vars, after) = (format!("{}!", place.key), place.vars.clone(), place.after.clone());
        let vetoed = format!("step `{}` vetoed it: {}", place.step.id, excerpt(why, 600));
        match self.rule(&Place { key, vars, after, ..*place }, &checkpoint, None).await? {
            Some(done) if done.value["choice"] == "override" => Ok(done.tasks),
            Some(_) => Err(Halt::Ruled(WorkflowStatus::Abandoned, vetoed)),
            None => Err(Halt::Ruled(WorkflowStatus::Vetoed, vetoed)),
        }
    }

    /// Nothing if nobody rules. `assent` is what approval in advance means here.
    async fn rule(&self, place: &Place<'_>, checkpoint: &Checkpoint, assent: Option<&Choice>) -> Flow<Option<Done>> {
        let recorded = self.recorded(place, "").filter(|step| step.status() == TaskStatus::Done);
        let (ruling, automatic, number) = match recorded
            .and_then(|step| Some((checkpoint.understand(&step.output)?, step)))
        {
            Some((ruling, step)) => (ruling, step.end.unwrap_or_default().automatic, step.number),
            None => {
                let automatic = self.court.assents;
                let mut has_left = if automatic { None } else { Some(self.asking.lock().await) };
                let choices = checkpoint.choices.iter();
                let choices = choices
                    .map(|one| v1::Choice { id: one.id.clone(), label: one.label.get(self.language).to_owned() });
                let (title, instructions) = (checkpoint.title.clone(), checkpoint.shown.clone());
                let text = Some(TaskText { title, instructions, choices: choices.collect(), ..TaskText::default() });
                let open = self
                    .open(place, BeginStepRequest { r#type: TaskType::Question.into(), text, ..Default::default() })
                    .await?;
                let ruling = match has_left.as_deref() {
                    None => assent.map(|choice| Ruling { choice: choice.clone(), comment: String::new() }),
                    Some(true) => None,
                    Some(false) => self.audience.rule(checkpoint).await,
                };
                let Some(ruling) = ruling else {
                    has_left.iter_mut().for_each(|has_left| **has_left = true);
                    return Ok(None);
                };
                let said = format!("{} {}", ruling.choice.id, ruling.comment).trim_end().to_owned();
                self.end(&open, StepEnd { automatic, ..StepEnd::default() }, said, None).await?;
                (ruling, automatic, open.number)
            }
        };
        let Ruling { choice, comment } = ruling;
        let (title, label) = (&checkpoint.title, choice.label.get(self.language));
        let value =
            json!({ "at": title, "choice": choice.id, "label": label, "comment": comment, "automatic": automatic });
        self.rulings.borrow_mut().push(value.clone());
        Ok(Some(Done { value, tasks: vec![number] }))
    }
}
