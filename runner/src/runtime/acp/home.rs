//! A scratch home for one Run, so that no personal Skill shadows a pinned one and no Run sees another's log.
//!
//! It is the user's home by links, which keeps toolchains and git's settings working. The agent's own folders are new,
//! and get only a copy of its settings and a link to its login.

use std::{
    env, fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use super::Preset;

/// Every agent reads Skills from the first, and writes to the second.
const ALWAYS_OWN: [&str; 2] = [".agents", ".cache"];

pub struct Home {
    dir: TempDir,
    /// Each link to a login, and the user's file.
    logins: Vec<(PathBuf, PathBuf)>,
}

impl Home {
    pub fn new(temp: &Path, preset: &Preset, signed_in: bool) -> io::Result<Self> {
        let mut home = Self { dir: TempDir::with_prefix_in("agent-", temp)?, logins: Vec::new() };
        let own: Vec<&Path> = preset.own.iter().map(PathBuf::as_path).chain(ALWAYS_OWN.map(Path::new)).collect();
        let users = env::home_dir().unwrap_or_default();
        fs::create_dir(home.temp())?;
        fs::create_dir(home.path())?;
        if preset.log.is_some() {
            mirror(&users, &home.path(), &own)?;
        }
        for file in preset.settings.iter().chain(&preset.login).filter(|_| signed_in) {
            let moved = preset.moved_by.iter().find_map(|(variable, folder)| {
                let moved = env::var_os(variable).filter(|moved| !moved.is_empty())?;
                Some(Path::new(&moved).join(file.strip_prefix(folder).ok()?))
            });
            let Ok(original) = moved.unwrap_or_else(|| users.join(file)).canonicalize() else { continue };
            let here = home.path().join(file);
            fs::create_dir_all(here.parent().unwrap_or(&here))?;
            if preset.login.contains(file) {
                symlink(&original, &here)?;
                home.logins.push((here, original));
            } else {
                fs::write(here, fs::read(original)?)?;
            }
        }
        for (file, text) in &preset.files {
            let here = home.path().join(file);
            fs::create_dir_all(here.parent().unwrap_or(&here))?;
            let text = match fs::read_to_string(&here) {
                Ok(users) => {
                    over(text, &users).map_err(|error| io::Error::other(format!("{}: {error}", file.display())))?
                }
                Err(_) => text.clone(),
            };
            fs::write(here, text)?;
        }
        Ok(home)
    }

    pub fn path(&self) -> PathBuf {
        self.dir.path().join("home")
    }

    /// Beside the home, since Codex does not work in a home that lies in the temporary folder.
    pub fn temp(&self) -> PathBuf {
        self.dir.path().join("tmp")
    }

    /// The agent must be able to write these: renewing a login can void the old one.
    pub fn logins(&self) -> impl Iterator<Item = PathBuf> {
        self.logins.iter().map(|(_, original)| original.clone())
    }
}

impl Drop for Home {
    /// An agent that renews its login by renaming a new file has replaced the link.
    fn drop(&mut self) {
        for (link, original) in &self.logins {
            if link.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() > 0) {
                _ = fs::read(link).and_then(|renewed| fs::write(original, renewed));
            }
        }
    }
}

fn over(settings: &str, users: &str) -> Result<String, toml::de::Error> {
    let mut table: toml::Table = users.parse()?;
    table.extend(settings.parse::<toml::Table>()?);
    Ok(table.to_string())
}

/// Links all that `from` holds into `to`, but for the paths in `own`.
fn mirror(from: &Path, to: &Path, own: &[&Path]) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from).into_iter().flatten().flatten() {
        let (name, original) = (entry.file_name(), entry.path());
        let within: Vec<&Path> = own.iter().filter_map(|path| path.strip_prefix(&name).ok()).collect();
        if within.is_empty() {
            symlink(original, to.join(name))?;
        } else if !within.contains(&Path::new("")) {
            mirror(&original, &to.join(name), &within)?;
        }
    }
    Ok(())
}
