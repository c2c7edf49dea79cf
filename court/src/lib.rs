//! The court: workflows of governed Runs, and the roles that play them.
//!
//! Regimes, roles, prompts and workflows are the files under `data`. `file` reads them, `engine` runs them, and
//! `mind` gives each role its prompt and its memory.

pub mod decide;
pub mod dream;
pub mod engine;
pub mod evolve;
mod file;
pub mod mind;
pub mod oracle;
pub mod route;
mod text;

pub use file::{
    Action, Back, Choice, Grants, Layer, Library, Regime, Role, Shape, Step, USUAL_DOMAIN, USUAL_REGIME, Workflow,
};
pub use text::{Language, Text};
