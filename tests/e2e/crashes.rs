//! kill -9 and Ctrl-C lose nothing, and repeat nothing that was finished.

use std::{
    collections::{HashMap, HashSet},
    io::{BufRead, BufReader},
    sync::{Mutex, mpsc},
};

use futures::future::join_all;
use rustix::process::{Pid, Signal, kill_process_group};
use tianwen_proto::v1::{
    BindRunRequest, Purpose, Record, Source, Stage, StreamEventsRequest, audit_client::AuditClient, event::Fact,
};

use crate::harness::{
    Ran, World,
    desk::{self, BETTER, PARENT, SKILL_FILE, pick, signal, skill_text, until},
    model::Model,
};

const IMPROVE: [&str; 3] = ["improve", "desk", "--yes"];

fn binds(fact: &Fact, purpose: Purpose) -> bool {
    matches!(fact, Fact::RunBound(bound) if bound.binding.as_ref().unwrap().purpose() == purpose)
}

const STEPS: [fn(&Fact) -> bool; 17] = [
    |fact| matches!(fact, Fact::PointerMoved(_)),
    |fact| matches!(fact, Fact::ProtocolFrozen(_)),
    |fact| binds(fact, Purpose::Discovery),
    |fact| matches!(fact, Fact::TicketOpened(_)),
    |fact| matches!(fact, Fact::CaseOpened(_)),
    |fact| matches!(fact, Fact::Attributed(_)),
    |fact| matches!(fact, Fact::LessonRecorded(_)),
    |fact| matches!(fact, Fact::CandidateProposed(_)),
    |fact| binds(fact, Purpose::Contest),
    |fact| matches!(fact, Fact::Authorized(_)),
    |fact| matches!(fact, Fact::EvaluationStarted(_)),
    |fact| matches!(fact, Fact::PairCounted(_)),
    |fact| matches!(fact, Fact::StageDecided(_)),
    |fact| binds(fact, Purpose::Shadow),
    |fact| matches!(fact, Fact::StageDecided(decided) if decided.stage() == Stage::Shadow),
    |fact| binds(fact, Purpose::Check),
    |fact| matches!(fact, Fact::StageDecided(decided) if decided.stage() == Stage::Check),
];

/// One Promotion, by one path, with no task finished twice by one version.
#[track_caller]
fn ended_as_if_undisturbed(world: &World) {
    assert_eq!(pick(&world.json(&["status"]), "skills/0/revision skills/0/folder"), "2 in-step");
    for kind in ["protocol_frozen", "case_opened", "attributed", "lesson_recorded", "authorized", "evaluation_started"]
    {
        assert_eq!(world.facts(kind).len(), 1, "{kind}");
    }
    let work = |bound: &serde_json::Value| pick(bound, "binding/purpose binding/task binding/manifest");
    let bound: HashMap<_, _> =
        world.facts("run_bound").iter().map(|bound| (pick(bound, "binding/run_id"), work(bound))).collect();
    let mut finished = HashSet::new();
    for recorded in world.facts("outcome_recorded").iter().filter(|recorded| recorded["outcome"] != "inconclusive") {
        assert!(finished.insert(&bound[&pick(recorded, "run_id")]), "{recorded}");
    }
    assert_eq!(pick(&world.json(&["why", "desk"]), "report/evaluation/gate/pairs"), "7");
    assert_eq!(pick(&world.json(&["stats"]), "signals tickets"), "3 1");
    world.is_sound();
}

async fn kill_at_every_step(with_daemon: bool) {
    let world = World::desk();
    let is_promoted = || world.facts("pointer_moved").len() == 2;
    for step in STEPS {
        if is_promoted() {
            break;
        }
        let (daemon, client) = (world.daemon_pid(), world.client().await);
        let mut command = world.spawn(&IMPROVE);
        until(&client, 0, step).await;
        command.kill().unwrap();
        if with_daemon {
            signal(daemon, Signal::KILL);
        }
        command.wait().unwrap();
        while with_daemon && client.get_status(()).await.is_ok_and(|status| status.pid == daemon) {}
    }
    // The last kill may have come too late, and then there is nothing left to improve.
    let was_done = is_promoted() && world.read(SKILL_FILE) != skill_text(PARENT);
    world.run(&IMPROVE).exits(was_done.into());
    ended_as_if_undisturbed(&world);
}

#[tokio::test]
async fn the_command_is_killed_at_every_step() {
    kill_at_every_step(false).await;
}

#[tokio::test]
async fn command_and_daemon_are_killed_at_every_step() {
    kill_at_every_step(true).await;
}

#[test]
fn a_kill_between_the_move_and_the_folder_is_mended() {
    let world = World::desk();
    world.json(&["improve", "desk", "--candidate", "better.md", "--yes"]);
    world.write(SKILL_FILE, skill_text(PARENT));
    assert_eq!(pick(&world.json(&IMPROVE), "promoted revision"), "true 2");
    assert_eq!(world.read(SKILL_FILE), skill_text(BETTER));
}

/// A model that announces each request, and holds it until the sender that it announced is dropped.
fn held_model() -> (Model, mpsc::Receiver<mpsc::Sender<()>>) {
    let (announce, requests) = mpsc::channel();
    let announce = Mutex::new(announce);
    let model = Model::serve(move |asked| {
        let (hold, held) = mpsc::channel();
        _ = announce.lock().unwrap().send(hold);
        _ = held.recv();
        desk::follow(asked).into()
    });
    (model, requests)
}

#[test]
fn the_command_outlives_its_daemon_and_pays_for_nothing_twice() {
    let (model, requests) = held_model();
    let world = World::desk_on(&model);
    let command = world.spawn(&IMPROVE);
    // It makes at least 36 requests.
    for (number, _held) in requests.into_iter().take(36).enumerate() {
        if number % 7 == 0 {
            signal(world.daemon_pid(), Signal::KILL);
        }
    }
    Ran::from(command.wait_with_output().unwrap()).exits(0);
    assert_eq!(model.asked().len(), world.facts("unit_finished").len());
    ended_as_if_undisturbed(&world);
}

fn press_ctrl_c(command: &std::process::Child) {
    kill_process_group(Pid::from_child(command), Signal::INT).unwrap();
}

#[test]
fn ctrl_c_at_the_gate_loses_nothing() {
    let (model, requests) = held_model();
    let world = World::desk_on(&model);
    let command = world.spawn(&IMPROVE);
    let held = requests.iter().nth(17);
    let daemon = world.daemon_pid();
    press_ctrl_c(&command);
    Ran::from(command.wait_with_output().unwrap()).exits(130).says("nothing is lost");
    drop((held, requests));
    assert_eq!((world.daemon_pid(), world.revision()), (daemon, 1));
    world.json(&IMPROVE);
    ended_as_if_undisturbed(&world);
}

#[test]
fn ctrl_c_lets_an_ordinary_run_tidy_up_and_records_it_as_inconclusive() {
    let world = World::desk();
    let agent = "trap 'echo tidied; exit 1' INT; echo started; while :; do sleep 1; done";
    let mut command = world.spawn(&["run", "--check", "false", "--", "sh", "-c", agent]);
    let mut said = BufReader::new(command.stdout.take().unwrap()).lines();
    said.next();
    press_ctrl_c(&command);
    assert_eq!(command.wait().unwrap().code(), Some(130));
    let recorded = &world.facts("outcome_recorded")[0];
    assert_eq!(pick(recorded, "outcome ending"), "inconclusive abandoned");
    world.run(&["runs", "show", &pick(recorded, "run_id")]).says("tidied\n");
}

#[tokio::test]
async fn what_was_acknowledged_is_there_once_and_a_resumed_stream_has_no_gaps() {
    let world = World::new();
    let (mut acknowledged, mut streamed) = (vec![], Vec::<Record>::new());
    for is_last in [false, false, false, true] {
        let (daemon, client) = (world.daemon_pid(), world.client().await);
        let write = async |_| {
            let source = Some(Source { runtime: "mine".into(), session: String::new() });
            let (bind, mut receipts) = (BindRunRequest { scope: "shop".into(), source, ..Default::default() }, vec![]);
            while !is_last && let Ok(receipt) = client.bind_run(bind.clone()).await {
                receipts.push(receipt);
            }
            receipts
        };
        let read = async {
            let request = StreamEventsRequest { after_sequence: streamed.len() as u64, follow: !is_last, filter: None };
            let mut records = AuditClient::new(client.transport()).stream_events(request).await.unwrap().into_inner();
            let fatal = client.get_stats(()).await.unwrap().events + 100;
            while let Ok(Some(record)) = records.message().await {
                if record.sequence == fatal {
                    world.kill_daemon(daemon);
                }
                streamed.push(record);
            }
        };
        acknowledged.extend(tokio::join!(join_all((0..16).map(write)), read).0.concat());
    }
    assert!(streamed.iter().map(|record| record.sequence).eq(1..=world.json(&["stats"])["events"].as_u64().unwrap()));
    assert!(acknowledged.len() > 200);
    for receipt in acknowledged {
        let event = streamed[receipt.sequence as usize - 1].event.clone().unwrap();
        assert_eq!(event.request.unwrap().receipt, Some(receipt));
    }
    world.is_sound();
}
