//! The search for the best draft, on discovery tasks alone.
//!
//! A model reflects on a few failures and makes one small edit. An edit that mends none of them is dropped at once,
//! and any other duels the best draft so far. Later rounds build on that one, and in turn on any draft that alone meets
//! some task, so that one early success does not narrow the search. Worked examples then fill in what rules did not.

use tianwen_proto::{
    Problem, Result,
    text::{Word, count, short},
    v1::{Candidate, Verdict},
};

use super::{
    Loop, News, Owner,
    duel::{CLEAR_LEAD, Entrant, Results},
};
use crate::draft::{Brief, Drafter, Setback};

pub const ROUNDS: usize = 8;
/// A drafter that has brought nothing in so many rounds in a row is not asked again.
const PATIENCE: usize = 2;
/// With fewer failures than this left unquoted, fixing none of them says little against a draft.
const TELLING_FAILURES: usize = 5;

pub struct Search<'l, 'a, O> {
    within: &'l Loop<'a, O>,
    /// The active version first.
    pool: Vec<Entrant>,
    best: usize,
    budget: usize,
    setbacks: Vec<Setback>,
    rejected: Vec<String>,
    /// A draft of this search that the gate has rejected before.
    pub judged: Option<Candidate>,
    pub drafts: usize,
    last_excuse: String,
}

impl<'l, 'a, O: Owner> Search<'l, 'a, O> {
    pub async fn new(within: &'l Loop<'a, O>, results: Results) -> Result<Self> {
        let (client, version) = (within.client, &within.summary.pointer.version);
        let parent = Entrant { files: client.get_version(version).await?, results, ..Entrant::default() };
        let (mut setbacks, mut rejected) = (vec![], vec![]);
        for evaluation in within.evaluations().await?.iter().filter(|one| one.verdict().0 == Verdict::Reject) {
            let plan = evaluation.plan();
            rejected.push(plan.candidate_id.clone());
            // Neither held-out tasks nor, without consent, real work may reach a drafter this way.
            let case_id = client.get_candidate(&plan.candidate_id).await?.case_id;
            let is_private = !case_id.is_empty() && Brief::gather(client, None, &case_id).await?.is_private;
            if plan.seen_tasks.is_empty() && (!is_private || within.setup.may_read_real_work(client).await?) {
                let why = format!("rejected on tasks that you cannot see: {}", evaluation.verdict().1.word());
                match client.get_version(&plan.candidate_version).await {
                    Err(problem) if problem.reason == "erased" => {}
                    files => setbacks.push(Setback::new(&parent.files, &files?, why)),
                }
            }
        }
        let budget = within.setup.draft_runs();
        Ok(Self {
            within,
            pool: vec![parent],
            best: 0,
            budget,
            setbacks,
            rejected,
            judged: None,
            drafts: 0,
            last_excuse: String::new(),
        })
    }

    pub fn best(&self) -> Option<&Candidate> {
        Some(&self.pool[self.best].candidate).filter(|_| self.best > 0)
    }

    pub async fn run(&mut self, case_id: &str) -> Result<()> {
        let (client, setup) = (self.within.client, self.within.setup);
        let case = Brief::gather(client, Some(&setup.suite), case_id).await?;
        let mut excused: Option<Problem> = None;
        for drafter in &setup.drafters {
            self.within.owner.tell(News::Began { stage: &format!("Drafting with {}", drafter.name()), units: 0 });
            let drafted = match drafter {
                Drafter::Model(_) => self.reflect(drafter, &case).await,
                Drafter::Examples => self.exemplify(drafter, &case).await,
            };
            match drafted {
                Err(problem) if ["outage", "context-overflow"].contains(&problem.reason.as_str()) => {
                    self.within.note("Draft", format!("no more from {}: {problem}", drafter.name()));
                    excused = Some(problem);
                }
                other => other?,
            }
        }
        excused.filter(|_| self.drafts == 0).map_or(Ok(()), Err)
    }

    async fn reflect(&mut self, drafter: &Drafter, case: &Brief) -> Result<()> {
        // Enough is kept back for the worked examples to be tried.
        let (kept_back, mut in_vain) = (self.budget / 3, 0);
        for round in 0..ROUNDS {
            let front = self.front();
            let base = if round % 2 == 0 { self.best } else { front[round / 2 % front.len()] };
            if in_vain == PATIENCE || (round > 0 && self.budget <= kept_back) {
                break;
            }
            let brief = self.brief(case, base).await?.focused(round, &self.setbacks);
            if brief.is_empty() {
                break;
            }
            let mut has_gained = false;
            for mut draft in self.ask(drafter, &brief).await? {
                let failed = brief.failed_tasks();
                self.within.enter(&mut draft, &failed, &mut self.budget).await?;
                let mends = failed.is_empty() || failed.iter().any(|task| draft.met(*task) == Some(true));
                let why = if mends { "it did no better on the whole" } else { "it mended none of its failures" };
                let setback = Setback::new(&self.pool[base].files, &draft.files, why.to_owned());
                if mends {
                    has_gained = self.challenge(draft).await?;
                } else {
                    self.tell(&draft, format!("mended none of {}", count(failed.len(), "failure")));
                    self.pool.push(draft);
                }
                self.setbacks.extend((!has_gained && !self.setbacks.contains(&setback)).then_some(setback));
            }
            in_vain = if has_gained { 0 } else { in_vain + 1 };
        }
        Ok(())
    }

    async fn exemplify(&mut self, drafter: &Drafter, case: &Brief) -> Result<()> {
        let brief = self.brief(case, self.best).await?;
        if brief.is_empty() {
            return Ok(());
        }
        let had_judged = self.judged.take();
        let drafts = self.ask(drafter, &brief).await?;
        // Fewer of the same examples are not worth a higher threshold.
        let is_new = self.judged.is_none();
        self.judged = had_judged.or(self.judged.take());
        for draft in drafts.into_iter().filter(|_| is_new) {
            if self.challenge(draft).await? {
                break;
            }
        }
        Ok(())
    }

    /// The drafts that meet some task that the best one fails, and then that one.
    fn front(&self) -> Vec<usize> {
        let best = &self.pool[self.best];
        let stands_out =
            |one: &Entrant| one.results.iter().any(|(task, (met, _))| *met && best.met(*task) == Some(false));
        (1..self.pool.len()).filter(|at| stands_out(&self.pool[*at])).chain([self.best]).collect()
    }

    /// What a drafter sees of one entrant. A duel that ended early may have left its failures unknown.
    async fn brief(&mut self, case: &Brief, base: usize) -> Result<Brief> {
        if base == 0 {
            return Ok(case.clone());
        }
        let tasks: Vec<_> = self.pool[0].results.keys().copied().collect();
        let entrant = &mut self.pool[base];
        self.within.enter(entrant, &tasks, &mut self.budget).await?;
        let (client, suite) = (self.within.client, &self.within.setup.suite);
        case.of_draft(client, suite, &entrant.candidate, &entrant.files, entrant.results.values()).await
    }

    /// The drafter's drafts that have not been tried before.
    async fn ask(&mut self, drafter: &Drafter, brief: &Brief) -> Result<Vec<Entrant>> {
        let (client, setup) = (self.within.client, self.within.setup);
        let most_bytes =
            setup.config.max_bytes.unwrap_or(self.pool[0].files.instructions().len() + Drafter::ROOM_BYTES);
        let drafts = drafter.draft(client, brief, most_bytes).await?;
        if drafts.candidates.is_empty()
            && std::mem::replace(&mut self.last_excuse, drafts.excuse.clone()) != drafts.excuse
        {
            self.within.note("Draft", format!("none from {}: {}", drafter.name(), drafts.excuse));
        }
        let (mut entrants, specs) = (vec![], setup.suite.specs());
        for candidate in drafts.candidates {
            self.drafts += 1;
            if self.rejected.contains(&candidate.id) {
                self.judged.get_or_insert(candidate);
            } else if self.pool.iter().all(|known| known.candidate.id != candidate.id) {
                let files = client.get_version(&candidate.version).await?;
                let quoted = files.newly_quoted(&self.pool[0].files, &specs);
                entrants.push(Entrant { candidate, files, quoted, ..Entrant::default() });
            }
        }
        Ok(entrants)
    }

    /// Whether `draft` is the best one now.
    async fn challenge(&mut self, mut draft: Entrant) -> Result<bool> {
        let all: Vec<_> = self.pool[0].results.keys().copied().collect();
        let holder = &mut self.pool[self.best];
        let mut tasks: Vec<_> =
            all.iter().copied().filter(|task| !draft.quoted.contains(task) && !holder.quoted.contains(task)).collect();
        if tasks.iter().all(|task| holder.met(*task) == Some(true)) {
            tasks = all;
        }
        // Drafts are made of the first failures, which leaves the first tasks to the holder's successes.
        tasks.reverse();
        let is_clear = |lead: i32| lead.abs() >= CLEAR_LEAD;
        let score = self.within.duel([&mut draft, holder], &tasks, is_clear, &mut self.budget).await?;
        // Each Evaluation raises the bar for the next, so a draft that shows nothing here is not worth one.
        let is_untold =
            self.best == 0 && score.tasks == tasks.len() && score.tasks - (score.holder as usize) < TELLING_FAILURES;
        let wins = score.lead() > 0 || (score.lead() == 0 && is_untold);
        let holder = if self.best == 0 { "the parent" } else { short(&self.pool[self.best].candidate.id) };
        self.tell(
            &draft,
            format!("met {} of {} ({holder} {})", score.challenger, count(score.tasks, "task"), score.holder),
        );
        self.pool.push(draft);
        if wins {
            self.best = self.pool.len() - 1;
        }
        Ok(wins)
    }

    fn tell(&self, Entrant { candidate, .. }: &Entrant, what: String) {
        let author = candidate.author.clone().unwrap_or_default();
        self.within.note("Draft", format!("{} by {author} {what}", short(&candidate.id)));
    }
}
