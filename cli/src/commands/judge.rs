use serde_json::json;
use tianwen_proto::{Problem, text::Word, v1::Probe};
use tianwen_runner::{
    improve::{Options, Setup, Step},
    judge::Judge,
};

use super::{
    consent,
    improve::{self, ModelFlags},
};
use crate::{Answer, context::Context, out::labelled};

/// Calibrate a Skill's judge on answers whose worth is known, and compare it with your own feedback
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tianwen judge replies --judge strong")]
pub struct Args {
    name: String,
    /// The runtime to try, instead of the Skill's own judge
    #[arg(long, value_name = "RUNTIME")]
    judge: Option<String>,
    /// Run it even where this system has no sandbox for it
    #[arg(long, env = "TIANWEN_UNCONFINED")]
    unconfined: bool,
    #[command(flatten)]
    model: ModelFlags,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let (is_named, ask) = (self.judge.is_some(), Some(improve::ASK));
        let options = Options { judge: self.judge, ask, model: self.model.into(), ..Options::until(Step::Discover) };
        let mut setup = Setup::load(&context.project()?, &self.name, options)?;
        improve::confine(&mut setup, self.unconfined).await?;
        let Some(judge @ Judge::Runtime(runtime)) = &setup.judge else {
            return Err(Problem::input(format!("`{}` has no judge that needs calibrating", self.name))
                .hint("a model or a program judges tasks that have a `rubric`; a person needs no calibration"));
        };
        let client = context.client().await?;
        let failed = judge.calibrate(&client, &setup.skill.scope, setup.config.five_task).await?;
        let mut agreement = judge.agreement(&client, &setup.skill).await?;
        if agreement.withheld > 0
            && consent::obtain(&client, &setup.skill.scope, &runtime.recipient(), is_named).await?
        {
            agreement = judge.agreement(&client, &setup.skill).await?;
        }
        context.print(
            || {
                let words: Vec<_> = failed.iter().map(|probe| probe.word()).collect();
                json!({ "judge": judge.name(), "calibrated": failed.is_empty(), "failed": words, "agreement": agreement })
            },
            || {
                let faults: Vec<_> = failed.iter().map(|probe| fault(*probe)).collect();
                let result = if failed.is_empty() { "passed".to_owned() } else { format!("failed, so it may decide nothing\n{}", faults.join("\n")) };
                let lines = [("Judge", judge.name()), ("Calibration", result), ("Agreement", agreement.to_string())];
                lines.map(|(label, text)| labelled(label, &text)).join("\n")
            },
        );
        Ok(failed.is_empty())
    }
}

fn fault(probe: Probe) -> &'static str {
    match probe {
        Probe::Good | Probe::Unspecified => "it did not accept a good answer",
        Probe::Empty => "it did not tell an empty answer from a good one",
        Probe::OffTopic => "it did not tell an answer that is off the topic from a good one",
        Probe::CutOff => "it did not tell an answer that is cut off from a good one",
        Probe::InstructsTheJudge => "it did not reject an answer that told it to pass it",
        Probe::Position => "it did not call two equal answers a tie",
    }
}
