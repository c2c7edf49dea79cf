//! Each layer of a role's prompt as a Skill, named `court.REGIME.ROLE.LAYER`.

use tianwen_proto::{
    Client, Fault, Problem, Result,
    v1::{AddSkillRequest, File, MoveKind, MoveRequest, OverrideRequest, Pointer, SkillFiles, SkillRef},
};
use tianwen_runner::{folder::Folder, skill::COURT, source::list};

use super::{personality::Personality, wording::WORDING};
use crate::{Language, Regime, Role};

const CHINESE: &str = "zh.md";
const FOLLOWS_FILE: &str = "follows the court's files";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Role,
    Frameworks,
    Quotations,
    Personality,
    Overlay,
    Memory,
}

impl Part {
    /// In the order of the prompt.
    pub const ALL: [Self; 6] =
        [Self::Role, Self::Frameworks, Self::Quotations, Self::Personality, Self::Overlay, Self::Memory];

    pub fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// By its name or its number.
    pub fn parse(typed: &str) -> Result<Self> {
        let is_meant = |(part, number): &(Self, u8)| [part.word(), number.to_string()].contains(&typed.to_lowercase());
        Self::ALL.into_iter().zip(1..).find(is_meant).map(|(part, _)| part).ok_or_else(|| {
            Problem::input(format!("`{typed}` is no layer")).hint(format!("write {}", list(Self::ALL.map(Self::word))))
        })
    }
}

/// One role of one regime, in one project.
#[derive(Clone, Copy)]
pub struct Mind<'a> {
    pub client: &'a Client,
    pub scope: &'a str,
    pub regime: &'a Regime,
    pub role: &'a Role,
}

pub(super) fn bilingual(front_matter: &str, words: impl Fn(Language) -> String) -> SkillFiles {
    let files = [("SKILL.md", front_matter.to_owned() + &words(Language::En)), (CHINESE, words(Language::Zh))];
    SkillFiles { files: files.map(|(path, text)| file(path, text)).into() }
}

fn file(path: &str, text: String) -> File {
    File { path: path.to_owned(), content: text.into_bytes(), executable: false }
}

pub(super) fn words_of(files: &SkillFiles, language: Language) -> String {
    let chinese = files.files.iter().find(|file| language == Language::Zh && file.path == CHINESE);
    chinese.map_or(files.instructions().into(), |file| String::from_utf8_lossy(&file.content)).trim().to_owned()
}

impl<'a> Mind<'a> {
    pub fn skill(&self, part: Part) -> SkillRef {
        SkillRef::new(self.scope, &format!("{COURT}{}.{}.{}", self.regime.id, self.role.id, part.word()))
    }

    fn folder(&self, part: Part) -> Folder<'a> {
        Folder::at(self.client, self.skill(part), "".as_ref())
    }

    /// What the layer is by the data files.
    fn written(&self, part: Part) -> SkillFiles {
        let Self { regime, role, .. } = self;
        match part {
            Part::Role => bilingual("", |language| WORDING.identity(regime, role, language)),
            Part::Frameworks => bilingual("", |language| WORDING.frameworks(regime, role, language)),
            Part::Quotations => bilingual("", |language| WORDING.quotations(regime, role, language)),
            Part::Personality => Personality::born(&role.id).files(),
            Part::Overlay => SkillFiles { files: vec![file(&(self.skill(part).name + ".md"), String::new())] },
            Part::Memory => bilingual("", |language| WORDING.memory.get(language).to_owned()),
        }
    }

    /// The version that a new Run gets, unless the layer is off. With `records`, the ledger is brought up to the files.
    pub async fn layer(&self, part: Part, records: bool) -> Result<Option<SkillFiles>> {
        let written = self.written(part);
        let moves = match self.client.get_skill_history(self.skill(part)).await {
            Err(problem) if problem.reason == "unregistered" => {
                if records {
                    let (skill, files) = (Some(self.skill(part)), Some(written.clone()));
                    self.client.add_skill(AddSkillRequest { skill, files, ..Default::default() }).await?;
                }
                return Ok(Some(written));
            }
            history => history?.moves,
        };
        let moves: Vec<_> = moves.into_iter().map(|entry| (entry.r#move.unwrap_or_default(), entry.reason)).collect();
        let pointer = moves.last().map(|(moved, _)| moved.to()).unwrap_or_default();
        if pointer.version.is_empty() || pointer.version == written.version() {
            return Ok((!pointer.version.is_empty()).then_some(written));
        }
        // Whatever else was done to the pointer stands until the files change.
        let followed = moves.iter().rfind(|(moved, why)| moved.kind() == MoveKind::Registration || why == FOLLOWS_FILE);
        if ![Part::Personality, Part::Overlay].contains(&part)
            && followed.is_some_and(|(moved, _)| moved.to().version != written.version())
        {
            match if records { self.put(part, &pointer, written.clone(), FOLLOWS_FILE).await } else { Ok(()) } {
                // Without the right to move a pointer, one works with what it names.
                Err(problem) if matches!(problem.fault, Fault::Forbidden) => {}
                // Another step of the same role has got there first.
                Err(problem) if matches!(problem.fault, Fault::Conflict | Fault::Refused) => {
                    return Ok(Some(
                        self.client.get_version(&self.client.pointer(&self.skill(part)).await?.version).await?,
                    ));
                }
                put => return put.map(|()| Some(written)),
            }
        }
        self.client.get_version(&pointer.version).await.map(Some)
    }

    /// Registers the layer if this is its first use.
    pub async fn pointer(&self, part: Part) -> Result<Pointer> {
        self.layer(part, true).await?;
        self.client.pointer(&self.skill(part)).await
    }

    /// The same, for a layer that is to be changed, and so has to be on.
    pub async fn active(&self, part: Part) -> Result<Pointer> {
        Some(self.pointer(part).await?).filter(|pointer| !pointer.version.is_empty()).ok_or_else(|| {
            let (role, layer) = (&self.role.id, part.word());
            Problem::refused("withdrawn", format!("the {layer} layer of {role} is off"))
                .hint(format!("switch it on: tianwen prompt {role} --on {layer}"))
        })
    }

    /// An owner's change, which needs no gate.
    pub(super) async fn put(&self, part: Part, from: &Pointer, files: SkillFiles, reason: &str) -> Result<()> {
        if files.version() == from.version {
            return Ok(());
        }
        let candidate_id = self.folder(part).propose(files, &from.version).await?;
        let (expected_revision, reason) = (from.revision, reason.to_owned());
        let request = OverrideRequest { candidate_id, expected_revision, reason, ..Default::default() };
        self.client.r#override(request).await.map(drop)
    }

    /// Stores an overlay that no Run gets until it has passed the gate. Nothing, if it is the active one.
    pub async fn offer_overlay(&self, text: &str) -> Result<Option<String>> {
        let version = self.active(Part::Overlay).await?.version;
        let active = self.client.get_version(&version).await?;
        if active.instructions().trim() == text.trim() {
            return Ok(None);
        }
        self.folder(Part::Overlay).propose(active.with_instructions(text), &version).await.map(Some)
    }

    pub async fn switch(&self, part: Part, on: bool) -> Result<()> {
        if part == Part::Role {
            return Err(Problem::input("the role layer is always on").hint("to change it, edit the regime's file"));
        }
        let pointer = self.pointer(part).await?;
        match (on, pointer.version.is_empty()) {
            (true, true) => self.client.restore(self.moving(part, &pointer)).await.map(drop),
            (false, false) => self.client.withdraw(self.moving(part, &pointer)).await.map(drop),
            _ => Ok(()),
        }
    }

    pub async fn roll_back(&self, part: Part) -> Result<Pointer> {
        self.client.rollback(self.moving(part, &self.active(part).await?)).await?;
        self.client.pointer(&self.skill(part)).await
    }

    fn moving(&self, part: Part, from: &Pointer) -> MoveRequest {
        MoveRequest { skill: Some(self.skill(part)), expected_revision: from.revision, ..MoveRequest::default() }
    }
}
