//! The append of the `targets` section on each store, and how long a client waits for a take-over. PostgreSQL runs on the
//! same machine with its default settings, and is reached over TLS.

use std::{fs, time::Instant};

use rustix::process::Signal;
use tianwen_proto::Client;

use crate::{
    harness::{
        World,
        desk::{pick, signal},
        postgres::Postgres,
    },
    table::{self, ms},
    targets::calls::{append, load},
};

#[tokio::main(flavor = "current_thread")]
pub async fn run() {
    let postgres = Postgres::start();
    let [local, active, follower] = [(); 3].map(|()| World::new());
    [&active, &follower].iter().for_each(|world| _ = world.store("join", &postgres.url()).exits(0));
    let (_, first) = (local.daemon_pid(), active.start_active());
    let address = |world: &World| pick(&world.json(&["daemon", "status"]), "grpc");

    let mut rows = vec![];
    for (store, world) in [("local", &local), ("PostgreSQL", &active)] {
        let (address, token) = (address(world), fs::read_to_string(world.home().token()).unwrap());
        for clients in [1, 64] {
            let pace = load(clients, async || Client::remote(&address, &token).await.unwrap(), append).await;
            rows.push([store.to_owned(), clients.to_string(), format!("{:.0}", pace.per_second), ms(pace.p99)]);
        }
    }
    table::print(["Store", "Clients", "Durable 1 KB appends /s", "p99"], &rows);

    let events = postgres.sql("SELECT events FROM tianwen_ledger").parse::<f64>().unwrap();
    let bytes = postgres.sql("SELECT pg_total_relation_size('tianwen_events')").parse::<f64>().unwrap();
    let began = Instant::now();
    let second = follower.start_following();
    let rate = events / began.elapsed().as_secs_f64();
    let token = active.run(&["token", "issue", "bench", "--role", "worker"]).exits(0).stdout;
    let mut rows = vec![
        ["Bytes in the database for an append".to_owned(), format!("{:.0}", bytes / events)],
        ["Events a second that a new daemon copies and indexes".to_owned(), format!("{rate:.0}")],
    ];
    for (ending, pid, ended, how) in
        [("SIGTERM", first, &active, Signal::TERM), ("kill -9", second, &follower, Signal::KILL)]
    {
        let addresses = [address(&active), address(&follower)].join(",");
        let client = Client::remote(&addresses, &token).await.unwrap().patient();
        append(&client).await;
        let began = Instant::now();
        signal(pid, how);
        while client.get_status(()).await.unwrap().pid == pid {}
        append(&client).await;
        rows.push([format!("The next write after {ending} of the active daemon"), ms(began.elapsed())]);
        ended.json(&["daemon", "stop"]);
        ended.start_following();
    }
    println!();
    table::print(["Measure", "Figure"], &rows);
}
