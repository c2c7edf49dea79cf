use std::path::PathBuf;

use serde_json::json;
use tianwen_court::mind::{backup, memory::entries};
use tianwen_proto::{
    memory::{ROOT, USER, normal, of_role},
    v1::{ForgetRequest, Tier},
};

use super::{seat::RegimeFlag, viking};
use crate::{Answer, context::Context, out};

/// See, back up, merge or wipe what the court remembers
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen memory --agent bingbu\n  tianwen memory --export > memory.json\n  \
    tianwen memory --import memory.json\n  tianwen memory --wipe 兵部")]
pub struct Args {
    /// Only this role's skills and lessons
    #[arg(long, value_name = "ROLE", group = "whose")]
    agent: Option<String>,
    /// Only the preferences and decisions that all roles share
    #[arg(long, group = "whose")]
    court: bool,
    /// Print a backup
    #[arg(long)]
    export: bool,
    /// Add the entries of a backup that are not here yet
    #[arg(long, value_name = "FILE", conflicts_with_all = ["whose", "export"])]
    import: Option<PathBuf>,
    /// Forget a role's entries, or those at a viking:// URI
    #[arg(long, value_name = "ROLE", conflicts_with_all = ["whose", "export", "import"])]
    wipe: Option<String>,
    #[command(flatten)]
    regime: RegimeFlag,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let imported = self.import.as_deref().map(backup::read).transpose()?;
        let seat = self.regime.open(context).await?;
        let (client, scope) = (&seat.client, &seat.project.scope);
        let under = match self.wipe.as_ref().or(self.agent.as_ref()) {
            Some(uri) if uri.starts_with(ROOT) => normal(uri)?,
            Some(role) => of_role(&seat.mind(role)?.role.id),
            None => if self.court { USER } else { ROOT }.to_owned(),
        };
        let held = entries(client, scope, &under, if self.export { Tier::L2 } else { Tier::L0 }).await?;
        if let Some(memories) = imported {
            backup::merge(client, scope, &memories).await?;
            let now = entries(client, scope, ROOT, Tier::L0).await?;
            let known: std::collections::HashSet<_> = held.iter().map(|memory| &memory.uri).collect();
            let (read, added) = (memories.len(), now.iter().filter(|memory| !known.contains(&memory.uri)).count());
            let retired = (held.len() + added).saturating_sub(now.len());
            let room = if retired > 0 { format!(", and {retired} less useful ones made room") } else { String::new() };
            let text = || format!("Added {added} of the file's {read} entries{room}.");
            context.print(|| json!({ "read": read, "added": added, "retired": retired }), text);
        } else if self.wipe.is_some() {
            client
                .forget(ForgetRequest { scope: scope.clone(), uris: vec![under.clone()], ..Default::default() })
                .await?;
            let text =
                || format!("Forgot {} in {under}. `tianwen erase` takes a Run's text off the disk too.", held.len());
            context.print(|| json!({ "forgotten": held.len() }), text);
        } else if self.export {
            out::json(&backup::write(held));
        } else if under == ROOT {
            let (folders, text) = viking::folders(&held);
            context.print(|| json!({ "entries": held.len(), "folders": folders }), || text);
        } else {
            viking::list(context, held);
        }
        Ok(true)
    }
}
