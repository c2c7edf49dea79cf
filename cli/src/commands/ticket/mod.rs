mod analyze;
mod fix;
mod show;
pub mod similar;
mod tasks;

pub use analyze::{RuntimeFlags, whole_ticket};
use serde_json::json;
use tianwen_proto::{
    Client, Result,
    json::to_json,
    v1::{
        ListTicketsRequest, MergeTicketsRequest, ReviewTicketRequest, SetTicketStatusRequest, SplitTicketRequest,
        TicketStatus,
    },
};

use crate::{
    Answer,
    context::Context,
    show::ticket::{assign, table},
};

/// See and sort the problems that recur
#[derive(clap::Subcommand)]
pub enum Command {
    /// List Tickets, those that matter most first
    #[command(after_help = "Example:\n  tianwen ticket list --skill triage")]
    List {
        /// Of this scope
        #[arg(long)]
        scope: Option<String>,
        /// Of this Skill
        #[arg(long, value_name = "NAME")]
        skill: Option<String>,
        /// Also dismissed, withdrawn and merged ones, and the runtimes' own protocol errors
        #[arg(long)]
        all: bool,
    },
    Show(show::Args),
    Analyze(analyze::Args),
    Fix(fix::Args),
    Tasks(tasks::Args),
    /// Keep a Ticket out of the inbox until it recurs. It does not mean fixed
    #[command(after_help = "Example:\n  tianwen ticket review 3f9a")]
    Review {
        ticket: String,
    },
    Similar(similar::Args),
    /// Merge other Tickets, or lone Signals, into the first
    #[command(after_help = "Example:\n  tianwen ticket merge 3f9a 77c1 08be")]
    Merge {
        ticket: String,
        #[arg(required = true)]
        others: Vec<String>,
    },
    /// Move the Signals of some Runs into a new Ticket
    #[command(after_help = "Example:\n  tianwen ticket split 3f9a run-77c1 run-08be")]
    Split {
        ticket: String,
        #[arg(required = true)]
        runs: Vec<String>,
    },
    /// Set a Ticket aside. It goes on counting
    #[command(after_help = "Example:\n  tianwen ticket dismiss 3f9a --reason \"expected in the sandbox\"")]
    Dismiss {
        ticket: String,
        /// Why, for the ledger
        #[arg(long)]
        reason: Option<String>,
    },
    /// Open a dismissed or resolved Ticket again
    #[command(after_help = "Example:\n  tianwen ticket reopen 3f9a")]
    Reopen {
        ticket: String,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Answer {
        let client = context.client().await?;
        let changed = match self {
            Self::List { scope, skill, all } => {
                let filter = ListTicketsRequest { scope: scope.unwrap_or_default(), all, ..Default::default() };
                let mut tickets = client.tickets(filter).await?;
                assign(context, &mut tickets);
                tickets.retain(|ticket| skill.as_ref().is_none_or(|name| name == ticket.skill_name()));
                context.print(
                    || json!({ "tickets": tickets.iter().map(to_json).collect::<Vec<_>>() }),
                    || table(&tickets),
                );
                return Ok(true);
            }
            Self::Show(args) => return args.run(context, &client).await,
            Self::Analyze(args) => return args.run(context, &client).await,
            Self::Fix(args) => return args.run(context, &client).await,
            Self::Tasks(args) => return args.run(context, &client).await,
            Self::Similar(args) => return args.run(context, &client).await,
            Self::Review { ticket } => {
                client.review_ticket(ReviewTicketRequest { ticket_id: ticket, ..Default::default() }).await?.id
            }
            Self::Merge { ticket, others } => {
                client
                    .merge_tickets(MergeTicketsRequest { ticket_id: ticket, other_ids: others, ..Default::default() })
                    .await?
                    .id
            }
            Self::Split { ticket, runs } => {
                client
                    .split_ticket(SplitTicketRequest { ticket_id: ticket, run_ids: runs, ..Default::default() })
                    .await?
                    .id
            }
            Self::Dismiss { ticket, reason } => set_status(&client, ticket, TicketStatus::Dismissed, reason).await?,
            Self::Reopen { ticket } => set_status(&client, ticket, TicketStatus::Open, None).await?,
        };
        let mut ticket = client.get_ticket(&changed).await?;
        assign(context, [&mut ticket]);
        context.print(|| to_json(&ticket), || table(std::slice::from_ref(&ticket)));
        Ok(true)
    }
}

async fn set_status(
    client: &Client,
    ticket_id: String,
    status: TicketStatus,
    reason: Option<String>,
) -> Result<String> {
    let request = SetTicketStatusRequest {
        ticket_id,
        status: status.into(),
        reason: reason.unwrap_or_default(),
        ..Default::default()
    };
    Ok(client.set_ticket_status(request).await?.id)
}
