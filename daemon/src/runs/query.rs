//! Reading Runs back, with their text.

use tianwen_ledger::index::{Key, Order};
use tianwen_proto::{
    Result,
    limits::PAGE_SIZE,
    text::hex,
    v1::{
        Evidence, EvidenceStatus, Feedback, Item, ListRunsRequest, ListRunsResponse, Outcome, Page, Purpose, RunDetail,
        Totals, Transcript, event::Fact, item::Content,
    },
};

use super::view::{BY_VERSION, CHILDREN, RUNS, RunState, TIMELINE};
use crate::{
    access::caller,
    engine::{Engine, Keys},
    page::Paging,
    release::view::VERSIONS,
    state::STATS,
};

/// How many Runs a search looks at before it lets writers in.
const STRIDE: usize = 64;

pub fn detail(engine: &Engine, run: &RunState) -> Result<RunDetail> {
    let mut detail = RunDetail { run: Some(run.to_run()), ..RunDetail::default() };
    let mut whole = Transcript {
        run_id: run.id().to_owned(),
        scope: run.binding.scope.clone(),
        outcome: run.outcome().into(),
        ..Transcript::default()
    };
    for &sequence in &run.events {
        let body = engine.body(sequence)?;
        match body.transcript {
            Some(part) => {
                detail.contract += &body.text;
                whole.source = whole.source.or(part.source);
                whole.parent = whole.parent.or(part.parent);
                whole.directory = if whole.directory.is_empty() { part.directory } else { whole.directory };
                whole.attributes.extend(part.attributes);
                whole.items.extend(part.items);
            }
            None => match engine.record(sequence)?.event.and_then(|event| event.fact) {
                Some(Fact::FeedbackGiven(given)) => {
                    detail.feedback.push(Feedback { good: given.good, note: body.text, claimed: given.claimed })
                }
                Some(Fact::FeedbackRetracted(_)) => detail.feedback.clear(),
                _ => {}
            },
        }
    }
    whole.items = tianwen_transcript::merge(whole.items);
    // Spans arrive in any order. A log's own order is better than its times, which may be missing.
    if whole.items.iter().any(|item| !item.parent_id.is_empty()) {
        whole.items.sort_by_key(|item| item.time_us);
    }
    let inferred = |item: &Item| match &item.content {
        Some(Content::ToolCall(call)) => Some(call.inferred),
        _ => None,
    };
    if whole.items.iter().any(|item| inferred(item) == Some(false)) {
        whole.items.retain(|item| inferred(item) != Some(true));
    }
    detail.evidence = whole.items.iter().filter_map(|item| evidence(&engine.keys, item)).collect();
    detail.transcript = Some(whole);
    detail.children = engine.read(|view| {
        Ok(view.scan(&CHILDREN, run.id()).filter_map(|id| Some(view.get(&RUNS, id)?.to_run())).collect())
    })?;
    if let Some((sequence, _)) = run.outcome {
        detail.result = engine.body(sequence)?.result;
    }
    Ok(detail)
}

fn evidence(keys: &Keys, item: &Item) -> Option<Evidence> {
    let Some(Content::ToolCall(call)) = &item.content else { return None };
    let status = if call.result.is_some() { EvidenceStatus::Complete } else { EvidenceStatus::MissingResult };
    Some(Evidence {
        tool: call.tool.clone(),
        arguments_digest: keys.digest(&[call.arguments.as_ref()?.as_bytes()]),
        result_digest: call.result.iter().flat_map(|result| keys.digest(&[result.text.as_bytes()])).collect(),
        status: status.into(),
        is_error: call.result.as_ref().is_some_and(|result| result.is_error),
        place: item.place.clone(),
    })
}

pub fn list(engine: &Engine, filter: &ListRunsRequest) -> Result<ListRunsResponse> {
    let Paging { size, mut after } = Paging::new(filter.page.as_ref())?;
    if after.is_empty() && filter.until_us != 0 {
        filter.until_us.write(&mut after);
    }
    let (wanted_text, mut runs) = (filter.text.to_lowercase(), vec![]);
    loop {
        let stride: Vec<_> = engine.read(|view| {
            let ids: Vec<_> = match view.get(&VERSIONS, &filter.version) {
                Some(_) => {
                    view.scan_after(&BY_VERSION, &filter.version, Order::Descending, &after).take(STRIDE).collect()
                }
                None => view.scan_after(&TIMELINE, (), Order::Descending, &after).take(STRIDE).collect(),
            };
            let is_early = |run: &RunState| filter.since_us != 0 && run.started_us < filter.since_us;
            let runs = ids.into_iter().map(|(cursor, id)| (cursor, view.get(&RUNS, id)));
            Ok(runs.take_while(|(_, run)| !run.as_ref().is_some_and(is_early)).collect())
        })?;
        if stride.is_empty() {
            return Ok(ListRunsResponse { runs, next_page: String::new() });
        }
        for (cursor, run) in stride {
            if let Some(run) = run
                && matches(&run, filter)
                && (wanted_text.is_empty() || mentions(&detail(engine, &run)?, &wanted_text))
            {
                if runs.len() == size {
                    return Ok(ListRunsResponse { runs, next_page: hex(&after) });
                }
                runs.push(run.to_run());
            }
            after = cursor;
        }
    }
}

pub fn sum(engine: &Engine, mut filter: ListRunsRequest) -> Result<Totals> {
    filter.page = None;
    if filter == ListRunsRequest::default() && caller().scopes.is_none() {
        return engine.read(|view| Ok(view.get(&STATS, ()).and_then(|stats| stats.totals).unwrap_or_default()));
    }
    let (mut totals, mut token) = (Totals::default(), String::new());
    loop {
        filter.page = Some(Page { size: PAGE_SIZE as u32, token });
        let ListRunsResponse { runs, next_page } = list(engine, &filter)?;
        runs.iter().flat_map(|run| &run.totals).for_each(|run| totals.add(run, 1));
        if next_page.is_empty() {
            return Ok(totals);
        }
        token = next_page;
    }
}

fn matches(run: &RunState, filter: &ListRunsRequest) -> bool {
    let has_skill = || {
        let used = run.to_run().skills_used;
        let mut skills = used.iter().chain(run.skills());
        skills.any(|skill| {
            (filter.skill.is_empty() || skill.name == filter.skill) && skill.version.starts_with(&filter.version)
        })
    };
    (filter.scope.is_empty() || run.binding.scope == filter.scope)
        && [Outcome::Unspecified, run.outcome()].contains(&filter.outcome())
        && [Purpose::Unspecified, run.binding.purpose()].contains(&filter.purpose())
        && (!filter.with_feedback || run.feedback != 0)
        && (filter.tool.is_empty() || run.tools.iter().any(|tool| tool.eq_ignore_ascii_case(&filter.tool)))
        && ((filter.skill.is_empty() && filter.version.is_empty()) || has_skill())
}

fn mentions(detail: &RunDetail, lower_case: &str) -> bool {
    let items = detail.transcript.iter().flat_map(|transcript| &transcript.items);
    let in_items = items.flat_map(|item| match &item.content {
        Some(Content::Message(message)) => vec![&message.text],
        Some(Content::ToolCall(call)) => {
            call.arguments.iter().chain(call.result.iter().map(|result| &result.text)).collect()
        }
        Some(Content::Step(step)) => vec![&step.name, &step.input, &step.output, &step.error],
        Some(Content::SkillUse(_)) | None => vec![],
    });
    let in_result = detail.result.iter().flat_map(|result| [&result.problem, &result.detail]);
    let mut texts = in_items.chain(in_result).chain(detail.feedback.iter().map(|feedback| &feedback.note));
    texts.any(|text| text.to_lowercase().contains(lower_case))
}
