use std::{fs, path::PathBuf};

use serde_json::json;
use tianwen_court::mind::export::Court;
use tianwen_proto::Context as _;
use tianwen_runner::model::{Model, ModelConfig, Saved};

use super::seat::RegimeFlag;
use crate::{Answer, commands::improve::ModelFlags, context::Context, out};

/// Write a regime with its roles' present prompts to a file. It holds no key and no memory
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen export tang -o tang.json\n  tianwen export -f openclaw")]
pub struct Args {
    /// The regime, instead of the current one
    #[arg(value_name = "REGIME")]
    id: Option<String>,
    /// json for `tianwen regime add`, or openclaw for OpenClaw's configuration
    #[arg(long, short, default_value = "json", value_parser = ["json", "openclaw"])]
    format: String,
    /// The file, instead of tianwen-REGIME-FORMAT.json; - for stdout
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    regime: RegimeFlag,
    #[command(flatten)]
    model: ModelFlags,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let seat = RegimeFlag { regime: self.id.or(self.regime.regime) }.open(context).await?;
        let court = Court::gather(&seat.client, &seat.project.scope, &seat.regime).await?;
        let exported = match self.format.as_str() {
            "openclaw" => match Model::at(&ModelConfig::default(), &self.model.into(), &Saved::load()?) {
                Err(problem) if problem.reason == "no-provider" => court.openclaw(None),
                model => {
                    let model = model?;
                    let primary = format!("{}/{}", model.provider().name, model.name());
                    court.openclaw(Some(primary.as_str()).filter(|_| !model.name().is_empty()))
                }
            },
            _ => court.json(),
        };
        let path = self.output.unwrap_or_else(|| format!("tianwen-{}-{}.json", seat.regime.id, self.format).into());
        if path.as_os_str() == "-" {
            out::json(&exported);
            return Ok(true);
        }
        fs::write(&path, out::escaped_json(&format!("{exported:#}\n"))).or_input(path.display())?;
        let (id, roles) = (&seat.regime.id, seat.regime.roles.len());
        context.print(
            || json!({ "regime": id, "roles": roles, "path": path }),
            || format!("Wrote {id}, with its {roles} roles, to {}", path.display()),
        );
        Ok(true)
    }
}
