use serde_json::json;
use tianwen_court::mind::heed_feedback;
use tianwen_proto::{
    json::to_json,
    text::short,
    v1::{Decision, Feedback, GiveFeedbackRequest, RetractFeedbackRequest},
};

use crate::{
    Answer,
    context::Context,
    out::{self, labelled},
    show::{self, watch},
};

/// Say how a Run went. Bad with a note opens a Ticket
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("verdict").required(true),
    after_help = "Examples:\n  tianwen feedback run-3f9a --bad --note \"Refunds go to billing\"\n  tianwen feedback run-3f9a --retract"
)]
pub struct Args {
    /// The Run's id, its trace id, or RUNTIME:SESSION
    run: String,
    /// It went well
    #[arg(long, group = "verdict")]
    good: bool,
    /// It went badly
    #[arg(long, group = "verdict")]
    bad: bool,
    /// Take back all feedback on the Run, and mark what was derived from it
    #[arg(long, group = "verdict")]
    retract: bool,
    /// What should have happened, or why the feedback is retracted
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    note: Option<String>,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        if self.retract {
            return retract(context, self.run, self.note.unwrap_or_default()).await;
        }
        let (client, note) = (context.client().await?, self.note.unwrap_or_default());
        let feedback = Some(Feedback { good: self.good, note: note.clone(), claimed: false });
        let receipt =
            client.give_feedback(GiveFeedbackRequest { run_id: self.run, feedback, ..Default::default() }).await?;
        if self.bad && !note.trim().is_empty() {
            heed_feedback(&client, &receipt.id, Some(&note)).await?;
        }
        let hint = if receipt.decision() == Decision::ObservedGap { "\nWith --note it becomes a Ticket." } else { "" };
        context.print(|| to_json(&receipt), || format!("{}: {}{hint}", short(&receipt.id), show::decision(&receipt)));
        Ok(true)
    }
}

async fn retract(context: &Context, run_id: String, reason: String) -> Answer {
    let client = context.client().await?;
    let receipt = client.retract_feedback(RetractFeedbackRequest { run_id, reason, ..Default::default() }).await?;
    heed_feedback(&client, &receipt.id, None).await?;
    let derived = client.list_grounds(&receipt.id).await?;
    let (mut lines, mut proposals) = (vec![format!("{}: its feedback is retracted", short(&receipt.id))], vec![]);
    for grounds in &derived.grounds {
        let ids = [&grounds.case_id].into_iter().chain(&grounds.lesson_ids).chain(&grounds.candidate_ids);
        let left = if grounds.lost { "; no grounds are left for them" } else { "" };
        lines.push(labelled(
            "Marked",
            &format!("{}{left}", show::some(&ids.map(|id| short(id)).collect::<Vec<_>>(), 8)),
        ));
        let watched = client.get_watch(grounds.skill.clone().unwrap_or_default()).await?;
        if watched.lost_grounds.iter().any(|lost| lost.case_id == grounds.case_id) {
            lines.extend(watch::proposal(&watched).map(|proposal| labelled("Proposed", &proposal)));
            proposals.extend(watched.pointer.as_ref().map(to_json));
        }
    }
    context.print(
        || out::merged(out::merged(to_json(&receipt), to_json(&derived)), json!({ "rollbacks_proposed": proposals })),
        || lines.join("\n"),
    );
    Ok(true)
}
