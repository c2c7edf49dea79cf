//! viking:// memory: what the court's roles and their user have learned, one tree for each scope.
//!
//! The index has an entry's place, weight and counts. Its text and tags are in one body, and its tiers and terms are
//! worked out from that when they are needed. So erasing the body is all that it takes to erase the entry.

mod rules;
mod search;
mod service;
mod tiers;
pub mod view;

pub use search::Terms;
