use serde_json::json;
use tianwen_proto::{
    Client, Result,
    json::to_json,
    text::short,
    v1::{MoveKind, MoveRequest, Pointer, SkillRef},
};
use tianwen_runner::{folder::Folder, project::Project};

use crate::{Answer, context::Context, out, show};

#[derive(clap::Args)]
pub struct Args {
    name: String,
    /// Why, for the ledger
    #[arg(long)]
    reason: Option<String>,
    /// Move only if the pointer is still at this revision
    #[arg(long, value_name = "N")]
    expect_revision: Option<u64>,
}

impl Args {
    pub async fn run(self, context: &Context, kind: MoveKind) -> Answer {
        let (project, client) = (context.project()?, context.client().await?);
        let skill = SkillRef::new(&project.scope, &self.name);
        let expected_revision = match self.expect_revision {
            Some(revision) => revision,
            None => client.pointer(&skill).await?.revision,
        };
        let request = MoveRequest {
            skill: Some(skill),
            expected_revision,
            reason: self.reason.unwrap_or_default(),
            ..Default::default()
        };
        let receipt = match kind {
            MoveKind::Rollback => client.rollback(request).await,
            MoveKind::Restore => client.restore(request).await,
            _ => client.withdraw(request).await,
        };
        moved(context, &project, &client, &self.name, receipt?.revision).await
    }
}

/// After a move to `revision`: makes the Skill's folder follow, and says where things stand.
pub async fn moved(context: &Context, project: &Project, client: &Client, name: &str, revision: u64) -> Answer {
    let moves = client.moves(&SkillRef::new(&project.scope, name)).await?;
    let pointer: Pointer = moves.iter().map(|moved| moved.to()).find(|to| to.revision == revision).unwrap_or_default();
    let followed: Result<_> = match Folder::new(client, project, name) {
        Ok(folder) => folder.follow().await,
        Err(_) => Ok(None),
    };
    // The pointer has moved whatever became of the folder, and `status` shows that it lags.
    let saved = followed
        .inspect_err(|problem| out::warn(&format!("the Skill's folder did not follow: {problem}\n{}", problem.hint)))
        .ok()
        .flatten();
    report(context, &pointer, saved);
    Ok(true)
}

/// `saved` is the Candidate that keeps an edit which the folder held.
pub fn report(context: &Context, pointer: &Pointer, saved: Option<String>) {
    let edit = saved
        .as_ref()
        .map(|id| format!("\nThe edit that was in its folder is saved as {}.", short(id)))
        .unwrap_or_default();
    context.print(
        || out::merged(to_json(pointer), json!({ "saved_edit": saved })),
        || format!("{} is now {}{edit}", pointer.name, show::version(pointer)),
    );
}
