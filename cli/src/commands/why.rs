use tianwen_proto::{
    Client, Result,
    json::to_json,
    text::{Word, count, excerpt, short},
    v1::{
        AuthorizationKind, Candidate, Case, EvaluationReport, ListSignalsRequest, Protocol, ReleaseReceipt, SkillRef,
        Split, Stage, author, skill_history::Entry,
    },
};

use crate::{
    Answer,
    context::Context,
    out::{self, labelled},
    show::{
        self,
        evaluation::{self, gain},
    },
};

const RUNS_SHOWN: usize = 3;

/// Show why the active version is active, back to the Runs that failed
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  tianwen why triage\n\nWith --json it prints the receipt: ids, digests, counts and verdicts, and no private text."
)]
pub struct Args {
    name: String,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let (skill, client) = (context.skill(&self.name)?, context.client().await?);
        match context.json {
            true => out::json(&to_json(&client.get_release_receipt(&skill).await?)),
            false => out::say(&explain(&client, &skill).await?),
        }
        Ok(true)
    }
}

pub async fn explain(client: &Client, skill: &SkillRef) -> Result<String> {
    let receipt = client.get_release_receipt(skill).await?;
    let (pointer, released_at) =
        (receipt.pointer.clone().unwrap_or_default(), receipt.release.clone().unwrap_or_default().released_at);
    let mut lines = vec![("Active", format!("{} {} in scope {}", skill.name, show::version(&pointer), skill.scope))];
    for entry in client.get_skill_history(skill).await?.moves.iter().rev() {
        let moved = entry.r#move.clone().unwrap_or_default();
        if [pointer.revision, released_at].contains(&moved.to().revision) {
            let from = if moved.from_version.is_empty() {
                String::new()
            } else {
                format!(" from {}", short(&moved.from_version))
            };
            let reason = if entry.reason.is_empty() { String::new() } else { format!(": {}", entry.reason) };
            let (kind, revision) = (moved.kind().word(), moved.to().revision);
            lines.push((
                "Move",
                format!(
                    "{kind} to revision {revision}{from}, by {} on {}{reason}",
                    mover(entry),
                    out::time(entry.time_us)
                ),
            ));
        }
    }
    if let Some(authorization) = &receipt.authorization {
        let what = match authorization.kind() {
            AuthorizationKind::Advance => "approved beforehand, provided that it passed",
            AuthorizationKind::Standing => "a standing authorization",
            _ => "approved by a person who had seen the results",
        };
        lines.push(("Approval", format!("{}: {what}", short(&authorization.id))));
    }
    if let (Some(report), Some(protocol)) = (&receipt.report, &receipt.protocol) {
        lines.extend(proof(report, protocol));
        lines.extend(evaluation::terms(report));
    }
    if let Some(candidate) = &receipt.candidate {
        let author = candidate.author.clone().unwrap_or_default();
        let caveat = if author.kind() == author::Kind::Person && !pointer.ungated {
            ", who may have read the suite"
        } else {
            ""
        };
        lines.push(("Candidate", format!("{}, written by {author}{caveat}", short(&candidate.id))));
    }
    if let Some(case) = &receipt.case {
        lines.extend(origin(client, &receipt, case).await?);
    }
    Ok(lines.iter().map(|(label, text)| labelled(label, text) + "\n").collect())
}

pub fn mover(entry: &Entry) -> &str {
    if entry.r#move.as_ref().is_some_and(|moved| !moved.canary_id.is_empty()) { "the canary" } else { &entry.actor }
}

pub fn proof(report: &EvaluationReport, protocol: &Protocol) -> [(&'static str, String); 3] {
    let evaluation = report.evaluation.clone().unwrap_or_default();
    let (plan, gate, shadow) =
        (evaluation.plan(), evaluation.standing(Stage::Gate), evaluation.standing(Stage::Shadow));
    let held_out = protocol.splits().filter(|split| *split != Split::Discovery).count();
    let sequential = format!(
        "{}: {}, with evidence {:.1} of {} at attempt {}; {}\ngain {}",
        short(&plan.id),
        gate.verdict().word(),
        gate.evidence,
        plan.threshold,
        plan.attempt,
        gate.tally(),
        gain(&report.gain.unwrap_or_default())
    );
    let (gate, shadow_tally) = match plan.five_task {
        true => (
            format!("{}: {}", short(&plan.id), evaluation::verdict(gate.verdict(), gate.reason(), 0)),
            format!("met {} of {}", shadow.wins, shadow.pairs),
        ),
        false => (sequential, shadow.tally()),
    };
    let judge = if protocol.judge.is_empty() { String::new() } else { format!(", judged by {}", protocol.judge) };
    let runtime = format!("{} {}", protocol.runtime, protocol.model).trim().to_owned() + &judge;
    let (tasks, class) = (count(protocol.splits.len(), "task"), protocol.evidence_class().word());
    [
        ("Shadow", format!("{}: {}", shadow.verdict().word(), shadow_tally)),
        ("Evaluation", gate),
        (
            "Protocol",
            format!("{}: {tasks}, {held_out} held out; {}; {class} evidence", short(&protocol.id), runtime.trim()),
        ),
    ]
}

async fn origin(client: &Client, receipt: &ReleaseReceipt, case: &Case) -> Result<Vec<(&'static str, String)>> {
    let (detail, ticket) = (client.get_case(&case.id).await?, client.get_ticket(&case.ticket_id).await?);
    let mut lines = vec![];
    let (mut lesson_ids, mut draft) = (vec![], receipt.candidate.clone());
    while let Some(Candidate { lesson_id, based_on, .. }) = draft {
        lesson_ids.push(lesson_id);
        draft = if based_on.is_empty() { None } else { Some(client.get_candidate(&based_on).await?) };
    }
    for learned in detail
        .lessons
        .into_iter()
        .filter(|one| one.lesson.as_ref().is_some_and(|lesson| lesson_ids.contains(&lesson.id)))
    {
        let text = learned.text.unwrap_or_default();
        lines.push((
            "Lesson",
            format!("{}\napplies: {}\ndoes not apply: {}", text.claim, text.applies_when, text.does_not_apply_when),
        ));
    }
    for finding in detail.attributions.into_iter().filter(|finding| finding.attribution == receipt.attribution) {
        lines.push((
            "Attribution",
            format!("{}: {}", finding.attribution.unwrap_or_default().cause().word(), excerpt(&finding.reasoning, 300)),
        ));
    }
    let (failing, met) = (&case.failing_run_ids, case.counterevidence_run_ids.len());
    lines.push((
        "Case",
        format!(
            "{}: {}, and {met} that were met as counterevidence",
            short(&case.id),
            count(failing.len(), "failing Run")
        ),
    ));
    lines.extend(show::watch::retraction(&client.get_grounds(&case.id).await?).map(|mark| ("Retracted", mark)));
    lines.push(("Ticket", format!("{} ({}): {}", short(&ticket.id), ticket.status().word(), ticket.title)));
    lines.extend(ticket.before_and_since().map(|rates| ("Observed", rates)));
    let signals = client.list_signals(ListSignalsRequest { page: None, ticket_id: ticket.id.clone() }).await?.signals;
    let mut runs = String::new();
    for id in failing.iter().take(RUNS_SHOWN) {
        let result = client.get_run_detail(id).await?.result.unwrap_or_default();
        let signal = signals.iter().find(|detail| detail.signal.as_ref().is_some_and(|signal| signal.run_id == *id));
        let mut texts = [&result.detail, &result.problem].into_iter().chain(signal.map(|signal| &signal.text));
        runs +=
            &format!("{}  {}\n", short(id), excerpt(texts.find(|text| !text.is_empty()).map_or("", |text| text), 80));
    }
    if failing.len() > RUNS_SHOWN {
        runs += &format!("and {} more: tianwen ticket show {}", failing.len() - RUNS_SHOWN, short(&ticket.id));
    }
    lines.push(("Runs", runs));
    Ok(lines)
}
