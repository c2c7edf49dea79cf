use serde_json::json;

use super::sitting::{self, Flags};
use crate::{Answer, context::Context};

/// Put a request to the court
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen \"Add a --version flag and document it\"\n  \
    tianwen -r tang \"Mend the flaky test\" --check \"cargo test\"")]
pub struct Args {
    request: String,
    /// A line of shell that must exit 0 afterwards. It decides the Outcome
    #[arg(long, value_name = "CMD")]
    check: Option<String>,
    #[command(flatten)]
    flags: Flags,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let inputs = self.check.map_or(json!({}), |check| json!({ "check": check }));
        sitting::run(context, &self.flags, None, &self.request, inputs).await
    }
}
