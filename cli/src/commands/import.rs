use std::{
    collections::HashSet,
    path::PathBuf,
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};
use tianwen_proto::{Problem, Result, json::to_json, text::count, v1::Totals};
use tianwen_runner::import::{Imported, Importer};

use super::stats;
use crate::{Answer, context::Context, out};

/// Of each sort, unless all are asked for.
const WARNINGS: usize = 10;
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// Read agents' logs into the ledger. Only what is new is added, and the logs are never written to
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  tianwen import\n  tianwen import runs.jsonl.gz\n  tianwen import --watch ~/.claude/projects"
)]
pub struct Args {
    /// Files or folders. Without any, the runtimes' usual folders are offered
    paths: Vec<PathBuf>,
    /// Read every usual folder, without asking
    #[arg(long, conflicts_with = "paths")]
    all: bool,
    /// Go on reading as the logs grow, until interrupted
    #[arg(long)]
    watch: bool,
    /// The scope of all these Runs, instead of that of the folder that each worked in
    #[arg(long)]
    scope: Option<String>,
    /// Name every file that could not be read whole, and not only the first few
    #[arg(long, short)]
    verbose: bool,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let paths = if self.paths.is_empty() { choose(self.all).await? } else { self.paths };
        if paths.is_empty() {
            return Err(Problem::refused("declined", "no folder was chosen, so nothing was read"));
        }
        let (project, client) = (context.project()?, context.client().await?);
        let mut importer = Importer::new(&client, &project, self.scope);
        for problem in importer.register_skills().await? {
            out::warn(&format!("a Skill's versions will be unknown: {problem}"));
        }
        let mut warnings = Warnings { most: if self.verbose { usize::MAX } else { WARNINGS }, given: HashSet::new() };
        let mut imported = import(&mut importer, &paths).await?;
        if !self.watch {
            return finish(context, imported, &mut warnings);
        }

        out::Stream::Err.line(&format!("Watching {}. Ctrl-C ends it.", count(paths.len(), "place")));
        let mut took = Duration::ZERO;
        loop {
            warnings.give(&imported);
            if imported.added != Totals::default() {
                context.print(|| as_json(&imported), || format!("New: {}", stats::describe(&imported.added)));
            }
            // A grown log is read from its start, so a large one is looked at less often.
            tokio::time::sleep(LOOK_EVERY.max(4 * took)).await;
            let start = Instant::now();
            // A log that is rotated is missing for a moment.
            let present: Vec<_> = paths.iter().filter(|path| path.exists()).cloned().collect();
            imported = import(&mut importer, &present).await?;
            took = start.elapsed();
        }
    }
}

async fn import(importer: &mut Importer<'_>, paths: &[PathBuf]) -> Result<Imported> {
    let style = ProgressStyle::with_template("Reading {bar:24} {decimal_bytes} of {decimal_total_bytes}, {eta} to go");
    let bar = ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let progress = |bytes, all_bytes| {
        bar.set_length(all_bytes);
        bar.inc(bytes);
    };
    let imported = importer.import(paths, &progress).await;
    bar.finish_and_clear();
    imported
}

fn finish(context: &Context, mut imported: Imported, warnings: &mut Warnings) -> Answer {
    let found_a_log = !imported.read.is_empty() || imported.unchanged_files > 0;
    let mut result = as_json(&imported);
    let problem = imported.failed.pop();
    warnings.give(&imported);
    if !found_a_log {
        let hint = "docs/importing.md lists the formats that can be read";
        return Err(
            problem.unwrap_or_else(|| Problem::input("no agent's log was found there").reason("not-a-log").hint(hint))
        );
    }
    if let Some(problem) = &problem {
        result = out::merged(result, out::problem_json(problem));
    }
    context.print(
        || result,
        || {
            let files = format!("{} read, {} unchanged", count(imported.read.len(), "log"), imported.unchanged_files);
            match imported.added == Totals::default() {
                true => format!("No new Runs, tool calls or tokens ({files})."),
                false => {
                    format!("New: {} ({files})\nSee what recurs: tianwen inbox", stats::describe(&imported.added))
                }
            }
        },
    );
    problem.map_or(Ok(true), |problem| Err(problem.reason(out::PRINTED)))
}

fn as_json(imported: &Imported) -> Value {
    let files = json!({
        "files": imported.read.len(),
        "unchanged_files": imported.unchanged_files,
        "failed_files": imported.failed.len() + imported.passed_over.len(),
        "skipped_lines": imported.read.iter().map(|(_, report)| report.skipped).sum::<u64>(),
    });
    out::merged(to_json(&imported.added), files)
}

/// Says each thing once, and only the first few of each sort.
struct Warnings {
    most: usize,
    given: HashSet<String>,
}

impl Warnings {
    fn give(&mut self, imported: &Imported) {
        let (mut lines, mut settings) = (vec![], vec![]);
        for (path, report) in &imported.read {
            let (path, unnamed) = (path.display(), report.skipped - report.notes.len() as u64);
            lines.extend(report.notes.iter().map(|note| format!("{path}, {note}")));
            lines.extend((unnamed > 0).then(|| format!("{path}: {} skipped", count(unnamed, "more line"))));
            settings.extend(report.missing_setting.map(|setting| {
                format!("model calls came without messages or tool calls: set {setting} in the sender")
            }));
        }
        let problems = imported.failed.iter().chain(&imported.passed_over);
        let (others, unreadable): (Vec<_>, Vec<_>) = problems.partition(|problem| problem.reason == "not-a-log");
        let messages = |problems: Vec<&Problem>| problems.iter().map(ToString::to_string).collect();
        // A runtime keeps many other files among its logs, so a few examples of those will do.
        let few = if self.most < others.len() { 3 } else { self.most };
        let sorts =
            [(messages(others), few), (lines, self.most), (messages(unreadable), self.most), (settings, self.most)];
        for (mut sort, most) in sorts {
            sort.retain(|warning| self.given.insert(warning.clone()));
            sort.iter().take(most).for_each(|warning| out::warn(warning));
            if sort.len() > most {
                out::warn(&format!("and {} more of that sort; --verbose names them all", sort.len() - most));
            }
        }
    }
}

/// Lists the usual folders, and asks which to read.
async fn choose(all: bool) -> Result<Vec<PathBuf>> {
    let (runtimes, found): (Vec<_>, Vec<_>) = tianwen_transcript::usual_folders().into_iter().unzip();
    if found.is_empty() {
        return Err(Problem::input("no logs of Claude Code, Codex, DSH or OpenCode are in their usual folders")
            .hint("name a file or a folder: tianwen import PATH"));
    }
    let row = |at: usize| [format!("  {}", at + 1), runtimes[at].to_owned(), found[at].display().to_string()];
    out::Stream::Err.line(format!("Found logs in:\n{}", out::table([""; 3], (0..found.len()).map(row))).trim_end());
    if all {
        return Ok(found);
    }
    let understand = move |answer: &str| match answer {
        "" | "all" | "y" | "yes" => Some(found.clone()),
        "none" | "n" | "no" => Some(vec![]),
        numbers => {
            let numbers = numbers.split([' ', ',', '，']).filter(|number| !number.is_empty());
            numbers.map(|number| found.get(number.parse::<usize>().ok()?.checked_sub(1)?).cloned()).collect()
        }
    };
    out::ask("Read which? Numbers, none, or all [all]", understand).await?.ok_or_else(|| {
        Problem::input("nobody said which of them to read").hint("name them, or read them all: tianwen import --all")
    })
}
