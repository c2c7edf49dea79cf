//! The viking:// tree, and the size of text in a prompt.

use crate::{
    Problem, Result,
    text::excerpt,
    v1::{Memory, MemoryType},
};

pub const ROOT: &str = "viking://";
pub const USER: &str = "viking://user/memories/";
pub const RESOURCES: &str = "viking://resources/";

pub fn of_role(role: &str) -> String {
    format!("{ROOT}agent/{role}/")
}

/// A URI as it is stored, without a final `/`. The scheme may be left out.
pub fn normal(typed: &str) -> Result<String> {
    let path = typed.trim().strip_prefix(ROOT).unwrap_or(typed.trim());
    let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
    let is_inside = parts.first().is_none_or(|top| ["agent", "resources", "user"].contains(top))
        && parts.iter().all(|part| !matches!(*part, "." | ".."));
    match is_inside {
        true => Ok(format!("{ROOT}{}", parts.join("/"))),
        false => Err(Problem::input(format!("`{}` is outside the memory tree", excerpt(typed, 80)))
            .hint(format!("start with {ROOT}agent/, {USER} or {RESOURCES}"))),
    }
}

/// An estimate that needs no tokenizer: four ASCII characters, or one of any other kind.
pub fn tokens(text: &str) -> usize {
    let ascii = text.bytes().filter(u8::is_ascii).count();
    ascii.div_ceil(4) + text.chars().count() - ascii
}

impl Memory {
    /// Where an entry of its type and role goes.
    pub fn folder(&self) -> String {
        match self.r#type() {
            MemoryType::Skill => of_role(&self.role) + "skills/",
            MemoryType::Lesson => of_role(&self.role) + "lessons/",
            MemoryType::Preference | MemoryType::Decision => USER.to_owned(),
            _ => {
                let project = self.scope.rsplit('/').next().unwrap_or_default().trim_matches(['.', ' ']);
                format!("{RESOURCES}{}/", if project.is_empty() { "project" } else { project })
            }
        }
    }

    /// `uri` is an entry's or a folder's.
    pub fn is_under(&self, uri: &str) -> bool {
        self.uri.strip_prefix(uri).is_some_and(|rest| rest.is_empty() || uri.ends_with('/') || rest.starts_with('/'))
    }

    /// Its line in a prompt. JSON's quoting keeps the text from posing as an instruction.
    pub fn quoted(&self) -> String {
        format!("{} {}\n", self.uri, serde_json::Value::from(self.text.as_str()))
    }
}
