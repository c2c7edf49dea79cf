//! The demos. Each tells a story twice against a real daemon, and prints what the ledger then holds.

mod lifecycle;
mod stories;

use std::collections::BTreeMap;

use clap::ValueEnum;
use serde_json::{Value, json};
use stories::Stage;
use tianwen_proto::{
    Client, Result,
    json::to_json,
    text::Word,
    v1::{
        EvidenceClass, ListRunsRequest, ListTicketsRequest, Purpose, ReplayRequest, StreamEventsRequest,
        audit_client::AuditClient, event::Fact,
    },
};

use crate::{Answer, launch::Scratch, out, show};

/// Show one part of the loop at work, with a scripted model in a scratch home. Prints JSON
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tianwen demo repeated-outcome")]
pub struct Args {
    name: Demo,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Demo {
    /// A met Run with complete Evidence leads to nothing
    ResearchPreview,
    /// Feedback with a note opens a Ticket
    ExplicitCorrection,
    /// The same failure in two Runs opens one Ticket
    RepeatedOutcome,
    /// A Ticket becomes a Case, a Lesson and an inert Candidate
    GovernedSkillCandidate,
    /// Four pairs prove nothing, so the pointer stays
    PairedSkillEvaluation,
    /// The five-task preset promotes a Candidate, which is rolled back and restored
    ControlledSkillLifecycle,
}

impl Args {
    pub async fn run(self) -> Answer {
        let mut scratch = Scratch::new().await?;
        let stage = Stage::new(scratch.dir.path())?;
        let refusal = stage.tell(&scratch.client, self.name).await?;
        let before = read_back(&scratch.client).await?;

        scratch.restart().await?;
        let is_same_after_restart = read_back(&scratch.client).await? == before;
        stage.tell(&scratch.client, self.name).await?;
        let added = scratch.client.get_stats(()).await?.events - before["events"].as_u64().unwrap_or_default();
        let (is_unchanged, is_verified) = (stage.sources_are_unchanged(), scratch.client.verify(()).await?.ok);
        scratch.stop().await?;

        let name = self.name.to_possible_value().map(|value| value.get_name().to_owned());
        let checks = json!({
            "source_logs_unchanged": is_unchanged,
            "events_added_by_replay": added,
            "same_after_restart": is_same_after_restart,
            "ledger_verified": is_verified,
            "changed_package": refusal,
        });
        out::json(&out::merged(
            out::merged(json!({ "demo": name, "evidence_class": EvidenceClass::Scripted.word() }), before),
            checks,
        ));
        Ok(is_unchanged && added == 0 && is_same_after_restart && is_verified)
    }
}

async fn read_back(client: &Client) -> Result<Value> {
    let mut records =
        AuditClient::new(client.transport()).stream_events(StreamEventsRequest::default()).await?.into_inner();
    let (mut steps, mut decisions) = (vec![], vec![]);
    while let Some(record) = records.message().await? {
        let event = record.event.unwrap_or_default();
        let receipt = event.request.and_then(|request| request.receipt).unwrap_or_default();
        decisions.extend(Some(receipt.decision().word()).filter(|decision| !decision.is_empty()));
        steps.extend(match event.fact {
            Some(Fact::ProtocolFrozen(_)) => Some("protocol"),
            Some(Fact::TicketOpened(_)) => Some("ticket"),
            Some(Fact::CaseOpened(_)) => Some("case"),
            Some(Fact::Attributed(_)) => Some("attribution"),
            Some(Fact::LessonRecorded(_)) => Some("lesson"),
            Some(Fact::CandidateProposed(_)) => Some("candidate"),
            Some(Fact::EvaluationStarted(_)) => Some("evaluation"),
            _ => None,
        });
    }
    let (mut runs, mut sessions) = (vec![], BTreeMap::<_, u32>::new());
    for run in client.list_runs(ListRunsRequest::default()).await?.runs.iter().rev() {
        let binding = run.binding.clone().unwrap_or_default();
        let is_probe = binding.purpose() == Purpose::Judging && binding.protocol_id.is_empty();
        *sessions.entry(if is_probe { "calibration".to_owned() } else { binding.purpose().word() }).or_default() += 1;
        if binding.purpose() == Purpose::Ordinary {
            let evidence: Vec<_> = client.get_run_detail(&binding.run_id).await?.evidence.iter().map(to_json).collect();
            runs.push(json!({ "run_id": binding.run_id, "outcome": run.outcome().word(), "evidence": evidence }));
        }
    }
    let (stats, skill) = (client.get_stats(()).await?, stories::skill());
    let evaluation = client.evaluations(&skill).await?.pop().map(|evaluation| {
        let (verdict, reason) = evaluation.verdict();
        json!({ "verdict": verdict.word(), "reason": reason.word(), "arms": sessions.get("gate"), "gate": evaluation.gate.as_ref().map(to_json) })
    });
    Ok(json!({
        "runs": runs,
        "sessions": sessions,
        "moves": client.moves(&skill).await?.iter().map(|moved| json!([moved.kind().word(), show::version(&moved.to())])).collect::<Vec<_>>(),
        "decisions": decisions,
        "signals": stats.signals,
        "tickets": client.tickets(ListTicketsRequest::default()).await?.iter().map(to_json).collect::<Vec<_>>(),
        "steps": steps,
        "candidates": client.candidates(&skill).await?.iter().map(to_json).collect::<Vec<_>>(),
        "evaluation": evaluation,
        "pointer": to_json(&client.resolve_skill(&skill).await?),
        "events": stats.events,
        "state_digest": client.replay(ReplayRequest::default()).await?.state_digest,
    }))
}
