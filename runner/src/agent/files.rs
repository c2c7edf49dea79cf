//! The file tools. They get paths that the broker has resolved, and follow no link from there.

use std::{
    fs::{self, File},
    io::{Error, Read, Result, Write},
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
};

use globset::{GlobBuilder, GlobMatcher};
use ignore::WalkBuilder;
use regex::Regex;
use rustix::fs::{Mode, OFlags};
use similar::TextDiff;
use tianwen_proto::text::count;

use crate::{broker::View, sandbox::Access, source};

const FILE_BYTES: u64 = 10_000_000;
const GLOB_HITS: usize = 100;
const GREP_LINES: usize = 80;
const GREP_LINE_CHARS: usize = 500;

pub fn read(path: &Path, offset: Option<usize>, limit: Option<usize>) -> Result<String> {
    let bytes = contents(path)?;
    let text = source::decode(&bytes);
    let lines = (1..).zip(text.lines()).skip(offset.unwrap_or(1).saturating_sub(1)).take(limit.unwrap_or(usize::MAX));
    Ok(lines.map(|(number, line)| format!("{number}\t{line}\n")).collect())
}

/// Replaces the file in one step, so that it is never left half written, and a hard link elsewhere keeps the old text.
pub fn write(path: &Path, content: &str) -> Result<String> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or_else(|| Error::other("it is no file"))?;
    if path.is_dir() {
        return Err(Error::other("it is a folder"));
    }
    fs::create_dir_all(parent)?;
    let (folder, draft) = (open(parent)?, format!(".tianwen-{}", tianwen_proto::new_key()));
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::openat(&folder, &draft, flags, Mode::from_raw_mode(0o666))?);
    let mut fill = || -> Result<()> {
        if let Ok(old) = fs::metadata(path) {
            file.set_permissions(old.permissions())?;
        }
        file.write_all(content.as_bytes())?;
        Ok(rustix::fs::renameat(&folder, &draft, &folder, name)?)
    };
    fill().inspect_err(|_| _ = rustix::fs::unlinkat(&folder, &draft, rustix::fs::AtFlags::empty()))?;
    Ok(format!("wrote {}", count(content.len(), "byte")))
}

pub fn edit(path: &Path, old: &str, new: &str, all: bool) -> Result<String> {
    let before = String::from_utf8(contents(path)?).map_err(|_| Error::other("it is not UTF-8 text"))?;
    // A model never sees the CRs of a file that has them.
    let has_crs = before.contains("\r\n") && before.matches("\r\n").count() == before.matches('\n').count();
    let [old, new] =
        [old, new].map(|text| if has_crs { text.replace("\r\n", "\n").replace('\n', "\r\n") } else { text.to_owned() });
    match before.matches(&old).count() {
        _ if old.is_empty() => Err(Error::other("old_string is empty")),
        0 => Err(Error::other("old_string is not in the file")),
        times @ 2.. if !all => {
            Err(Error::other(format!("old_string occurs {times} times; give more of it, or set replace_all")))
        }
        _ => {
            let after = before.replace(&old, &new);
            write(path, &after)?;
            let diff = TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(&before, &after);
            Ok(diff.unified_diff().to_string())
        }
    }
}

pub fn list(path: &Path) -> Result<String> {
    let mut lines = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let (name, facts) = (entry.file_name(), entry.metadata()?);
        lines.push(match facts.file_type() {
            kind if kind.is_dir() => format!("{}\tfolder\n", name.display()),
            kind if kind.is_symlink() => format!("{}\tlink\n", name.display()),
            _ => format!("{}\tfile\t{}\n", name.display(), count(facts.size(), "byte")),
        });
    }
    lines.sort();
    Ok(lines.concat())
}

pub fn glob(view: View, root: &Path, pattern: &str) -> Result<String> {
    Ok(first(GLOB_HITS, walk(view, root, Some(pattern))?.map(|(_, shown)| shown)))
}

pub fn grep(view: View, root: &Path, pattern: &str, glob: Option<&str>, context: usize) -> Result<String> {
    let (pattern, context) = (Regex::new(pattern).map_err(Error::other)?, context.min(GREP_LINES));
    let found = walk(view, root, glob.filter(|glob| !glob.is_empty()))?.flat_map(|(path, shown)| {
        let bytes = contents(&path).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<_> = text.lines().map(|line| (line, pattern.is_match(line))).collect();
        let is_near = |at: &usize| {
            lines[at.saturating_sub(context)..lines.len().min(at + context + 1)].iter().any(|(_, hit)| *hit)
        };
        let show = |at: usize| {
            let (line, sign) = (lines[at].0, if lines[at].1 { ':' } else { '-' });
            format!("{shown}{sign}{}{sign}{}", at + 1, line.chars().take(GREP_LINE_CHARS).collect::<String>())
        };
        (0..lines.len()).filter(is_near).take(GREP_LINES + 1).map(show).collect::<Vec<_>>()
    });
    Ok(first(GREP_LINES, found))
}

fn first(most: usize, mut lines: impl Iterator<Item = String>) -> String {
    let shown: String = lines.by_ref().take(most).map(|line| line + "\n").collect();
    if lines.next().is_some() { format!("{shown}[only the first {most}; narrow the search]") } else { shown }
}

/// Each file that git would not ignore, with its path as the agent would write it.
pub fn walk(view: View, root: &Path, pattern: Option<&str>) -> Result<impl Iterator<Item = (PathBuf, String)>> {
    let View { workspace, rules } = view;
    fs::metadata(root)?;
    let matcher = pattern.map(|pattern| matcher(pattern, root)).transpose()?;
    let is_open =
        move |entry: &ignore::DirEntry| entry.file_name() != ".git" && rules.access(entry.path()) != Access::Hidden;
    let entries = WalkBuilder::new(root).hidden(false).sort_by_file_name(Ord::cmp).filter_entry(is_open).build();
    let files = entries.flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
    let files = files.filter(move |file| matcher.as_ref().is_none_or(|matcher| matcher.is_match(file.path())));
    Ok(files.map(move |file| {
        let shown = file.path().strip_prefix(&workspace).unwrap_or(file.path()).display().to_string();
        (file.into_path(), shown)
    }))
}

/// As in .gitignore, a pattern without a slash matches a name at any depth.
fn matcher(pattern: &str, root: &Path) -> Result<GlobMatcher> {
    let root = globset::escape(&root.to_string_lossy());
    let whole = match pattern.find('/') {
        None => format!("**/{pattern}"),
        Some(0) => pattern.to_owned(),
        Some(_) => format!("{root}/{}", pattern.trim_start_matches("./")),
    };
    Ok(GlobBuilder::new(&whole).literal_separator(true).build().map_err(Error::other)?.compile_matcher())
}

fn contents(path: &Path) -> Result<Vec<u8>> {
    let (file, mut bytes) = (File::from(open(path)?), Vec::new());
    match file.metadata()? {
        facts if !facts.is_file() => return Err(Error::other("it is no regular file")),
        facts if facts.len() > FILE_BYTES => return Err(Error::other("it is larger than 10 MB")),
        _ => file.take(FILE_BYTES).read_to_end(&mut bytes)?,
    };
    let is_binary = bytes.contains(&0) && encoding_rs::Encoding::for_bom(&bytes).is_none();
    if is_binary { Err(Error::other("it is not text")) } else { Ok(bytes) }
}

/// Fails if another process has put a link in the path since the broker resolved it. A named pipe does not block.
fn open(path: &Path) -> Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    #[cfg(target_os = "linux")]
    let opened =
        rustix::fs::openat2(rustix::fs::CWD, path, flags, Mode::empty(), rustix::fs::ResolveFlags::NO_SYMLINKS);
    #[cfg(not(target_os = "linux"))]
    let opened = rustix::fs::open(path, flags | OFlags::NOFOLLOW_ANY, Mode::empty());
    Ok(opened?)
}
