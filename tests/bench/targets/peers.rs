//! MLflow, Phoenix and the bare disk, by the scripts in ../shared/bench.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use crate::harness::{Ran, World, python, shared};

pub struct Peer {
    pub name: &'static str,
    figures: Value,
}

/// It has the load generator's packages too.
pub fn mlflow_python() -> PathBuf {
    python("mlflow", &["mlflow==3.19.*", "opentelemetry-proto", "psutil"])
}

impl Peer {
    pub fn mlflow() -> Self {
        Self::measure("MLflow", &mlflow_python())
    }

    pub fn phoenix() -> Self {
        let packages = ["arize-phoenix==20.26.1", "psutil", "opentelemetry-sdk<1.46", "opentelemetry-proto"];
        Self::measure("Phoenix", &python("phoenix", &packages))
    }

    /// In a network of its own, where it can reach nothing and nothing can reach it.
    fn measure(name: &'static str, python: &Path) -> Self {
        let (world, mut peer) = (World::new(), Command::new("unshare"));
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/bench/targets/peer.py");
        peer.args(["-rn", "sh", "-c", r#"ip link set lo up && exec "$@""#, "-"]).arg(python);
        peer.args(["-B", script, &shared("bench"), &name.to_lowercase()]).current_dir(world.path(""));
        Self { name, figures: Ran::from(peer.output().unwrap()).exits(0).json() }
    }

    pub fn figure(&self, key: &str) -> f64 {
        self.figures[key].as_f64().unwrap()
    }
}

/// Durable 1 KB records a second with no program around them: one to a sync, and 64.
pub fn disk_limit() -> [f64; 2] {
    let world = World::new();
    let ran = Command::new("python3").arg(shared("bench/disk.py")).current_dir(world.path("")).output().unwrap();
    let figures = Ran::from(ran).exits(0).json();
    ["batch_1", "batch_64"].map(|batch| figures["preallocated"][batch]["appends_per_s"].as_f64().unwrap())
}
