use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use crate::{Answer, Cli, context::Context};

/// Print the script that completes tianwen's commands in a shell
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  tianwen completions bash > ~/.local/share/bash-completion/completions/tianwen\n  \
    tianwen completions fish > ~/.config/fish/completions/tianwen.fish\n  source <(tianwen completions zsh)"
)]
pub struct Args {
    shell: Shell,
}

impl Args {
    pub fn run(self, context: &Context) -> Answer {
        let mut script = vec![];
        clap_complete::generate(self.shell, &mut Cli::command(), "tianwen", &mut script);
        let script = String::from_utf8_lossy(&script);
        context.print(|| json!({ "script": script }), || script.to_string());
        Ok(true)
    }
}
