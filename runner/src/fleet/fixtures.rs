//! A fixture on its way through the ledger. It is named by the digest that the Protocol freezes.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
};

use tempfile::TempDir;
use tianwen_proto::{
    Client, Context, Fault, Problem, Result,
    limits::{FIXTURE_BYTES, FIXTURE_FILES},
    text::{excerpt, short},
    v1::{File, FixtureRef, SkillFiles, StoreFixtureRequest},
};
use walkdir::WalkDir;

use crate::{process, skill, suite::digest_of};

/// Stores `folder` unless it is stored. One that cannot be is bad input.
pub async fn send(client: &Client, fixture: FixtureRef, folder: &Path) -> Result<()> {
    match client.find_fixture(fixture.clone()).await {
        Err(problem) if problem.fault == Fault::NotFound => {}
        found => return found.map(drop),
    }
    let files = Some(pack(folder)?);
    // Other files under this digest would be refused by every worker from then on.
    if digest_of(folder).ok().as_ref() != Some(&fixture.digest) {
        return Err(Problem::input("it has changed since the suite was read"));
    }
    client.store_fixture(StoreFixtureRequest { fixture: Some(fixture), files, ..Default::default() }).await.map(drop)
}

fn pack(folder: &Path) -> Result<SkillFiles> {
    let (mut files, mut bytes) = (vec![], 0);
    for entry in WalkDir::new(folder).min_depth(1).sort_by_file_name() {
        let entry = entry.or_input("it cannot be read")?;
        let (name, metadata) = (entry.path().strip_prefix(folder), entry.metadata().or_input("it cannot be read")?);
        let path = name.ok().and_then(Path::to_str).ok_or_else(|| Problem::input("a name in it is not UTF-8"))?;
        bytes += if metadata.is_file() { metadata.len() } else { 0 };
        if bytes > FIXTURE_BYTES as u64 || files.len() == FIXTURE_FILES {
            return Err(Problem::input(format!("it has over {FIXTURE_FILES} files or {} MiB", FIXTURE_BYTES >> 20)));
        }
        files.push(match metadata.file_type() {
            kind if kind.is_dir() => File { path: format!("{path}/"), ..File::default() },
            kind if kind.is_file() => File {
                path: path.to_owned(),
                content: fs::read(entry.path()).or_input(path)?,
                executable: metadata.permissions().mode() & 0o111 != 0,
            },
            _ => return Err(Problem::input(format!("{path} is a link, or no plain file"))),
        });
    }
    Ok(SkillFiles { files })
}

/// What a worker has fetched. It is hidden from agents, and goes when the worker does.
pub struct Fetched(TempDir);

impl Fetched {
    pub fn new() -> Result<Self> {
        process::scratch().map(Self)
    }

    pub async fn get(&self, client: &Client, fixture: FixtureRef) -> Result<PathBuf> {
        let digest = blake3::Hash::from_hex(&fixture.digest).or_input("a fixture's digest")?.to_string();
        let folder = self.0.path().join(&digest);
        if folder.exists() {
            return Ok(folder);
        }
        let (files, draft) = (client.get_fixture(fixture).await?, process::scratch()?);
        unpack(&files, draft.path())?;
        if digest_of(draft.path()).or_broken("cannot read a fixture")? != digest {
            return Err(Problem::broken(format!("the files of fixture {} do not match its digest", short(&digest))));
        }
        // Another job may have fetched it meanwhile.
        if !folder.exists() {
            fs::rename(draft.path(), &folder).or_broken("cannot keep a fixture")?;
        }
        Ok(folder)
    }
}

fn unpack(files: &SkillFiles, folder: &Path) -> Result<()> {
    for file in &files.files {
        if !Path::new(&file.path).components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(Problem::broken(format!("`{}` is no path inside a fixture", excerpt(&file.path, 80))));
        }
        let path = folder.join(&file.path);
        let made =
            if file.path.ends_with('/') { fs::create_dir_all(&path) } else { skill::create(&path, file).map(drop) };
        made.or_broken("cannot write a fixture")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_arrives_with_its_digest_and_no_path_leads_out_of_it() {
        let [from, to] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        fs::create_dir_all(from.path().join("empty/too")).unwrap();
        fs::write(from.path().join("run"), [0, 255]).unwrap();
        fs::set_permissions(from.path().join("run"), fs::Permissions::from_mode(0o755)).unwrap();
        let files = pack(from.path()).unwrap();
        unpack(&files, to.path()).unwrap();
        assert_eq!(digest_of(to.path()).unwrap(), digest_of(from.path()).unwrap());
        assert_eq!(pack(to.path()).unwrap(), files);

        for path in ["../out", from.path().join("out").to_str().unwrap(), "empty/../../out/"] {
            let files = SkillFiles { files: vec![File { path: path.into(), ..File::default() }] };
            assert!(unpack(&files, &to.path().join("empty")).unwrap_err().message.contains("no path inside"), "{path}");
        }
    }
}
