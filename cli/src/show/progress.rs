//! The person at the terminal, as the loop's owner: progress, the review, and the question.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use tianwen_proto::{
    Client, Result,
    text::{count, short},
    v1::{EvaluationReport, Standing},
};
use tianwen_runner::improve::{News, Owner};

use super::evaluation::Review;
use crate::out::{self, Stream, labelled};

const METER_CELLS: usize = 24;

pub struct Terminal<'a> {
    client: &'a Client,
    /// Where the review goes. With `--json` that is stderr.
    stream: Stream,
    with_task_text: bool,
    bar: RefCell<Option<ProgressBar>>,
    logged_pairs: Cell<u32>,
    /// A person who judges would learn from the evidence which answer was the Candidate's.
    pub hides_progress: bool,
}

impl<'a> Terminal<'a> {
    pub fn new(client: &'a Client, json: bool, with_task_text: bool) -> Self {
        let stream = if json { Stream::Err } else { Stream::Out };
        Self {
            client,
            stream,
            with_task_text,
            bar: RefCell::default(),
            logged_pairs: Cell::new(0),
            hides_progress: false,
        }
    }

    fn clear(&self) {
        self.bar.take().inspect(|bar| bar.finish_and_clear());
    }

    fn note(&self, topic: &str, text: &str) {
        self.clear();
        Stream::Err.line(&labelled(topic, text));
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.clear();
    }
}

/// The evidence on its way from 1 to the threshold. It multiplies, so the scale is logarithmic.
fn meter(standing: &Standing, threshold: f64) -> String {
    let filled = ((standing.evidence.ln() / threshold.ln()).clamp(0.0, 1.0) * METER_CELLS as f64) as usize;
    let Standing { evidence, pairs, wins, losses, .. } = standing;
    let cells = format!("{}{}", "█".repeat(filled), "░".repeat(METER_CELLS - filled));
    format!("{cells} evidence {evidence:.2} of {threshold} at pair {pairs} ({wins} won, {losses} lost)")
}

impl Owner for Terminal<'_> {
    fn tell(&self, news: News) {
        match news {
            News::Estimate { least, most, outlook } => {
                let runs = if least == most { count(most, "Run") } else { format!("{least} to {most} Runs") };
                let (pairs, threshold) = (outlook.most_pairs, outlook.threshold);
                let gate = match outlook.five_task {
                    true => "the five-task preset decides".to_owned(),
                    false => format!("the gate has {pairs} unseen tasks to reach evidence {threshold}"),
                };
                self.note("Plan", &format!("{runs}, less any that are done; {gate}"));
            }
            News::Noted { topic, text } => self.note(topic, &text),
            News::Began { .. } | News::Progressed { .. } if self.hides_progress => {}
            News::Began { stage, units } => {
                self.clear();
                let layout = if units == 0 {
                    "{prefix} {spinner} {elapsed}"
                } else {
                    "{prefix:12} {bar:24} {pos} of {len} Runs, {elapsed}"
                };
                let bar = ProgressBar::new(units.into()).with_prefix(out::plain(stage));
                bar.set_style(ProgressStyle::with_template(layout).unwrap_or_else(|_| ProgressStyle::default_bar()));
                bar.enable_steady_tick(Duration::from_millis(200));
                self.bar.replace(Some(bar));
            }
            News::Progressed { settled, gate } => {
                let Some(bar) = &*self.bar.borrow() else { return };
                bar.set_position(settled.into());
                let Some((standing, threshold)) = gate else { return };
                bar.set_style(
                    ProgressStyle::with_template("{prefix:12} {msg}").unwrap_or_else(|_| ProgressStyle::default_bar()),
                );
                bar.set_message(meter(standing, threshold));
                // A log gets a line whenever the evidence has moved.
                let moves = standing.wins + standing.losses;
                if bar.is_hidden() && self.logged_pairs.replace(moves) != moves {
                    Stream::Err.line(&labelled(
                        "Gate",
                        &format!("evidence {:.2} of {threshold} at pair {}", standing.evidence, standing.pairs),
                    ));
                }
            }
        }
    }

    async fn review(&self, report: &EvaluationReport) -> Result<()> {
        self.clear();
        Review::fetch(self.client, report).await?.print(self.stream, self.with_task_text);
        Ok(())
    }

    async fn approves(&self, report: &EvaluationReport) -> Result<bool> {
        let quotes = match Review::fetch(self.client, report).await?.quoted {
            0 => String::new(),
            tasks => format!(", which quotes {}", count(tasks, "task")),
        };
        let evaluation = report.evaluation.clone().unwrap_or_default();
        out::confirm(&format!("Promote {}{quotes}?", short(&evaluation.plan().candidate_id))).await
    }
}
