//! A real file system that fills up, and systemd's and Prometheus's own readers.

use std::{env, fs, io::Write, process::Command};

use tianwen_proto::v1::{AddSkillRequest, File, SkillFiles, SkillRef, skills_client::SkillsClient};

use crate::harness::{Ran, TIANWEN, World, desk::pick, python};

/// Runs the story below on a small tmpfs, in a mount namespace that ends with it.
#[test]
fn a_full_disk_refuses_writes_keeps_reading_and_recovers() {
    if env::var_os("ON_SMALL_DISK").is_some() {
        return fill_the_disk();
    }
    let (disk, name) = (tempfile::tempdir().unwrap(), std::thread::current().name().unwrap().to_owned());
    let script = r#"mount -t tmpfs -o size=64m tmpfs "$TMPDIR" && exec "$0" --exact "$1""#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(env::current_exe().unwrap()).arg(name);
    Ran::from(command.env("TMPDIR", disk.path()).env("ON_SMALL_DISK", "1").output().unwrap()).exits(0).says("1 passed");
}

fn fill_the_disk() {
    let world = World::desk();
    world.json(&["improve", "desk", "--candidate", "better.md", "--yes"]);
    let run = pick(&world.json(&["run", "--", "true"]), "run_id");
    let fill = || {
        let mut ballast = fs::File::options().create(true).append(true).open(world.outside("ballast")).unwrap();
        while ballast.write_all(&[1; 4096]).is_ok() {}
    };
    let write = |number: u32| {
        let note: String =
            (0..1_500).map(|word| format!("{} ", blake3::hash(format!("{number} {word}").as_bytes()))).collect();
        world.run(&["feedback", &run, "--bad", "--note", &note])
    };
    let reads = || (world.json(&["stats"]), world.json(&["why", "desk"]), world.json(&["runs", "show", &run]));
    let daemon = world.daemon_pid();

    // The log's padding takes the first few.
    fill();
    let refused = (0..100).map(write).find(|ran| ran.status != 0).unwrap();
    refused.exits(3).says("the disk is full").says("make room");
    let before = reads();
    fill();
    write(100).exits(3).says("the disk is full");
    assert_eq!(status_of_a_write(&world), tonic::Code::ResourceExhausted);
    world.run(&["daemon", "status"]).exits(0).says("the disk is full");
    world.run(&["daemon", "metrics"]).exits(0).says("tianwen_writable 0");
    assert_eq!((reads(), world.daemon_pid()), (before.clone(), daemon));

    world.json(&["daemon", "stop"]);
    fill();
    assert_eq!(reads(), before, "after a start on the full disk");
    world.kill_daemon(world.daemon_pid());
    fs::remove_dir_all(world.home().index()).unwrap();
    fill();
    assert_eq!(reads(), before, "with no room for an index");
    write(101).exits(3).says("the disk is full");

    let daemon = world.daemon_pid();
    fs::remove_file(world.outside("ballast")).unwrap();
    write(102).exits(0);
    world.run(&["daemon", "metrics"]).exits(0).says("tianwen_writable 1");
    assert_eq!(pick(&world.json(&["daemon", "stop"]), "pid"), daemon.to_string());
    assert!(world.home().index().join("layout").exists());
    assert_eq!(pick(&world.json(&["audit", "verify"]), "ok cuts"), "true []");
    world.is_sound();
}

#[tokio::main(flavor = "current_thread")]
async fn status_of_a_write(world: &World) -> tonic::Code {
    let content = (0..1 << 20).map(|_| rand::random_range(b'a'..=b'z')).collect();
    let files = Some(SkillFiles { files: vec![File { path: "big.md".into(), content, executable: false }] });
    let add = AddSkillRequest { idempotency_key: "big".into(), skill: Some(SkillRef::new("shop", "big")), files };
    SkillsClient::new(world.client().await.transport()).add_skill(add).await.unwrap_err().code()
}

#[test]
fn systemd_accepts_the_unit_whatever_the_paths() {
    let world = World::new();
    let program = world.write("100% of $HOME/tianwen", "");
    fs::remove_file(&program).and_then(|()| fs::copy(TIANWEN, &program)).unwrap();
    let mut unit = Command::new(program);
    unit.args(["daemon", "unit", "--listen", "127.0.0.1:7411"]).env("TIANWEN_HOME", world.outside("a \"home\" 5%"));
    let unit = Ran::from(unit.output().unwrap()).exits(0).says("--listen=127.0.0.1:7411");
    let verify =
        Command::new("systemd-analyze").arg("verify").arg(world.write("tianwen.service", unit.stdout)).output();
    assert_eq!(Ran::from(verify.unwrap()).exits(0).stderr, "");
}

#[test]
fn the_prometheus_client_reads_the_metrics() {
    let world = World::new();
    world.json(&["run", "--check", "true", "--", "true"]);
    let metrics = world.write("metrics", world.run(&["daemon", "metrics"]).exits(0).stdout);
    let read = "import sys; from prometheus_client.openmetrics.parser import text_string_to_metric_families as read\n\
        for family in read(open(sys.argv[1]).read()): print(family.name, family.type, family.samples[0].value)";
    let mut parser = Command::new(python("prometheus", &["prometheus-client==0.21.1"]));
    let ran = Ran::from(parser.args(["-c", read]).arg(metrics).output().unwrap()).exits(0);
    ran.says("tianwen_runs_met gauge 1").says("tianwen_commit_seconds histogram");
}
