mod errands;

use std::{
    os::unix::process::CommandExt,
    process::{Command, Stdio},
};

use serde_json::json;
use tianwen_proto::Problem;

use crate::{
    Answer,
    context::Context,
    out::{self, Stream},
};

const OPENER: &str = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };

/// Open the web console, signed in
///
/// At a terminal in a project it then attends: it does what a page asks for and the daemon cannot, such as the check
/// Run after an approval, or making the Skill's folder follow a Rollback.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen console\n  tianwen console --url\n  tianwen console -- --runtime local")]
pub struct Args {
    /// Only print a link that signs in. It works once, within ten minutes
    #[arg(long)]
    url: bool,
    /// Attend also without a terminal, or with --url
    #[arg(long)]
    attend: bool,
    /// Flags for `improve` and `promote`, when a page asks for them
    #[arg(last = true)]
    flags: Vec<String>,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let client = context.client().await?;
        let link = client.get_status(()).await?.console;
        let Some((address, _)) = link.trim_start_matches("http://").split_once('/') else {
            return Err(Problem::refused("no-console", "the daemon has no console for this token")
                .hint("it needs a token that may read, and a loopback address to listen on"));
        };
        let is_watched = !self.url && !context.json && out::can_ask();
        let attends = self.attend || (is_watched && context.project().is_ok_and(|project| !project.skills.is_empty()));
        // First, so that the page never finds nobody there.
        let attending = match attends {
            true => errands::Attending::begin(context, &client, self.flags).await.map(Some).or_else(|problem| {
                let is_optional = problem.reason == "forbidden" && !self.attend;
                if is_optional { Ok(None) } else { Err(problem) }
            })?,
            false => None,
        };
        context.print(|| json!({ "console": link }), || link.clone());
        if context.remote.is_some() {
            let port = address.rsplit(':').next().unwrap_or_default();
            Stream::Err.line(&format!("That is on the daemon's machine. To reach it: ssh -L {port}:{address} HOST"));
        } else if !self.url && !context.json {
            // Ctrl-C is meant for this command, and not for the browser. Without one, the link is all it takes.
            let mut opener = Command::new(OPENER);
            opener.arg(&link).process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
            _ = opener.spawn();
            Stream::Err.line("If no browser opens, open that link. It works once, within ten minutes.");
        }
        if let Some(attending) = attending {
            attending.serve().await?;
        }
        Ok(true)
    }
}
