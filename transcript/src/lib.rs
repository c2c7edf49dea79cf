//! What an agent did, whoever ran it: readers from each log format onto one [`Transcript`], the masking
//! of secrets in it, and what in it counts as a failure.
//!
//! Invariant: an item's id depends only on what the source says, never on the file's name or length. That
//! is what lets a log be read again, grown or copied, and add only what is new.
//!
//! [`Transcript`]: tianwen_proto::v1::Transcript

pub mod atif;
pub mod failure;
mod folders;
mod input;
mod items;
mod json;
pub mod mask;
pub mod otlp;
mod output;
mod price;
mod readers;
pub mod words;

pub use folders::usual_folders;
pub use items::merge;
pub use output::Report;
pub use price::price;
pub use readers::{acp, read_file, read_session};

/// A pattern written in this crate, compiled on first use.
macro_rules! re {
    ($pattern:expr) => {{
        static REGEX: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new(&$pattern).expect("a pattern of this crate is valid"));
        &*REGEX
    }};
}
use re;
