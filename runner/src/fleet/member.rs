//! A worker that stays, and takes whatever is offered to it.

use std::{
    cell::Cell,
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    rc::Rc,
};

use futures::{StreamExt, stream::FuturesUnordered};
use tianwen_proto::{
    Client, Fault, Problem, Result,
    text::{count, short},
    v1::{Enlisted, FixtureRef, JobOffer, OfferRefusal},
};
use tokio::{sync::Semaphore, time::sleep};

use super::{FleetClient, REOPEN_AFTER, fixtures::Fetched, following, parts};
use crate::{
    consent,
    improve::{Options, Question, Setup, Step},
    model::ModelChoice,
    project::{EXAMPLES_DRAFTER, Project},
    worker::{Share, Worker},
};

/// Gets a label and a line.
pub type Tell = fn(&str, &str);

pub struct Member {
    pub client: Client,
    /// Of the project, which is read anew for each job.
    pub root: PathBuf,
    pub enlisted: Enlisted,
    pub model: ModelChoice,
    pub unconfined: bool,
    pub tell: Tell,
}

impl Member {
    /// Works until `drain` completes, and then sees the Runs under way to their end. Returns how many Runs it made.
    pub async fn serve(&self, drain: impl Future<Output = ()>) -> Result<u64> {
        let (slots, fetched) = (Rc::new(Semaphore::new(self.enlisted.slots as usize)), Fetched::new()?);
        let open = async |mut fleet: FleetClient<_>| fleet.enlist(self.enlisted.clone()).await;
        let (mut offers, mut drain) = (Box::pin(following(&self.client, &open)), Box::pin(drain));
        let (mut shares, mut jobs) = (HashMap::<String, Rc<Share>>::new(), FuturesUnordered::new());
        let (mut runs, mut is_listed) = (0, false);
        let ended = loop {
            let offered = tokio::select! {
                () = &mut drain => break Ok(()),
                Some(made) = jobs.next() => {
                    runs += made;
                    continue;
                }
                Some(offered) = offers.next() => offered,
            };
            let offered = match offered {
                Ok(offered) => offered.offers,
                Err(problem) if problem.fault == Fault::Unavailable => {
                    if std::mem::take(&mut is_listed) {
                        (self.tell)("Waiting", &problem.message);
                    }
                    continue;
                }
                Err(problem) => break Err(problem),
            };
            if !std::mem::replace(&mut is_listed, true) {
                let Enlisted { name, scope, slots, .. } = &self.enlisted;
                (self.tell)("Ready", &format!("{name}, with {} for {scope}", count(slots, "slot")));
            }
            let withdrawn = shares.extract_if(|id, _| offered.iter().all(|offer| offer.id != *id));
            withdrawn.for_each(|(_, share)| share.is_withdrawn.set(true));
            for offer in offered {
                let fleet_slots = offer.slots;
                let share = shares.entry(offer.id.clone()).or_insert_with(|| {
                    let share = Rc::new(Share::new(slots.clone(), self.enlisted.slots));
                    jobs.push(self.take(offer, share.clone(), &fetched));
                    share
                });
                share.fleet_slots.set(fleet_slots);
            }
        };
        // It leaves the list at once, and keeps attending for the leases that it holds.
        drop(offers);
        slots.close();
        (self.tell)("Draining", &count(self.enlisted.slots as usize - slots.available_permits(), "Run"));
        while let Some(made) = jobs.next().await {
            runs += made;
        }
        ended.map(|()| runs)
    }

    async fn take(&self, offer: JobOffer, share: Rc<Share>, fetched: &Fetched) -> u64 {
        let runs = Cell::new(0);
        let ended = loop {
            match self.work(&offer, &share, fetched, &runs).await {
                // Under a new name, so that the lease of a call whose answer never came is free at once.
                Err(problem) if problem.fault == Fault::Unavailable && share.is_open() => sleep(REOPEN_AFTER).await,
                ended => break ended,
            }
        };
        let job = format!("{} of {}", short(&offer.job_id), offer.skill.unwrap_or_default().name);
        if runs.get() > 0 {
            (self.tell)("Ran", &format!("{} for {job}", count(runs.get(), "Run")));
        }
        if let Err(Problem { reason, message, hint, .. }) = ended {
            (self.tell)("Refused", &format!("{job}: {message}\n{hint}"));
            let refusal =
                OfferRefusal { offer_id: offer.id, worker: self.enlisted.name.clone(), reason, message, hint };
            _ = self.client.refuse_offer(refusal).await;
        }
        runs.get()
    }

    async fn work(&self, offer: &JobOffer, share: &Share, fetched: &Fetched, runs: &Cell<u64>) -> Result<()> {
        let mut setup = match self.set_up(offer, BTreeMap::new()) {
            Err(_) if !offer.fixtures.is_empty() => {
                let mut folders = BTreeMap::new();
                for (name, digest) in &offer.fixtures {
                    let fixture = FixtureRef { scope: self.enlisted.scope.clone(), digest: digest.clone() };
                    folders.insert(name.clone(), fetched.get(&self.client, fixture).await?);
                }
                self.set_up(offer, folders)?
            }
            setup => setup?,
        };
        setup.confine(false).or_else(|lack| if self.unconfined { setup.confine(true) } else { Err(lack) })?;
        setup.runtime.daily_budget = offer.daily_budget;
        // The same model at another address is another recipient.
        for reader in setup.readers_of_real_tasks(&self.client).await {
            consent::ensure(&self.client, &setup.skill.scope, &reader.recipient()).await?;
        }
        let counted = async || {
            runs.set(runs.get() + 1);
            Ok(())
        };
        Worker::new(&self.client, &setup).sharing(share).drain(&offer.job_id, counted).await
    }

    /// From this machine's own files, and refused unless those give what was offered.
    fn set_up(&self, offer: &JobOffer, fetched: BTreeMap<String, PathBuf>) -> Result<Setup> {
        let project = Project { fetched, ..Project::find(&self.root)?.unwrap_or_else(|| Project::bare(&self.root)) };
        let named = |name: &String| Some(name.clone()).filter(|name| !name.is_empty());
        let options = Options {
            question: named(&offer.rival).map_or(Question::Replace, Question::OnRuntime),
            runtime: named(&offer.runtime),
            judge: named(&offer.judge),
            drafter: Some(EXAMPLES_DRAFTER.to_owned()),
            model: self.model.clone(),
            ..Options::until(Step::Evaluate)
        };
        let setup = Setup::load(&project, offer.skill.as_ref().map_or("", |skill| &skill.name), options)?;
        let mut differing = parts(&setup);
        differing.retain(|part, digest| offer.parts.get(part) != Some(digest));
        if differing.is_empty() {
            return Ok(setup);
        }
        let parts = differing.into_keys().collect::<Vec<_>>().join(", ");
        Err(Problem::refused("other-checkout", format!("the worker's checkout differs in: {parts}"))
            .hint("give both machines the same files and model flags, and run the command again"))
    }
}
