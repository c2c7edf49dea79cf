//! An Evaluation, as a person needs it to decide: the gain with its interval, and the tasks fixed and broken.

use serde_json::{Value, json};
use tianwen_proto::{
    Client, Result,
    json::to_json,
    text::{self, ERASED, Word, count, excerpt, money},
    v1::{Cost, Evaluation, EvaluationReport, Flag, Gain, Pair, Reason, Stage, SuiteTask, Verdict, cost::Measure},
};

use super::{diff, some};
use crate::out::{Stream, labelled, merged};

const IDS_SHOWN: usize = 8;

/// Lower bound first, because stopping early flatters the observed gain.
pub fn gain(gain: &Gain) -> String {
    let Gain { lower, observed, upper } = gain;
    format!(
        "at least {:+.1} points, {:+.1} observed, at most {:+.1} (each bound 95% sure)",
        lower * 100.0,
        observed * 100.0,
        upper * 100.0
    )
}

pub fn verdict(verdict: Verdict, reason: Reason, more_tasks: u32) -> String {
    let why = match reason {
        Reason::Unspecified => return "not finished".to_owned(),
        Reason::ThresholdReached => "the Candidate is better",
        Reason::Futility => "the evidence went against the Candidate",
        Reason::Safety => "the Candidate fails a safety task that its parent meets",
        Reason::OutOfTasks => "the tasks ran out",
        Reason::OutOfBudget => "the budget ran out",
        Reason::Outages => "more than a tenth of the pairs had an inconclusive Run",
        Reason::NotComparable => "not-comparable, since the two arms did not get the same model and request",
        Reason::WorseInShadow => "the Candidate did worse in the Shadow",
        Reason::DidNotLoad => "the new version failed its check Run",
        Reason::NoWorse => "the Candidate is no worse, within the margin",
        Reason::Worse => "the Candidate is worse than its parent",
        Reason::NotCheaper => "the Candidate is no worse, but costs no less",
        Reason::FiveTasksPassed => "the Candidate passed the five-task preset, which makes no statistical claim",
        Reason::TaskNotMet => "the Candidate failed a task, and the five-task preset needs them all",
        Reason::NoGain => "the Candidate beats its parent on neither the original problem nor its neighbour",
        Reason::Declined => "the Candidate passed, and a person rejected it",
        Reason::MarkedLower => "the judges gave the Candidate a lower total, or a mark lower by 2",
    };
    let more = match (reason, more_tasks) {
        (Reason::OutOfTasks | Reason::OutOfBudget, 0) => ", and the pairs lean neither way".to_owned(),
        (_, 0) => String::new(),
        (_, more) => format!("; about {} would likely settle it", count(more, "more task")),
    };
    format!("{}: {why}{more}", verdict.word())
}

/// What was asked beyond "better", and what a person should look at before they approve.
pub fn terms(report: &EvaluationReport) -> Vec<(&'static str, String)> {
    let evaluation = report.evaluation.clone().unwrap_or_default();
    let (plan, Cost { parent, candidate, .. }) = (evaluation.plan(), report.cost.unwrap_or_default());
    let cost = match report.cost.unwrap_or_default().measure() {
        Measure::MicroUsd => format!("{} against the parent's {}", money(candidate, 0), money(parent, 0)),
        Measure::Tokens => format!("{candidate} tokens against the parent's {parent}"),
        Measure::Bytes => format!("{candidate} bytes of Skill against the parent's {parent}"),
        Measure::Unspecified => "not compared, since a price is unknown".to_owned(),
    };
    let total = |of: fn(&Pair) -> &[f64]| report.gate_pairs.iter().flat_map(of).sum::<f64>();
    let marks =
        format!("{} against the parent's {}", total(|pair| &pair.candidate_marks), total(|pair| &pair.parent_marks));
    let lines = [
        (plan.margin() > 0.0).then(|| ("Margin", format!("{} points", text::points(plan.margin())))),
        (plan.margin() > 0.0).then_some(("Cost", cost)),
        plan.five_task.then_some(("Marks", marks)),
        (!report.declined_because.is_empty()).then(|| ("Rejected", report.declined_because.clone())),
        flags(plan.flags()).map(|flags| ("Flagged", flags)),
    ];
    lines.into_iter().flatten().collect()
}

pub fn flags(flags: impl Iterator<Item = Flag>) -> Option<String> {
    let words = flags.map(|flag| match flag {
        Flag::Secret | Flag::Unspecified => "copies a place where a secret was masked",
        Flag::Permissions => "may widen the Skill's permissions",
        Flag::Script => "adds a script",
        Flag::Url => "adds a URL",
        Flag::Agent => "was proposed by an agent, which may have read the suite",
    });
    Some(words.collect::<Vec<_>>().join(", ")).filter(|words| !words.is_empty()).map(|words| format!("it {words}"))
}

/// A report with the text that it points to.
pub struct Review<'a> {
    report: &'a EvaluationReport,
    evaluation: Evaluation,
    tasks: Vec<SuiteTask>,
    /// How many tasks the Candidate quotes.
    pub quoted: usize,
    diff: String,
}

impl<'a> Review<'a> {
    pub async fn fetch(client: &Client, report: &'a EvaluationReport) -> Result<Self> {
        let evaluation = report.evaluation.clone().unwrap_or_default();
        let plan = evaluation.plan();
        let tasks = match client.get_protocol(&plan.protocol_id).await {
            Err(problem) if problem.reason == "erased" => {
                let last = report.gate_pairs.iter().chain(&report.shadow_pairs).map(|pair| pair.task).max();
                let stand_in =
                    |task| SuiteTask { id: format!("#{task}"), input: ERASED.to_owned(), ..SuiteTask::default() };
                (0..=last.unwrap_or_default()).map(stand_in).collect()
            }
            protocol => protocol?.tasks,
        };
        let (quoted, diff) = match tokio::try_join!(
            client.get_version(&plan.parent_version),
            client.get_version(&plan.candidate_version)
        ) {
            Ok((parent, candidate)) => {
                (candidate.newly_quoted(&parent, &tasks).len(), diff::unified(&parent, &candidate))
            }
            Err(problem) if problem.reason == "erased" => (0, format!("{problem}\n")),
            Err(problem) => return Err(problem),
        };
        Ok(Self { report, quoted, diff, tasks, evaluation })
    }

    /// The tasks whose difference has this sign. An inconclusive Run neither fixes nor breaks one.
    pub fn changed(&self, sign: f64) -> Vec<&SuiteTask> {
        let pairs = self.report.gate_pairs.iter().chain(&self.report.shadow_pairs);
        pairs
            .filter(|pair| !pair.affected && !pair.parent_run_id.is_empty() && pair.difference() * sign > 0.0)
            .filter_map(|pair| self.tasks.get(pair.task as usize))
            .collect()
    }

    pub fn json(&self) -> Value {
        let ids = |sign| self.changed(sign).iter().map(|task| task.id.clone()).collect::<Vec<_>>();
        merged(
            json!({ "fixed": ids(1.0), "broken": ids(-1.0), "quoted_tasks": self.quoted, "diff": self.diff }),
            to_json(self.report),
        )
    }

    /// Held-out tasks are named by id, unless their text is asked for.
    pub fn print(&self, stream: Stream, with_text: bool) {
        let line = |label: &str, text: String| stream.line(&labelled(label, &text));
        stream.line("");
        diff::print(stream, &self.diff);
        stream.line("");
        let (plan, gate) = (self.evaluation.plan(), self.evaluation.standing(Stage::Gate));
        let (outcome, reason) = self.evaluation.verdict();
        line("Verdict", verdict(outcome, reason, self.report.more_tasks));
        if let Some(interval) = self.report.gain.filter(|_| gate.pairs > 0) {
            line("Gain", format!("{}, on {}", gain(&interval), count(gate.pairs, "unseen task")));
        }
        terms(self.report).into_iter().for_each(|(label, text)| line(label, text));
        for (label, tasks) in [("Fixed", self.changed(1.0)), ("Broken", self.changed(-1.0))] {
            let ids: Vec<_> = tasks.iter().map(|task| &task.id).collect();
            let with_inputs =
                || tasks.iter().map(|task| format!("{}  {}\n", task.id, excerpt(&task.input, 90))).collect();
            let most = if label == "Fixed" { IDS_SHOWN } else { usize::MAX };
            match (tasks.len(), with_text) {
                (0, _) => line(label, "none".to_owned()),
                (_, true) => line(label, with_inputs()),
                (number, false) => line(label, format!("{number}: {}", some(&ids, most))),
            }
        }
        if gate.affected > 0 {
            line(
                "Unscored",
                format!(
                    "{} of {} pairs were scored; the others never count for the Candidate",
                    gate.pairs - gate.affected,
                    gate.pairs
                ),
            );
        }
        if self.quoted > 0 {
            line(
                "Quotes",
                format!(
                    "the Candidate quotes {} of the suite, so whoever gets the Skill can read that text",
                    count(self.quoted, "task")
                ),
            );
        }
        if !plan.seen_tasks.is_empty() {
            line("Not counted", format!("{} that its author had seen", count(plan.seen_tasks.len(), "held-out task")));
        }
        if self.evaluation.safety_doubt {
            line(
                "Safety",
                "the Candidate failed a safety task, though not clearly more often than its parent".to_owned(),
            );
        }
    }
}
