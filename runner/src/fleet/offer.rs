//! Leaving a job to the workers.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    time::Duration,
};

use futures::StreamExt;
use tianwen_proto::{
    Client, Fault, Problem, Result, new_key,
    v1::{FixtureRef, JobOffer, OfferStanding},
};
use tokio::time::{Instant, timeout};

use super::{fixtures, following, parts};
use crate::improve::{Question, Setup};

/// How long there may be no taker before that is said, or is an error. After a fail-over they come back one by one.
const QUIET: Duration = Duration::from_secs(3);
const PROGRESS_EVERY: Duration = Duration::from_millis(200);

pub struct Offerer<'a> {
    client: &'a Client,
    /// All but its id and its job.
    offer: JobOffer,
}

impl<'a> Offerer<'a> {
    /// Stores the suite's fixtures, and has `note` say which cannot be.
    pub async fn new(client: &'a Client, setup: &Setup, labels: &[String], note: impl Fn(String)) -> Result<Self> {
        let named =
            setup.suite.tasks.iter().filter_map(|task| Some((&task.spec.fixture, task.scene.fixture.as_ref()?)));
        let mut stored = BTreeMap::new();
        for (name, (folder, digest)) in named.collect::<BTreeMap<_, _>>() {
            let fixture = FixtureRef { scope: setup.skill.scope.clone(), digest: digest.clone() };
            match fixtures::send(client, fixture, folder).await {
                Ok(()) => _ = stored.insert(name.clone(), digest.clone()),
                Err(why) if why.fault == Fault::Input => note(format!("each needs its own copy of {name}: {why}")),
                Err(problem) => return Err(problem),
            }
        }
        let options = &setup.options;
        let offer = JobOffer {
            labels: labels.to_vec(),
            runtime: options.runtime.clone().unwrap_or_default(),
            rival: if let Question::OnRuntime(name) = &options.question { name.clone() } else { String::new() },
            judge: options.judge.clone().unwrap_or_default(),
            parts: parts(setup),
            fixtures: stored,
            daily_budget: setup.runtime.daily_budget,
            ..JobOffer::default()
        };
        Ok(Self { client, offer })
    }

    /// Offers a job until it is done, or every worker that could take it has refused.
    pub async fn offer(
        &self,
        job_id: &str,
        note: impl Fn(String),
        progressed: impl AsyncFn() -> Result<()>,
    ) -> Result<()> {
        let offer = JobOffer { id: new_key(), job_id: job_id.to_owned(), ..self.offer.clone() };
        let open = async |mut fleet: super::FleetClient<_>| fleet.offer_job(offer.clone()).await;
        let mut standings = pin!(following(self.client, &open));
        let (mut last, mut shown, mut told) = (None::<OfferStanding>, Instant::now(), BTreeSet::new());
        let mut tell_once = |text: String| told.insert(text.clone()).then(|| note(text));
        loop {
            let Ok(Some(standing)) = timeout(QUIET, standings.next()).await else {
                match last.as_ref().filter(|last| last.workers == 0).map(|last| last.refusals.first()) {
                    Some(Some(refusal)) => {
                        let message = format!("no worker takes the job; {}: {}", refusal.worker, refusal.message);
                        return Err(Problem::refused(&refusal.reason, message).hint(&refusal.hint));
                    }
                    Some(None) => _ = tell_once(self.waiting()),
                    None => {}
                }
                continue;
            };
            let standing = last.insert(standing?);
            for refusal in standing.refusals.iter().filter(|_| standing.workers > 0) {
                tell_once(format!("{} refuses: {}", refusal.worker, refusal.message));
            }
            let is_done = standing.job.as_ref().is_none_or(|job| job.closed || job.cursor == job.units);
            if is_done {
                return progressed().await;
            }
            if shown.elapsed() >= PROGRESS_EVERY {
                progressed().await?;
                shown = Instant::now();
            }
        }
    }

    fn waiting(&self) -> String {
        let labels: String = self.offer.labels.iter().map(|label| format!(" --label {label}")).collect();
        format!("waiting for one; in a checkout of this project, run: tianwen worker{labels}")
    }
}
