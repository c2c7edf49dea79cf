//! Gets a pinned version of a Skill to an agent that loads Skills by itself, and checks which copy it loaded.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tianwen_proto::{
    Result,
    text::squeeze,
    v1::{Item, SkillFiles, SkillUse, item::Content},
};

use super::Preset;
use crate::{runtime::item, skill};

/// Instructions that hold for all work in their folder.
const STANDING: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];
/// An agent may cut off instructions that are longer than this.
const UNCUT_BYTES: usize = 4_000;

pub struct Pin<'a> {
    pub name: &'a str,
    files: &'a SkillFiles,
    /// The name in its front matter, by which the agent knows it.
    known_as: String,
    /// Its main file.
    path: PathBuf,
    delivery: Delivery,
    /// What the prompt opens with.
    pub opening: String,
}

#[derive(PartialEq)]
enum Delivery {
    /// The agent must load it.
    Named,
    /// In the prompt, or in a file that the agent always reads.
    Given,
    Offered,
}

impl<'a> Pin<'a> {
    /// For an arm, whose workspace is fresh and whose agent has no choice.
    pub fn imposed(preset: &Preset, workspace: &Path, name: &'a str, files: &'a SkillFiles) -> Result<Self> {
        let file = main_file(files);
        let mut pin = Self::write(name, files, |known_as| match file.eq_ignore_ascii_case("SKILL.md") {
            true => workspace.join(&preset.skills).join(known_as),
            false => workspace.to_owned(),
        })?;
        let can_be_named = file == "SKILL.md" && !files.parts().0.is_empty();
        (pin.delivery, pin.opening) = match &preset.invoke {
            _ if preset.prompt_files.iter().any(|read| read == file) => (Delivery::Given, String::new()),
            Some(invoke) if can_be_named => (Delivery::Named, invoke.replace("{name}", &pin.known_as)),
            _ => (Delivery::Given, pin.in_full()),
        };
        Ok(pin)
    }

    /// For a Task, whose workspace is the user's own and may hold another version. The copy goes into the `home`.
    pub fn offered(
        preset: &Preset,
        workspace: &Path,
        home: &Path,
        name: &'a str,
        files: &'a SkillFiles,
    ) -> Result<Self> {
        let file = main_file(files);
        let mut pin = Self::write(name, files, |known_as| home.join(&preset.skills).join(known_as))?;
        let is_installed = fs::read(workspace.join(file)).ok().as_ref() == files.main().map(|main| &main.content);
        (pin.delivery, pin.opening) = match () {
            () if is_installed && preset.prompt_files.iter().any(|read| read == file) => {
                (Delivery::Given, String::new())
            }
            () if STANDING.contains(&file) => {
                (Delivery::Given, format!("These instructions replace those of {file}:\n{}\n\n", pin.instructions()))
            }
            () => {
                let (about, path) = (squeeze(files.parts().0.trim().trim_matches('-')), pin.path.display());
                (
                    Delivery::Offered,
                    format!("If the skill `{name}` applies, read {path} and no other copy. {about}\n\n"),
                )
            }
        };
        Ok(pin)
    }

    fn write(name: &'a str, files: &'a SkillFiles, place: impl Fn(&Path) -> PathBuf) -> Result<Self> {
        let known_as = skill::declared_name(files).unwrap_or_else(|| name.to_owned());
        let dir = place(Path::new(&known_as).file_name().unwrap_or("skill".as_ref()).as_ref());
        skill::write(&dir, files)?;
        let (path, delivery) = (dir.join(main_file(files)), Delivery::Given);
        Ok(Self { name, files, known_as, path, delivery, opening: String::new() })
    }

    fn instructions(&self) -> &str {
        self.files.instructions().trim_start_matches('\u{feff}').trim()
    }

    fn in_full(&self) -> String {
        let folder = self.path.parent().unwrap_or(&self.path).display();
        let files = format!("The files that these instructions name are in {folder}.\n\n");
        format!("{}\n\n{}", self.instructions(), if self.files.files.len() > 1 { &files } else { "" })
    }

    /// Gives each use of this very version in `items` its name and version. False if the agent was told to load it and
    /// did not. A use of another copy keeps its text, by which the daemon tells its version.
    pub fn confirm(&self, items: &mut Vec<Item>) -> bool {
        let pinned = SkillUse { name: self.name.to_owned(), version: self.files.version(), text: String::new() };
        let opens = |item: &&Item| match &item.content {
            Some(Content::ToolCall(call)) if call.result.as_ref().is_some_and(|result| !result.is_error) => {
                call.arguments().contains(&*self.path.to_string_lossy())
            }
            _ => false,
        };
        let opened: Vec<_> = items.iter().filter(opens).map(|call| format!("{}.skill", call.id)).collect();
        let mut loaded = false;
        for Item { id, content, .. } in items.iter_mut() {
            if let Some(Content::SkillUse(used)) = content
                && (opened.contains(id) || used.name == self.known_as && self.is(&used.text))
            {
                (*used, loaded) = (pinned.clone(), true);
            }
        }
        if !loaded && (!opened.is_empty() || self.delivery == Delivery::Given) {
            items.push(item(&format!("skill.{}", self.name), Content::SkillUse(pinned)));
        }
        loaded || self.delivery != Delivery::Named
    }

    /// Whether `text` is a list of Skills that has this one, whose description may differ between versions.
    pub fn is_listed_in(&self, text: &str) -> bool {
        text.contains("SKILL.md") && text.contains(&self.known_as)
    }

    /// Whether `loaded` is this version's text, with or without its front matter.
    fn is(&self, loaded: &str) -> bool {
        let (loaded, head) =
            (squeeze(&loaded.replace('\u{feff}', "")), squeeze(&self.files.parts().0.replace('\u{feff}', "")));
        let (loaded, pinned) = (loaded.strip_prefix(&head).unwrap_or(&loaded).trim(), squeeze(self.instructions()));
        // An agent may fill in `$ARGUMENTS` and the like, or the output of a command.
        let is_fixed = |line: &&str| !line.contains('$') && !line.contains("!`");
        let fixed = || self.instructions().lines().filter(is_fixed);
        let is_filled_in = fixed().count() < self.instructions().lines().count();
        loaded == pinned
            || is_filled_in && fixed().all(|line| loaded.contains(&squeeze(line)))
            || loaded.len() > UNCUT_BYTES && pinned.starts_with(loaded)
    }
}

fn main_file(files: &SkillFiles) -> &str {
    files.main().map_or("", |main| &main.path)
}
