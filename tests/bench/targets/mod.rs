//! Tianwen beside etcd, MLflow and Phoenix, against its targets. Needs Linux and ../shared.

pub mod calls;
mod etcd;
mod peers;
mod spans;
mod store;

use std::time::Duration;

use calls::Race;
use peers::Peer;

use crate::{
    arms,
    table::{self, ms},
};

#[derive(Clone, Copy)]
enum Target {
    AtLeast(f64),
    AtMost(f64),
}

use Target::{AtLeast, AtMost};

fn row(work: &str, [ours, theirs]: [String; 2], ratio: f64, target: Target) -> [String; 6] {
    let (target, is_met) = match target {
        AtLeast(least) => (format!("≥ {least}"), ratio >= least),
        AtMost(most) => (format!("≤ {most:.3}"), ratio <= most),
    };
    let digits = if ratio < 1.0 { 3 } else { 2 };
    [work.into(), ours, theirs, format!("{ratio:.digits$}"), target, if is_met { "yes" } else { "no" }.into()]
}

fn raced(work: &str, Race { socket, tcp, etcd }: &Race, target: f64) -> [String; 6] {
    let figures = [format!("{socket} (TCP {tcp})"), format!("etcd {etcd}")];
    row(work, figures, socket.per_second / etcd.per_second, AtLeast(target))
}

pub fn run() {
    let (python, peers) = (peers::mlflow_python(), [Peer::mlflow(), Peer::phoenix()]);
    let (mlflow, millis) = (&peers[0], |time: Duration| time.as_secs_f64() * 1e3);
    let beside = |work: &str, ours: f64, unit: &str, key: &str, scale: f64, target: Target| {
        let figures = peers.each_ref().map(|peer| peer.figure(key) * scale);
        let digits = if ours < 10.0 { 2 } else { 0 };
        let theirs = peers.iter().zip(figures).map(|(peer, figure)| format!("{} {figure:.digits$}", peer.name));
        let (least, most) = (figures[0].min(figures[1]), figures[0].max(figures[1]));
        let ratio = match target {
            AtLeast(_) if unit == "spans/s" => ours / most,
            AtLeast(_) => least / ours,
            AtMost(_) => ours / least,
        };
        row(work, [format!("{ours:.digits$} {unit}"), theirs.collect::<Vec<_>>().join(", ")], ratio, target)
    };

    let mut rows = vec![];
    for clients in [1, 64] {
        let ([look_up, append], who) = (calls::race(clients), tianwen_proto::text::count(clients, "client"));
        rows.push(raced(&format!("Durable 1 KB write, {who}"), &append, 2.0));
        let p99s = [append.socket.p99, append.etcd.p99];
        rows.push(row("Its p99", p99s.map(ms), p99s[0].div_duration_f64(p99s[1]), AtMost(1.0)));
        rows.push(raced(&format!("Pointer look-up, {who}"), &look_up, 3.0));
        if clients == 1 {
            let (ours, theirs) = (look_up.socket.per_second, 1e3 / mlflow.figure("prompt_lookup_ms"));
            let figures = [format!("{ours:.0}/s"), format!("MLflow {theirs:.0}/s")];
            rows.push(row("The same, beside an alias", figures, ours / theirs, AtLeast(50.0)));
        }
    }
    let (ingest, store) = (spans::per_second(&python), store::measure(&python));
    let (one, ten) = (&store.at_one, &store.at_ten);
    rows.extend([
        beside("Durable OTLP ingest", ingest, "spans/s", "queryable_spans_per_s", 1.0, AtLeast(75.0)),
        beside("Disk for a span", store.bytes_per_span, "B", "disk_bytes_per_span", 1.0, AtMost(1.0 / 6.0)),
        beside("Peak memory, a million spans", store.peak_mb, "MB", "peak_rss_mb", 1.0, AtMost(0.25)),
        beside("Start, a million spans", millis(store.start), "ms", "start_s", 1e3, AtLeast(30.0)),
        beside("The same after `kill -9`", millis(store.start_after_kill), "ms", "start_s", 1e3, AtLeast(30.0)),
        beside("Fetch one Run", millis(one.run), "ms", "trace_fetch_ms", 1.0, AtLeast(10.0)),
        beside("List the newest 50", millis(one.newest), "ms", "list_ms", 1.0, AtLeast(10.0)),
    ]);
    for (work, ten, one) in
        [("Fetch", ten.run, one.run), ("List", ten.newest, one.newest), ("Pointer", ten.pointer, one.pointer)]
    {
        let figures = [ms(ten), format!("{} at one million", ms(one))];
        rows.push(row(&format!("{work}, at ten million spans"), figures, ten.div_duration_f64(one), AtMost(1.5)));
    }
    let taken = arms::waiting_arms();
    let figures = [ms(taken), format!("ideal {}", ms(arms::IDEAL))];
    rows.push(row(
        "500 arms of 1 s, 4 workers of 25 slots",
        figures,
        taken.div_duration_f64(arms::IDEAL),
        AtMost(1.15),
    ));
    table::print(["Work", "Tianwen", "Peer", "Ratio", "Target", "Met"], &rows);

    let ([lone, batched], (acked, lost)) = (peers::disk_limit(), spans::kill_under_load(&python));
    println!(
        "\nThe disk's limit is {lone:.0} durable 1 KB records a second with a sync each, and {batched:.0} in 64s."
    );
    print!("Acknowledged spans lost to `kill -9`: Tianwen {lost} of {acked}");
    for peer in &peers {
        print!(", {} {} of {}", peer.name, peer.figure("acked_spans_lost"), peer.figure("acked_spans_before_kill"));
    }
    println!(".");
}
