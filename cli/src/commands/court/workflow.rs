use std::path::PathBuf;

use serde_json::{Value, json};
use tianwen_court::Library;
use tianwen_proto::Result;

use super::sitting::{self, Flags};
use crate::{Answer, context::Context, out};

/// List the workflows, or run one. Yours are the files in .tianwen/workflows
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen workflow\n  tianwen workflow release-notes \"For 2.1\" --set since=v2.0")]
pub struct Args {
    name: Option<String>,
    /// What it is to work on
    request: Option<String>,
    /// One of its inputs, as text or as JSON
    #[arg(long, value_name = "KEY=VALUE", value_parser = input)]
    set: Vec<(String, String)>,
    /// Where its folder goes, if it saves files
    #[arg(long, value_name = "DIR", default_value = "outputs")]
    out: PathBuf,
    #[command(flatten)]
    flags: Flags,
}

fn input(typed: &str) -> Result<(String, String), &'static str> {
    typed.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write KEY=VALUE")
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let library = Library::new(&context.home, &context.project()?.root);
        let Some(name) = self.name else { return list(context, &library) };
        let (declared, mut inputs) =
            (library.workflow(&name)?.inputs, json!({ "out": context.directory.join(self.out).to_string_lossy() }));
        for (key, typed) in self.set {
            // Where the default is a text, `007` stays one.
            let parsed =
                serde_json::from_str(&typed).ok().filter(|_| !declared.get(&key).is_some_and(Value::is_string));
            inputs[key] = parsed.unwrap_or(Value::String(typed));
        }
        sitting::run(context, &self.flags, Some(&name), self.request.as_ref().unwrap_or(&name), inputs).await
    }
}

/// Those whose names start with `_` are only for others to call.
fn list(context: &Context, library: &Library) -> Answer {
    let describe = |name: String| {
        let about =
            library.workflow(&name).map_or_else(|problem| problem.message, |one| one.description.en().to_owned());
        [name, about]
    };
    let rows: Vec<_> =
        library.workflow_names().into_iter().filter(|name| !name.starts_with('_')).map(describe).collect();
    let each = rows.iter().map(|[name, description]| json!({ "name": name, "description": description }));
    context.print(|| json!({ "workflows": each.collect::<Value>() }), || out::table([""; 2], rows.clone()));
    Ok(true)
}
