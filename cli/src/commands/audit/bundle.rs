use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use tianwen_daemon::bundle;
use tianwen_ledger::proof::Verifier;
use tianwen_proto::{
    Context as _, Problem, Result,
    json::to_json,
    limits::BUNDLE_BYTES,
    text::{Word, count, short},
    v1::{BundleCheck, GetBundleRequest, ReleaseReceipt, skill_history::Entry},
};
use tianwen_runner::source;

use crate::{
    Answer,
    commands::why,
    context::Context,
    out::{self, labelled},
    show,
};

/// Write why a version was released as one file, with proofs and without private text
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tianwen audit bundle triage --out triage.bundle.json")]
pub struct Write {
    /// The Skill
    name: String,
    #[arg(long, short, value_name = "FILE", help = "Where to write it")]
    out: PathBuf,
    /// A version that was released earlier, instead of the active one
    #[arg(long)]
    version: Option<String>,
}

impl Write {
    pub async fn run(self, context: &Context) -> Answer {
        let (skill, version) = (Some(context.skill(&self.name)?), self.version.unwrap_or_default());
        let text = bundle::write(&context.client().await?.get_bundle(GetBundleRequest { skill, version }).await?);
        super::save(&self.out, &text)?;
        let (found, file) = (bundle::check(text.as_bytes(), None)?, self.out.display());
        context.print(
            || to_json(&found),
            || match found.ok {
                true => format!(
                    "Wrote {} to {file}. Anyone can check it, with no daemon:\n  tianwen audit check {file} --key {}",
                    count(found.events, "event"),
                    found.key
                ),
                false => format!("Wrote {file}, and its check FAILED: {}", found.failure),
            },
        );
        Ok(found.ok)
    }
}

/// Check a bundle's proofs, and work its verdict out again from its pairs. Needs no daemon
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tianwen audit check triage.bundle.json --key tianwen.pub")]
pub struct Check {
    /// What `audit bundle` wrote
    file: PathBuf,
    /// The public key that it must be signed with, or a file that has it. `audit key` prints it
    #[arg(long)]
    key: Option<String>,
}

impl Check {
    pub fn run(self, context: &Context) -> Answer {
        let (key, place, mut content) = (self.key.as_deref().map(key).transpose()?, self.file.display(), vec![]);
        File::open(&self.file)
            .and_then(|file| file.take(BUNDLE_BYTES as u64 + 1).read_to_end(&mut content))
            .or_input(format!("cannot read {place}"))?;
        if content.len() > BUNDLE_BYTES {
            return Err(Problem::input(format!("{place} is larger than {} MiB", BUNDLE_BYTES >> 20)));
        }
        let found = bundle::check(&content, key.as_ref())
            .map_err(|problem| Problem { message: format!("{place}: {problem}"), ..problem })?;
        context.print(
            || to_json(&found),
            || if found.ok { explain(&found) } else { format!("FAILED: {place}: {}", found.failure) },
        );
        Ok(found.ok)
    }
}

fn key(typed: &str) -> Result<Verifier> {
    let text = if Path::new(typed).exists() { source::read(typed.as_ref())? } else { typed.to_owned() };
    Verifier::parse(text.trim()).ok_or_else(|| {
        Problem::input(format!("`{typed}` is no public key, nor a file that has one"))
            .hint("the ledger's owner gets it from: tianwen audit key")
    })
}

fn explain(found: &BundleCheck) -> String {
    let ReleaseReceipt { pointer, release, authorization, report, protocol, candidate, case, .. } =
        found.receipt.clone().unwrap_or_default();
    let (now, release) = (pointer.unwrap_or_default(), release.unwrap_or_default());
    let state = match now.version == release.to().version {
        true => "active".to_owned(),
        false => format!("no longer active: the pointer is {}", show::version(&now)),
    };
    let mut lines = vec![
        ("Version", format!("{} {} in scope {}", now.name, show::version(&release.to()), now.scope)),
        ("Digest", release.to().version),
        ("Standing", format!("{state}, as of event {}", found.ledger_events)),
        ("Moves", out::table([""; 3], found.moves.iter().map(moved))),
    ];
    lines.extend(authorization.map(|given| ("Approval", format!("{}: {}", short(&given.id), given.kind().word()))));
    match report.zip(protocol) {
        Some((report, protocol)) => {
            lines.extend(why::proof(&report, &protocol).into_iter().chain(show::evaluation::terms(&report)))
        }
        None => lines.push(("Evaluation", format!("none: it came by {}", release.kind().word()))),
    }
    lines.extend(
        candidate
            .map(|one| ("Candidate", format!("{}, written by {}", short(&one.id), one.author.unwrap_or_default()))),
    );
    lines.extend(case.map(|case| {
        let failing = count(case.failing_run_ids.len(), "failing Run");
        ("Case", format!("{} of {}: {failing}", short(&case.id), short(&case.ticket_id)))
    }));
    let caveat = if found.key_given { "" } else { "\ntaken from the bundle itself; --key shows whose ledger it is" };
    lines.push(("Key", format!("{}{caveat}", found.key)));
    let lines: String = lines.iter().map(|(label, text)| labelled(label, text) + "\n").collect();
    format!("ok: {} proven, and the rules give the same release again\n{lines}", count(found.events, "event"))
}

fn moved(entry: &Entry) -> [String; 3] {
    let moved = entry.r#move.clone().unwrap_or_default();
    [
        show::version(&moved.to()),
        moved.kind().word(),
        format!("by {} on {}", why::mover(entry), out::time(entry.time_us)),
    ]
}
