use serde_json::json;
use tianwen_proto::{
    Problem,
    json::to_json,
    new_key,
    text::count,
    v1::{Enlisted, ListWorkersResponse},
};
use tianwen_runner::{
    fleet::Member,
    project::{DEFAULT_PARALLEL, FILE_NAME, Project},
};

use super::improve::ModelFlags;
use crate::{
    Answer, asked_to_end,
    context::Context,
    out::{self, Stream, labelled},
};

/// Run the arms that `improve --workers` offers, from this checkout of the project
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  TIANWEN_ADDR=a.example.org:7411,b.example.org:7411 tianwen worker --label gpu --slots 16\n  \
    tianwen worker --list\n\nCtrl-C or SIGTERM lets the Runs under way finish. A second one ends them."
)]
pub struct Args {
    /// What this machine has, for `improve --workers=LABEL`. May be repeated
    #[arg(long = "label", value_name = "LABEL", value_delimiter = ',')]
    labels: Vec<String>,
    /// The most Runs at once, over all jobs
    #[arg(long, value_name = "N", default_value_t = DEFAULT_PARALLEL as u32)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1024))]
    slots: u32,
    /// Run agents even where this system has no sandbox for them
    #[arg(long, env = "TIANWEN_UNCONFINED")]
    unconfined: bool,
    /// Show the workers that are connected, instead of being one
    #[arg(long, conflicts_with_all = ["labels", "slots"])]
    list: bool,
    #[command(flatten)]
    model: ModelFlags,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        if self.list {
            let listed = context.client().await?.list_workers(()).await?;
            context.print(|| to_json(&listed), || table(&listed));
            return Ok(true);
        }
        let project = Project::find(&context.directory)?.ok_or_else(|| {
            Problem::input(format!("a worker runs only what a {FILE_NAME} declares, and there is none here"))
                .hint("start it in a checkout of the project, or name one with -C")
        })?;
        let Self { labels, slots, unconfined, model, .. } = self;
        let name = format!("worker-{}", &new_key()[..8]);
        let member = Member {
            client: context.client().await?,
            root: project.root,
            enlisted: Enlisted { name, scope: project.scope, labels, slots, ..Enlisted::default() },
            unconfined,
            model: model.into(),
            tell: |label, text| Stream::Err.line(&labelled(label, text)),
        };
        let asked_twice = async {
            asked_to_end().await;
            asked_to_end().await;
        };
        let runs = tokio::select! {
            runs = member.serve(asked_to_end()) => runs?,
            () = asked_twice => {
                return Err(Problem::refused("interrupted", "interrupted").hint("its units go to other workers"));
            }
        };
        let name = &member.enlisted.name;
        context.print(|| json!({ "name": name, "runs": runs }), || labelled("Stopped", &count(runs, "Run")));
        Ok(true)
    }
}

fn table(listed: &ListWorkersResponse) -> String {
    if listed.workers.is_empty() {
        return "No worker is connected. In a checkout of the project, run: tianwen worker".to_owned();
    }
    let row = |worker: &Enlisted| {
        let Enlisted { name, scope, labels, slots, actor, address } = worker.clone();
        [name, scope, slots.to_string(), labels.join(","), actor, address]
    };
    out::table(["WORKER", "SCOPE", "SLOTS", "LABELS", "ACTOR", "ADDRESS"], listed.workers.iter().map(row))
}
