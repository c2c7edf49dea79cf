//! `improve --workers`, and `tianwen worker` in a checkout and a home of its own.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Child, ChildStderr, Stdio},
};

use rustix::process::Signal;

use crate::harness::{
    Ran, World,
    desk::{self, pick, signal},
    eventually,
    stored::text_under,
};

const IMPROVE: [&str; 6] = ["--json", "improve", "desk", "--candidate", "better.md", "--yes"];

struct Worker {
    process: Child,
    log: BufReader<ChildStderr>,
}

impl Worker {
    /// Returns once it is enlisted.
    fn start(checkout: &World, server: &World, flags: &[&str]) -> Self {
        let mut command = checkout.command(&[&["--json", "worker"], flags].concat());
        command.env("TIANWEN_ADDR", pick(&server.json(&["daemon", "start"]), "grpc"));
        command.env("TIANWEN_TOKEN", server.token("far", "worker", &["shop"]));
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut worker = Self { log: BufReader::new(process.stderr.take().unwrap()), process };
        worker.until_it_says("Ready");
        worker
    }

    fn until_it_says(&mut self, label: &str) -> String {
        (&mut self.log).lines().map(Result::unwrap).find(|line| line.starts_with(label)).unwrap()
    }

    /// How many Runs it made.
    fn ended(mut self) -> u64 {
        let said: serde_json::Value = serde_json::from_reader(self.process.stdout.take().unwrap()).unwrap();
        assert!(self.process.wait().unwrap().success());
        said["runs"].as_u64().unwrap()
    }

    fn stop(self) -> u64 {
        signal(self.process.id(), Signal::TERM);
        self.ended()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

fn improve(world: &World, workers: &str) -> Ran {
    world.run(&[&IMPROVE[..], &[workers]].concat())
}

#[test]
fn arms_go_to_workers_with_the_labels_and_only_when_they_are_offered() {
    let (world, checkout) = (World::desk(), World::desk());
    let plain = Worker::start(&checkout, &world, &["--label", "linux"]);
    let fast = Worker::start(&checkout, &world, &["--label", "gpu,linux", "--slots", "3"]);
    world.run(&["worker", "--list"]).exits(0).says("gpu,linux").says("127.0.0.1");
    let mut elsewhere = world.command(&["--json", "worker", "--list"]);
    let seen = elsewhere.env("TIANWEN_TOKEN", world.token("out", "reader", &["bank"])).output().unwrap();
    assert_eq!(pick(&Ran::from(seen).exits(0).json(), "workers"), "[]");

    world.json(&["discover", "desk"]);
    let here = world.facts("run_bound").len() as u64;
    assert_eq!(improve(&world, "--workers=gpu").exits(0).json()["promoted"], true);
    let (by_plain, by_fast) = (plain.stop(), fast.stop());
    assert_eq!((here, by_plain, by_fast), (5, 0, world.facts("run_bound").len() as u64 - here));
    world.is_sound();
}

#[test]
fn a_worker_runs_nothing_but_its_own_checkout_and_says_where_that_differs() {
    let (world, checkout) = (World::desk(), World::desk());
    checkout.write("agent.sh", "echo billing");
    let worker = Worker::start(&checkout, &world, &[]);
    improve(&world, "--workers").exits(1).says("checkout differs in: runtime");
    assert!(world.facts("run_bound").is_empty());

    checkout.write("agent.sh", world.read("agent.sh"));
    improve(&world, "--workers").exits(0);
    assert!(worker.stop() > 0);
    World::new().run(&["worker"]).exits(2).says("tianwen.toml");
}

#[test]
fn fixtures_are_fetched_by_digest_unless_they_hold_a_secret_and_are_erased_with_their_scope() {
    let (world, checkout) = (World::desk(), World::desk());
    let rows = desk::usual_tasks().replace(",\n", ",,case\n") + "k,hello with a key,greeting,shadow,,,keys\n";
    for machine in [&world, &checkout] {
        machine.write("suite.csv", format!("id,input,expected,split,kind,check,fixture\n{rows}"));
        machine
            .write("agent.sh", format!("[ -d empty -a -s order -o -s .env ] || exit 1\n{}", machine.read("agent.sh")));
        machine.write("keys/.env", format!("GITHUB_TOKEN=ghp_{}", "a1B2c3".repeat(6)));
    }
    world.write("case/order", "seven quinces");
    fs::create_dir(world.path("case/empty")).unwrap();
    let worker = Worker::start(&checkout, &world, &[]);
    improve(&world, "--workers").exits(0).says("its own copy of keys: .env, line 1, holds a secret");
    world.json(&["discover", "desk", "--workers"]);
    worker.stop();

    let stored = || text_under(&world.home().ledger());
    assert_eq!(world.facts("fixture_stored").len(), 1);
    assert!(stored().contains("seven quinces") && !stored().contains("a1B2c3"));
    world.json(&["erase", "--scope", "shop", "--yes"]);
    assert!(!stored().contains("seven quinces"));
    world.is_sound();
}

#[test]
fn a_worker_keeps_to_its_slots_and_when_it_drains_finishes_what_it_holds() {
    let (world, checkout) = (World::desk(), World::desk());
    for machine in [&world, &checkout] {
        let wait = format!("until [ -e {} ]; do sleep 0.02; done\n", checkout.path("go").display());
        machine.write("agent.sh", wait + &machine.read("agent.sh"));
    }
    let mut worker = Worker::start(&checkout, &world, &["--slots", "3"]);
    let improving = world.spawn(&[&IMPROVE[..], &["--workers"]].concat());
    eventually("its slots are full", || world.facts("run_bound").len() >= 3);
    signal(worker.process.id(), Signal::TERM);
    assert!(worker.until_it_says("Draining").ends_with("3 Runs"));
    checkout.write("go", "");
    assert_eq!((worker.ended(), world.facts("run_bound").len(), world.facts("unit_finished").len()), (3, 3, 3));

    let _next = Worker::start(&checkout, &world, &[]);
    Ran::from(improving.wait_with_output().unwrap()).exits(0);
    assert_eq!(pick(&world.json(&["stats"]), "inconclusive"), "0");
}
