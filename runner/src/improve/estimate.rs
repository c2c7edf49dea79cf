//! How many Runs the loop will take, told before any is paid for.

use tianwen_proto::{
    Result,
    v1::{GetOutlookRequest, Split},
};

use super::{Loop, News, Owner, Question, Step, prune, search::ROUNDS};
use crate::judge::Judge;

impl<O: Owner> Loop<'_, O> {
    pub(super) async fn estimate(&self, with_drafting: bool) -> Result<()> {
        let (setup, question) = (self.setup, &self.setup.options.question);
        let request = GetOutlookRequest {
            protocol_id: self.protocol_id.clone(),
            margin: setup.options.margin,
            against_no_skill: *question == Question::AgainstNoSkill,
            against_rival: setup.rival.is_some(),
        };
        let outlook = match self.client.get_outlook(request).await {
            Err(problem) if problem.reason == "suite-too-small" && setup.options.anyway => {
                self.note("Plan", problem.message);
                return Ok(());
            }
            outlook => outlook?,
        };
        let (discovery, safety) = (setup.count(Split::Discovery), 2 * setup.count(Split::Safety));
        let (least_drafting, most_drafting) = match setup.options.cheaper {
            true => {
                let rules = prune::rules(self.client.get_version(&self.summary.pointer.version).await?.instructions());
                (rules.len(), rules.len() * discovery)
            }
            false => (setup.writers().count(), setup.writers().count() * ROUNDS + setup.draft_runs()),
        };
        let trials = setup.config.trials.max(1) as usize;
        let pairs = |pairs: u32| pairs as usize * trials * (2 + usize::from(setup.judge.is_some()));
        let shadow =
            if setup.config.five_task { outlook.shadow_pairs as usize * trials } else { pairs(outlook.shadow_pairs) };
        let calibration = if setup.judge_runtime().is_some() { Judge::CALIBRATION_CALLS } else { 0 };
        let steps = [
            (Step::Discover, true, calibration, calibration),
            (Step::Discover, with_drafting, discovery, discovery),
            (Step::Draft, with_drafting, least_drafting, most_drafting),
            (Step::Evaluate, true, safety + pairs(outlook.least_pairs), safety + pairs(outlook.most_pairs)),
            (Step::Shadow, true, shadow, shadow),
            (Step::Promote, true, 1, 1),
        ];
        let taken = steps.iter().filter(|(step, is_needed, ..)| *is_needed && *step <= setup.options.until);
        let (least, most) = taken.fold((0, 0), |sum, (.., least, most)| (sum.0 + least, sum.1 + most));
        self.owner.tell(News::Estimate { least, most, outlook });
        Ok(())
    }
}
