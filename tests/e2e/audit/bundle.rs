use std::fs;

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use prost::Message;
use serde_json::Value;
use tianwen_ledger::{Envelope, Lock, Log};
use tianwen_proto::{
    outline::Outline,
    text::hex,
    v1::{Body, Outcome, Pair, Verdict, event::Fact},
};

use super::{back_up, forge};
use crate::harness::{
    World,
    desk::{self, BETTER, SKILL_FILE, pick, skill_text, tasks},
};

const WRITE: &[&str] = &["audit", "bundle", "desk", "--out", "bundle.json"];
const CHECK: &[&str] = &["audit", "check", "bundle.json"];

fn read(world: &World) -> Value {
    serde_json::from_str(&world.read("bundle.json")).unwrap()
}

fn envelopes(bundle: &Value) -> Vec<Envelope> {
    let envelope = |event: &Value| Envelope::parse(BASE64.decode(pick(event, "envelope")).unwrap()).unwrap();
    bundle["events"].as_array().unwrap().iter().map(envelope).collect()
}

fn kinds(bundle: &Value) -> Vec<&'static str> {
    envelopes(bundle).iter().map(|envelope| Outline::of(envelope.facts()).kind).collect()
}

#[test]
fn a_bundle_holds_the_whole_chain_and_nothing_private_and_is_checked_without_a_home() {
    const MARKER: &str = "zebrafinch";
    let world = World::desk();
    world.write(SKILL_FILE, skill_text(&format!("hello: greeting\n{MARKER}")));
    world.suite(&desk::usual_tasks().replace("billing", MARKER).replace("refund", MARKER));
    world.json(&["improve", "desk", "--yes"]);
    world.json(&["rollback", "desk", "--reason", MARKER]);
    world.json(&["restore", "desk"]);
    let unrelated = pick(&world.json(&["run", "--skill", "desk", "--", "true"]), "run_id");
    world.json(WRITE);
    let (why, key) = (world.json(&["why", "desk"]), pick(&world.json(&["audit", "key"]), "key"));

    let (bundle, pairs) = (read(&world), world.facts("pair_counted").len());
    let chain = "signal-raised ticket-opened protocol-frozen case-opened attributed lesson-recorded candidate-proposed";
    for kind in chain.split(' ').chain(["evaluation-started", "stage-decided", "authorized"]) {
        assert!(kinds(&bundle).contains(&kind), "no {kind}");
    }
    let count = |wanted| kinds(&bundle).into_iter().filter(|kind| *kind == wanted).count();
    assert_eq!((count("pair-counted"), count("pointer-moved")), (pairs, 4));

    world.json(&["daemon", "stop"]);
    let first = Log::open(Lock::take(&world.home().ledger()).unwrap()).unwrap().reader().body(1).unwrap();
    let secret = Body::decode(first.as_slice()).unwrap().key;
    let stored = hex(&envelopes(&bundle).into_iter().flat_map(|envelope| envelope.bytes).collect::<Vec<_>>());
    assert!([MARKER.as_bytes(), unrelated.as_bytes(), &secret].iter().all(|private| !stored.contains(&hex(private))));

    fs::remove_dir_all(world.home().path()).unwrap();
    world.write("key.pub", format!("{key}\r\n"));
    for key in [&key, "key.pub"] {
        let found = world.json(&[CHECK, &["--key", key]].concat());
        assert_eq!((pick(&found, "ok key_given"), &found["receipt"]), ("true true".to_owned(), &why));
    }
    world.run(CHECK).exits(0).says("taken from the bundle itself").says("restore");
    assert!(!world.home().path().exists());
    let stranger = pick(&world.json(&["audit", "key"]), "key");
    world.run(&[CHECK, &["--key", &stranger]].concat()).exits(1).says("not by the key that was given");
    world.run(&[CHECK, &["--key", "nonsense"]].concat()).exits(2).says("no public key");
    world.run(&["audit", "check", "suite.csv"]).exits(2).says("suite.csv: this is no bundle");
}

#[test]
fn a_bundle_that_was_edited_fails() {
    let world = World::desk();
    world.offer(0, BETTER);
    world.json(&["rollback", "desk"]);
    world.json(&[WRITE, &["--version", &pick(&world.facts("candidate_proposed")[0], "version")[..8]]].concat());
    world.run(CHECK).exits(0).says("no longer active");
    let (sound, text) = (read(&world), world.read("bundle.json"));
    let pairs: Vec<_> =
        (0..).zip(kinds(&sound)).filter(|(_, kind)| *kind == "pair-counted").map(|(at, _)| at).collect();
    let fails = |why: &str, edit: &dyn Fn(&mut Vec<Value>)| {
        let mut bundle = sound.clone();
        edit(bundle["events"].as_array_mut().unwrap());
        world.write("bundle.json", bundle.to_string());
        world.run(CHECK).exits(1).says("FAILED").says(why);
    };
    fails("is not the one in the ledger", &|events| {
        let mut envelope = envelopes(&sound).remove(pairs[0]).bytes;
        *envelope.last_mut().unwrap() ^= 1;
        events[pairs[0]]["envelope"] = BASE64.encode(envelope).into();
    });
    fails("dropped", &|events| _ = events.remove(pairs[1]));
    fails("out of order", &|events| events.swap(pairs[0], pairs[1]));
    let rollback = kinds(&sound).iter().rposition(|kind| *kind == "pointer-moved").unwrap();
    fails("dropped", &|events| _ = events.remove(rollback));

    for offset in (0..600).step_by(3).chain((600..text.len()).step_by(text.len() / 40)) {
        let mut changed = text.clone().into_bytes();
        changed[offset] ^= 1;
        assert!(!tianwen_daemon::bundle::check(&changed, None).is_ok_and(|found| found.ok), "byte {offset}");
    }
    world.write("bundle.json", text.replacen(":1,", ":2,\"later\":true,", 1));
    world.run(CHECK).exits(2).says("format 2");
}

/// Where the facts are that `is_wanted`.
fn places(facts: &[Option<Fact>], is_wanted: fn(&Fact) -> bool) -> Vec<usize> {
    (0..facts.len()).filter(|at| facts[*at].as_ref().is_some_and(is_wanted)).collect()
}

fn pairs(facts: &[Option<Fact>]) -> Vec<usize> {
    places(facts, |fact| matches!(fact, Fact::PairCounted(_)))
}

fn pair(facts: &mut [Option<Fact>], number: usize) -> &mut Pair {
    let Some(Fact::PairCounted(counted)) = &mut facts[pairs(facts)[number]] else { unreachable!() };
    counted.pair.as_mut().unwrap()
}

#[test]
fn a_keeper_who_forges_the_ledger_and_signs_it_fails_by_the_rules() {
    let world = World::desk();
    world.offer(0, BETTER);
    back_up(&world, "honest");
    let fails = |why: &str, edit: &dyn Fn(&mut Vec<Option<Fact>>)| {
        forge(&world, "honest", edit);
        world.run(WRITE).exits(1);
        world.run(CHECK).exits(1).says(why);
    };
    fails("and the rules give the pair", &|facts| pair(facts, 2).parent_score = 1.0);
    fails("is not as the rules give it", &|facts| pair(facts, 2).evidence *= 2.0);
    fails("and the rules give the pair", &|facts| {
        let at = pairs(facts);
        facts[at[1]] = None;
    });
    fails("and the rules give the pair", &|facts| {
        let at = pairs(facts);
        facts.swap(at[0], at[1]);
    });
    fails("`evaluation-started` is not as the rules give it", &|facts| {
        for fact in facts.iter_mut().flatten() {
            if let Fact::EvaluationStarted(plan) = fact {
                plan.threshold = 2.0;
            }
        }
    });
    fails("the result of a unit is not that of run-", &|facts| {
        for fact in facts.iter_mut().flatten() {
            if let Fact::OutcomeRecorded(recorded) = fact {
                recorded.set_outcome(Outcome::NotMet);
            }
        }
    });
    fails("is not approved", &|facts| {
        let at = places(facts, |fact| matches!(fact, Fact::Authorized(_)));
        facts[at[0]] = None;
    });
    forge(&world, "honest", |_| {});
    world.run(WRITE).exits(0);
}

#[test]
fn a_rejection_that_was_turned_into_a_pass_fails() {
    let world = World::desk();
    world.suite(
        &desk::usual_tasks().replace("refund is gate", "hello is gate").replace("billing,gate", "greeting,gate"),
    );
    assert_eq!(world.offer(1, "refund: billing")["verdict"], "reject");
    back_up(&world, "honest");
    forge(&world, "honest", |facts| {
        for fact in facts.iter_mut().flatten() {
            if let Fact::StageDecided(decided) = fact {
                decided.set_verdict(Verdict::Pass);
            }
        }
    });
    world.json(&["promote", "desk", "--yes"]);
    world.run(WRITE).exits(1).says("it has the verdict pass, and the rules give the verdict reject");
}

#[test]
fn every_way_to_a_release_has_a_bundle_that_passes() {
    let world = World::desk();
    world.run(WRITE).exits(2).says("no Skill `desk`");
    let rows = desk::usual_tasks()
        + &tasks(8, "gate", "invoice", "billing")
        + &tasks(1, "gate", "down", "billing")
        + &tasks(2, "safety", "hello", "greeting");
    world.suite(&rows);
    world.json(&["skill", "add", "desk"]);
    assert_eq!(pick(&world.json(WRITE), "ok receipt/release/kind"), "true registration");

    assert_eq!(world.offer(1, "hello: crash")["verdict"], "reject");
    assert_eq!(world.offer(1, "hello: greeting\nrefund: sales")["verdict"], "inconclusive");
    let promoted = pick(&world.offer(0, &format!("{BETTER}\ninvoice: billing\ndown: outage")), "version");
    assert_eq!(pick(&world.json(WRITE), "ok receipt/report/evaluation/plan/attempt"), "true 3");
    assert!(world.facts("unit_finished").iter().any(|finished| finished["state"]["reused"] == true));
    world.json(&["skill", "override", "desk", "better.md", "--reason", "urgent"]);
    world.json(WRITE);
    world.run(CHECK).exits(0).says("(ungated)").says("none: it came by override");
    world.json(&["skill", "withdraw", "desk"]);
    world.run(WRITE).exits(2).says("withdrawn");
    assert_eq!(
        pick(&world.json(&[WRITE, &["--version", &promoted]].concat()), "ok receipt/release/kind"),
        "true promotion"
    );
    world.run(&[WRITE, &["--version", "zz"]].concat()).exits(2).says("never had version");
}

#[test]
fn a_release_that_was_only_no_worse_is_decided_again_with_its_margin() {
    let world = World::desk();
    world.suite(&(desk::usual_tasks() + &tasks(20, "gate", "hello", "greeting")));
    world.write("same.md", skill_text("hello: greeting\nBe brief."));
    world.json(&["improve", "desk", "--candidate", "same.md", "--no-worse", "30", "--yes"]);
    assert_eq!(pick(&world.json(WRITE), "ok receipt/report/evaluation/gate/reason"), "true no-worse");
    back_up(&world, "honest");
    forge(&world, "honest", |facts| {
        for fact in facts.iter_mut().flatten() {
            if let Fact::EvaluationStarted(plan) = fact {
                plan.gate.as_mut().unwrap().margin = 0.25;
            }
        }
    });
    world.run(WRITE).exits(1).says("the rules give");
}
