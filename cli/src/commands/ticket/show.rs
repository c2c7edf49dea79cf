use tianwen_proto::{
    Client,
    json::to_json,
    text::{count, excerpt, short},
    v1::{ListSignalsRequest, Page, Rate, SignalDetail, Ticket},
};

use crate::{
    Answer,
    context::Context,
    out::{self, labelled},
    show::ticket::{assign, origin, place, share, status},
};

/// Show a Ticket with its rates and its Signals
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tianwen ticket show ticket-3f9a")]
pub struct Args {
    /// A Ticket, or a lone Signal
    ticket: String,
    /// How many Signals to show
    #[arg(long, short = 'n', default_value_t = 20)]
    limit: u32,
}

impl Args {
    pub async fn run(self, context: &Context, client: &Client) -> Answer {
        let mut ticket = client.get_ticket(&self.ticket).await?;
        assign(context, [&mut ticket]);
        let page = Some(Page { size: self.limit, token: String::new() });
        let signals = client.list_signals(ListSignalsRequest { page, ticket_id: ticket.id.clone() }).await?;
        let row = |detail: &SignalDetail| {
            let signal = detail.signal.clone().unwrap_or_default();
            let time = out::time(signal.failure.unwrap_or_default().time_us);
            let [run, version] = [&signal.run_id, &signal.version].map(|id| short(id).to_owned());
            [run, time, version, excerpt(&detail.source, 30), excerpt(&detail.text, 110)]
        };
        context.print(
            || out::merged(to_json(&ticket), to_json(&signals)),
            || {
                let signals =
                    out::table(["RUN", "TIME", "VERSION", "FROM", "WHAT HAPPENED"], signals.signals.iter().map(row));
                format!("{}\n{signals}", heading(&ticket))
            },
        );
        Ok(true)
    }
}

fn heading(ticket: &Ticket) -> String {
    let [first, last] = [ticket.first_seen_us, ticket.last_seen_us].map(out::time);
    let version = |rate: &Rate| {
        let version = if rate.version.is_empty() { "unknown" } else { short(&rate.version) };
        let percent = 100.0 * rate.affected_runs as f64 / rate.runs.max(1) as f64;
        [version.to_owned(), format!("{} of {} ({percent:.0}%)", rate.affected_runs, count(rate.runs, "Run"))]
    };
    let knows_versions = ticket.by_version.iter().any(|rate| !rate.version.is_empty());
    let fix = |rates| format!("{}: {rates}\nThat is an observation, not a proof.", short(&ticket.resolved_by));
    let lines = [
        ("Ticket", format!("{} ({})", ticket.id, status(ticket))),
        ("Problem", ticket.title.clone()),
        ("From", origin(ticket)),
        ("Last in", place(ticket)),
        ("Runs", format!("{}, from {first} to {last}", share(ticket))),
        ("Tokens", if ticket.tokens == 0 { String::new() } else { format!("{} in those Runs", ticket.tokens) }),
        ("By version", out::table(["", ""], ticket.by_version.iter().filter(|_| knows_versions).map(version))),
        ("Fix", ticket.before_and_since().map(fix).unwrap_or_default()),
        ("Analysis", ticket.analysis.clone().unwrap_or_default().text),
    ];
    lines.iter().filter(|(_, text)| !text.is_empty()).map(|(label, text)| labelled(label, text) + "\n").collect()
}
