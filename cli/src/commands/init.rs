use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Write,
    path::Path,
};

use serde_json::json;
use tianwen_proto::{Context as _, Result, text::count};
use tianwen_runner::{
    project::{FILE_NAME, Project, scope_of},
    skill,
};

use crate::{Answer, context::Context, out};

const SKILL_FOLDERS: [&str; 5] = [".agents/skills", ".claude/skills", ".opencode/skills", ".codex/skills", "skills"];
const INSTRUCTION_FILES: [&str; 3] = ["AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md"];

const RUNTIMES: &str = r#"
# What runs the agent. A command gets a task on stdin and answers on stdout; $TIANWEN_SKILL_DIR has the Skill.
# [runtime.default]
# kind = "command"
# command = ["python3", "agent.py"]

# Or a model, with the Skill as its system prompt.
# [runtime.default]
# kind = "model"
# provider = "anthropic"
"#;

const NO_SKILL: &str = r#"
# [skill.triage]
# path = ".agents/skills/triage"   # a folder with SKILL.md, or one file
# suite = "evals/triage.csv"       # columns: input, expected
"#;

/// Make this folder a project, with the Skills and instruction files that it has
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tianwen init")]
pub struct Args {}

impl Args {
    pub fn run(self, context: &Context) -> Answer {
        let (root, file) = (&context.directory, context.directory.join(FILE_NAME));
        let (is_new, found) = (!file.exists(), find_skills(root));
        if is_new {
            let hint = if found.is_empty() { NO_SKILL } else { "" };
            fs::write(&file, format!("scope = {}\n{RUNTIMES}{hint}", json!(scope_of(root))))
                .or_broken(file.display())?;
        }
        let project = context.project()?;
        let mut added = vec![];
        for (name, path) in &found {
            added.extend(declare(&project, name, &root.join(path))?.then_some(name));
        }
        context.print(
            || json!({ "path": file, "scope": project.scope, "created": is_new, "skills": added }),
            || {
                let done = if is_new { "Wrote" } else if added.is_empty() { "Kept" } else { "Added to" };
                let skills = out::table(["", ""], added.iter().map(|name| [format!("  {name}"), found[*name].clone()]));
                let next = "Next: `tianwen import` shows what keeps going wrong. With a runtime and a suite, `tianwen improve NAME` mends it.";
                format!("{done} {FILE_NAME}: scope {}, {}\n{skills}{next}", project.scope, count(added.len(), "new Skill"))
            },
        );
        Ok(true)
    }
}

/// Relative paths, by name.
fn find_skills(root: &Path) -> BTreeMap<String, String> {
    let mut paths: Vec<_> =
        INSTRUCTION_FILES.iter().map(|file| root.join(file)).filter(|file| file.is_file()).collect();
    for folder in SKILL_FOLDERS {
        let entries = fs::read_dir(root.join(folder)).into_iter().flatten().flatten();
        paths.extend(entries.map(|entry| entry.path()).filter(|path| path.join("SKILL.md").exists()));
    }
    let (mut found, mut seen) = (BTreeMap::new(), vec![]);
    for path in paths {
        // CLAUDE.md is often a link to AGENTS.md.
        let real = path.canonicalize().ok();
        match skill::read(&path) {
            Ok(skill) if !seen.contains(&real) => _ = found.entry(skill.name).or_insert(relative(root, &path)),
            Ok(_) => {}
            Err(problem) => out::warn(&format!("left out: {problem}")),
        }
        seen.push(real);
    }
    found
}

fn relative(root: &Path, path: &Path) -> String {
    path.strip_prefix(root).unwrap_or(path).to_string_lossy().into_owned()
}

/// Adds a Skill to the project's file unless it is there, and says whether it did.
pub fn declare(project: &Project, name: &str, path: &Path) -> Result<bool> {
    if project.skills.contains_key(name) || project.skill_at(path).is_some() {
        return Ok(false);
    }
    let is_bare = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter));
    let key = if is_bare { name.to_owned() } else { json!(name).to_string() };
    let section = format!(
        "\n[skill.{key}]\npath = {}\n# suite = {}\n",
        json!(relative(&project.root, path)),
        json!(format!("evals/{name}.csv"))
    );
    let file = project.root.join(FILE_NAME);
    File::options()
        .append(true)
        .open(&file)
        .and_then(|mut file| file.write_all(section.as_bytes()))
        .or_broken(file.display())?;
    Ok(true)
}
