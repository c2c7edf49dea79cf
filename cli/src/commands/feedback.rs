use tianwen_proto::{
    json::to_json,
    text::short,
    v1::{Decision, Feedback, GiveFeedbackRequest},
};

use crate::{Answer, context::Context, show};

/// Say how a Run went. Bad with a note opens a Ticket
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("verdict").required(true),
    after_help = "Example:\n  tianwen feedback run-3f9a --bad --note \"Refunds go to billing\""
)]
pub struct Args {
    /// The Run's id, or its trace id
    run: String,
    /// It went well
    #[arg(long, group = "verdict")]
    good: bool,
    /// It went badly
    #[arg(long, group = "verdict")]
    bad: bool,
    /// What should have happened
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    note: Option<String>,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let feedback = Some(Feedback { good: self.good, note: self.note.unwrap_or_default() });
        let receipt = context
            .client()
            .await?
            .give_feedback(GiveFeedbackRequest { run_id: self.run, feedback, ..Default::default() })
            .await?;
        let hint = if receipt.decision() == Decision::ObservedGap { "\nWith --note it becomes a Ticket." } else { "" };
        context.print(|| to_json(&receipt), || format!("{}: {}{hint}", short(&receipt.id), show::decision(&receipt)));
        Ok(true)
    }
}
