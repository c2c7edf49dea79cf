//! The console's door, and the calls that exist for its pages. `tests/console` has the pages themselves.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use serde_json::{Value, json};

use crate::harness::{
    World,
    desk::{BETTER, PARENT, SKILL_FILE, pick, skill_text},
    otlp::{Response, Sender},
};

struct Tab {
    site: Sender,
    pass: String,
}

impl Tab {
    /// With the pass of a link, which is not yet that of a session.
    fn at(link: &str) -> Self {
        let (address, pass) = link.trim().strip_prefix("http://").unwrap().split_once("/#pass=").unwrap();
        Self { site: Sender { address: address.to_owned() }, pass: pass.to_owned() }
    }

    fn signed_in(link: &str) -> Self {
        let tab = Self::at(link);
        Self { pass: pick(&tab.post("/session", &[], "").json(), "pass"), ..tab }
    }

    fn of(world: &World) -> Self {
        Self::signed_in(&world.run(&["console", "--url"]).exits(0).stdout)
    }

    fn post(&self, path: &str, headers: &[&str], body: &str) -> Response {
        self.site.post(
            path,
            &[&[format!("Authorization: Bearer {}", self.pass).as_str()], headers].concat(),
            body.as_bytes(),
        )
    }

    #[track_caller]
    fn gets(&self, status: u16, call: &str, request: Value) -> Value {
        let response = self.post(&format!("/api/{call}"), &[], &request.to_string());
        assert_eq!(response.status, status, "{call}: {}", response.json());
        response.json()
    }

    #[track_caller]
    fn call(&self, call: &str, request: Value) -> Value {
        self.gets(200, call, request)
    }

    fn releases(&self) -> Vec<Value> {
        self.call("Console/GetAgenda", json!({}))["releases"].as_array().unwrap().clone()
    }
}

#[test]
fn only_a_signed_in_page_of_its_own_is_answered() {
    let world = World::new();
    world.json(&["daemon", "start"]);
    let (link, token) = (pick(&world.json(&["daemon", "status"]), "console"), world.read("../home/token"));
    assert!(!link.contains(&token));
    for pass in ["", "1.2.3.4", &token, &Tab::at(&link).pass] {
        Tab { pass: pass.to_owned(), ..Tab::at(&link) }.gets(401, "Audit/GetStats", json!({}));
    }
    let tab = Tab::signed_in(&link);
    assert_eq!(Tab::at(&link).post("/session", &[], "").status, 401, "a link works once");
    assert_eq!(tab.post("/session", &[], "").status, 401, "a session buys no other");
    assert_eq!(tab.call("Daemon/GetStatus", json!({}))["console"], "");
    tab.gets(403, "Daemon/Stop", json!({}));

    let own = format!("Origin: http://{}", tab.site.address);
    let answers = [
        (200, &[own.as_str(), "Sec-Fetch-Site: same-origin"][..]),
        (200, &["Host: localhost:8000", "Origin: http://localhost:8000"]),
        (403, &["Origin: https://example.org"]),
        (403, &["Origin: http://127.0.0.1:1"]),
        (403, &["Origin: null"]),
        (403, &["Sec-Fetch-Site: same-site"]),
        (403, &["Host: example.org"]),
        (403, &["Host: 127.0.0.1.example.org", "Origin: http://127.0.0.1.example.org"]),
    ];
    for (status, headers) in answers {
        let response = tab.post("/api/Audit/GetStats", headers, "{}");
        assert_eq!(response.status, status, "{headers:?}");
        assert!(response.head.contains("default-src 'none'") && !response.head.contains("set-cookie"));
    }
    for (status, call, request) in
        [(404, "Audit/StreamEvents", "{}"), (404, "x", "{}"), (400, "Runs/GetRun", "{\"id\": 1}")]
    {
        assert_eq!(tab.post(&format!("/api/{call}"), &[], request).status, status, "{call}");
    }
}

#[test]
fn a_session_has_the_role_and_scopes_of_its_token_and_ends_with_it() {
    let world = World::desk();
    world.json(&["evaluate", "desk", "--candidate", "better.md"]);
    world.json(&["shadow", "desk"]);
    let link = |token: String| world.command(&["console", "--url"]).env("TIANWEN_TOKEN", token).output().unwrap();
    let tab = |token| Tab::signed_in(&String::from_utf8(link(token).stdout).unwrap());
    let reader = tab(world.token("auditor", "reader", &["shop"]));
    let evaluation_id = pick(&reader.releases()[0], "report/evaluation/plan/id");
    reader.gets(403, "Release/Decline", json!({ "idempotency_key": "a", "evaluation_id": evaluation_id }));
    world.json(&["token", "revoke", &pick(&world.json(&["token", "list"]), "tokens/0/id")]);
    reader.gets(401, "Console/GetAgenda", json!({}));

    let outsider = tab(world.token("banker", "approver", &["bank"]));
    assert!(outsider.releases().is_empty());
    assert_eq!(outsider.call("Console/ListEvents", json!({}))["events"], json!([]));
    outsider.gets(403, "Errands/RunErrand", json!({ "scope": "shop", "kind": "KIND_SYNC", "subject": "desk" }));
    assert_eq!(link(world.token("shipper", "ingester", &[])).status.code(), Some(1));
}

#[tokio::test]
async fn an_agent_gets_no_link() {
    let world = World::new();
    let client = world.client().await;
    assert_ne!(client.get_status(()).await.unwrap().console, "");
    assert_eq!(client.for_agent().get_status(()).await.unwrap_or_default().console, "");
}

#[test]
fn a_rejected_candidate_is_promoted_only_after_a_later_approval() {
    let (world, reject) = (World::desk(), ["candidate", "reject", "", "--reason", "too blunt"]);
    let id = pick(&world.json(&["evaluate", "desk", "--candidate", "better.md", "--yes"]), "candidate_id");
    let (tab, reject) = (Tab::of(&world), reject.map(|word| if word.is_empty() { id.as_str() } else { word }));
    assert!(tab.releases().is_empty(), "it has had no Shadow");
    world.json(&["shadow", "desk"]);
    let evaluation_id = pick(&tab.releases()[0], "report/evaluation/plan/id");

    world.json(&["authorization", "grant", "desk"]);
    world.json(&reject);
    assert!(tab.releases().is_empty());
    world.run(&["candidate", "show", &id]).says("a person rejected it").says("too blunt");
    world.run(&["promote", "desk", "--yes"]).exits(1);
    world.run(&["improve", "desk", "--candidate", "better.md", "--yes"]).exits(1);
    assert_eq!(world.json(&["skill", "show", "desk"])["revision"], 1);

    let approval =
        json!({ "idempotency_key": "a", "kind": "AUTHORIZATION_KIND_APPROVAL", "evaluation_id": evaluation_id });
    tab.call("Release/Authorize", approval);
    assert_eq!(tab.releases()[0]["authorized"], true);
    world.json(&["promote", "desk"]);
    world.run(&reject).exits(1).says("tianwen rollback desk");
    world.json(&["rollback", "desk"]);
    assert!(tab.releases().is_empty(), "what was taken back does not ask again");
    world.is_sound();
}

#[test]
fn an_attending_command_promotes_the_approved_one_and_makes_the_folder_follow() {
    let world = World::desk();
    world.write("other.md", skill_text(&format!("{BETTER}\nbye: farewell")));
    for file in ["better.md", "other.md"] {
        world.json(&["evaluate", "desk", "--candidate", file]);
        world.json(&["shadow", "desk"]);
    }
    let (tab, errand) = (Tab::of(&world), |kind, subject| json!({ "scope": "shop", "kind": kind, "subject": subject }));
    assert_eq!(pick(&tab.gets(409, "Errands/RunErrand", errand("KIND_PROMOTE", "desk")), "error/reason"), "unattended");

    let mut attendant =
        world.command(&["console", "--url", "--attend"]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut output = BufReader::new(attendant.stdout.take().unwrap());
    output.read_line(&mut String::new()).unwrap();
    let refusal = |kind, subject| pick(&tab.gets(409, "Errands/RunErrand", errand(kind, subject)), "error/message");
    assert!(refusal("KIND_PROMOTE", "desk").contains("is not approved"));
    assert!(refusal("KIND_PROMOTE", "--yes").contains("`--yes`"), "a subject is a name, and never a flag");
    let older = pick(&tab.releases()[1], "report/evaluation/plan/id");
    tab.call(
        "Release/Authorize",
        json!({ "idempotency_key": "a", "kind": "AUTHORIZATION_KIND_APPROVAL", "evaluation_id": older }),
    );
    tab.call("Errands/RunErrand", errand("KIND_PROMOTE", "desk"));
    assert_eq!(world.read(SKILL_FILE), skill_text(BETTER));

    let skill = json!({ "scope": "shop", "name": "desk" });
    tab.call("Release/Rollback", json!({ "idempotency_key": "b", "skill": skill, "expected_revision": 2 }));
    tab.call("Errands/RunErrand", errand("KIND_SYNC", "desk"));
    assert_eq!(world.read(SKILL_FILE), skill_text(PARENT));
    world.json(&["daemon", "stop"]);
    attendant.wait().unwrap();
}

#[test]
fn charts_count_what_the_lists_hold_and_pages_of_events_miss_none() {
    let world = World::desk();
    world.json(&["improve", "desk", "--yes"]);
    let failing = ["run", "--skill", "desk", "--check", "false", "--", "true"];
    let runs = [(); 3].map(|()| pick(&world.json_with(1, &failing), "run_id"));
    let (tab, skill) = (Tab::of(&world), json!({ "scope": "shop", "name": "desk" }));
    let met = json!({ "idempotency_key": "a", "run_id": runs[0], "result": { "outcome": "OUTCOME_MET" } });
    tab.call("Runs/RecordOutcome", met);
    let scores = tab.call("Console/GetScores", skill)["scores"].as_array().unwrap().clone();
    let real: Vec<_> =
        scores.iter().filter(|score| score["real"] == true).map(|score| pick(score, "met not_met")).collect();
    assert_eq!(real, ["1 2"]);
    let totals = &tab.call("Runs/SumRuns", json!({ "skill": "desk" }));
    for key in ["met", "not_met"] {
        assert_eq!(totals[key], scores.iter().map(|score| score[key].as_u64().unwrap()).sum::<u64>(), "{key}");
    }

    let tickets = || tab.call("Tickets/ListTickets", json!({}))["tickets"].as_array().unwrap().clone();
    let ids: Vec<_> = tickets().iter().map(|ticket| pick(ticket, "id")).collect();
    world.json(&["ticket", "merge", &ids[0], &ids[1]]);
    for ticket in tickets() {
        let hours = tab.call("Console/GetOccurrences", json!({ "id": ticket["id"] }))["hours"].clone();
        let signals = hours.as_array().unwrap().iter().map(|hour| hour["signals"].as_u64().unwrap());
        assert_eq!(ticket["count"], signals.sum::<u64>());
    }

    let listed = |filter: Value| {
        let (mut sequences, mut before) = (vec![], json!(0));
        while sequences.is_empty() || before != 0 {
            let page = tab.call("Console/ListEvents", json!({ "filter": filter, "before": before, "size": 7 }));
            sequences
                .extend(page["events"].as_array().unwrap().iter().map(|entry| entry["sequence"].as_u64().unwrap()));
            before = page["next_before"].clone();
        }
        sequences
    };
    let head = tab.call("Console/AwaitEvents", json!({}))["sequence"].as_u64().unwrap();
    assert_eq!(listed(json!({})), (1..=head).rev().collect::<Vec<_>>());
    let moves = listed(json!({ "kinds": ["pointer-moved"] }));
    assert_eq!(moves.len(), 2);
    let then = tab.post("/api/Skills/ListSkills", &[&format!("tianwen-at: {}", moves[1])], "{}").json();
    assert_eq!(pick(&then, "skills/0/revision"), "1");
    world.is_sound();
}
