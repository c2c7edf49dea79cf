use serde_json::json;
use tianwen_proto::{
    Client, Result,
    json::to_json,
    text::{Word, count, excerpt, short},
    v1::{
        ListSignalsRequest, ListTicketsRequest, MergeTicketsRequest, Page, SetTicketStatusRequest, SignalDetail,
        SplitTicketRequest, Ticket, TicketStatus,
    },
};

use crate::{
    Answer,
    context::Context,
    out::{self, labelled},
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
    /// Show a Ticket with its Signals
    #[command(after_help = "Example:\n  tianwen ticket show ticket-3f9a")]
    Show {
        ticket: String,
        /// How many Signals to show
        #[arg(long, short = 'n', default_value_t = 20)]
        limit: u32,
    },
    /// Merge other Tickets into the first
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
    Reopen { ticket: String },
}

impl Command {
    pub async fn run(self, context: &Context) -> Answer {
        let client = context.client().await?;
        let changed = match self {
            Self::List { scope, skill, all } => {
                let filter = ListTicketsRequest {
                    scope: scope.unwrap_or_default(),
                    skill: skill.unwrap_or_default(),
                    all,
                    page: None,
                };
                let tickets = client.tickets(filter).await?;
                context.print(
                    || json!({ "tickets": tickets.iter().map(to_json).collect::<Vec<_>>() }),
                    || table(&tickets),
                );
                return Ok(true);
            }
            Self::Show { ticket, limit } => return show(context, &client, &ticket, limit).await,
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
        let ticket = client.get_ticket(&changed).await?;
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

fn table(tickets: &[Ticket]) -> String {
    let Some(first) = tickets.first() else {
        return "No Tickets. One opens when a failure recurs, or on `tianwen feedback RUN --bad --note TEXT`."
            .to_owned();
    };
    let scope = |ticket: &Ticket| ticket.skill.clone().unwrap_or_default().scope;
    let is_one_scope = tickets.iter().all(|ticket| scope(ticket) == scope(first));
    let row = |ticket: &Ticket| {
        let (skill, scope) =
            (ticket.skill.clone().unwrap_or_default().name, if is_one_scope { String::new() } else { scope(ticket) });
        [
            short(&ticket.id).to_owned(),
            ticket.status().word(),
            ticket.runs.to_string(),
            out::time(ticket.last_seen_us),
            scope,
            skill,
            ticket.title.clone(),
        ]
    };
    out::table(["TICKET", "STATUS", "RUNS", "LAST SEEN", "SCOPE", "SKILL", "PROBLEM"], tickets.iter().map(row))
}

async fn show(context: &Context, client: &Client, typed: &str, limit: u32) -> Answer {
    let ticket = client.get_ticket(typed).await?;
    let page = Some(Page { size: limit, token: String::new() });
    let signals = client.list_signals(ListSignalsRequest { page, ticket_id: ticket.id.clone() }).await?;
    context.print(
        || out::merged(to_json(&ticket), to_json(&signals)),
        || {
            let skill = ticket.skill.clone().unwrap_or_default();
            let row = |detail: &SignalDetail| {
                let signal = detail.signal.clone().unwrap_or_default();
                let time = out::time(signal.failure.unwrap_or_default().time_us);
                [
                    short(&signal.run_id).to_owned(),
                    time,
                    short(&signal.version).to_owned(),
                    excerpt(&detail.source, 30),
                    excerpt(&detail.text, 110),
                ]
            };
            let lines = [
                labelled("Ticket", &format!("{} ({})", ticket.id, ticket.status().word())),
                labelled("Problem", &ticket.title),
                labelled("Where", format!("{} {}", skill.scope, skill.name).trim()),
                labelled(
                    "Seen",
                    &format!(
                        "in {}, from {} to {}",
                        count(ticket.runs, "Run"),
                        out::time(ticket.first_seen_us),
                        out::time(ticket.last_seen_us)
                    ),
                ),
                String::new(),
                out::table(["RUN", "TIME", "VERSION", "FROM", "WHAT HAPPENED"], signals.signals.iter().map(row)),
            ];
            lines.join("\n")
        },
    );
    Ok(true)
}
