//! `improve`, with the flags that leave it running.

use std::time::Duration;

use chrono::{Timelike, Utc};
use serde_json::{Value, json};
use tianwen_proto::{
    Client, Result,
    text::{Word, count, money, short},
    v1::{DailyBudget, EvaluationReport, Ticket},
};
use tianwen_runner::improve::{Loop, News, Next, Owner, Rota, Step, Summary};

use super::{consent, goal::micro_usd, improve};
use crate::{
    Answer,
    context::Context,
    out::{self, Stream, labelled},
    show::{self, progress::Terminal},
};

const LOOK_EVERY: Duration = Duration::from_secs(2);
/// With nothing new on the ledger, the folder may still have changed, or an authorization run out.
const QUIET_LOOKS: usize = 30;
const AFTER_OUTAGE: Duration = Duration::from_secs(600);
const OUTAGES: [&str; 3] = ["outage", "outages", "unreachable"];

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    improve: improve::Args,
    /// Keep running, and take up each new Ticket. It needs a standing authorization, and asks nothing
    #[arg(long, help_heading = "Unattended", conflicts_with_all = ["candidate", "yes", "anyway", "prune", "against_none", "on"])]
    watch: bool,
    /// The most Runs of the loop in this scope on one day, in UTC
    #[arg(long, help_heading = "Unattended", value_name = "N", default_value_t = 500, requires = "watch")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    daily_runs: u64,
    /// The most dollars for them, where the price is known
    #[arg(long, help_heading = "Unattended", value_name = "N", default_value = "5", requires = "watch")]
    #[arg(value_parser = |typed: &str| micro_usd(typed).and_then(|most| if most > 0 { Ok(most) } else { Err("write more than 0") }))]
    daily_usd: u64,
    /// End when nothing is left to do, as for cron
    #[arg(long, help_heading = "Unattended", requires = "watch")]
    once: bool,
}

/// Shows what the terminal would, and approves nothing.
pub struct Nobody<'a>(pub Terminal<'a>);

impl Owner for Nobody<'_> {
    fn tell(&self, news: News) {
        self.0.tell(news);
    }

    async fn review(&self, report: &EvaluationReport) -> Result<()> {
        self.0.review(report).await
    }

    async fn approves(&self, _: &EvaluationReport) -> Result<bool> {
        Ok(false)
    }
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        if !self.watch {
            return self.improve.run(context, Step::Promote, false).await;
        }
        let budget = DailyBudget { runs: self.daily_runs, micro_usd: self.daily_usd };
        let (client, mut rota) = (context.client().await?, Rota::default());
        let mut setup = self.improve.clone().set_up(context, Step::Promote, false).await?;
        rota.next(&client, &setup).await?;
        consent::for_drafters(context, &client, &setup, false).await?;
        let (runs, cost) = (count(budget.runs, "Run"), money(budget.micro_usd as i64, 0));
        Stream::Err.line(&labelled("Watching", &format!("{}, within {runs} and {cost} a day", setup.skill.name)));

        let (mut rounds, mut told) = (vec![], String::new());
        loop {
            let seen = client.get_status(()).await?.events;
            let (why, pause) = match rota.next(&client, &setup).await? {
                Next::Wait(why) => (why, None),
                Next::TakeUp(turn) => {
                    // The project may have changed since the last round, and the Protocol must know.
                    setup = self.improve.clone().set_up(context, Step::Promote, false).await?;
                    setup.restrict(&turn.ticket.id, budget);
                    match Loop::run(&client, &setup, &Nobody(Terminal::new(&client, context.json, false))).await {
                        Err(spent) if spent.reason == "daily-budget" => (spent.message, Some(until_midnight())),
                        Err(outage) | Ok(Summary { stopped: Some(outage), .. })
                            if OUTAGES.contains(&&*outage.reason) =>
                        {
                            (outage.message, Some(AFTER_OUTAGE))
                        }
                        summary => {
                            let summary = summary?;
                            let round = report(context, &turn.ticket, &summary);
                            if self.once {
                                rounds.push(round);
                            } else if context.json {
                                out::json(&round);
                            }
                            rota.finish(*turn, &summary);
                            told.clear();
                            continue;
                        }
                    }
                }
            };
            if self.once {
                context.print(|| json!({ "rounds": rounds, "waiting": why }), || labelled("Stopped", &why));
                return Ok(pause.is_none());
            }
            if told != why {
                Stream::Err.line(&labelled("Waiting", &why));
            }
            told = why;
            match pause {
                Some(pause) => tokio::time::sleep(pause).await,
                None => until_news(&client, seen).await?,
            }
        }
    }
}

/// Says how a round ended, and returns the same as JSON.
fn report(
    context: &Context,
    ticket: &Ticket,
    Summary { pointer, promoted, candidate, report, stopped }: &Summary,
) -> Value {
    let (id, name, version) = (short(&ticket.id), &pointer.name, show::version(pointer));
    let ending = match stopped {
        _ if *promoted => labelled("Promoted", &format!("{name} is now {version}, for {id}")),
        Some(problem) => labelled("Left", &format!("{id}: {problem}\n{}", problem.hint)),
        None => labelled("Kept", &format!("{name} stays at {version}, and {id} open")),
    };
    if context.json { Stream::Err } else { Stream::Out }.line(&ending);
    let (verdict, reason) = report.as_ref().and_then(|report| report.evaluation.clone()).unwrap_or_default().verdict();
    json!({
        "ticket_id": ticket.id,
        "candidate_id": candidate.as_ref().map_or("", |candidate| &candidate.id),
        "verdict": verdict.word(),
        "reason": stopped.as_ref().map_or(reason.word(), |problem| problem.reason.clone()),
        "promoted": promoted,
        "version": pointer.version,
        "revision": pointer.revision,
    })
}

fn until_midnight() -> Duration {
    Duration::from_secs(86_400 - u64::from(Utc::now().num_seconds_from_midnight()))
}

async fn until_news(client: &Client, seen: u64) -> Result<()> {
    for _ in 0..QUIET_LOOKS {
        tokio::time::sleep(LOOK_EVERY).await;
        if client.get_status(()).await?.events != seen {
            break;
        }
    }
    Ok(())
}
