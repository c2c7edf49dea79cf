//! The court: workflows of governed Runs, and the roles that play them.
//!
//! Regimes, roles, prompts and workflows are the files under `data`. `file` reads them, and `engine` runs them.

pub mod decide;
pub mod engine;
mod file;
pub mod oracle;
mod text;

pub use file::{
    Action, Back, Choice, Grants, Layer, Library, Regime, Role, Shape, Step, USUAL_DOMAIN, USUAL_REGIME, Workflow,
};
pub use text::{Language, Text};
