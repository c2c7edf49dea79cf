//! Starting the daemon, reaching it, and what every write promises.

use std::{collections::HashSet, fs, os::unix::fs::PermissionsExt};

use tianwen_proto::{
    Client, Fault,
    v1::{BindRunRequest, Receipt, Source},
};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest,
};

use crate::harness::{Ran, World, desk::pick};

#[test]
fn many_commands_at_once_start_one_daemon() {
    let world = World::new();
    world.json_with(1, &["daemon", "status"]);
    let commands: Vec<_> = (0..16).map(|_| world.spawn(&["--json", "daemon", "start"])).collect();
    let pid =
        |command: std::process::Child| pick(&Ran::from(command.wait_with_output().unwrap()).exits(0).json(), "pid");
    let pids: HashSet<_> = commands.into_iter().map(pid).collect();
    assert_eq!(pids, HashSet::from([pick(&world.json(&["daemon", "stop"]), "pid")]));
    assert!(["otlp_http", "console"].iter().all(|key| world.json(&["daemon", "start"])[key].is_string()));
}

#[test]
fn a_home_too_long_for_a_socket_works() {
    let world = World::new();
    let home = world.outside(&"a deep 家/".repeat(20));
    for command in [&["stats"][..], &["audit", "replay"], &["daemon", "stop"]] {
        Ran::from(world.command(command).env("TIANWEN_HOME", &home).output().unwrap()).exits(0);
    }
}

#[tokio::test]
async fn even_the_local_socket_needs_the_token() {
    let world = World::new();
    world.json(&["daemon", "start"]);
    for path in [world.home().token(), world.home().socket(), world.home().ledger()] {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
    let token = fs::read(world.home().token()).unwrap();
    fs::write(world.home().token(), "").unwrap();
    let stranger = Client::local(&world.home()).await.unwrap();
    fs::write(world.home().token(), token).unwrap();
    assert_eq!(stranger.get_stats(()).await.unwrap_err().fault, Fault::Unauthenticated);
}

#[test]
fn address_and_token_select_a_remote_daemon() {
    let (server, user) = (World::new(), World::desk());
    let address = pick(&server.json(&["daemon", "start"]), "grpc");
    let remote = |token: &str| -> Ran {
        let mut command = user.command(&["improve", "desk", "--candidate", "better.md", "--yes"]);
        command.env("TIANWEN_ADDR", &address).env("TIANWEN_TOKEN", token).output().unwrap().into()
    };
    remote("wrong").exits(2).says("token");
    remote(&fs::read_to_string(server.home().token()).unwrap()).exits(0);
    assert_eq!(server.facts("pointer_moved").len(), 2);
    assert!(!user.home().ledger().exists());
}

#[tokio::test]
async fn it_answers_health_checks_and_reflection() {
    let world = World::new();
    let transport = world.client().await.transport();
    let check = HealthCheckRequest { service: "tianwen.v1.Release".into() };
    assert_eq!(
        HealthClient::new(transport.clone()).check(check).await.unwrap().get_ref().status(),
        ServingStatus::Serving
    );
    let list =
        ServerReflectionRequest { message_request: Some(MessageRequest::ListServices("".into())), host: "".into() };
    let answers = ServerReflectionClient::new(transport).server_reflection_info(futures::stream::iter([list])).await;
    assert!(format!("{:?}", answers.unwrap().into_inner().message().await.unwrap()).contains("tianwen.v1.Work"));
}

#[tokio::test]
async fn a_key_gives_its_first_receipt_again_and_refuses_other_content() {
    let world = World::new();
    let source = Some(Source { runtime: "mine".into(), session: String::new() });
    let bind = BindRunRequest { idempotency_key: "once".into(), scope: "shop".into(), source, ..Default::default() };
    let first = world.client().await.bind_run(bind.clone()).await.unwrap();
    world.kill_daemon(world.daemon_pid());

    let client = world.client().await;
    assert_eq!(client.bind_run(bind.clone()).await, Ok(Receipt { duplicate: true, ..first.clone() }));
    assert_eq!(
        client.bind_run(BindRunRequest { scope: "bank".into(), ..bind }).await.unwrap_err().reason,
        "key-reused"
    );
    assert_eq!((first.duplicate, client.get_stats(()).await.unwrap().events), (false, first.sequence));
}
