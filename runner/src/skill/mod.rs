//! A Skill on disk: an Agent Skills folder, or one prompt file. Its bytes are never altered on the way in or out.

mod install;

use std::{
    ffi::OsStr,
    fs,
    io::{self, Read, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{self, Path, PathBuf},
};

pub use install::install;
use serde_json::{Map, Value};
use tianwen_proto::{
    Context, Problem, Result,
    limits::{NAME_BYTES, SKILL_BYTES, SKILL_FILES},
    v1::{File, SkillFiles},
};

use crate::{project, source::mistake, yaml};

/// How the names of the court's prompt layers begin. They have no folder.
pub const COURT: &str = "court.";
const MAIN: &str = "SKILL.md";
/// Not part of any version: tools' own files, and secrets.
const SKIPPED: [&str; 4] = [".git", ".DS_Store", "__pycache__", ".env"];
/// Begins the name of whatever an installation has not put in place yet.
const UNFINISHED: &str = ".tianwen-install";
/// The limits of the Agent Skills specification.
const NAME_CHARS: usize = 64;
const DESCRIPTION_CHARS: usize = 1_024;

#[derive(Clone, Debug)]
pub struct Skill {
    /// From the front matter, or else the folder's or the file's.
    pub name: String,
    pub files: SkillFiles,
    /// Where it departs from the specification without being unusable.
    pub warnings: Vec<String>,
}

/// Reads a folder with SKILL.md, a path to that SKILL.md, or one prompt file.
pub fn read(path: impl AsRef<Path>) -> Result<Skill> {
    let path = path::absolute(path).or_input("cannot locate the Skill")?;
    let (home, files) = (home(&path), files(&path)?);
    let is_folder = home.is_dir();
    let main = files.main().filter(|_| is_folder).map_or(path.clone(), |main| home.join(&main.path));
    let own_name = if is_folder { home.file_name() } else { home.file_stem() };
    let own_name = own_name.unwrap_or_default().to_string_lossy();
    let fields = front_matter(&main, &files)?;
    let text = |key| match fields.get(key) {
        None | Some(Value::Null) => None,
        Some(value) => Some(value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned())),
    };
    let name = text("name").filter(|name| !name.is_empty()).unwrap_or_else(|| own_name.to_string());
    if name.is_empty() || name.len() > NAME_BYTES || name.contains(char::is_control) {
        return Err(mistake(&main, 1, format!("a Skill's name is one line of at most {NAME_BYTES} bytes"))
            .hint("correct `name` in the front matter"));
    }
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'));
    let description = text("description").map_or(0, |description| description.chars().count());
    let departures = [
        (text("name").is_none(), "the front matter has no `name`".to_owned()),
        (name != own_name, format!("the name `{name}` differs from the folder's")),
        (
            name.len() > NAME_CHARS || !name.split('-').all(is_word),
            format!("a name should be up to {NAME_CHARS} lower-case letters, digits and single hyphens"),
        ),
        (description == 0, "the front matter has no `description`".to_owned()),
        (description > DESCRIPTION_CHARS, format!("the description is longer than {DESCRIPTION_CHARS} characters")),
    ];
    let departures = departures.into_iter().filter(|(applies, _)| is_folder && *applies);
    let warnings = departures.map(|(_, warning)| mistake(&main, 1, warning).message).collect();
    Ok(Skill { name, files, warnings })
}

/// What the front matter says that the Skill is for.
pub fn description(files: &SkillFiles) -> Option<String> {
    let fields = front_matter(Path::new(MAIN), files).ok()?;
    Some(tianwen_proto::text::squeeze(fields.get("description")?.as_str()?)).filter(|text| !text.is_empty())
}

/// A version that someone wrote to replace `parent`. One file, whatever its name, replaces the main file alone.
pub fn read_candidate(path: impl AsRef<Path>, parent: &SkillFiles) -> Result<SkillFiles> {
    let path = path.as_ref();
    if path.is_dir() {
        return Ok(read(path)?.files);
    }
    let content = read_file(path, String::new(), SKILL_BYTES)?.content;
    let main = parent.main().map(|main| &main.path);
    let mut files = parent.clone();
    if let Some(file) = files.files.iter_mut().find(|file| Some(&file.path) == main) {
        file.content = content;
    }
    front_matter(path, &validated(path, files.clone())?)?;
    Ok(files)
}

/// The files as they are, whatever their front matter says.
pub fn files(path: impl AsRef<Path>) -> Result<SkillFiles> {
    let path = path::absolute(path).or_input("cannot locate the Skill")?;
    let home = home(&path);
    if !home.is_dir() {
        let name = home.file_name().unwrap_or_default().to_string_lossy().into_owned();
        return validated(home, SkillFiles { files: vec![read_file(home, name, SKILL_BYTES)?] });
    }
    if main_file(home).is_none() {
        return Err(Problem::input(format!("{} has no {MAIN}", home.display()))
            .hint(format!("name a folder with {MAIN}, or one prompt file")));
    }
    validated(home, SkillFiles { files: walk(home)? })
}

/// The `name` in its front matter.
pub(crate) fn declared_name(files: &SkillFiles) -> Option<String> {
    let name = front_matter(Path::new(MAIN), files).ok()?.get("name")?.as_str()?.trim().to_owned();
    Some(name).filter(|name| !name.is_empty())
}

/// Writes the files into `dir`, which should be new.
pub fn write(dir: impl AsRef<Path>, files: &SkillFiles) -> Result<()> {
    files.validate()?;
    for file in &files.files {
        let path = dir.as_ref().join(&file.path);
        create(&path, file).or_broken(format_args!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// The folder or the prompt file that `path` stands for. A SKILL.md beside `tianwen.toml` is a prompt file, since its
/// folder is the whole project.
pub(crate) fn home(path: &Path) -> &Path {
    let is_skill = |folder: &&Path| path.file_name().is_some_and(is_main) && !folder.join(project::FILE_NAME).exists();
    path.parent().filter(is_skill).unwrap_or(path)
}

fn is_main(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case(MAIN)
}

fn is_skipped(name: &OsStr) -> bool {
    SKIPPED.iter().any(|skipped| name == *skipped) || name.as_encoded_bytes().starts_with(UNFINISHED.as_bytes())
}

fn main_file(folder: &Path) -> Option<PathBuf> {
    fs::read_dir(folder).ok()?.flatten().find(|entry| is_main(&entry.file_name())).map(|entry| entry.path())
}

fn validated(path: &Path, files: SkillFiles) -> Result<SkillFiles> {
    files.validate().map_err(|problem| Problem { message: format!("{}: {problem}", path.display()), ..problem })?;
    Ok(files)
}

/// The folder's files by path. It stops as soon as they are past a limit.
fn walk(folder: &Path) -> Result<Vec<File>> {
    // Dotfile managers link each file, so links may also lead to where SKILL.md really is.
    let main = main_file(folder).and_then(|main| Some(main.canonicalize().ok()?.parent()?.to_owned()));
    let bounds: Vec<PathBuf> = folder.canonicalize().into_iter().chain(main).collect();
    let (mut files, mut room, mut entries) = (Vec::new(), SKILL_BYTES, 0);
    let mut folders = vec![(folder.to_owned(), String::new())];
    while let Some((dir, prefix)) = folders.pop() {
        let listing = fs::read_dir(&dir).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        for entry in listing.or_input(format_args!("cannot read {}", dir.display()))? {
            let (path, name) = (entry.path(), entry.file_name());
            if is_skipped(&name) {
                continue;
            }
            entries += 1;
            if files.len() > SKILL_FILES || entries > 2 * SKILL_FILES {
                return Err(too_large(folder));
            }
            let is_inside = |real: PathBuf| bounds.iter().any(|bound| real.starts_with(bound));
            if path.is_symlink() && !path.canonicalize().is_ok_and(is_inside) {
                return Err(Problem::input(format!("the link {} leads out of the Skill", path.display()))
                    .hint("replace it with a copy, or remove it"));
            }
            let name = name.to_str().ok_or("its name is not UTF-8").or_input(path.display())?;
            if path.is_dir() {
                folders.push((path, format!("{prefix}{name}/")));
            } else {
                let file = read_file(&path, format!("{prefix}{name}"), room)?;
                room -= file.content.len();
                files.push(file);
            }
        }
    }
    files.sort_by(|left, right| left.path.cmp(&right.path));
    Ok(files)
}

fn read_file(path: &Path, name: String, room: usize) -> Result<File> {
    let reading = format!("cannot read {}", path.display());
    let metadata = fs::metadata(path).or_input(&reading)?;
    if !metadata.is_file() {
        return Err(Problem::input(format!("{reading}: it is not an ordinary file")));
    }
    let mut content = Vec::new();
    fs::File::open(path).and_then(|file| file.take(room as u64 + 1).read_to_end(&mut content)).or_input(&reading)?;
    if content.len() > room {
        return Err(too_large(path));
    }
    Ok(File { path: name, content, executable: metadata.permissions().mode() & 0o100 != 0 })
}

fn too_large(path: &Path) -> Problem {
    Problem::input(format!("{}: a Skill may have {SKILL_FILES} files and {} MiB", path.display(), SKILL_BYTES >> 20))
        .hint("keep data and installed packages outside its folder")
}

pub(crate) fn create(path: &Path, file: &File) -> io::Result<fs::File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mode = if file.executable { 0o777 } else { 0o666 };
    let mut created = fs::File::options().write(true).create(true).truncate(true).mode(mode).open(path)?;
    created.write_all(&file.content)?;
    Ok(created)
}

fn front_matter(main: &Path, files: &SkillFiles) -> Result<Map<String, Value>> {
    let (fenced, instructions) = files.parts();
    let opens = instructions.trim_start_matches('\u{feff}').lines().next().is_some_and(|line| line.trim_end() == "---");
    if fenced.is_empty() && opens {
        return Err(mistake(main, 1, "the front matter is never closed").hint("end it with a line of `---`"));
    }
    // Keeping the first fence's line end keeps the line numbers.
    let inside = fenced.find('\n').zip(fenced.trim_end().rfind('\n')).map_or("", |(start, end)| &fenced[start..=end]);
    match yaml::to_json(main, inside)?.trim() {
        "" | "null" => Ok(Map::new()),
        json => serde_json::from_str(json).map_err(|_| {
            mistake(main, 2, "the front matter is not a list of keys and values")
                .hint("write lines such as `name: triage`")
        }),
    }
}
