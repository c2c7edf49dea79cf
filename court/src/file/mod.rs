//! Regime and workflow files: what they hold, where they are found, and what is checked before one may run.

mod check;
mod regime;
mod shape;
mod workflow;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use include_dir::{Dir, include_dir};
pub use regime::{Grants, Layer, Regime, Role, USUAL_DOMAIN};
use serde::de::DeserializeOwned;
pub use shape::{Shape, in_words};
use tianwen_proto::{Home, Problem, Result};
use tianwen_runner::source::{self, Lines, list};
pub use workflow::{Action, Back, Choice, Step, Workflow};

pub const USUAL_REGIME: &str = "ming";

static REGIMES: Dir = include_dir!("$CARGO_MANIFEST_DIR/data/regimes");
static WORKFLOWS: Dir = include_dir!("$CARGO_MANIFEST_DIR/data/workflows");

/// The built-in files, the user's, which may replace them, and the project's, which may not: agents can write there.
///
/// A file is read when it is asked for, so a broken one is in nobody else's way.
#[derive(Clone)]
pub struct Library {
    own: PathBuf,
    project: PathBuf,
}

impl Library {
    pub fn new(home: &Home, project_root: &Path) -> Self {
        Self { own: home.path().join("court"), project: project_root.join(".tianwen") }
    }

    /// Where the user's regimes are, each as `ID.toml`.
    pub fn regime_folder(&self) -> PathBuf {
        self.own.join("regimes")
    }

    /// The usual one first.
    pub fn regime_ids(&self) -> Vec<String> {
        let mut ids: Vec<_> = self.files("regimes", &REGIMES).into_keys().collect();
        ids.sort_by_key(|id| id != USUAL_REGIME);
        ids
    }

    pub fn regimes(&self) -> Result<Vec<Regime>> {
        self.regime_ids().iter().map(|id| self.regime(id)).collect()
    }

    pub fn regime(&self, id: &str) -> Result<Regime> {
        let (path, text) = self.read("regime", &REGIMES, &id.trim().to_lowercase())?;
        let regime = Regime::parse(&text, &path)?;
        match path.file_stem().is_some_and(|stem| *stem == *regime.id) {
            true => Ok(regime),
            false => Err(Problem::input(format!("{} has the id `{}`", path.display(), regime.id))
                .hint("give the file and the regime the same name")),
        }
    }

    /// Of the built-in ones too.
    pub fn workflow_names(&self) -> Vec<String> {
        self.files("workflows", &WORKFLOWS).into_keys().collect()
    }

    pub fn workflow(&self, name: &str) -> Result<Workflow> {
        let (path, text) = self.read("workflow", &WORKFLOWS, name)?;
        let workflow = parse(&text, &path)?;
        check::workflow(&workflow, None).map_err(|mistake| mistake.at(&path, &text))?;
        Ok(workflow)
    }

    /// A role of `regime`, or the counterpart there of another regime's: bingbu, bing_bu and engineer all do the coding.
    pub fn role<'a>(&self, regime: &'a Regime, typed: &str) -> Result<&'a Role> {
        regime.role(typed).or_else(|problem| {
            let counterpart = |other: Regime| {
                let named = other.role(typed).ok()?;
                let seat = other.seats.iter().find(|(_, id)| **id == named.id).map(|(seat, _)| seat);
                match named.domains.first() {
                    Some(domain) => Some(regime.for_domain(domain)),
                    None if *named == other.roles[0] => regime.roles.first(),
                    None => regime.role(regime.seats.get(seat?)?).ok(),
                }
            };
            self.regime_ids().iter().filter_map(|id| self.regime(id).ok()).find_map(counterpart).ok_or(problem)
        })
    }

    /// Who has this seat, or else the role of this name. A regime without seats fills them as the usual one would.
    pub fn seat<'a>(&self, regime: &'a Regime, name: &str) -> Result<&'a Role> {
        regime.role(regime.seats.get(name).map_or(name, String::as_str)).or_else(|_| {
            match self.regime(USUAL_REGIME)?.seats.get(name) {
                Some(usual) => Ok(self.role(regime, usual).unwrap_or(&regime.roles[0])),
                None => self.role(regime, name),
            }
        })
    }

    /// By name. A built-in one has no path.
    fn files(&self, kind: &str, built_in: &Dir) -> BTreeMap<String, Option<PathBuf>> {
        let name = |path: &Path| Some(path.file_name()?.to_str()?.strip_suffix(".toml")?.to_owned());
        let within = |folder: &Path| {
            let paths = fs::read_dir(folder.join(kind)).into_iter().flatten().flatten().map(|entry| entry.path());
            paths.filter_map(|path| Some((name(&path).filter(|name| !name.starts_with('.'))?, Some(path))))
        };
        let built_in = built_in.files().filter_map(|file| Some((name(file.path())?, None)));
        let mut files = BTreeMap::new();
        files.extend(within(&self.project).chain(built_in).chain(within(&self.own)));
        files
    }

    fn read(&self, noun: &str, built_in: &Dir, name: &str) -> Result<(PathBuf, String)> {
        let (files, file_name) = (self.files(&format!("{noun}s"), built_in), format!("{name}.toml"));
        match (files.get(name), built_in.get_file(&file_name).and_then(|file| file.contents_utf8())) {
            (Some(Some(path)), _) => Ok((path.clone(), source::read(path)?)),
            (_, Some(text)) => Ok((file_name.into(), text.to_owned())),
            _ => Err(Problem::not_found(format!("there is no {noun} `{name}`"))
                .hint(format!("name one of: {}", list(files.keys())))),
        }
    }
}

impl Regime {
    /// `path` is for the errors.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let regime = parse(text, path)?;
        check::regime(&regime).map_err(|mistake| mistake.at(path, text))?;
        Ok(regime)
    }
}

fn parse<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        source::mistake(path, Lines::of(text).at(error.span().map_or(0, |span| span.start)), error.message())
    })
}
