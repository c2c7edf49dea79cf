//! Checks on the corpus in ../shared and on outside programs. Each fails if what it needs is missing.
#![cfg(test)]

#[path = "../harness/mod.rs"]
mod harness;

mod acp;
mod clients;
mod cluster;
mod connect;
mod console;
mod decide;
mod gate;
mod inbox;
mod install;
mod logs;
mod memory;
mod operations;
mod otel_sdk;
mod proofs;
mod stores;
mod trajectories;
mod watch;
