//! A Skill's own folder, or its one file, which follows the pointer.
//!
//! Invariant: whatever is overwritten there is on the ledger first, as a past version or as a Candidate.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tianwen_proto::{
    Client, Context, Fault, Result,
    v1::{AddSkillRequest, Author, Candidate, Move, Pointer, ProposeCandidateRequest, SkillFiles, SkillRef, author},
};

use crate::{project::Project, skill};

pub struct Folder<'a> {
    client: &'a Client,
    pub skill: SkillRef,
    /// Empty for a Skill that is on the ledger alone, such as a layer of a role's prompt.
    pub path: PathBuf,
}

pub enum State {
    InStep,
    /// It is missing, or holds a version that the pointer has left.
    Lagging,
    /// It holds something that the pointer never named.
    Edited(SkillFiles),
}

impl<'a> Folder<'a> {
    pub fn new(client: &'a Client, project: &Project, name: &str) -> Result<Self> {
        Ok(Self::at(client, SkillRef::new(&project.scope, name), &project.skill(name)?.path))
    }

    pub fn at(client: &'a Client, skill: SkillRef, path: &Path) -> Self {
        Self { client, skill, path: path.to_owned() }
    }

    /// The Skill's pointer. On first use the folder's content becomes revision 1.
    pub async fn register(&self) -> Result<Pointer> {
        match self.client.resolve_skill(&self.skill).await {
            Err(problem) if problem.reason == "unregistered" => {
                let (skill, files) = (Some(self.skill.clone()), Some(skill::read(&self.path)?.files));
                self.client.add_skill(AddSkillRequest { skill, files, ..AddSkillRequest::default() }).await?;
                self.client.resolve_skill(&self.skill).await
            }
            known => known,
        }
    }

    pub async fn state(&self) -> Result<State> {
        Ok(self.compare(self.files()?, &self.client.moves(&self.skill).await?))
    }

    fn files(&self) -> Result<Option<SkillFiles>> {
        let is_empty = fs::read_dir(&self.path).is_ok_and(|mut entries| entries.next().is_none());
        (self.path.exists() && !is_empty).then(|| skill::files(&self.path)).transpose()
    }

    fn compare(&self, files: Option<SkillFiles>, moves: &[Move]) -> State {
        let version = files.as_ref().map(SkillFiles::version).unwrap_or_default();
        match (moves.iter().rposition(|moved| moved.to().version == version), files) {
            _ if self.path.as_os_str().is_empty() => State::InStep,
            (Some(place), _) if place + 1 == moves.len() => State::InStep,
            (None, Some(files)) => State::Edited(files),
            _ => State::Lagging,
        }
    }

    /// Stores a person's version as a Candidate, and returns its id.
    pub async fn propose(&self, files: SkillFiles, parent_version: &str) -> Result<String> {
        let request = ProposeCandidateRequest {
            skill: Some(self.skill.clone()),
            parent_version: parent_version.to_owned(),
            files: Some(files),
            author: Some(Author { kind: author::Kind::Person.into(), ..Author::default() }),
            ..ProposeCandidateRequest::default()
        };
        Ok(self.client.propose_candidate(request).await?.id)
    }

    /// Saves the edit that the folder holds, if any, so that Runs which used it are known for what they had.
    pub async fn keep_edit(&self) -> Result<Option<Candidate>> {
        let moves = self.client.moves(&self.skill).await?;
        let State::Edited(files) = self.compare(self.files()?, &moves) else { return Ok(None) };
        let id = self.propose(files, &parent_of_edit(&moves)).await?;
        self.client.get_candidate(&id).await.map(Some)
    }

    /// Makes the folder follow the pointer. If it held an edit, returns the Candidate that now keeps it.
    pub async fn follow(&self) -> Result<Option<String>> {
        let (mut followed, mut saved) = (0, None);
        // Looking again afterwards is what leaves the folder at the newest of several racing moves.
        loop {
            let moves = self.client.moves(&self.skill).await?;
            if moves.len() == followed {
                return Ok(saved);
            }
            saved = saved.or(self.install(&moves).await?);
            followed = moves.len();
        }
    }

    async fn install(&self, moves: &[Move]) -> Result<Option<String>> {
        let held = self.files()?;
        let last = moves.last().cloned().unwrap_or_default();
        let saved = match self.compare(held.clone(), moves) {
            State::InStep => return Ok(None),
            State::Lagging => None,
            State::Edited(files) => Some(self.propose(files, &parent_of_edit(moves)).await.map_err(|problem| {
                match problem.fault {
                    Fault::Input => problem
                        .hint(format!("{} is left as it is, because its edit could not be saved", self.path.display())),
                    _ => problem,
                }
            })?),
        };
        match last.to().version.as_str() {
            "" => self.remove(&held.unwrap_or_default())?,
            version => skill::install(&self.path, &self.client.get_version(version).await?)?,
        }
        Ok(saved)
    }

    /// Only the Skill's own files, and the folders that this leaves empty.
    fn remove(&self, held: &SkillFiles) -> Result<()> {
        for file in &held.files {
            let path = if self.path.is_dir() { self.path.join(&file.path) } else { self.path.clone() };
            fs::remove_file(&path).or_broken(path.display())?;
            path.ancestors()
                .skip(1)
                .take_while(|folder| folder.starts_with(&self.path))
                .for_each(|folder| _ = fs::remove_dir(folder));
        }
        Ok(())
    }
}

/// The active version, or the one that was withdrawn.
fn parent_of_edit(moves: &[Move]) -> String {
    let last = moves.last().cloned().unwrap_or_default();
    if last.to().version.is_empty() { last.from_version } else { last.to().version }
}
