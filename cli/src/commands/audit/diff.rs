use tianwen_proto::{
    json::to_json,
    v1::{CompareMomentsRequest, Moment},
};

use crate::{Answer, context::Context, past, show};

/// Show what changed between two moments: Skills, Protocols, Tickets, Evaluations, Goals and counts
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  tianwen audit diff 7d\n  tianwen audit diff 120 2027-01-31T09:00:00Z\n\nFor two Runs: tianwen runs diff"
)]
pub struct Args {
    /// A sequence number, 2027-01-31, a time with its zone, or an age such as 7d
    #[arg(value_parser = past::moment)]
    from: Moment,
    /// The same; now if it is left out
    #[arg(value_parser = past::moment)]
    to: Option<Moment>,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let request = CompareMomentsRequest { first: Some(self.from), second: self.to };
        let found = context.client().await?.compare_moments(request).await?;
        let [first, second] = [&found.first, &found.second].map(|sequence| format!("event {sequence}"));
        context.print(|| to_json(&found), || show::comparison(&found, &first, &second));
        Ok(true)
    }
}
