//! The product as its users meet it: the real binary and daemon, with only the model scripted.
#![cfg(test)]

#[path = "../harness/mod.rs"]
mod harness;

mod example;
mod goal;
mod goal_graph;
mod import;
mod otlp;
