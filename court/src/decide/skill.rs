//! `decide` as a Claude Code plugin, in which the host's model plays every role. It is made from the workflow's own
//! roles, so the two cannot drift apart.

use std::{
    io::{Cursor, Write},
    path::Path,
};

use include_dir::{Dir, File, include_dir};
use minijinja::value::Serde;
use serde_json::{Value, json};
use tianwen_proto::{Context, Result};
use zip::{ZipWriter, write::SimpleFileOptions};

use crate::{Language, Role, Workflow, engine::jinja};

/// Templates, at the paths of their files.
static PLUGIN: Dir = include_dir!("$CARGO_MANIFEST_DIR/data/plugin");
const SKILL: &str = "skills/decide";
const ZIP: &str = "decide.skill";

/// The plugin's files by path. Among them are the Skill's folder, and a zip of that.
pub fn plugin(decide: &Workflow) -> Result<Vec<(&'static Path, Vec<u8>)>> {
    let describe = |role: &Role| {
        let step = decide.steps.iter().find(|step| step.agent.as_ref() == Some(&role.id));
        let fixed =
            step.iter().flat_map(|step| &step.fixed).map(|(key, source)| (key.clone(), json!(format!("<{source}>"))));
        let own = role.output.as_ref()?.example().as_object()?.clone();
        Some(json!({
            "id": role.id, "name": role.name, "file": role.save.as_ref()?, "is_ministry": step.is_none(),
            "duty": role.duty.en(), "duty_zh": role.duty.get(Language::Zh),
            "example": format!("{:#}", fixed.chain(own).collect::<Value>()),
        }))
    };
    let roles: Vec<_> = decide.roles.iter().filter_map(describe).collect();
    let (jinja, facts) = (jinja::plain(), json!({ "roles": roles, "returns": decide.returns, "language": "en" }));
    let mut files = vec![];
    for file in templates(&PLUGIN) {
        let text = jinja.render_str(file.contents_utf8().unwrap_or_default(), Serde(&facts));
        files.push((file.path(), format!("{}\n", text.or_broken(file.path().display())?.trim_end()).into_bytes()));
    }
    files.sort();
    let mut zip = ZipWriter::new(Cursor::new(vec![]));
    for (path, content) in &files {
        if let Ok(inner) = path.strip_prefix(SKILL) {
            zip.start_file(format!("decide/{}", inner.display()), SimpleFileOptions::default()).or_broken(ZIP)?;
            zip.write_all(content).or_broken(ZIP)?;
        }
    }
    files.push((Path::new(ZIP), zip.finish().or_broken(ZIP)?.into_inner()));
    Ok(files)
}

fn templates(folder: &'static Dir) -> Vec<&'static File<'static>> {
    folder.files().chain(folder.dirs().flat_map(templates)).collect()
}
