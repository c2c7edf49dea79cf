//! 200 real Runs of an airline agent.

use crate::harness::{World, shared};

#[test]
fn they_give_a_short_list_of_problems_and_import_once() {
    let (world, logs) = (World::new(), shared("corpus/trajectories"));
    let added = world.json(&["import", &logs]);
    assert_eq!(
        ["runs", "met", "tool_calls", "tool_errors"].map(|key| added[key].as_u64().unwrap()),
        [200, 84, 1164, 73]
    );

    let tickets = world.json(&["ticket", "list"]);
    let found: Vec<_> = tickets["tickets"]
        .as_array()
        .unwrap()
        .iter()
        .map(|ticket| (ticket["runs"].as_u64().unwrap(), ticket["title"].as_str().unwrap()))
        .collect();
    assert_eq!(found.len(), 7, "{found:#?}");
    assert!(found.contains(&(89, "not met, with no error that explains it")));
    assert!(found.contains(&(6, "gift card balance is not enough")));

    let before = world.json(&["stats"]);
    assert_eq!(world.json(&["import", &logs])["runs"], 0);
    assert_eq!(world.json(&["stats"]), before);
}
