use serde_json::json;
use tianwen_court::mind::{Occasion, Part};
use tianwen_proto::text::short;

use super::seat::RegimeFlag;
use crate::{Answer, context::Context, out};

/// Show a role's prompt with the versions and sizes of its layers, or switch a layer off or on
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen prompt bingbu\n  tianwen prompt bingbu --for \"add a migration\"\n  \
    tianwen prompt 都察院 --off quotations")]
pub struct Args {
    role: String,
    /// As it would be for this request, with the memories that match
    #[arg(long = "for", value_name = "REQUEST", default_value = "", hide_default_value = true)]
    request: String,
    /// frameworks, quotations, personality, overlay or memory
    #[arg(long, value_name = "LAYER", value_parser = layer, value_delimiter = ',')]
    off: Vec<Part>,
    /// Switch a layer on again
    #[arg(long, value_name = "LAYER", value_parser = layer, value_delimiter = ',')]
    on: Vec<Part>,
    #[command(flatten)]
    regime: RegimeFlag,
}

fn layer(typed: &str) -> Result<Part, String> {
    Part::parse(typed).map_err(|problem| problem.hint)
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let seat = self.regime.open(context).await?;
        let mind = seat.mind(&self.role)?;
        for (part, on) in self.off.iter().map(|part| (part, false)).chain(self.on.iter().map(|part| (part, true))) {
            mind.switch(*part, on).await?;
        }
        let prompt = mind.assemble(Occasion { request: &self.request, ..Occasion::default() }).await?;
        let layers = Part::ALL.map(|part| match prompt.layers.iter().find(|layer| layer.part == part) {
            Some(layer) => (part, layer.version.as_str(), layer.tokens()),
            None => (part, "", 0),
        });
        let fields = |(part, version, tokens): (Part, &str, usize)| json!({ "layer": part.word(), "skill": mind.skill(part).name, "version": version, "tokens": tokens });
        let row = |(part, version, tokens): (Part, &str, usize)| {
            let version = if version.is_empty() { "off" } else { short(version) };
            [part.word(), mind.skill(part).name, version.to_owned(), tokens.to_string()]
        };
        context.print(
            || json!({ "role": mind.role.id, "text": prompt.text, "layers": layers.map(fields) }),
            || format!("{}\n\n{}", prompt.text, out::table(["LAYER", "SKILL", "VERSION", "TOKENS"], layers.map(row))),
        );
        Ok(true)
    }
}
