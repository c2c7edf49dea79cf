use std::path::PathBuf;

use serde_json::json;
use tianwen_court::{Language, oracle};
use tianwen_proto::{Problem, text::excerpt};
use tianwen_runner::{agent::shorten, source};

use super::sitting::{self, Flags};
use crate::{Answer, context::Context, out};

/// Of a longer log, the model gets the beginning and the end.
const LOG_CHARS: usize = 12_000;

/// Find the cause of an error from its log, and the fix
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  cargo test 2>&1 | tianwen oracle\n  \
    tianwen oracle --file build.log --apply --check \"npm test\"")]
pub struct Args {
    /// The log itself. Without it or --file, stdin is read
    log: Option<String>,
    #[arg(long, short, value_name = "FILE", conflicts_with = "log")]
    file: Option<PathBuf>,
    /// Make the fix too
    #[arg(long)]
    apply: bool,
    /// A line of shell that must exit 0 after the fix
    #[arg(long, value_name = "CMD", requires = "apply")]
    check: Option<String>,
    #[command(flatten)]
    flags: Flags,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let log = match (self.log, self.file) {
            (Some(log), _) => log,
            (None, Some(file)) => source::read(&file)?,
            (None, None) if out::can_ask() => String::new(),
            (None, None) => source::read("/dev/stdin".as_ref())?,
        };
        let log = console::strip_ansi_codes(log.trim());
        if log.is_empty() {
            return Err(
                Problem::input("there is no log to read").hint("give it as an argument, with --file, or on stdin")
            );
        }
        let (kinds, places) = (oracle::kinds(&log), oracle::places(&log, &context.project()?.root));
        let (language, is_error) = (Language::of(&log), |line: &&str| line.to_lowercase().contains("error"));
        let headline = excerpt(log.lines().find(is_error).unwrap_or(&log), 200);
        let inputs = json!({
            "log": shorten(&log, LOG_CHARS), "kinds": kinds, "places": places,
            "apply": self.apply, "check": self.check, "language": language,
        });
        let request = format!("{} {headline}", language.pick("Explain this error:", "解读此错误："));
        sitting::run(context, &self.flags, Some("oracle"), &request, inputs).await
    }
}
