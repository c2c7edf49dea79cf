//! The worker's side of Tianwen: it reads a project's files, runs agents and checks, and calls models.

pub mod agent;
pub mod analyst;
pub mod broker;
pub mod check;
mod command_line;
pub mod consent;
pub mod consult;
pub mod draft;
pub mod fix;
pub mod fleet;
pub mod folder;
pub mod git;
pub mod goal;
pub mod import;
pub mod improve;
pub mod judge;
pub mod meaning;
pub mod model;
pub mod notes;
pub mod ordinary;
pub mod process;
pub mod project;
pub mod replay;
pub mod results;
pub mod runtime;
pub mod sandbox;
pub mod skill;
pub mod source;
pub mod suite;
pub mod table;
mod worker;
pub mod yaml;

pub use worker::attending;
