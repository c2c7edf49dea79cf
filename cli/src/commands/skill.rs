use std::path::{self, Path, PathBuf};

use serde_json::json;
use tianwen_proto::{
    Client, Context as _, Problem, Result,
    json::to_json,
    text::{Word, short},
    v1::{AddSkillRequest, MoveKind, OverrideRequest, SkillRef, skill_history::Entry},
};
use tianwen_runner::{
    folder::{Folder, State},
    project::{FILE_NAME, Project},
    skill,
};

use super::{history, init, rollback};
use crate::{
    Answer,
    context::Context,
    out::{self, Stream},
    show::{self, diff},
};

/// Register Skills, and see or move their versions
#[derive(clap::Subcommand)]
pub enum Command {
    /// Register a folder with SKILL.md, or one prompt file. Other content later is saved as a Candidate
    #[command(after_help = "Example:\n  tianwen skill add .agents/skills/triage")]
    Add {
        path: PathBuf,
        /// Its name, instead of the one that it gives itself
        #[arg(long)]
        name: Option<String>,
    },
    /// List this scope's Skills
    #[command(after_help = "Example:\n  tianwen skill list")]
    List,
    /// Show a Skill's active version and every move of its pointer
    #[command(after_help = "Example:\n  tianwen skill show triage")]
    Show { name: String },
    /// Show each move with its Candidate, Lessons, Ticket and Evaluation, newest first
    #[command(after_help = "Example:\n  tianwen skill log triage")]
    Log { name: String },
    /// Show what changed between two versions. A Skill's name alone shows its folder's edit, or else its last release
    #[command(
        after_help = "Examples:\n  tianwen skill diff triage\n  tianwen skill diff triage@1 triage\n  tianwen skill diff 3f9a1c02 candidate-77c1"
    )]
    Diff {
        /// A version, a Candidate, a Skill's name for its active version, or NAME@REVISION
        old: String,
        new: Option<String>,
    },
    /// Show for each line of the active version the release, Lesson, Ticket and Evaluation that put it there
    #[command(after_help = "Example:\n  tianwen skill blame triage")]
    Blame {
        name: String,
        /// A file of the Skill other than its main one
        file: Option<String>,
    },
    /// Write the files of any version, also a Candidate's, into a new folder
    #[command(after_help = "Example:\n  tianwen skill export 3f9a1c02 old-triage")]
    Export { version: String, dir: PathBuf },
    /// Make a Skill's folder hold the active version. An edit there is saved as a Candidate first
    #[command(after_help = "Example:\n  tianwen skill sync triage")]
    Sync { name: String },
    /// Release a version without a gate. It shows as ungated from then on
    #[command(after_help = "Example:\n  tianwen skill override triage --reason \"the billing team was renamed\"")]
    Override {
        name: String,
        /// The folder or file to release; by default the edit in the Skill's own folder
        path: Option<PathBuf>,
        /// Why, for the ledger
        #[arg(long)]
        reason: String,
    },
    /// Take a Skill out of use and remove its files, until `tianwen restore`
    #[command(after_help = "Example:\n  tianwen skill withdraw triage")]
    Withdraw(rollback::Args),
}

impl Command {
    pub async fn run(self, context: &Context) -> Answer {
        let (project, client) = (context.project()?, context.client().await?);
        match self {
            Self::Add { path, name } => return add(context, &project, &client, &path, name).await,
            Self::Withdraw(args) => return args.run(context, MoveKind::Withdrawal).await,
            Self::List => {
                let skills = client.skills(&project.scope).await?;
                let rows = skills.iter().map(|pointer| [pointer.name.clone(), show::version(pointer)]);
                let empty = || format!("Scope {} has no Skills: tianwen skill add PATH", project.scope);
                let text = || if skills.is_empty() { empty() } else { out::table(["SKILL", "VERSION"], rows) };
                context.print(|| json!({ "skills": skills.iter().map(to_json).collect::<Vec<_>>() }), text);
            }
            Self::Show { name } => {
                let skill = SkillRef::new(&project.scope, &name);
                let (pointer, history) = (client.resolve_skill(&skill).await?, client.get_skill_history(&skill).await?);
                let row = |entry: &Entry| {
                    let moved = entry.r#move.clone().unwrap_or_default();
                    [
                        show::version(&moved.to()),
                        moved.kind().word(),
                        out::time(entry.time_us),
                        entry.actor.clone(),
                        entry.reason.clone(),
                    ]
                };
                let table =
                    || out::table(["VERSION", "MOVE", "TIME", "BY", "REASON"], history.moves.iter().rev().map(row));
                context.print(
                    || out::merged(to_json(&pointer), to_json(&history)),
                    || format!("{name} is {}\n\n{}", show::version(&pointer), table()),
                );
            }
            Self::Log { name } => return history::log(context, &client, &context.skill(&name)?).await,
            Self::Blame { name, file } => {
                return history::blame(context, &client, &context.skill(&name)?, file.as_deref()).await;
            }
            Self::Diff { old, new } => match changes(&client, &project, &old, new.as_deref()).await? {
                diff if context.json => out::json(&json!({ "diff": diff })),
                diff => diff::print(Stream::Out, &diff),
            },
            Self::Export { version, dir } => {
                if dir.exists() {
                    return Err(Problem::input(format!("{} exists", dir.display())).hint("name a new folder"));
                }
                let files = client.get_version(&version).await?;
                skill::write(&dir, &files)?;
                context.print(
                    || json!({ "version": files.version(), "path": dir }),
                    || format!("Wrote {} to {}", short(&files.version()), dir.display()),
                );
            }
            Self::Sync { name } => {
                let folder = Folder::new(&client, &project, &name)?;
                let (saved, pointer) = (folder.follow().await?, client.pointer(&folder.skill).await?);
                rollback::report(context, &pointer, saved);
            }
            Self::Override { name, path, reason } => {
                let folder = Folder::new(&client, &project, &name)?;
                let pointer = folder.register().await?;
                let files = skill::read_candidate(
                    path.as_ref().unwrap_or(&folder.path),
                    &client.get_version(&pointer.version).await?,
                )?;
                let candidate_id = folder.propose(files, &pointer.version).await?;
                let request =
                    OverrideRequest { candidate_id, expected_revision: pointer.revision, reason, ..Default::default() };
                return rollback::moved(context, &project, &client, &name, client.r#override(request).await?.revision)
                    .await;
            }
        }
        Ok(true)
    }
}

async fn add(context: &Context, project: &Project, client: &Client, path: &Path, name: Option<String>) -> Answer {
    let read = skill::read(path)?;
    read.warnings.iter().for_each(|warning| out::warn(warning));
    let name = name.or(project.skill_at(path).cloned()).unwrap_or(read.name);
    let folder = Folder::at(client, SkillRef::new(&project.scope, &name), path);
    let pointer = folder.register().await?;
    let saved = match folder.state().await? {
        // A duplicate, unless a repair has lost this version's files.
        State::InStep => {
            let (skill, files) = (Some(folder.skill.clone()), Some(read.files));
            client.add_skill(AddSkillRequest { skill, files, ..Default::default() }).await.map(|_| None)?
        }
        State::Lagging | State::Edited(_) => Some(folder.propose(read.files, &pointer.version).await?),
    };
    // Declared, its folder follows the pointer.
    let path = path::absolute(path).or_input(path.display())?;
    if project.root.join(FILE_NAME).exists() && path.canonicalize().is_ok_and(|real| real.starts_with(&project.root)) {
        init::declare(project, &name, &path)?;
    }
    let aside = |id: &String| {
        format!(
            "\nThese files differ, and are saved as {}. Evaluate them: tianwen improve {name} --candidate {}",
            short(id),
            folder.path.display()
        )
    };
    context.print(
        || out::merged(to_json(&pointer), json!({ "candidate_id": saved })),
        || format!("{name} is {}{}", show::version(&pointer), saved.as_ref().map(aside).unwrap_or_default()),
    );
    Ok(true)
}

/// The version that a person means by a digest as it is shown, a Candidate's id, a Skill's name, or `NAME@REVISION`.
pub async fn version_named(client: &Client, project: &Project, typed: &str) -> Result<String> {
    let split = typed.rsplit_once('@').and_then(|(name, revision)| Some((name, Some(revision.parse::<u64>().ok()?))));
    let (name, revision) = split.unwrap_or((typed, None));
    let moves = match client.moves(&SkillRef::new(&project.scope, name)).await {
        Err(problem) if problem.reason != "unregistered" => return Err(problem),
        Err(_) if name.starts_with("candidate-") => return Ok(client.get_candidate(name).await?.version),
        Err(_) => {
            let hint = "name a version, a Candidate or a Skill; to see them: tianwen skill log NAME";
            return Ok(client.get_version(name).await.map_err(|problem| problem.hint(hint))?.version());
        }
        Ok(moves) => moves,
    };
    let found = moves.iter().map(|moved| moved.to()).rfind(|to| revision.is_none_or(|wanted| wanted == to.revision));
    found.map(|pointer| pointer.version).filter(|version| !version.is_empty()).ok_or_else(|| {
        Problem::not_found(format!("`{typed}` names no version"))
            .hint(format!("see its versions: tianwen skill log {name}"))
    })
}

async fn changes(client: &Client, project: &Project, old: &str, new: Option<&str>) -> Result<String> {
    if let Some(new) = new {
        let (old, new) = (version_named(client, project, old).await?, version_named(client, project, new).await?);
        return diff::between(client, &old, &new).await;
    }
    let receipt = client.get_release_receipt(SkillRef::new(&project.scope, old)).await?;
    let (release, active) = (receipt.release.unwrap_or_default(), receipt.pointer.unwrap_or_default().version);
    if let Ok(folder) = Folder::new(client, project, old)
        && let State::Edited(files) = folder.state().await?
    {
        return Ok(diff::unified(&client.get_version(&active).await?, &files));
    }
    match release.from_version.as_str() {
        "" => Ok(String::new()),
        parent => diff::between(client, parent, &active).await,
    }
}
