use tianwen_proto::{
    Client, Result,
    json::to_json,
    text::short,
    v1::{Consent, ListConsentsRequest, ListTicketsRequest, RevokeConsentRequest, TicketStatus},
};
use tianwen_runner::{consent, improve::Setup, runtime::Runtime};

use super::ticket::RuntimeFlags;
use crate::{
    Answer,
    context::Context,
    out::{self, Stream, labelled},
};

/// Say which models and programs may read a scope's recorded Runs and notes
#[derive(clap::Subcommand)]
pub enum Command {
    /// Let a runtime or provider read this scope's real work, also when nobody attends
    #[command(
        after_help = "Examples:\n  tianwen consent grant --runtime writer\n  tianwen consent grant --provider openai"
    )]
    Grant(RuntimeFlags),
    /// List the consents that stand, of every scope
    #[command(after_help = "Example:\n  tianwen consent list")]
    List,
    /// Take one back. It holds from the next call on
    #[command(after_help = "Example:\n  tianwen consent revoke consent-3f9a")]
    Revoke { consent: String },
}

impl Command {
    pub async fn run(self, context: &Context) -> Answer {
        let client = context.client().await?;
        match self {
            Self::Grant(flags) => {
                let project = context.project()?;
                let recipient = flags.runtime(&project)?.recipient();
                let receipt = consent::give(&client, &project.scope, &recipient).await?;
                context.print(|| to_json(&receipt), || given(&receipt.id, &project.scope, &recipient));
            }
            Self::List => {
                let list = client.list_consents(ListConsentsRequest::default()).await?;
                let row = |one: &Consent| [short(&one.id).to_owned(), one.scope.clone(), one.recipient.clone()];
                let text = || match list.consents.is_empty() {
                    true => "None, so no model is sent any real work.".to_owned(),
                    false => out::table(["CONSENT", "SCOPE", "RECIPIENT"], list.consents.iter().map(row)),
                };
                context.print(|| to_json(&list), text);
            }
            Self::Revoke { consent } => {
                let receipt =
                    client.revoke_consent(RevokeConsentRequest { consent_id: consent, ..Default::default() }).await?;
                context.print(|| to_json(&receipt), || format!("{} is revoked", short(&receipt.id)));
            }
        }
        Ok(true)
    }
}

fn given(id: &str, scope: &str, recipient: &str) -> String {
    format!("{recipient} may read the real work of scope {scope}, until: tianwen consent revoke {}", short(id))
}

/// Whether there is consent by now. A person gives it by naming the recipient in the command, or else when asked.
pub async fn obtain(client: &Client, scope: &str, recipient: &str, is_named: bool) -> Result<bool> {
    if consent::is_given(client, scope, recipient).await? {
        return Ok(true);
    }
    let question = format!("May {recipient} read the recorded Runs and notes of scope {scope}, from now on?");
    if !is_named && !out::confirm(&question).await? {
        return Ok(false);
    }
    let id = consent::give(client, scope, recipient).await?.id;
    Stream::Err.line(&labelled("Consent", &given(&id, scope, recipient)));
    Ok(true)
}

/// The flag that names `runtime`, whether tianwen.toml declares it or it is a provider's.
pub fn flag(runtime: &Runtime, is_declared: bool) -> String {
    let label = runtime.label();
    format!("--{} {}", if is_declared { "runtime" } else { "provider" }, label.split_once(':').unwrap_or_default().1)
}

/// Asks for each runtime that would be sent tasks which were made from real work. The loop refuses without it.
pub async fn for_tasks(client: &Client, setup: &Setup) -> Result<()> {
    let options = &setup.options;
    for reader in setup.readers_of_real_tasks(client).await {
        let names = [&options.runtime, &options.drafter, &options.judge];
        let is_named = names.into_iter().flatten().any(|name| reader.label().ends_with(&format!(":{name}")));
        obtain(client, &setup.skill.scope, &reader.recipient(), is_named).await?;
    }
    Ok(())
}

/// Settles whether the drafters may read real work, if that is what a Ticket is about. Without consent they draft from
/// the suite's Runs alone. A command that will run unattended, and may be restarted by a machine, names nobody.
pub async fn for_drafters(context: &Context, client: &Client, setup: &Setup, is_attended: bool) -> Result<()> {
    let (scope, skill) = (setup.skill.scope.clone(), setup.skill.name.clone());
    if setup.writers().next().is_none() {
        return Ok(());
    }
    let tickets = client.tickets(ListTicketsRequest { scope, skill, ..Default::default() }).await?;
    let open = tickets.iter().filter(|ticket| ticket.status() == TicketStatus::Open);
    if is_attended && open.flat_map(|ticket| &ticket.latest).all(|run| !run.protocol_id.is_empty()) {
        return Ok(());
    }
    let (options, project) = (&setup.options, context.project()?);
    for writer in setup.writers() {
        let is_agent = writer.digest() == setup.runtime.digest();
        let is_named = options.drafter.is_some()
            || (is_agent && options.runtime.is_some())
            || (!options.model.is_empty() && writer.is_model() && (is_agent || !setup.runtime.is_model()));
        if !obtain(client, &setup.skill.scope, &writer.recipient(), is_named && is_attended).await? {
            let is_declared = project.runtimes.keys().any(|name| writer.label().ends_with(&format!(":{name}")));
            let flags = match options.model.base_url.as_ref().filter(|_| is_named) {
                Some(url) => format!("{} --base-url {url} --model {}", flag(writer, is_declared), writer.model()),
                None => flag(writer, is_declared),
            };
            let lack = consent::lacking(&setup.skill.scope, &writer.recipient());
            out::warn(&format!("{lack}, so it drafts from the suite alone\nto agree: tianwen consent grant {flags}"));
        }
    }
    Ok(())
}
