//! The six layers, personalities, and a court as a file.

use std::{collections::HashSet, fs};

use serde_json::{Value, json};
use tianwen_court::{
    Library,
    mind::{Mind, Occasion, Part, personality::Personality},
};

use super::memory::{bingbu_does, import, last_prompt};
use crate::harness::{Ran, World, court::Scripted};

fn column(prompt: &Value, key: &str) -> Vec<Value> {
    prompt["layers"].as_array().unwrap().iter().map(|layer| layer[key].clone()).collect()
}

#[test]
fn a_run_records_its_layers_and_a_personality_changes_the_fourth_alone() {
    let court = bingbu_does(|_| None);
    let before = court.json(&["prompt", "bingbu"]);
    court.json(&["personality", "兵部", "set", "esfp", "双鱼"]);
    let after = court.json(&["prompt", "bingbu"]);
    let same: Vec<_> = column(&before, "version").iter().zip(column(&after, "version")).map(|(a, b)| *a == b).collect();
    assert_eq!(same, [true, true, true, false, true, true]);
    court.run(&["personality", "bingbu", "set", "ABCD", "Leo"]).exits(2).says("INTJ");

    court.run(&["ask", "Say hello"]).exits(0);
    assert!(last_prompt(&court, "bingbu").starts_with(after["text"].as_str().unwrap()));
    let runs = court.json(&["runs", "list", "--skill", "court.ming.bingbu.role"]);
    let shown = court.json(&["runs", "show", runs["runs"][0]["binding"]["run_id"].as_str().unwrap()]);
    let mut items = shown["transcript"]["items"].as_array().unwrap().iter();
    let recorded = &items.find(|item| item["id"] == "layers").unwrap()["step"]["attributes"];
    for layer in after["layers"].as_array().unwrap() {
        let name = layer["layer"].as_str().unwrap();
        assert_eq!(recorded[format!("{name}.version")], layer["version"]);
        assert_eq!(recorded[format!("{name}.size")], format!("{} tokens", layer["tokens"]));
    }

    court.json(&["personality", "hubu", "set", "ISTJ", "Scorpio"]);
    let [there, back] =
        [["bingbu", "hubu"], ["hubu", "bingbu"]].map(|[a, b]| court.json(&["personality", "chemistry", a, b]));
    assert_eq!((&there["score"], &there), (&json!(75), &back));
    court.json(&["rollback", "court.ming.bingbu.personality"]);
    assert_eq!(court.json(&["prompt", "bingbu"]), before);
}

#[tokio::test]
async fn all_192_personalities_assemble_and_every_framework_has_a_role() {
    let world = World::new();
    let (client, library) = (world.client().await, Library::new(&world.home(), &world.path("")));
    let (ming, mut prompts, preview) = (library.regime("ming").unwrap(), HashSet::new(), Occasion::default());
    let mind = Mind { client: &client, scope: "test", regime: &ming, role: &ming.roles[2] };
    let signs = "Aries Taurus Gemini Cancer Leo Virgo Libra Scorpio Sagittarius Capricorn Aquarius Pisces";
    for (bits, sign) in (0..16).flat_map(|bits| signs.split(' ').map(move |sign| (bits, sign))) {
        let mbti: String =
            (0..4).map(|place| char::from([b"EI", b"NS", b"TF", b"JP"][place][(bits >> place) & 1])).collect();
        let mind = Mind { scope: sign, ..mind };
        mind.set_personality(Personality::parse(&mbti, sign).unwrap()).await.unwrap();
        prompts.insert(mind.assemble(preview).await.unwrap().text);
    }
    assert_eq!(prompts.len(), 192);

    let mut frameworks = HashSet::new();
    for regime in &library.regimes().unwrap() {
        for role in &regime.roles {
            let layers = Mind { regime, role, ..mind }.assemble(preview).await.unwrap().layers;
            let own = layers.into_iter().find(|layer| layer.part == Part::Frameworks).unwrap().text;
            assert_eq!(own.lines().skip(1).count(), 2);
            frameworks.extend(own.lines().skip(1).map(str::to_owned));
        }
    }
    assert_eq!(frameworks.len(), 9, "{frameworks:#?}");
}

#[test]
fn over_budget_quotations_personality_and_frameworks_go_and_then_memory_shrinks() {
    let world = World::new();
    let entry =
        |topic: &str| json!({ "type": "skill", "role": "bingbu", "text": format!("Kettles {}", topic.repeat(70)) });
    import(&world, [entry("boil. "), entry("rust. ")]);
    let sizes = |budget: u64| -> Vec<u64> {
        let mut command = world.command(&["--json", "prompt", "bingbu", "--for", "kettles"]);
        let prompt =
            Ran::from(command.env("TIANWEN_PROMPT_TOKENS", budget.to_string()).output().unwrap()).exits(0).json();
        column(&prompt, "tokens").iter().map(|tokens| tokens.as_u64().unwrap()).collect()
    };
    let mut expected = sizes(4_000);
    for gone in [2, 3, 1] {
        let budget = expected.iter().sum::<u64>() - 1;
        assert!(std::mem::take(&mut expected[gone]) > 0);
        assert_eq!(sizes(budget), expected);
    }
    assert!((1..expected[5]).contains(&sizes(expected[0] + expected[5] - 1)[5]));
    assert_eq!(sizes(1), [expected[0], 0, 0, 0, 0, 0]);

    let off = world.json(&["prompt", "bingbu", "--for", "kettles", "--off", "memory,3"]);
    assert!(!["Kettles", "Analects"].iter().any(|words| off["text"].as_str().unwrap().contains(words)));
    world
        .run(&["prompt", "bingbu", "--for", "水壶坏了，请修好 kettles", "--on", "memory,3"])
        .says("工欲善其事")
        .says("Kettles");
    world.run(&["prompt", "bingbu", "--off", "role"]).exits(2).says("always on");
}

#[test]
fn an_exported_regime_is_added_after_confirmation_runs_and_follows_its_file() {
    let court = Scripted::new(|_| None);
    for (regime, copy, coder) in
        [("ming", "song", "bingbu"), ("tang", "sui", "bing_bu"), ("modern", "firm", "engineer")]
    {
        let file = court.json(&["export", regime])["path"].as_str().unwrap().to_owned();
        court.run(&["regime", "add", &file, "--as", copy]).exits(1).says("RWX").says("not confirmed");
        court.json(&["regime", "add", &file, "--as", copy, "--yes"]);
        let [old, new] = [regime, copy].map(|id| court.json(&["export", id, "-o", "-"]));
        ["agents", "flow", "permissions", "canReject"].iter().for_each(|key| assert_eq!(old[key], new[key]));
        court.run(&["ask", "-r", copy, "Say hello"]).exits(0).says(&format!("{coder} has done"));
    }
    assert_eq!(court.json(&["export", "tang", "-o", "-"])["canReject"]["jishizhong"], json!(["zhongshu_ling"]));
    court.run(&["regime", "add", "tianwen-tang-json.json", "--as", "ming", "--yes"]).exits(2).says("is taken");
    court.run(&["regime", "add", "tianwen-tang-json.json", "--as", "../x", "--yes"]).exits(2).says("a regime's id");

    let file = court.world.home().path().join("court/regimes/song.toml");
    fs::write(&file, fs::read_to_string(&file).unwrap().replace("Writes and mends software", "Writes Fortran"))
        .unwrap();
    court.run(&["ask", "-r", "song", "Say hello"]).exits(0);
    assert!(last_prompt(&court, "bingbu").contains("Writes Fortran"));
    assert_eq!(court.json(&["skill", "show", "court.song.bingbu.role"])["revision"], 2);
}

#[test]
fn a_tiangong_regime_runs_and_its_prompt_is_only_a_candidate() {
    let court =
        Scripted::new(|turn| (turn.step == "triage").then(|| json!({ "domains": ["smith"], "writes": true }).into()));
    let agent = |id: &str, layer: &str, calls: Value| json!({ "id": id, "name": id, "role": "打铁", "layer": layer, "canCall": calls });
    let mut agents = [
        agent("elder", "planning", json!(["*"])),
        agent("smith", "execution", json!([])),
        agent("owl", "review", json!([])),
    ];
    agents[1]["systemPrompt"] = json!("Always strike twice.");
    let file = json!({
        "format": "tiangong/v1", "regime": { "id": "village", "name": "村", "description": "小", "style": "直" },
        "agents": agents, "flow": ["elder", "smith"], "permissions": "ming", "canReject": null,
    });
    court.world.write("theirs.json", file.to_string());
    let added = court.json(&["regime", "add", "theirs.json", "--yes"]);
    court.run(&["ask", "-r", "village", "Make a nail"]).exits(0);
    assert_eq!(court.turns().iter().map(|turn| turn.role.as_str()).collect::<Vec<_>>(), ["elder", "smith", "owl"]);
    let candidate = added["candidate_ids"][0].as_str().unwrap();
    court.run(&["evolve-self", "-r", "village", "--apply", candidate]).exits(1).says("has not passed the gate");
    let prompt = last_prompt(&court, "smith");
    assert!(prompt.contains("打铁") && !prompt.contains("strike twice"));
}

#[test]
fn the_openclaw_export_has_grants_and_call_lists_and_no_key() {
    let world = World::new();
    let mut command = world.command(&["export", "tang", "-f", "openclaw", "-p", "openai"]);
    Ran::from(command.env("OPENAI_API_KEY", "sk-made-up-for-this-test").output().unwrap()).exits(0);
    let text = world.read("tianwen-tang-openclaw.json");
    assert!(!text.contains("sk-made-up"));
    let agents = &serde_json::from_str::<Value>(&text).unwrap()["agents"];
    let [reviewer, dispatcher, coder] = ["jishizhong", "shangshu_ling", "bing_bu"].map(|id| &agents["entries"][id]);
    assert_eq!(agents["defaults"]["model"]["primary"], "openai/gpt-4o");
    assert_eq!(dispatcher["subagents"]["allowAgents"], json!(["jishizhong", "li_bu", "hu_bu", "bing_bu", "gong_bu"]));
    assert_eq!((&reviewer["sandbox"]["mode"], &coder["sandbox"]["mode"]), (&json!("all"), &json!("non-main")));
    assert!(
        ["write", "edit", "group:runtime"]
            .iter()
            .all(|tool| reviewer["tools"]["deny"].as_array().unwrap().contains(&json!(tool)))
    );
    assert_eq!(coder["tools"]["deny"], json!([]));
    assert_eq!(coder["identity"]["theme"], world.json(&["prompt", "-r", "tang", "bingbu"])["text"]);
}
