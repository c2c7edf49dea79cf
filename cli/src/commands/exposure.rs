use serde_json::json;
use tianwen_proto::{
    all_pages,
    json::to_json,
    text::{count, short},
    v1::{ListRunsRequest, Purpose, Run, Totals},
};

use super::runs;
use crate::{Answer, context::Context};

/// List every Run that had a version, in any scope
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tianwen exposure 3f9a1c02")]
pub struct Args {
    /// A version, a Candidate, a Skill's name for its active version, or NAME@REVISION
    version: String,
    /// Leave out the Runs of discovery, gates and Shadows
    #[arg(long)]
    real: bool,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let client = context.client().await?;
        let version = super::skill::version_named(&client, &context.project()?, &self.version).await?;
        let purpose = if self.real { Purpose::Ordinary } else { Purpose::Unspecified }.into();
        let request = |page| ListRunsRequest { page, version: version.clone(), purpose, ..Default::default() };
        let listed =
            all_pages(async |page| client.list_runs(request(page)).await.map(|list| (list.runs, list.next_page)))
                .await?;
        let mut totals = Totals::default();
        listed.iter().flat_map(|run| &run.totals).for_each(|run| totals.add(run, 1));
        let is_real = |run: &&Run| run.binding.as_ref().is_some_and(|binding| binding.purpose() == Purpose::Ordinary);
        let real = listed.iter().filter(is_real).count();
        context.print(
            || {
                let runs: Vec<_> = listed.iter().map(to_json).collect();
                json!({ "version": version, "real_runs": real, "runs": runs, "totals": to_json(&totals) })
            },
            || match listed.len() {
                0 => format!("No Run is known to have had {}.", short(&version)),
                all => {
                    let table = runs::table(&listed, &totals, "");
                    format!("{} had {}, {real} of them on real work.\n\n{table}", count(all, "Run"), short(&version))
                }
            },
        );
        Ok(true)
    }
}
