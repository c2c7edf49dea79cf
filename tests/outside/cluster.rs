//! Two daemons, three workers and PostgreSQL, each on a host of its own, through every kind of failure.

use std::{
    collections::HashSet,
    env,
    fs::{self, File},
    path::Path,
    process::{Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use tianwen_proto::{
    Client, Fault, new_key,
    v1::{RecordTranscriptsRequest, Role, Source, Transcript},
};
use tianwen_runner::runtime::{item, message};

use crate::harness::{
    Ran, World,
    desk::{self, pick, tasks},
    eventually,
    postgres::{self, Postgres},
};

/// Each has the address `10.7.0.N`, where N is 2 more than its place here. The test itself is 1.
const HOSTS: [&str; 6] = ["database", "east", "west", "one", "two", "three"];
const DAEMONS: &str = "10.7.0.3:7411,10.7.0.4:7411";

/// Runs the story below in namespaces of users, networks and mounts that end with it.
#[test]
fn an_improve_outlives_kills_cut_links_and_a_restart_of_the_database() {
    if let Some(certificate) = env::var_os("TIANWEN_CA_CERT").filter(|_| env::var_os("ON_OWN_NETWORK").is_some()) {
        return story(Path::new(&certificate));
    }
    let (folder, name) = (tempfile::tempdir().unwrap(), std::thread::current().name().unwrap().to_owned());
    let made = rcgen::generate_simple_self_signed(["10.7.0.3", "10.7.0.4"].map(str::to_owned)).unwrap();
    let certificate = folder.path().join("daemons.pem");
    fs::write(&certificate, made.cert.pem()).unwrap();
    fs::write(certificate.with_extension("key"), made.signing_key.serialize_pem()).unwrap();
    postgres::install();
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "--mount"]).arg(env::current_exe().unwrap());
    command.args(["--exact", &name, "--nocapture"]).env("TIANWEN_CA_CERT", certificate).env("ON_OWN_NETWORK", "1");
    println!("{}", Ran::from(command.output().unwrap()).exits(0).says("1 passed").stdout);
}

fn shell(script: &str) {
    let path = format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap());
    Ran::from(Command::new("sh").args(["-ec", script]).env("PATH", path).output().unwrap()).exits(0);
}

fn wire_up() {
    shell("mount -t tmpfs tmpfs /run; ip link add name switch up type bridge; ip address add 10.7.0.1/24 dev switch");
    for (host, number) in HOSTS.iter().zip(2..) {
        shell(&format!(
            "ip netns add {host}
            ip link add name {host} up master switch type veth peer name eth0 netns {host}
            nsenter --net=/run/netns/{host} sh -ec \
                'ip address add 10.7.0.{number}/24 dev eth0; ip link set dev eth0 up; ip link set dev lo up'"
        ));
    }
}

/// At the switch, so that packets just vanish and the host is told nothing.
fn link(host: &str, is_whole: bool) {
    shell(&format!("ip link set dev {host} {}", if is_whole { "master switch" } else { "nomaster" }));
}

fn entering(host: &str) -> [String; 2] {
    ["nsenter".to_owned(), format!("--net=/run/netns/{host}")]
}

/// A machine with a checkout, and one `tianwen` that runs there until this is dropped.
struct Machine {
    host: &'static str,
    world: World,
    process: Child,
}

impl Machine {
    fn start(host: &'static str, world: World, command: &Command) -> Self {
        let [enter, network] = entering(host);
        let mut there = Command::new(enter);
        there.arg(network).arg(command.get_program()).args(command.get_args()).current_dir(world.path("")).env_clear();
        there.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let log = File::create(world.outside("log")).unwrap();
        Self { host, process: there.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn().unwrap(), world }
    }

    fn kill(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Its arms end only while `go` exists, so each failure meets some that are under way.
fn checkout(go: &Path) -> World {
    let world = World::desk();
    let wait = format!("until sleep 0.1; [ -e {} ]; do :; done\n", go.display());
    world.write("agent.sh", wait + &world.read("agent.sh"));
    world.suite(
        &(desk::usual_tasks()
            + &tasks(36, "discovery", "hello", "greeting")
            + &tasks(15, "shadow", "hello", "greeting")),
    );
    world
}

#[tokio::main]
async fn story(certificate: &Path) {
    wire_up();
    let go = certificate.with_file_name("go");
    let mut postgres = Postgres::start_at("10.7.0.2", 5432, &entering("database"));
    let [mut east, mut west] = ["east", "west"].map(|host| {
        let world = checkout(&go);
        world.store("join", &postgres.url()).exits(0);
        let mut run = world.command(&["daemon", "run", "--listen=0.0.0.0:7411", "--tls-cert"]);
        run.arg(certificate).arg("--tls-key").arg(certificate.with_extension("key"));
        let daemon = Machine::start(host, world, &run);
        eventually("the daemon listens", || daemon.world.run(&["daemon", "status"]).status == 0);
        if host == "east" {
            daemon.world.start_active()
        } else {
            daemon.world.start_following()
        };
        daemon
    });
    let token = east.world.run(&["token", "issue", "team", "--role", "approver"]).exits(0).stdout;
    let remote = |world: &World, arguments: &[&str]| {
        let mut command = world.command(arguments);
        command.env("TIANWEN_ADDR", DAEMONS).env("TIANWEN_TOKEN", token.trim()).env("TIANWEN_CA_CERT", certificate);
        command
    };
    let [mut one, two, _three] = ["one", "two", "three"].map(|host| {
        let world = checkout(&go);
        let work = remote(&world, &["worker", "--slots=2", "--label=lab"]);
        Machine::start(host, world, &work)
    });
    let client = Client::remote(DAEMONS, &token).await.unwrap().patient();
    while client.list_workers(()).await.unwrap().workers.len() < 3 {
        assert_eq!(one.process.try_wait().unwrap(), None);
    }

    let (laptop, is_over) = (checkout(&go), Arc::new(AtomicBool::new(false)));
    let load = tokio::spawn(keep_writing(client.clone(), is_over.clone()));
    let mut improve = remote(&laptop, &["--json", "improve", "desk", "--yes", "--workers=lab"]);
    let mut improve = improve.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut after_more_arms = async |what: &str| {
        let decided = async || client.get_stats(()).await.unwrap().totals.map_or(0, |all| all.met + all.not_met);
        fs::write(&go, "").unwrap();
        let (began, before) = (Instant::now(), decided().await);
        let answered = began.elapsed();
        while decided().await < before + 8 {
            assert_eq!(improve.try_wait().unwrap(), None, "improve ended too soon");
            assert!(began.elapsed().as_secs() < 60, "no arm has run since {what}");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        fs::remove_file(&go).unwrap();
        println!("{what}: answered after {answered:.1?}, and 8 more arms after {:.1?}", began.elapsed());
    };
    after_more_arms("the start").await;

    one.kill();
    after_more_arms("a worker's death").await;

    link(east.host, false);
    after_more_arms("cutting the active daemon off").await;
    let stale = Client::local(&east.world.home()).await.unwrap().resolve_skill(desk::skill()).await;
    assert_eq!((stale.unwrap_err().fault, west.world.standby().as_str()), (Fault::Unavailable, ""));
    link(east.host, true);
    east.world.start_following();

    postgres.crash();
    postgres.resume();
    after_more_arms("the database's crash").await;

    eventually("one is active", || east.world.standby().is_empty() != west.world.standby().is_empty());
    if east.world.standby().is_empty() {
        std::mem::swap(&mut east, &mut west);
    }
    west.kill();
    after_more_arms("the active daemon's death").await;

    link(two.host, false);
    after_more_arms("cutting a worker off").await;

    fs::write(&go, "").unwrap();
    let improved = Ran::from(improve.wait_with_output().unwrap()).exits(0).json();
    assert_eq!(pick(&improved, "verdict promoted revision"), "pass true 2");
    is_over.store(true, Ordering::Relaxed);
    let acknowledged = load.await.unwrap();
    for (run_id, sequence) in &acknowledged {
        assert!(client.get_run(run_id).await.is_ok(), "{run_id} of event {sequence} is lost");
    }
    println!("{} acknowledged writes are all there", acknowledged.len());
    counts_each_arm_once(&east.world, improved["pairs"].as_u64().unwrap() as usize);
    assert_eq!(east.world.facts("items_recorded").iter().filter(|items| is_load(items)).count(), acknowledged.len());
    east.world.is_sound();
    // The copy that the killed daemon left is sound too, and the database continues it.
    assert_eq!(west.world.json(&["audit", "verify"])["ok"], true);
}

/// Other work, all the while. Returns each Run that was acknowledged, with its event.
async fn keep_writing(client: Client, is_over: Arc<AtomicBool>) -> Vec<(String, u64)> {
    let mut acknowledged = vec![];
    while !is_over.load(Ordering::Relaxed) {
        let source = Some(Source { runtime: "load".into(), session: new_key() });
        let items = vec![item("said", message(Role::User, "hello"))];
        let transcripts = vec![Transcript { source, scope: "load".into(), items, ..Default::default() }];
        let receipts = client.record_transcripts(RecordTranscriptsRequest { transcripts }).await.unwrap().receipts;
        acknowledged.extend(receipts.into_iter().map(|receipt| (receipt.id, receipt.sequence)));
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    acknowledged
}

fn is_load(items: &serde_json::Value) -> bool {
    items["observed"]["scope"] == "load"
}

fn counts_each_arm_once(world: &World, gate_pairs: usize) {
    let distinct = |kind: &str, keys: &str, counts: fn(&serde_json::Value) -> bool| {
        let all: Vec<_> = world.facts(kind).iter().filter(|fact| counts(fact)).map(|fact| pick(fact, keys)).collect();
        assert_eq!(all.iter().collect::<HashSet<_>>().len(), all.len(), "{kind} twice in {all:?}");
        all.len()
    };
    let settled = distinct("unit_finished", "job_id position", |_| true);
    let pairs = distinct("pair_counted", "evaluation_id stage pair/task", |_| true);
    let concluded = distinct("outcome_recorded", "run_id", |_| true);
    let abandoned = distinct("outcome_recorded", "run_id", |fact| fact["ending"] == "abandoned");
    assert_eq!(pairs, gate_pairs + 20, "the Shadow has 20 tasks");
    assert!(abandoned > 0, "no failure met an arm");
    assert_eq!(concluded, settled + abandoned);
    assert_eq!(world.facts("pointer_moved").len(), 2);
    println!("{settled} arms and {pairs} pairs counted once, and {abandoned} Runs were abandoned");
}
