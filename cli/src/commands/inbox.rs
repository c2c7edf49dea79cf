use serde_json::{Value, json};
use tianwen_proto::{
    Client, Problem, Result,
    json::to_json,
    text::{count, excerpt, short},
    v1::{FailureClass, GetInboxRequest, Inbox, SettleCorrectionsRequest, Ticket},
};
use tianwen_runner::notes::{ALIKE, Group};

use super::ticket::similar::{Compared, MeaningFlags};
use crate::{
    Answer,
    context::Context,
    out,
    show::ticket::{assign, frequency, origin, place, table},
};

const WORDINGS_SHOWN: usize = 4;
const TEXT_CHARS: usize = 100;

/// Show what keeps going wrong: first what you had to correct again and again, then the other clues
#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    after_help = "Examples:\n  tianwen inbox\n  tianwen inbox --embeddings minilm\n  tianwen inbox accept group-3f9a"
)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Of this scope
    #[arg(long)]
    scope: Option<String>,
    /// Also what was reviewed, the runtimes' own protocol errors, and commands that exit with 1 and say nothing
    #[arg(long)]
    all: bool,
    /// How many clues to show, and how many groups of corrections
    #[arg(long, short = 'n', default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    #[command(flatten)]
    meaning: MeaningFlags,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Take corrections as feedback, which makes them one Ticket
    #[command(
        after_help = "Examples:\n  tianwen inbox accept group-3f9a\n  tianwen inbox accept signal-77c1 signal-08be"
    )]
    Accept(Settle),
    /// Set corrections aside. The same words are not proposed again
    #[command(after_help = "Example:\n  tianwen inbox decline group-3f9a")]
    Decline(Settle),
}

#[derive(clap::Args)]
struct Settle {
    /// Groups, or those of their Signals and Tickets that you pick
    #[arg(required = true)]
    ids: Vec<String>,
    /// Of this scope
    #[arg(long)]
    scope: Option<String>,
    #[command(flatten)]
    meaning: MeaningFlags,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let client = context.client().await?;
        match self.command {
            Some(Command::Accept(settle)) => return settle.run(context, &client, false).await,
            Some(Command::Decline(settle)) => return settle.run(context, &client, true).await,
            None => {}
        }
        let scope = self.scope.unwrap_or_default();
        let compared = self.meaning.compare(context, &client, &scope, Ticket::is_proposed).await?;
        let mut groups = groups(&compared);
        groups.retain(|group| self.all || group.corrections.iter().any(|correction| !correction.reviewed));
        let mut inbox = client.get_inbox(GetInboxRequest { scope, size: self.limit, all: self.all }).await?;
        assign(context, inbox.clues.iter_mut().chain(&mut inbox.seen_once));
        context.print(
            || out::merged(json!({ "corrections": groups.iter().map(group_json).collect::<Vec<_>>(), "compared_by": compared.measure.name() }), to_json(&inbox)),
            || screen(&groups, &inbox, self.limit as usize) + compared.hint(),
        );
        Ok(true)
    }
}

fn groups(compared: &Compared) -> Vec<Group<'_>> {
    compared.notes.groups(compared.likeness.unwrap_or(ALIKE))
}

impl Settle {
    async fn run(self, context: &Context, client: &Client, decline: bool) -> Answer {
        let is_member = |id: &String| ["signal-", "ticket-"].iter().any(|noun| id.to_lowercase().starts_with(noun));
        let (mut ids, typed_groups): (Vec<_>, Vec<_>) = self.ids.into_iter().partition(is_member);
        if !typed_groups.is_empty() {
            let compared =
                self.meaning.compare(context, client, &self.scope.unwrap_or_default(), Ticket::is_proposed).await?;
            let groups = groups(&compared);
            for typed in &typed_groups {
                let group = find(&groups, typed)?;
                let members = group.joins.iter().filter(|_| !decline).chain(&group.corrections);
                ids.extend(members.map(|member| member.id.clone()));
            }
        }
        let receipt =
            client.settle_corrections(SettleCorrectionsRequest { ids, decline, ..Default::default() }).await?;
        let mut ticket = client.get_ticket(&receipt.id).await?;
        assign(context, [&mut ticket]);
        let next = match (decline, short(&ticket.id)) {
            (true, id) => format!("Declined. To accept it after all: tianwen inbox accept {id}"),
            (false, id) => format!("Accepted. Draft a rule for it: tianwen ticket fix {id}"),
        };
        context.print(|| to_json(&ticket), || table(std::slice::from_ref(&ticket)) + &next);
        Ok(true)
    }
}

fn find<'a>(groups: &'a [Group<'a>], typed: &str) -> Result<&'a Group<'a>> {
    let start = format!("group-{}", typed.trim().to_lowercase().trim_start_matches("group-"));
    match groups.iter().filter(|group| start != "group-" && group.id.starts_with(&start)).collect::<Vec<_>>()[..] {
        [group] => Ok(group),
        [] => Err(Problem::not_found(format!("there is no group `{}` now", excerpt(typed, 80)))
            .hint("a group's id changes with its members: look again with `tianwen inbox`, and give both commands the same options")),
        _ => Err(Problem::input(format!("several ids start with `{start}`")).hint("type more of it")),
    }
}

fn group_json(group: &Group) -> Value {
    json!({
        "id": group.id,
        "title": group.corrections[0].title,
        "count": group.count(),
        "last_seen_us": group.last_seen_us(),
        "joins": group.joins.map_or("", |ticket| &ticket.id),
        "members": group.corrections.iter().map(|member| to_json(*member)).collect::<Vec<_>>(),
    })
}

fn screen(groups: &[Group], inbox: &Inbox, room: usize) -> String {
    let (again, once): (Vec<_>, Vec<_>) = groups.iter().partition(|group| group.recurs());
    let (again, once) =
        (&again[..again.len().min(room)], &once[..once.len().min(room.saturating_sub(again.len()).div_ceil(2))]);
    let corrections = |groups: &[&Group]| groups.iter().map(|group| proposal(group)).collect::<String>();
    let settle = |group: &&Group| {
        format!(
            "Take one as feedback: tianwen inbox accept {0}   or not: tianwen inbox decline {0}\n",
            short(&group.id)
        )
    };
    let next =
        |ticket: &Ticket| format!("Next: tianwen ticket show {}   (or analyze, fix, review)\n", short(&ticket.id));
    let sections = [
        ("You corrected this again and again", corrections(again), again.first().map(settle)),
        ("Clues", inbox.clues.iter().map(clue).collect(), inbox.clues.first().map(next)),
        ("You corrected this once", corrections(once), once.first().filter(|_| again.is_empty()).map(settle)),
        ("Seen in one Run so far", inbox.seen_once.iter().map(clue).collect(), None),
    ];
    let mut screen = String::new();
    if again.is_empty() && inbox.clues.is_empty() {
        let is_empty = *inbox == Inbox::default() && groups.is_empty();
        screen += if is_empty {
            "The inbox is empty. `tianwen import` reads your agents' logs.\n"
        } else {
            "Nothing that needs you has recurred.\n\n"
        };
    }
    for (heading, entries, advice) in sections.into_iter().filter(|(_, entries, _)| !entries.is_empty()) {
        screen += &format!("{heading}\n{entries}{}\n", advice.unwrap_or_default());
    }
    let more = [
        ((groups.len() - again.len() - once.len()) as u64, "correction"),
        (inbox.more_clues, "clue"),
        (inbox.more_seen_once, "lone failure"),
    ];
    let hidden = [
        (inbox.runtime_errors, "runtime protocol error"),
        (inbox.silent_errors, "silent exit"),
        (inbox.reviewed, "reviewed clue"),
    ];
    screen + &footnote("More, with --limit", more) + &footnote("Hidden, unless --all", hidden)
}

fn footnote(label: &str, counts: [(u64, &str); 3]) -> String {
    let counts: Vec<_> =
        counts.iter().filter(|(number, _)| *number > 0).map(|(number, noun)| count(number, noun)).collect();
    if counts.is_empty() { String::new() } else { format!("{label}: {}.\n", counts.join(", ")) }
}

/// An id with its lines beside it.
fn entry(id: &str, lines: impl IntoIterator<Item = String>) -> String {
    format!("  {:<15}  {}\n", short(id), lines.into_iter().collect::<Vec<_>>().join(&format!("\n{:19}", "")))
}

fn proposal(group: &Group) -> String {
    let wordings = group.corrections.iter().take(WORDINGS_SHOWN).map(|member| format!("\"{}\"", member.title));
    let more = group
        .corrections
        .len()
        .checked_sub(WORDINGS_SHOWN + 1)
        .map(|more| format!("and {}", count(more + 1, "other wording")));
    let joins = group.joins.map(|ticket| {
        let fixed = if ticket.since.is_some() { ", which has a fix" } else { "" };
        format!("like {}{fixed}: {}", short(&ticket.id), excerpt(&ticket.title, TEXT_CHARS / 2))
    });
    let newest = group.corrections.iter().max_by_key(|member| member.last_seen_us).map(|member| place(member));
    let facts = format!(
        "{}, last {} in {}",
        count(group.count(), "time"),
        out::time(group.last_seen_us()),
        newest.unwrap_or_default()
    );
    entry(&group.id, wordings.chain(more).chain(joins).chain([facts]))
}

fn clue(ticket: &Ticket) -> String {
    let (time, origin, place) = (out::time(ticket.last_seen_us), origin(ticket), place(ticket));
    if ticket.is_lone_signal() {
        let what =
            if ticket.title.contains('<') && !ticket.example.is_empty() { &ticket.example } else { &ticket.title };
        return entry(&ticket.id, [what.clone(), format!("{origin}; {time} in {place}")]);
    }
    let example = Some(format!("as in: {}", ticket.example)).filter(|_| !ticket.title.contains(&ticket.example));
    let advice = match &ticket.analysis {
        Some(analysis) => Some(format!("analysis: {}", excerpt(&analysis.text, TEXT_CHARS))),
        None if ticket.class() == FailureClass::Unexplained => {
            Some(format!("to find the causes: tianwen ticket analyze {} --split", short(&ticket.id)))
        }
        None => None,
    };
    let facts = format!("{origin}, {}; last {time} in {place}", frequency(ticket));
    entry(&ticket.id, [Some(ticket.title.clone()), example, Some(facts), advice].into_iter().flatten())
}
