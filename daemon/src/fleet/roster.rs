//! Who is connected, and what is on offer. Each entry lasts as long as its stream.

use std::{collections::BTreeMap, sync::Arc};

use tianwen_proto::v1::{Enlisted, JobOffer, OfferRefusal};
use tokio::sync::watch;

use crate::ids::skill_key;

#[derive(Default)]
pub struct Roster(watch::Sender<Board>);

/// By the number of each one's stream. A client that was cut off has two until the first is missed.
#[derive(Default)]
pub struct Board {
    streams: u64,
    workers: BTreeMap<u64, Enlisted>,
    offers: BTreeMap<u64, Offered>,
}

struct Offered {
    offer: JobOffer,
    refusals: BTreeMap<String, OfferRefusal>,
}

/// Takes its worker or offer off the board when it is dropped.
pub struct Entry {
    roster: Arc<Roster>,
    number: u64,
    pub board: watch::Receiver<Board>,
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.roster.0.send_modify(|board| {
            board.workers.remove(&self.number);
            board.offers.remove(&self.number);
        });
    }
}

impl Roster {
    pub fn enlist(self: &Arc<Self>, worker: Enlisted) -> Entry {
        self.enter(|board, number| {
            board.workers.retain(|_, known| (&known.name, &known.scope) != (&worker.name, &worker.scope));
            board.workers.insert(number, worker);
        })
    }

    pub fn offer(self: &Arc<Self>, offer: JobOffer) -> Entry {
        self.enter(|board, number| _ = board.offers.insert(number, Offered { offer, refusals: BTreeMap::new() }))
    }

    fn enter(self: &Arc<Self>, add: impl FnOnce(&mut Board, u64)) -> Entry {
        let mut number = 0;
        self.0.send_modify(|board| {
            board.streams += 1;
            number = board.streams;
            add(board, number);
        });
        Entry { roster: self.clone(), number, board: self.0.subscribe() }
    }

    /// Only a worker that is here can refuse, which bounds what is kept.
    pub fn refuse(&self, refusal: &OfferRefusal, sees: impl Fn(&str) -> bool) {
        self.0.send_modify(|Board { workers, offers, .. }| {
            for offered in offers.values_mut().filter(|offered| offered.offer.id == refusal.offer_id) {
                let is_it = |worker: &Enlisted| worker.name == refusal.worker && sees(&worker.scope);
                if workers.values().any(|worker| is_it(worker) && offered.suits(worker)) {
                    offered.refusals.insert(refusal.worker.clone(), refusal.clone());
                }
            }
        });
    }

    pub fn workers(&self) -> Vec<Enlisted> {
        self.0.borrow().workers.values().cloned().collect()
    }
}

impl Offered {
    fn suits(&self, worker: &Enlisted) -> bool {
        worker.scope == skill_key(&self.offer.skill).0
            && self.offer.labels.iter().all(|label| worker.labels.contains(label))
    }

    fn is_open_to(&self, worker: &Enlisted) -> bool {
        self.suits(worker) && !self.refusals.contains_key(&worker.name)
    }
}

impl Entry {
    /// For a worker's entry.
    pub fn offers(&self) -> Vec<JobOffer> {
        let board = self.board.borrow();
        let with_slots = |offered: &Offered| {
            let takers = board.workers.values().filter(|worker| offered.is_open_to(worker));
            JobOffer { slots: takers.map(|worker| worker.slots).fold(0, u32::saturating_add), ..offered.offer.clone() }
        };
        let Some(worker) = board.workers.get(&self.number) else { return vec![] };
        board.offers.values().filter(|offered| offered.is_open_to(worker)).map(with_slots).collect()
    }

    /// For an offer's entry: how many workers may take it, and why the others will not.
    pub fn takers(&self) -> (u32, Vec<OfferRefusal>) {
        let board = self.board.borrow();
        let Some(offered) = board.offers.get(&self.number) else { return (0, vec![]) };
        let suited = || board.workers.values().filter(|worker| offered.suits(worker));
        let refusals: Vec<_> = suited().filter_map(|worker| offered.refusals.get(&worker.name)).cloned().collect();
        ((suited().count() - refusals.len()) as u32, refusals)
    }
}
