//! Tokens, their roles and their scopes, TLS, and the rule of two people.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;
use serde_json::{Value, json};
use tianwen_proto::{
    Fault, Problem,
    access::{Needs, new_secret},
    v1::{audit_client::AuditClient, event::Fact, *},
};
use tonic::{Code, transport::Channel};

use crate::harness::{
    Ran, World,
    calls::{call, filled, methods, path},
    desk::{BETTER, pick, skill_text},
    otlp::{JSON, Sender, request, span},
    stored::text_under,
};

const ROLES: [&str; 5] = ["reader", "ingester", "worker", "approver", "admin"];

impl World {
    pub fn token(&self, actor: &str, role: &str, scopes: &[&str]) -> String {
        let scopes = scopes.iter().flat_map(|scope| ["--scope", scope]);
        let arguments: Vec<_> = ["token", "issue", actor, "--role", role].into_iter().chain(scopes).collect();
        self.run(&arguments).exits(0).stdout.trim().to_owned()
    }

    fn run_as(&self, token: &str, arguments: &[&str]) -> Ran {
        self.command(arguments).env("TIANWEN_TOKEN", token).output().unwrap().into()
    }

    async fn channel(&self) -> Channel {
        let address = pick(&self.json(&["daemon", "start"]), "grpc");
        Channel::from_shared(format!("http://{address}")).unwrap().connect().await.unwrap()
    }

    fn events(&self) -> Vec<Value> {
        let log = self.run(&["--json", "audit", "log"]).exits(0).stdout;
        log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["event"].take()).collect()
    }
}

#[tokio::test]
async fn every_call_is_tried_with_no_token_and_with_each_role() {
    let world = World::new();
    let tokens = ROLES.map(|role| world.token(role, role, &[]));
    let (channel, mut methods) = (world.channel().await, methods());
    methods.sort_by_key(|method| method.name() == "Stop");
    let mut table = BTreeMap::new();
    for method in &methods {
        let (path, name) = (path(method), method.name());
        assert!(Needs::of(&path).is_declared(), "{path} has no `option (least)`");
        for stranger in [None, Some("tw_wrong")] {
            let refusal = call(&channel, &path, stranger, &()).await.unwrap_err();
            assert_eq!(refusal.code(), Code::Unauthenticated, "{path}");
        }
        let mut admitted = vec![];
        for (role, token) in ROLES.iter().zip(&tokens) {
            match call(&channel, &path, Some(token), &()).await.map_err(|status| status.code()) {
                Err(Code::PermissionDenied) => {}
                Err(code @ (Code::Unauthenticated | Code::Unimplemented)) => panic!("{path} as {role}: {code:?}"),
                _ => admitted.push(*role),
            }
        }
        let expected = match Needs::of(&path).least() {
            [TokenRole::Reader] => vec!["reader", "worker", "approver", "admin"],
            [TokenRole::Reader, TokenRole::Ingester] => ROLES.to_vec(),
            [least] => ROLES[*least as usize - 1..].to_vec(),
            other => panic!("{path}: {other:?}"),
        };
        assert_eq!(admitted, expected, "{path}");
        let is_write = method.input().get_field_by_name("idempotency_key").is_some();
        assert!(!is_write || admitted[0] != "reader", "a reader may call {path}");
        table.insert(name, admitted);
    }
    for name in ["Authorize", "Override", "Rollback", "Restore", "Withdraw"] {
        assert_eq!(table[name], ["approver", "admin"], "{name}");
    }
    for name in ["IssueToken", "SetPolicy", "Erase", "Stop"] {
        assert_eq!(table[name], ["admin"], "{name}");
    }
    assert!(["GetRunDetail", "StreamEvents", "Finish"].iter().all(|name| !table[name].contains(&"ingester")));
}

#[tokio::test]
async fn an_agent_may_make_these_calls_and_no_other() {
    let world = World::new();
    let (token, channel, mut admitted) = (world.token("bot", "agent", &[]), world.channel().await, vec![]);
    for method in methods() {
        match call(&channel, &path(&method), Some(&token), &()).await.map_err(|status| status.code()) {
            Err(Code::PermissionDenied) => {}
            _ => admitted.push(method.name().to_owned()),
        }
    }
    admitted.sort();
    let expected = "AnswerQuestion CancelGoal GetCandidate GetCase GetGoal GetGoalDetail GetRun GetSkillHistory \
        GetVersion GiveFeedback GuideGoal ListGoals ListNotices ListSkills ListTasks PauseGoal ProposeCandidate \
        RecordOutcome RedirectGoal ResolveSkill ResumeGoal StartGoal";
    assert_eq!(admitted.join(" "), expected);

    // Acting as an agent narrows the owner's token, and widens nobody's.
    let agent = world.client().await.for_agent();
    let reader = agent.clone().with_token(&world.token("looker", "reader", &[])).unwrap();
    let refusals = [
        agent.authorize(AuthorizeRequest::default()).await.map(drop),
        agent.promote(PromoteRequest::default()).await.map(drop),
        agent.erase(EraseRequest::default()).await.map(drop),
        reader.give_feedback(GiveFeedbackRequest::default()).await.map(drop),
    ];
    assert_eq!(refusals.map(|refusal| refusal.unwrap_err().fault), [Fault::Forbidden; 4]);
    world.run(&["token", "issue", "ann/agent", "--role", "admin"]).exits(2).says("built in");
}

#[tokio::test]
async fn no_call_reads_or_changes_another_scope() {
    let world = World::desk();
    world.json(&["improve", "desk", "--yes"]);
    let run = pick(&world.json(&["run", "--skill", "desk", "--", "true"]), "run_id");
    world.json(&["feedback", &run, "--bad", "--note", "no refund came"]);
    let charter = Some(Charter { objective: "refund everyone".into(), criteria: vec![] });
    let terms = Some(Terms { scope: "shop".into(), ..Default::default() });
    world.client().await.start_goal(StartGoalRequest { charter, terms, ..Default::default() }).await.unwrap();
    let id = Regex::new(r"[a-z]+-[0-9a-f]{20}|[0-9a-f]{64}").unwrap();
    let log = json!(world.events()).to_string();
    let ids: BTreeSet<_> = id.find_iter(&log).map(|found| found.as_str()).collect();
    let version = pick(&world.json(&["skill", "show", "desk"]), "version");
    let by_noun: BTreeMap<_, _> = ids.iter().filter_map(|id| Some((id.split_once('-')?.0, *id))).collect();
    assert!(by_noun.len() >= 12, "{by_noun:?}");

    let (outsider, insider) = (world.token("out", "admin", &["bank"]), world.token("in", "reader", &["bank", "shop"]));
    let (channel, before) = (world.channel().await, world.events().len());
    let mut telling = BTreeSet::new();
    let tells = |answer: Result<Vec<u8>, _>| {
        let answer = String::from_utf8_lossy(&answer.unwrap_or_default()).into_owned();
        answer.contains("refund") || ids.iter().any(|id| answer.contains(id))
    };
    for method in methods().iter().filter(|method| method.name() != "Attend") {
        let named = by_noun.values().map(|id| ("shop", *id)).chain([("shop", version.as_str()), ("", "")]);
        for (scope, id) in named {
            let (path, request) = (path(method), filled(method.input(), scope, id));
            assert!(!tells(call(&channel, &path, Some(&outsider), &request).await), "{path} {request}");
            telling
                .extend(tells(call(&channel, &path, Some(&insider), &request).await).then(|| method.name().to_owned()));
        }
    }
    assert!(telling.len() >= 25 && telling.contains("StreamEvents"), "the requests found little: {telling:?}");
    let written: Vec<_> = world.events().split_off(before);
    assert!(written.iter().all(|event| event.get("files_read").is_some()), "{written:#?}");
    assert_eq!(pick(&world.run_as(&outsider, &["--json", "runs", "list"]).exits(0).json(), "runs totals/runs"), "[] 0");
    world.run_as(&insider, &["stats"]).exits(2).says("limited to some scopes");
    world.is_sound();
}

#[tokio::test]
async fn a_list_goes_on_past_any_number_of_hidden_runs() {
    let world = World::new();
    let (token, client) = (world.token("in", "reader", &["bank"]), world.client().await);
    let transcript = |n: usize| Transcript {
        scope: if n == 0 { "bank" } else { "shop" }.into(),
        source: Some(Source { runtime: "mine".into(), session: n.to_string() }),
        ..Default::default()
    };
    client
        .record_transcripts(RecordTranscriptsRequest { transcripts: (0..200).map(transcript).collect() })
        .await
        .unwrap();
    let runs = client.with_token(&token).unwrap().list_runs(ListRunsRequest::default()).await.unwrap().runs;
    assert_eq!(runs.iter().map(|run| &run.binding.as_ref().unwrap().scope).collect::<Vec<_>>(), ["bank"]);
}

#[test]
fn a_team_of_scoped_tokens_needs_two_people_for_a_promotion() {
    let world = World::desk();
    let [ci, ann, bo] = [("ci", "worker"), ("Ann", "approver"), ("bo", "approver")]
        .map(|(actor, role)| world.token(actor, role, &["shop"]));
    world.run_as(&ann, &["policy", "--separate-approver", "yes"]).exits(2).says("needs admin");
    world.run(&["policy", "--separate-approver", "yes"]).exits(0).says("not the Candidate's author");
    world.run_as(&ci, &["discover", "desk"]).exits(0);

    let offer = ["improve", "desk", "--candidate", "better.md"];
    world.run_as(&ann, &[&offer[..], &["--yes"]].concat()).exits(1).says("ann proposed");
    world.run_as(&ann, &offer).exits(1).says("is not approved");
    world.run_as(&world.token("ann", "admin", &[]), &["promote", "desk", "--yes"]).exits(1).says("another approver");
    world.run_as(&ci, &["promote", "desk", "--yes"]).exits(2).says("needs approver");
    let standing = pick(&world.run_as(&ann, &["--json", "authorization", "grant", "desk"]).exits(0).json(), "id");
    world.run_as(&ci, &["promote", "desk"]).exits(1).says("authorization revoke");
    assert_eq!(world.revision(), 1);

    world.run_as(&bo, &["authorization", "revoke", &standing]).exits(0);
    world.run_as(&bo, &["promote", "desk", "--yes"]).exits(0);
    assert_eq!(world.read("desk/SKILL.md"), skill_text(BETTER));
    let events = world.events();
    let last = |kind| pick(events.iter().rfind(|event| event.get(kind).is_some()).unwrap(), "actor");
    assert_eq!(["version_stored", "authorized", "policy_set", "ticket_opened"].map(last), ["ann", "bo", "owner", "ci"]);
    assert!(events.iter().all(|event| event["actor"] != ""));
    world.is_sound();
}

#[tokio::test]
async fn an_override_is_no_way_around_the_second_person() {
    let world = World::desk();
    world.run(&["policy", "--separate-approver", "yes"]).exits(0);
    world.run(&["evaluate", "desk", "--candidate", "better.md"]).exits(0);
    let candidate_id = pick(&world.facts("candidate_proposed")[0], "id");
    let request = OverrideRequest { candidate_id, expected_revision: 1, reason: "now".into(), ..Default::default() };
    let owner = world.client().await;
    assert_eq!(owner.r#override(request.clone()).await.unwrap_err().reason, "own-candidate");
    let other = owner.with_token(&world.token("bo", "approver", &[])).unwrap();
    assert_eq!(other.r#override(request).await.unwrap().revision, 2);
}

#[tokio::test]
async fn a_token_is_not_stored_and_ends_when_it_is_revoked_or_expires() {
    let world = World::new();
    let issued = world.json(&["token", "issue", "auditor", "--role", "reader"]);
    let (secret, owner) = (pick(&issued, "secret"), world.client().await);
    world.run(&["token", "issue", "Owner", "--role", "reader"]).exits(2).says("built in");
    let follow = StreamEventsRequest { follow: true, ..Default::default() };
    let auditor = owner.clone().with_token(&secret).unwrap();
    let mut records = AuditClient::new(auditor.transport()).stream_events(follow).await.unwrap().into_inner();
    while !matches!(records.message().await.unwrap().unwrap().event.unwrap().fact, Some(Fact::TokenIssued(_))) {}

    world.run(&["token", "revoke", &pick(&issued, "id")]).exits(0);
    assert_eq!(Problem::from(records.message().await.unwrap_err()).fault, Fault::Unauthenticated);
    world.run(&["daemon", "stop"]).exits(0);
    assert!(!text_under(world.home().path()).contains(&secret[3..]));
    std::fs::remove_dir_all(world.home().index()).unwrap();
    world.run_as(&secret, &["stats"]).exits(2).says("revoked");
    world.run(&["token", "list"]).says("revoked");

    let token = Some(Token { actor: "old".into(), role: TokenRole::Admin.into(), expires_us: 1, ..Default::default() });
    let (owner, secret) = (world.client().await, new_secret());
    let issue = |secret: &str| IssueTokenRequest { token: token.clone(), secret: secret.into(), ..Default::default() };
    assert_eq!(owner.issue_token(issue("short")).await.unwrap_err().fault, Fault::Input);
    owner.issue_token(issue(&secret)).await.unwrap();
    world.run_as(&secret, &["stats"]).exits(2).says("expired");
}

#[tokio::test]
async fn otlp_goes_by_the_same_tokens() {
    let world = World::new();
    world.run(&["daemon", "start", "--require-token"]).exits(0);
    let (sender, spans) = (Sender::new(&world), request(&[span(1, 1, 0, json!({}))]));
    assert_eq!(sender.post("/v1/traces", &[JSON], &spans).status, 401);
    let shop = world.token("app", "ingester", &["shop"]);
    let post = |token: &str, more: &str| {
        sender.post("/v1/traces", &[JSON, &format!("Authorization: Bearer {token}"), more], &spans).status
    };
    assert_eq!(post(&world.token("looker", "reader", &[]), "Accept: */*"), 403);
    assert_eq!(post(&world.token("teller", "ingester", &["bank"]), "Accept: */*"), 403);
    assert_eq!(post(&shop, "Sec-Fetch-Site: cross-site"), 403);
    assert!(world.facts("items_recorded").is_empty());
    assert_eq!(post(&shop, "Accept: */*"), 200);
    assert_eq!(world.events().last().unwrap()["actor"], "app");

    let (channel, export) = (world.channel().await, "/opentelemetry.proto.collector.trace.v1.TraceService/Export");
    assert_eq!(call(&channel, export, None, &()).await.unwrap_err().code(), Code::Unauthenticated);
    call(&channel, export, Some(&shop), &()).await.unwrap();
}

#[test]
fn off_loopback_both_ends_insist_on_tls() {
    let (server, user) = (World::new(), World::new());
    for name in ["cert", "other"] {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        server.write(&format!("{name}.pem"), made.cert.pem());
        server.write(&format!("{name}.key"), made.signing_key.serialize_pem());
    }
    server.run(&["daemon", "start", "--listen", "0.0.0.0:0"]).exits(2).says("--tls-cert");
    let start = |key| server.run(&["daemon", "start", "--listen=127.0.0.1:0", "--tls-cert=cert.pem", "--tls-key", key]);
    start("other.key").exits(2).says("not a certificate and its key");
    start("cert.key").exits(0);

    let (address, token) = (pick(&server.json(&["daemon", "status"]), "grpc"), server.token("far", "reader", &[]));
    let stats = |address: &str, authority: &str| -> Ran {
        let mut command = user.command(&["stats"]);
        command
            .env("TIANWEN_ADDR", address)
            .env("TIANWEN_TOKEN", &token)
            .env("TIANWEN_CA_CERT", server.path(authority));
        command.output().unwrap().into()
    };
    stats(&address, "cert.pem").exits(0);
    stats(&address, "other.pem").exits(3).says("certificate");
    stats(&address.replace("https", "http"), "cert.pem").exits(3);
    stats(&address.replace("https://127.0.0.1", "http://0.0.0.0"), "cert.pem").exits(2).says("unencrypted");
}
