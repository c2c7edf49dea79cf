use serde_json::json;
use tianwen_court::{
    Language,
    engine::Rest,
    mind::exam::{Examiner, PAPER, answer_to},
};
use tianwen_proto::{
    json::to_json,
    v1::{Exam, WorkflowStatus, exam::Answer as Marked},
};
use tianwen_runner::judge::Judge;

use super::sitting::{self, Flags};
use crate::{Answer, context::Context, out};

const BAR_CELLS: u32 = 20;

/// Have a role sit the imperial examination: 8 questions for 85 marks
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen exam bingbu\n  tianwen exam 兵部 --subject 算术")]
pub struct Args {
    role: String,
    /// Only knowledge 明经, security 明法, architecture 策论, writing 诗赋 or logic 算术
    #[arg(long)]
    subject: Option<String>,
    /// Of the questions. Without it, the one that the role is named in
    #[arg(long, value_parser = ["en", "zh"])]
    language: Option<String>,
    #[command(flatten)]
    flags: Flags,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let (library, regime) = sitting::regime(context, self.flags.regime.as_deref())?;
        let role = library.role(&regime, &self.role)?;
        let (language, request) =
            match self.language.map_or(Language::of(&self.role) == Language::Zh, |named| named == "zh") {
                true => (Language::Zh, format!("科举应试：{}", role.name)),
                false => (Language::En, format!("The examination of {}", role.id)),
            };
        let inputs = json!({ "candidate": role.id, "questions": PAPER.set(self.subject.as_deref(), language)? });
        finish(context, &self.flags, sitting::start(context, &self.flags, Some("exam"), &request, inputs).await?).await
    }
}

/// Marks the answers, if all were given.
pub async fn finish(context: &Context, flags: &Flags, rest: Rest) -> Answer {
    if rest.record.status() != WorkflowStatus::Done {
        return sitting::conclude(context, flags, rest);
    }
    let (project, client) = (context.project()?, context.client().await?);
    let judge = Judge::Runtime(Box::new(sitting::runtime(&project, &flags.model.clone().into())?));
    let marked = Examiner { client: &client, project: &project, judge: &judge }.mark(&rest.record).await;
    let exam = marked.map_err(|problem| {
        let hint =
            format!("{}\nthe answers are kept; to mark them: tianwen resume {}", problem.hint, rest.record.goal_id);
        problem.hint(hint.trim())
    })?;
    let record = client.get_workflow(&rest.record.goal_id).await?;
    if !context.json {
        out::say(&sheet(&exam));
        return sitting::conclude(context, flags, Rest { record, ..rest });
    }
    let mut whole = out::merged(to_json(&exam), json!({ "grade": PAPER.grade(&exam), "goal_id": record.goal_id }));
    for (marked, shown) in exam.answers.iter().zip(whole["answers"].as_array_mut().into_iter().flatten()) {
        shown["text"] = json!(answer_to(&record, &marked.question).map(|step| &step.output));
    }
    out::json(&whole);
    Ok(true)
}

fn sheet(exam: &Exam) -> String {
    let one = |answer: &Marked| {
        let ungraded = if answer.graded { String::new() } else { format!(" ({} ungraded)", answer.ungraded) };
        format!("{} {}/{}{ungraded}", answer.question, answer.marks, answer.possible)
    };
    let rows = PAPER.subjects.iter().filter_map(|subject| {
        let answers: Vec<_> = exam.answers.iter().filter(|answer| answer.subject == subject.id).collect();
        let (marks, possible) =
            answers.iter().fold((0, 0), |sum, answer| (sum.0 + answer.marks, sum.1 + answer.possible));
        let filled = (BAR_CELLS * marks).checked_div(possible)?;
        let bar = "█".repeat(filled as usize) + &"░".repeat((BAR_CELLS - filled) as usize);
        let details: Vec<_> = answers.into_iter().map(one).collect();
        Some([format!("{} {}", subject.name, subject.id), bar, format!("{marks}/{possible}"), details.join(", ")])
    });
    let grade = PAPER.grade(exam).unwrap_or("no grade, since the ungraded marks could change it");
    format!("{}\n{} has {} of {} marks: {grade}", out::table([""; 4], rows), exam.role, exam.marks, exam.possible)
}
