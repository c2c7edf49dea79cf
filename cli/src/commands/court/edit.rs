use std::{env, fs, process::Command};

use tianwen_proto::{Context as _, Problem};
use tianwen_runner::source;

use crate::{Answer, context::Context};

/// Write a request in your editor
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  EDITOR=nano tianwen edit\n\nIt is sent as it stands when the editor exits, unless it is empty."
)]
pub struct Args {
    /// The text to start from
    draft: Option<String>,
}

impl Args {
    pub fn run(self, context: &Context) -> Answer {
        let named =
            ["VISUAL", "EDITOR"].iter().find_map(|name| env::var(name).ok().filter(|editor| !editor.is_empty()));
        let editor = named.or(crate::out::can_ask().then(|| "vi".to_owned()));
        let editor = editor.ok_or_else(|| Problem::input("there is no terminal to edit at").hint("set EDITOR"))?;
        let file = tempfile::Builder::new().prefix("request-").suffix(".md").tempfile().or_broken("a draft")?;
        fs::write(&file, self.draft.unwrap_or_default()).or_broken("a draft")?;
        // By custom the variable is a line of shell, such as `code --wait`.
        let mut command = Command::new("/bin/sh");
        let status = command.args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(file.path()).status();
        if !status.or_broken("cannot start the editor")?.success() {
            return Err(
                Problem::input(format!("`{editor}` failed, so nothing was sent")).hint("check VISUAL and EDITOR")
            );
        }
        let text = source::read(file.path())?;
        drop(file);
        match text.trim() {
            "" => Err(Problem::refused("cancelled", "the text is empty, so nothing was sent")),
            text => context.flags.hand_over(&["ask", "--", text]),
        }
    }
}
