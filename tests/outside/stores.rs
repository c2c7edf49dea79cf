//! One suite for both stores, and then what only a ledger in PostgreSQL has to hold.

use std::{fs, io::Write, path::Path, process::Stdio};

use rustix::process::Signal;
use tianwen_proto::{
    Client, Fault,
    v1::{EraseRequest, MoveRequest},
};

use crate::harness::{
    Ran, World,
    desk::{self, pick, signal},
    eventually, files,
    postgres::{PASSWORD, Postgres},
    stored::text_under,
};

const NOTE: &str = "Mirabel of Quince Lane is owed a refund";

/// Returns the Run.
fn complain(world: &World) -> String {
    let run = pick(&world.json(&["run", "--", "true"]), "run_id");
    world.json(&["feedback", &run, "--bad", "--note", NOTE]);
    run
}

fn holds_note(world: &World) -> bool {
    text_under(&world.home().ledger()).contains(NOTE)
}

fn events(world: &World) -> String {
    pick(&world.json(&["daemon", "status"]), "events")
}

/// `is_stored` says whether the store itself has the note.
async fn conforms(world: &World, is_stored: impl Fn() -> bool) {
    assert_eq!(world.json(&["improve", "desk", "--yes"])["promoted"], true);
    world.json(&["audit", "checkpoint", "--out", "first.checkpoint"]);
    world.json(&["audit", "bundle", "desk", "--out", "bundle.json"]);
    world.json(&["audit", "check", "bundle.json", "--key", &pick(&world.json(&["audit", "key"]), "key")]);
    let promoted = events(world);

    // A write outlives its daemon and the index, and its key is still known.
    let skill = Some(desk::skill());
    let rollback = MoveRequest { idempotency_key: "once".into(), skill, expected_revision: 2, reason: "no".into() };
    let first = world.client().await.rollback(rollback.clone()).await.unwrap();
    world.kill_daemon(world.daemon_pid());
    fs::remove_dir_all(world.home().index()).unwrap();
    let client = world.client().await.patient();
    let again = client.rollback(rollback.clone()).await.unwrap();
    assert!(again.duplicate && !first.duplicate && again.sequence == first.sequence);
    let late = client.rollback(MoveRequest { idempotency_key: "twice".into(), ..rollback }).await;
    assert_eq!(late.unwrap_err().fault, Fault::Conflict);
    assert_eq!(world.revision(), 3);
    assert_eq!(world.json(&["skill", "show", "desk", "--at", &promoted])["revision"], 2);

    let run = complain(world);
    assert!(is_stored() && holds_note(world));
    world.json(&["erase", &run, "--yes"]);
    assert!(!is_stored() && !holds_note(world));
    world.json(&["audit", "verify", "--against", "first.checkpoint"]);
    world.is_sound();

    let (restored, backup) = (World::desk(), world.path("backup").display().to_string());
    world.json(&["backup", "create", &backup]);
    restored.json(&["backup", "restore", &backup]);
    let state = |world: &World| pick(&world.json(&["audit", "replay"]), "events state_digest");
    assert_eq!(state(&restored), state(world));
    assert_eq!(restored.run(&["audit", "checkpoint"]).stdout, world.run(&["audit", "checkpoint"]).stdout);
    world.json(&["daemon", "stop"]);
    assert_eq!(pick(&world.json(&["audit", "verify", "--against", "first.checkpoint"]), "ok cuts"), "true []");
}

fn rows_hold_note(postgres: &Postgres) -> bool {
    postgres.sql(&format!("SELECT count(*) FROM tianwen_events WHERE position('{NOTE}' IN body) > 0")) != "0"
}

/// An active daemon, and one that follows it.
fn pair(postgres: &Postgres) -> [(World, u32); 2] {
    let (first, second) = (World::desk(), World::desk());
    assert_eq!(first.store("join", &postgres.url()).exits(0).json()["new"], true);
    assert_eq!(second.store("join", &postgres.url()).exits(0).json()["new"], false);
    let pids = (first.start_active(), second.start_following());
    [(first, pids.0), (second, pids.1)]
}

#[tokio::test]
async fn the_local_store_conforms() {
    let world = World::desk();
    conforms(&world, || holds_note(&world)).await;
}

#[tokio::test]
async fn postgres_conforms() {
    let (postgres, world) = (Postgres::start(), World::desk());
    world.store("join", &postgres.url()).exits(0);
    conforms(&world, || rows_hold_note(&postgres)).await;
}

#[test]
fn the_golden_ledger_moves_in_and_out_unchanged_and_damage_in_the_database_is_found() {
    let (postgres, first, second) = (Postgres::start(), World::desk(), World::desk());
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/golden");
    fs::create_dir_all(first.home().ledger()).unwrap();
    for file in files(&golden.join("ledger")) {
        fs::copy(&file, first.home().ledger().join(file.file_name().unwrap())).unwrap();
    }
    let checkpoint = golden.join("checkpoint").display().to_string();
    let verified = |world: &World| pick(&world.json(&["audit", "verify", "--against", &checkpoint]), "events head");
    let before = verified(&first);
    first.store("join", &postgres.url()).exits(1).says("store move");
    assert_eq!(pick(&first.store("move", &postgres.url()).exits(0).json(), "events head"), before);

    let stranger = World::new();
    stranger.json(&["stats"]);
    for verb in ["move", "join"] {
        stranger.store(verb, &postgres.url()).exits(1).says("does not continue");
    }

    postgres.sql("CREATE TABLE sound AS TABLE tianwen_events");
    for (harm, found) in [
        ("SET body = set_byte(body, 20, get_byte(body, 20) # 1) WHERE sequence = 1", "its digest at event 1"),
        ("SET body = set_byte(body, 16, 255) WHERE sequence = 1", "no erasure allows it at event 1"),
        ("SET envelope = set_byte(envelope, 9, get_byte(envelope, 9) # 1) WHERE sequence = 7", "chain at event 7"),
        ("SET sequence = -9 WHERE sequence = 9", "missing at event 9"),
    ] {
        postgres.sql(&format!("UPDATE tianwen_events {harm}"));
        first.run(&["audit", "verify"]).exits(1).says(&postgres.name()).says(found);
        postgres.sql("TRUNCATE tianwen_events; INSERT INTO tianwen_events TABLE sound");
    }

    second.store("join", &postgres.url()).exits(0);
    second.start_active();
    assert_eq!(verified(&second), before);
    first.store("move", "local").exits(1).says("another daemon is using");
    assert_eq!(pick(&second.store("move", "local").exits(0).json(), "events head"), before);
    assert_eq!(postgres.sql("SELECT count(*) FROM pg_tables WHERE tablename LIKE 'tianwen%'"), "0");
    assert_eq!(verified(&second), before);
    second.json(&["rollback", "desk"]);
    second.is_sound();
    first.daemon_pid();
    eventually("the old home says what became of its ledger", || first.standby().contains("holds no ledger"));
}

#[test]
fn an_erasure_reaches_a_follower_at_once_and_a_stopped_one_when_it_starts() {
    let postgres = Postgres::start();
    let ([(active, _), (running, _)], stopped) = (pair(&postgres), World::desk());
    stopped.store("join", &postgres.url()).exits(0);
    stopped.start_following();
    let run = complain(&active);
    eventually("both have the note", || holds_note(&running) && holds_note(&stopped));
    stopped.json(&["daemon", "stop"]);

    active.run(&["erase", &run, "--yes"]).exits(0).says("WAL");
    assert!(holds_note(&stopped));
    stopped.start_following();
    for follower in [&running, &stopped] {
        eventually("it catches up", || events(follower) == events(&active));
        assert!(!holds_note(follower));
        follower.run(&["stats"]).exits(3).says("is active").says("TIANWEN_ADDR");
        let stranger = follower.command(&["stats"]).env("TIANWEN_TOKEN", "tw_wrong").output().unwrap();
        Ran::from(stranger).exits(3).says("this daemon is not active\n");
        follower.run(&["daemon", "metrics"]).exits(0).says("tianwen_active 0");
        follower.json(&["daemon", "stop"]);
        assert_eq!(pick(&follower.json(&["audit", "verify"]), "ok cuts"), "true []");
    }
    // This is the way that the manual gives to take the old rows out of the table's files.
    postgres.sql("VACUUM FULL tianwen_events");
    postgres.sql("CHECKPOINT");
    let has_note = |file: &_| String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).contains(NOTE);
    assert!(!files(&postgres.path("data/base")).iter().any(has_note));
}

/// Has the database answer each `statement` on the events with this error.
fn refuse(postgres: &Postgres, statement: &str, error: &str) {
    postgres.sql(&format!(
        "CREATE OR REPLACE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE {error}; END';
        CREATE OR REPLACE TRIGGER refuse BEFORE {statement} ON tianwen_events EXECUTE FUNCTION refuse()"
    ));
}

#[tokio::test]
async fn a_full_database_still_answers_and_whoever_takes_over_finishes_an_erasure() {
    let postgres = Postgres::start();
    let [(first, _), (second, _)] = pair(&postgres);
    let (run, client) = (complain(&first), first.client().await);
    let erase = EraseRequest { ids: vec![run], ..Default::default() };
    refuse(&postgres, "INSERT", "disk_full");
    assert_eq!(client.erase(erase.clone()).await.unwrap_err().fault, Fault::Full);
    client.get_stats(()).await.unwrap();

    refuse(&postgres, "UPDATE", "io_error");
    assert_eq!(client.erase(erase).await.unwrap_err().fault, Fault::Unavailable);
    postgres.sql("DROP TRIGGER refuse ON tianwen_events");
    assert!(rows_hold_note(&postgres) && holds_note(&second));
    first.json(&["daemon", "stop"]);
    second.start_active();
    eventually("the erasure is finished", || !second.facts("erasure_finished").is_empty());
    assert!(!rows_hold_note(&postgres) && !holds_note(&second));
    second.is_sound();
}

#[test]
fn each_schema_has_its_own_ledger_and_a_deleted_copy_is_made_again() {
    let (postgres, worlds) = (Postgres::start(), [World::new(), World::new()]);
    for (world, schema) in worlds.iter().zip(["red", "blue"]) {
        postgres.sql(&format!("CREATE SCHEMA {schema}"));
        // The first of its hosts, a socket in an empty folder, is down.
        let down = world.path("").display().to_string().replace('/', "%2F");
        let url = postgres.url().replacen('@', &format!("@{down},"), 1) + "&options=-csearch_path%3D" + schema;
        assert_eq!(world.store("join", &url).exits(0).json()["new"], true);
    }
    let [red, blue] = worlds;
    complain(&red);
    let before = red.json(&["audit", "replay"]);
    red.json(&["daemon", "stop"]);
    [red.home().ledger(), red.home().index()].iter().for_each(|folder| fs::remove_dir_all(folder).unwrap());
    assert_eq!((red.json(&["audit", "replay"]), pick(&blue.json(&["stats"]), "runs")), (before, "0".to_owned()));
}

#[tokio::test]
async fn a_daemon_that_slept_through_a_take_over_neither_answers_nor_writes() {
    let postgres = Postgres::start();
    let [(old, old_pid), (new, _)] = pair(&postgres);
    old.offer(0, desk::BETTER);
    let at_old = old.client().await;
    let token = old.run(&["token", "issue", "bo", "--role", "approver"]).exits(0).stdout;
    let addresses = [&old, &new].map(|world| pick(&world.json(&["daemon", "status"]), "grpc")).join(",");
    let anywhere = Client::remote(&addresses, &token).await.unwrap().patient();
    assert_eq!(anywhere.resolve_skill(desk::skill()).await.unwrap().revision, 2);

    signal(old_pid, Signal::STOP);
    let rollback = MoveRequest { skill: Some(desk::skill()), expected_revision: 2, ..Default::default() };
    let rolled_back = anywhere.rollback(rollback.clone()).await;
    // These wait in its socket, so it meets them as it wakes.
    let (read, written, ()) = tokio::join!(at_old.resolve_skill(desk::skill()), at_old.withdraw(rollback), async {
        tokio::task::yield_now().await;
        signal(old_pid, Signal::CONT);
    });
    let head = rolled_back.unwrap().sequence.to_string();
    assert_eq!([read.unwrap_err().fault, written.unwrap_err().fault], [Fault::Unavailable; 2]);
    eventually("it follows", || events(&old) == head);
    assert_eq!((new.revision(), events(&new)), (3, head));

    // With a fence that it has not noticed yet, the database alone keeps its write out.
    let at_new = new.client().await;
    postgres.sql(
        "CREATE FUNCTION usurp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.term := 1; RETURN NEW; END';
        CREATE TRIGGER usurp BEFORE UPDATE OF events ON tianwen_ledger FOR EACH ROW EXECUTE FUNCTION usurp()",
    );
    let restore = MoveRequest { skill: Some(desk::skill()), expected_revision: 3, ..Default::default() };
    let last = at_new.restore(restore.clone()).await.unwrap().sequence;
    let refused = at_new.rollback(MoveRequest { expected_revision: 4, ..restore }).await;
    assert_eq!(refused.unwrap_err().fault, Fault::Unavailable);
    assert_eq!(postgres.sql("SELECT max(sequence) FROM tianwen_events"), last.to_string());
}

#[test]
fn a_commit_that_lands_after_the_daemon_gave_up_counts_once_and_a_rewound_database_is_refused() {
    let (postgres, world) = (Postgres::start(), World::desk());
    world.store("join", &postgres.url()).exits(0);
    world.offer(0, desk::BETTER);
    postgres.sql(
        "CREATE TABLE earlier AS TABLE tianwen_ledger; CREATE SEQUENCE writes;
        CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(2.5) WHERE nextval(''writes'') = 1; RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON tianwen_events INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION slow()",
    );
    world.json(&["rollback", "desk"]);
    assert_eq!(fs::read_to_string(world.home().log()).unwrap().matches("active from event").count(), 2);
    assert_eq!((world.revision(), world.facts("pointer_moved").len()), (3, 3));
    world.is_sound();

    world.json(&["daemon", "stop"]);
    postgres.sql(
        "TRUNCATE tianwen_ledger; INSERT INTO tianwen_ledger TABLE earlier;
        DELETE FROM tianwen_events WHERE sequence > (SELECT events FROM earlier)",
    );
    world.run(&["audit", "verify"]).exits(1).says("acknowledged records are missing");
    world.daemon_pid();
    eventually("it says why", || world.standby().contains("does not continue"));

    // The manual's way back.
    world.json(&["daemon", "stop"]);
    fs::remove_file(world.home().store()).unwrap();
    postgres.sql("DROP TABLE tianwen_ledger, tianwen_events");
    world.store("move", &postgres.url()).exits(0);
    assert_eq!(world.revision(), 3);
}

#[test]
fn the_server_is_verified_and_the_password_is_shown_nowhere() {
    let (postgres, world) = (Postgres::start(), World::new());
    let other = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let other = format!("{}?sslrootcert={}", postgres.name(), world.write("other.pem", other.cert.pem()).display());
    let by_another_name = postgres.url().replace("127.0.0.1", "localhost");
    for url in [other, by_another_name, postgres.name() + "?sslmode=require"] {
        world.store("join", &url).exits(3).says("certificate");
    }
    let with_password = postgres.url().replace("tianwen@", "tianwen:p%40ss%2Fword of the database@");
    let mut shown = vec![world.store("join", &with_password).exits(2).says("PGPASSWORD")];
    let from_stdin = |url: &str| -> Ran {
        let mut join = world.command(&["store", "join", "-"]);
        let mut join = join.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        writeln!(join.stdin.take().unwrap(), "{url}\r").unwrap();
        join.wait_with_output().unwrap().into()
    };
    shown.push(from_stdin(&with_password.replace("p%40ss", "wrong")).exits(3).says("authentication failed"));
    assert!(!world.home().store().exists());
    shown.push(from_stdin(&with_password).exits(0));

    let pid = world.start_active();
    let encrypted =
        "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'tianwen'";
    assert_eq!(postgres.sql(encrypted), "t");
    shown.extend([world.run(&["daemon", "status"]).says(&postgres.name()), world.run(&["daemon", "unit"])]);
    let seen = [format!("/proc/{pid}/cmdline").into(), format!("/proc/{pid}/environ").into(), world.home().log()];
    let all = format!("{shown:?}{}", seen.map(|file| fs::read_to_string(file).unwrap()).concat());
    assert!(!all.contains(&PASSWORD[5..]), "{all}");
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&world.home().store().metadata().unwrap()) & 0o077, 0);
}
