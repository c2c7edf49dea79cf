use serde_json::json;
use tianwen_proto::{
    Problem,
    json::to_json,
    text::{Word, short},
    v1::{Candidate, DeclineRequest, Evaluation},
};

use crate::{
    Answer,
    context::Context,
    out::{self, Stream},
    show::{diff, evaluation::Review, watch},
};

/// See the versions that were proposed, and how they did
#[derive(clap::Subcommand)]
pub enum Command {
    /// List a Skill's Candidates, oldest first
    #[command(after_help = "Example:\n  tianwen candidate list triage")]
    List { name: String },
    /// Show a Candidate's diff and its newest Evaluation
    #[command(after_help = "Example:\n  tianwen candidate show candidate-3f9a")]
    Show {
        candidate: String,
        /// Show the text of the fixed and broken tasks; a Candidate written after reading it may overfit
        #[arg(long)]
        show_tasks: bool,
    },
    /// Turn down a Candidate that has passed, so that `improve` looks for another
    #[command(after_help = "Example:\n  tianwen candidate reject candidate-3f9a --reason \"too long to read\"")]
    Reject {
        candidate: String,
        /// Why, for the ledger
        #[arg(long)]
        reason: Option<String>,
    },
}

fn newest<'a>(evaluations: &'a [Evaluation], candidate: &Candidate) -> Option<&'a Evaluation> {
    evaluations.iter().rfind(|evaluation| evaluation.plan().candidate_id == candidate.id)
}

impl Command {
    pub async fn run(self, context: &Context) -> Answer {
        let client = context.client().await?;
        match self {
            Self::List { name } => {
                let skill = context.skill(&name)?;
                let moves = client.moves(&skill).await?;
                let (candidates, evaluations) = (client.candidates(&skill).await?, client.evaluations(&skill).await?);
                let verdict = |one: &Candidate| match moves.iter().rfind(|moved| moved.to().version == one.version) {
                    Some(moved) if moved.to().ungated => "ungated".to_owned(),
                    _ => newest(&evaluations, one).map(|evaluation| evaluation.verdict().0.word()).unwrap_or_default(),
                };
                let rows = candidates.iter().map(|one| {
                    let [id, version, parent] =
                        [&one.id, &one.version, &one.parent_version].map(|id| short(id).to_owned());
                    [id, version, parent, verdict(one), one.author.clone().unwrap_or_default().to_string()]
                });
                context.print(
                    || json!({ "candidates": candidates.iter().map(|one| out::merged(to_json(one), json!({ "verdict": verdict(one) }))).collect::<Vec<_>>() }),
                    || match candidates.is_empty() {
                        true => format!("No Candidates yet: tianwen improve {name}"),
                        false => out::table(["CANDIDATE", "VERSION", "PARENT", "VERDICT", "WRITTEN BY"], rows),
                    },
                );
            }
            Self::Reject { candidate, reason } => {
                let candidate = client.get_candidate(&candidate).await?;
                let evaluations = client.evaluations(&candidate.skill.clone().unwrap_or_default()).await?;
                let id = short(&candidate.id);
                let evaluation = newest(&evaluations, &candidate)
                    .ok_or_else(|| Problem::refused("not-passed", format!("{id} has not been evaluated")))?;
                let (evaluation_id, reason) = (evaluation.plan().id.clone(), reason.unwrap_or_default());
                let receipt = client.decline(DeclineRequest { evaluation_id, reason, ..Default::default() }).await?;
                context.print(|| to_json(&receipt), || format!("{id} is rejected. An approval would undo that."));
            }
            Self::Show { candidate, show_tasks } => {
                let candidate = client.get_candidate(&candidate).await?;
                let evaluations = client.evaluations(&candidate.skill.clone().unwrap_or_default()).await?;
                if !context.json {
                    let (version, author) = (short(&candidate.version), candidate.author.clone().unwrap_or_default());
                    out::say(&format!("{}: version {version}, written by {author}", candidate.id));
                    if !candidate.case_id.is_empty() {
                        let mark = watch::retraction(&client.get_grounds(&candidate.case_id).await?);
                        mark.inspect(|mark| out::say(&out::labelled("Retracted", mark)));
                    }
                }
                match newest(&evaluations, &candidate) {
                    Some(evaluation) => {
                        let report = client.get_evaluation_report(&evaluation.plan().id).await?;
                        let review = Review::fetch(&client, &report).await?;
                        if context.json {
                            out::json(&out::merged(to_json(&candidate), review.json()))
                        } else {
                            review.print(Stream::Out, show_tasks)
                        }
                    }
                    None => match diff::between(&client, &candidate.parent_version, &candidate.version).await? {
                        diff if context.json => out::json(&out::merged(to_json(&candidate), json!({ "diff": diff }))),
                        diff => diff::print(Stream::Out, &diff),
                    },
                }
            }
        }
        Ok(true)
    }
}
