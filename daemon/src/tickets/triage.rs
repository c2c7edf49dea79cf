//! The rules of the inbox: what an owner, or an analyst on their behalf, does about a clue.

use tianwen_proto::{
    Problem, Result,
    text::{Word, excerpt, short},
    v1::{
        ExplainRunRequest, FailureClass, Receipt, RecordAnalysisRequest, ReviewTicketRequest, SettleCorrectionsRequest,
        SkillRef, Ticket, TicketAnalyzed, TicketOpened, TicketReviewed, TicketStatus, event::Fact,
    },
};
use tianwen_transcript::failure::{self, TITLE_CHARS};

use super::{
    rules::{absorb, change, find, find_or_lone, move_signals},
    view::{DOSSIERS, MEMBERS, TICKETS},
};
use crate::{
    engine::Tx,
    erasure::view::is_body_erased,
    ids::{self, made, required},
    learning, runs,
};

pub fn settle(tx: &mut Tx, request: SettleCorrectionsRequest) -> Result<Receipt> {
    let mut notes: Vec<Ticket> = vec![];
    for typed in &request.ids {
        let note = find_or_lone(tx, typed)?;
        if !note.is_note() {
            return Err(Problem::input(format!("{} is no correction", short(&note.id))));
        }
        if notes.iter().all(|known| known.id != note.id) {
            notes.push(note);
        }
    }
    let first = required(notes.first(), "ids")?;
    let is_feedback = |note: &&Ticket| note.class() == FailureClass::Feedback || !note.resolved_by.is_empty();
    let target = match notes.iter().find(is_feedback) {
        Some(feedback) if request.decline => {
            let id = short(&feedback.id);
            return Err(Problem::refused("accepted", format!("{id} is feedback already"))
                .hint(format!("set it aside with: tianwen ticket dismiss {id}")));
        }
        Some(feedback) => feedback.clone(),
        None if request.decline && notes.iter().all(|note| note.status() == TicketStatus::Dismissed) => {
            return made(&first.id);
        }
        None => {
            // What was said under several Skills is about none of them.
            let is_one_skill = notes.iter().all(|note| note.skill == first.skill);
            let skill = Some(SkillRef::new(first.scope(), if is_one_skill { first.skill_name() } else { "" }));
            let class = if request.decline { FailureClass::Correction } else { FailureClass::Feedback };
            let ticket_id = tx.new_id("ticket");
            let opened =
                TicketOpened { ticket_id: ticket_id.clone(), skill, class: class.into(), ..Default::default() };
            tx.record(Fact::TicketOpened(opened));
            find(tx, &ticket_id)?
        }
    };
    for note in notes.iter().filter(|note| note.id != target.id) {
        absorb(tx, &target, note)?;
    }
    if request.decline {
        change(tx, &target.id, TicketStatus::Dismissed, "", "declined as feedback");
    }
    made(&target.id)
}

pub fn review(tx: &mut Tx, request: ReviewTicketRequest) -> Result<Receipt> {
    let ticket = find(tx, &request.ticket_id)?;
    if !ticket.reviewed {
        tx.record(Fact::TicketReviewed(TicketReviewed { ticket_id: ticket.id.clone() }));
    }
    made(&ticket.id)
}

pub fn record_analysis(tx: &mut Tx, request: RecordAnalysisRequest) -> Result<Receipt> {
    let ticket = find(tx, &request.ticket_id)?;
    let text = required(Some(request.text.trim()).filter(|text| !text.is_empty()), "text")?;
    let author = learning::rules::author(request.author)?;
    if tx.get(&DOSSIERS, &ticket.id).and_then(|dossier| dossier.analysis).is_none_or(|(_, at)| is_body_erased(tx, at)) {
        tx.record_with_text(Fact::TicketAnalyzed(TicketAnalyzed { ticket_id: ticket.id.clone(), author }), text);
    }
    made(&ticket.id)
}

pub fn explain(tx: &mut Tx, request: ExplainRunRequest) -> Result<Receipt> {
    let ticket = find(tx, &request.ticket_id)?;
    if ticket.class() != FailureClass::Unexplained {
        let message = format!("{} is of class `{}`, not unexplained", short(&ticket.id), ticket.class().word());
        return Err(Problem::input(message));
    }
    // Masked before it is cut, since half a secret is not recognised.
    let cause = excerpt(&tianwen_transcript::mask::text(&request.cause), TITLE_CHARS);
    let words = required(Some(failure::pattern("", &cause)).filter(|words| !words.is_empty()), "cause")?;
    let run_id = runs::rules::find(tx, tx.keys, &request.run_id)?.binding.run_id;
    let signal_ids: Vec<_> = tx.scan(&MEMBERS, (&ticket.id, &run_id)).collect();
    let Some(signal_id) = signal_ids.first().cloned() else {
        return Err(Problem::refused("moved", format!("{} has no Signal in {}", short(&run_id), short(&ticket.id))));
    };
    let id = ids::derive("ticket", &[ticket.id.as_bytes(), &tx.keys.fingerprint(&words).to_le_bytes()]);
    if tx.get(&TICKETS, &id).is_none() {
        let (skill, class) = (ticket.skill.clone(), FailureClass::Analyzed.into());
        let opened = TicketOpened { ticket_id: id.clone(), skill, class, split_from: ticket.id.clone() };
        tx.record_with_text(Fact::TicketOpened(opened), &cause);
    }
    let target = find(tx, &id)?;
    move_signals(tx, &target.id, signal_ids, vec![]);
    if find(tx, &ticket.id)?.count == 0 {
        change(tx, &ticket.id, TicketStatus::Withdrawn, &signal_id, "");
    }
    made(&target.id)
}
