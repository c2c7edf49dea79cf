//! What the daemon and its clients agree on: the `tianwen.v1` messages, a client, and the one error type.

pub mod access;
mod annals;
mod client;
mod daemons;
pub mod goal;
mod home;
pub mod json;
pub mod limits;
pub mod memory;
pub mod outline;
mod problem;
mod rank;
mod skill_files;
mod standing;
pub mod text;
mod ticket;
mod totals;

pub use client::{AT_HEADER, Client, Transport, all_pages, new_key};
pub use daemons::{NOT_ACTIVE, STANDBY};
pub use home::{Home, state_folder};
pub use problem::{Context, Fault, Problem, Result};

#[allow(clippy::large_enum_variant, reason = "generated code")]
pub mod v1 {
    tonic::include_proto!("tianwen.v1");
}

/// The API as an encoded `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Tells apart two builds whose messages differ, even under one version number.
pub fn api_digest() -> String {
    text::hex(&blake3::hash(DESCRIPTORS).as_bytes()[..4])
}
