//! Tickets, as the lists and the inbox show them.

use tianwen_proto::{
    text::{Word, count, excerpt, short},
    v1::{FailureClass, Ticket, TicketStatus},
};

use crate::{context::Context, out};

/// Names the project's instruction file in those of its Tickets that name no Skill.
pub fn assign<'a>(context: &Context, tickets: impl IntoIterator<Item = &'a mut Ticket>) {
    // A mistake in tianwen.toml is no reason to withhold a list.
    let Ok(project) = context.project() else { return };
    for ticket in tickets {
        let name = project.skill_of(ticket).unwrap_or_default().to_owned();
        ticket.skill.get_or_insert_default().name = name;
    }
}

pub fn status(ticket: &Ticket) -> String {
    match ticket.status() {
        TicketStatus::Unspecified => "seen once".to_owned(),
        TicketStatus::Open if ticket.reviewed => "open, reviewed".to_owned(),
        status => status.word(),
    }
}

/// `12 of 200`.
pub fn share(ticket: &Ticket) -> String {
    ticket.rate.as_ref().map_or(ticket.runs.to_string(), |rate| format!("{} of {}", rate.affected_runs, rate.runs))
}

/// What reported the problem.
pub fn origin(ticket: &Ticket) -> String {
    let source = excerpt(&ticket.source, 40);
    match ticket.class() {
        FailureClass::Tool | FailureClass::Silent => format!("tool {source}"),
        FailureClass::Runtime => format!("the runtime, on {source}"),
        FailureClass::Check if !source.is_empty() => format!("check {source}"),
        FailureClass::Analyzed => "cause named by an analyst".to_owned(),
        class => class.word(),
    }
}

/// Where it was last seen: scope, Skill, Goal and Task, and the Run.
pub fn place(ticket: &Ticket) -> String {
    let run = ticket.latest.clone().unwrap_or_default();
    let task =
        if run.goal_id.is_empty() { String::new() } else { format!("{} Task {}", short(&run.goal_id), run.task) };
    let parts = [ticket.scope(), ticket.skill_name(), &task, &format!("{} {}", run.runtime, short(&run.run_id))];
    parts.into_iter().filter(|part| !part.trim().is_empty()).collect::<Vec<_>>().join(", ")
}

/// `in 12 of 200 Runs`, or once it has a fix, before and since.
pub fn frequency(ticket: &Ticket) -> String {
    let rate = ticket.rate.clone().unwrap_or_default();
    ticket
        .before_and_since()
        .unwrap_or_else(|| format!("in {} of {}", ticket.runs, count(rate.runs.max(ticket.runs), "Run")))
}

pub fn table(tickets: &[Ticket]) -> String {
    let Some(first) = tickets.first() else {
        return "No Tickets. One opens when a failure recurs, or on `tianwen feedback RUN --bad --note TEXT`.\n\
            `tianwen inbox` also shows what was seen once."
            .to_owned();
    };
    let is_one_scope = tickets.iter().all(|ticket| ticket.scope() == first.scope());
    let row = |ticket: &Ticket| {
        [
            short(&ticket.id).to_owned(),
            status(ticket),
            share(ticket),
            out::time(ticket.last_seen_us),
            if is_one_scope { "" } else { ticket.scope() }.to_owned(),
            ticket.skill_name().to_owned(),
            ticket.before_and_since().map_or(ticket.title.clone(), |rates| format!("{} ({rates})", ticket.title)),
        ]
    };
    out::table(["TICKET", "STATUS", "RUNS", "LAST SEEN", "SCOPE", "SKILL", "PROBLEM"], tickets.iter().map(row))
}
