//! The benchmarks: `cargo bench --bench bench` runs every section, and `-- targets cli` those that it names.
#![allow(clippy::unwrap_used, reason = "a benchmark that cannot run has nothing to report")]

#[path = "../harness/mod.rs"]
mod harness;
mod spent;
mod table;

mod arms;
mod audit;
mod cli;
mod connect;
mod console;
mod conversation;
mod decide;
mod goals;
mod import;
mod postgres;
mod targets;

/// One file for each, whose `run` prints a table.
const SECTIONS: &[(&str, fn())] = &[
    // Beside etcd, MLflow and Phoenix.
    ("targets", targets::run),
    // A call of the binary.
    ("cli", cli::run),
    // Hooks and MCP calls.
    ("connect", connect::run),
    // A whole decision, with a model of fixed speed.
    ("decide", decide::run),
    // The wait for the first prompt.
    ("conversation", conversation::run),
    // Scheduling and showing a large graph.
    ("goals", goals::run),
    // A gigabyte of logs.
    ("import", import::run),
    // The overhead of an Evaluation.
    ("arms", arms::run),
    // The ledger in PostgreSQL, beside the local one.
    ("postgres", postgres::run),
    // Verifying, rebuilding and proving a large ledger.
    ("audit", audit::run),
    // Each page of the console, with a million spans stored.
    ("console", console::run),
];

fn main() {
    let names: Vec<_> = SECTIONS.iter().map(|(name, _)| *name).collect();
    // Cargo adds flags of its own.
    let asked: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    if let Some(unknown) = asked.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("there is no section `{unknown}`; choose from {}", names.join(", "));
        std::process::exit(2);
    }
    for (name, run) in SECTIONS {
        if asked.is_empty() || asked.iter().any(|asked| asked == name) {
            println!("\n## {name}\n");
            run();
        }
    }
}
