//! A Skill's files, and the digest that is their version.

use std::collections::{BTreeSet, HashSet};

use crate::{
    Problem, Result,
    limits::{SKILL_BYTES, SKILL_FILES},
    text::squeeze,
    v1::{File, Move, Pointer, SkillFiles, SkillRef, SuiteTask},
};

impl SkillRef {
    pub fn new(scope: &str, name: &str) -> Self {
        Self { scope: scope.to_owned(), name: name.to_owned() }
    }
}

impl SuiteTask {
    pub fn origin_run_id(&self) -> &str {
        self.origin.split([',', ' ']).next().filter(|id| id.starts_with("run-")).unwrap_or_default()
    }
}

impl Move {
    /// Where the move left the pointer.
    pub fn to(&self) -> Pointer {
        self.pointer.clone().unwrap_or_default()
    }
}

impl SkillFiles {
    /// BLAKE3 over each file in order of path: path and content, each after its length, then the executable bit.
    pub fn version(&self) -> String {
        let mut files: Vec<&File> = self.files.iter().collect();
        files.sort_by_key(|file| &file.path);
        let mut hasher = blake3::Hasher::new();
        for file in files {
            for part in [file.path.as_bytes(), &file.content] {
                hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
            }
            hasher.update(&[u8::from(file.executable)]);
        }
        hasher.finalize().to_string()
    }

    /// SKILL.md, or the only file.
    pub fn main(&self) -> Option<&File> {
        match self.files.as_slice() {
            [only] => Some(only),
            files => files.iter().find(|file| file.path.eq_ignore_ascii_case("SKILL.md")),
        }
    }

    /// The main file's front matter with its fences, and the instructions after it. Together they are the file.
    pub fn parts(&self) -> (&str, &str) {
        let text = self.main().and_then(|file| str::from_utf8(&file.content).ok()).unwrap_or_default();
        let is_fence = |line: &str| line.trim_start_matches('\u{feff}').trim_end() == "---";
        let mut lines = text.split_inclusive('\n');
        let Some(mut end) = lines.next().filter(|line| is_fence(line)).map(str::len) else { return ("", text) };
        for line in lines {
            end += line.len();
            if is_fence(line) {
                return text.split_at(end);
            }
        }
        ("", text)
    }

    pub fn instructions(&self) -> &str {
        self.parts().1
    }

    /// The same Skill with other instructions under the same front matter.
    pub fn with_instructions(&self, instructions: &str) -> Self {
        let content = [self.parts().0, instructions].concat().into_bytes();
        let main = self.main().map(|file| &file.path);
        let edit = |file: &File| match Some(&file.path) == main {
            true => File { content: content.clone(), ..file.clone() },
            false => file.clone(),
        };
        Self { files: self.files.iter().map(edit).collect() }
    }

    /// The main file alone, without its instructions.
    pub fn blank(&self) -> Self {
        Self { files: self.with_instructions("").main().into_iter().cloned().collect() }
    }

    pub fn bytes(&self) -> usize {
        self.files.iter().map(|file| file.content.len()).sum()
    }

    /// The tasks whose input stands in these files and not in `parent`, whatever its spacing and letter case.
    pub fn newly_quoted(&self, parent: &Self, tasks: &[SuiteTask]) -> BTreeSet<u32> {
        // A shorter input, such as "refund", may well be there by chance.
        const TELLING_BYTES: usize = 20;
        let plain = |text: &str| squeeze(text).to_lowercase();
        let all_text = |skill: &Self| {
            skill.files.iter().map(|file| plain(&String::from_utf8_lossy(&file.content))).collect::<String>()
        };
        let (here, there) = (all_text(self), all_text(parent));
        let is_quoted =
            |input: String| input.len() >= TELLING_BYTES && here.contains(&input) && !there.contains(&input);
        (0..).zip(tasks).filter(|(_, task)| is_quoted(plain(&task.input))).map(|(index, _)| index).collect()
    }

    /// Whether these files can be stored, and written out without leaving their folder.
    pub fn validate(&self) -> Result<()> {
        if self.files.len() > SKILL_FILES || self.bytes() > SKILL_BYTES {
            return Err(Problem::input(format!("a Skill may have {SKILL_FILES} files and {} MiB", SKILL_BYTES >> 20)));
        }
        let mut seen = HashSet::new();
        for File { path, .. } in &self.files {
            let inside = path.split('/').all(|part| !matches!(part, "" | "." | "..") && !part.contains('\0'));
            if !inside || !seen.insert(path) {
                return Err(Problem::input(format!("`{path}` is repeated, or is no path inside the Skill")));
            }
        }
        let main = self.main().ok_or_else(|| Problem::input("a Skill is one file, or a folder with SKILL.md"))?;
        match str::from_utf8(&main.content) {
            Ok(_) => Ok(()),
            Err(_) => Err(Problem::input(format!("{} is not UTF-8 text", main.path)).hint("save it as UTF-8")),
        }
    }
}
