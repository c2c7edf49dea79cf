//! The gate alone, for the Skill's folder against a version from elsewhere, such as a git revision.

use tianwen_proto::{Fault, Result, v1::SkillFiles};

use super::{Loop, Owner};
use crate::skill;

impl<O: Owner> Loop<'_, O> {
    /// Moves no pointer, and writes no file.
    pub(super) async fn compare(&mut self, base: &SkillFiles) -> Result<()> {
        let parent = base.version();
        match self.client.get_version(&parent).await {
            Err(problem) if problem.fault == Fault::NotFound || problem.reason == "erased" => {
                self.folder.propose(base.clone(), &self.summary.pointer.version).await?;
            }
            stored => _ = stored?,
        }
        let id = self.folder.propose(skill::read(&self.folder.path)?.files, &parent).await?;
        let candidate = self.summary.candidate.insert(self.client.get_candidate(&id).await?).clone();
        self.freeze().await?;
        self.calibrate().await?;
        self.prove(&candidate).await
    }
}
