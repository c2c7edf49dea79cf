//! What a running process has used, as Linux reports it, and what a folder takes on disk.

use std::{fmt::Display, fs, os::unix::fs::MetadataExt, path::Path};

#[derive(Clone, Copy, Default)]
pub struct Spent {
    pub cpu_seconds: f64,
    pub peak_mb: f64,
}

/// Nothing once the process has ended.
pub fn by(pid: impl Display) -> Option<Spent> {
    let [stat, status] = ["stat", "status"].map(|file| fs::read_to_string(format!("/proc/{pid}/{file}")).ok());
    let ticks: f64 = stat?.rsplit_once(") ")?.1.split(' ').skip(11).take(2).flat_map(str::parse::<f64>).sum();
    let peak_kib: f64 = status?.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(Spent { cpu_seconds: ticks / 100.0, peak_mb: peak_kib * 1024.0 / 1e6 })
}

pub fn disk_bytes(path: &Path) -> f64 {
    let within: f64 = fs::read_dir(path).into_iter().flatten().map(|entry| disk_bytes(&entry.unwrap().path())).sum();
    within + path.symlink_metadata().unwrap().blocks() as f64 * 512.0
}
