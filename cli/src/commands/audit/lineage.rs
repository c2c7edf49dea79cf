use std::{cmp::Reverse, collections::HashMap};

use tianwen_proto::{
    json::to_json,
    outline::noun,
    text::{count, short},
    v1::{GetLineageRequest, Relative},
};

use crate::{Answer, context::Context, out};

/// Of the records of one kind that are reached through the same one.
const SHOWN: usize = 3;
/// Deeper records are indented no further.
const INDENTS: usize = 24;

/// Show what a record came from, and what came of it
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen audit lineage run-3f9a --forward\n  tianwen audit lineage 5c1e07ab")]
pub struct Args {
    /// The id of any record, or a version
    id: String,
    /// Only what it came from
    #[arg(long)]
    backward: bool,
    /// Only what came of it
    #[arg(long)]
    forward: bool,
    /// Show every record, and not just the first few of a kind
    #[arg(long)]
    all: bool,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let (skip_backward, skip_forward) = (self.forward && !self.backward, self.backward && !self.forward);
        let request = GetLineageRequest { id: self.id.clone(), skip_backward, skip_forward };
        let lineage = context.client().await?.get_lineage(request).await?;
        context.print(
            || to_json(&lineage),
            || {
                let sides =
                    [("comes from", &lineage.backward, skip_backward), ("led to", &lineage.forward, skip_forward)];
                let side = |(verb, relatives, _): &(&str, &Vec<Relative>, bool)| {
                    let tree = out::table([""; 2], rows(&lineage.id, relatives, self.all));
                    format!("{} {verb} {}\n{tree}", name(&lineage.id), count(relatives.len(), "record"))
                };
                let mut parts: Vec<_> = sides.iter().filter(|(.., is_skipped)| !is_skipped).map(side).collect();
                parts.extend((lineage.more > 0).then(|| format!("There was no room for {} more.", lineage.more)));
                parts.join("\n")
            },
        );
        Ok(true)
    }
}

fn name(id: &str) -> String {
    format!("{}{}", if noun(id) == "version" { "version " } else { "" }, short(id))
}

/// The tree under `root`. Of each kind, those that lead furthest come first.
fn rows(root: &str, relatives: &[Relative], all: bool) -> Vec<[String; 2]> {
    let (mut reach, mut under) = (HashMap::<&str, usize>::new(), HashMap::<&str, Vec<&Relative>>::new());
    for relative in relatives.iter().rev() {
        let own = 1 + reach.get(relative.id.as_str()).unwrap_or(&0);
        *reach.entry(&relative.through).or_default() += own;
        under.entry(&relative.through).or_default().push(relative);
    }
    let (mut rows, mut waiting) = (vec![], vec![(None, root, 0)]);
    while let Some((row, id, depth)) = waiting.pop() {
        rows.extend(row);
        let (mut children, indent) = (under.remove(id).unwrap_or_default(), "  ".repeat(INDENTS.min(depth + 1)));
        children.sort_by_key(|child| (noun(&child.id), Reverse(reach.get(child.id.as_str())), child.sequence));
        for alike in children.chunk_by(|one, next| noun(&one.id) == noun(&next.id)).rev() {
            let (shown, rest) = alike.split_at(if all || alike.len() <= SHOWN + 1 { alike.len() } else { SHOWN });
            if !rest.is_empty() {
                waiting.push((Some([format!("{indent}and {} more", rest.len()), String::new()]), "", depth));
            }
            for child in shown.iter().rev() {
                let row = [indent.clone() + &name(&child.id), format!("event {}, {}", child.sequence, child.kind)];
                waiting.push((Some(row), &child.id, depth + 1));
            }
        }
    }
    rows
}
