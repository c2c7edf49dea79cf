use serde_json::json;

use super::sitting::{self, Flags};
use crate::{Answer, context::Context};

/// Have the court debate a topic, and get a neutral record
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tianwen debate --rounds 3 \"PostgreSQL or MongoDB for the order history?\"")]
pub struct Args {
    topic: String,
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..=10))]
    rounds: u32,
    #[command(flatten)]
    flags: Flags,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        sitting::run(context, &self.flags, Some("debate"), &self.topic, json!({ "rounds": self.rounds })).await
    }
}
