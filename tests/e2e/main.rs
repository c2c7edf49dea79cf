//! The product as its users meet it: the real binary and daemon, with only the model scripted.
#![cfg(test)]

#[path = "../harness/mod.rs"]
mod harness;

mod access;
mod acp;
mod audit;
mod bad_input;
mod check;
mod connect;
mod console;
mod court;
mod crashes;
mod daemon;
mod demos;
mod drafting;
mod erasure;
mod evaluation;
mod example;
mod fleet;
mod gate_file;
mod goal;
mod goal_graph;
mod history;
mod import;
mod improve;
mod inbox;
mod judging;
mod kills;
mod ledger;
mod mcp;
mod operations;
mod otlp;
mod providers;
mod questions;
mod release;
mod repair;
mod sandbox;
mod signals;
mod tasks;
mod unattended;
mod watch;
mod work;
