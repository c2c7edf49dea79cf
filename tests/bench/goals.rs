//! Scheduling a Goal's Tasks over gRPC, and showing its graph, as the graph grows.

use std::time::Instant;

use tianwen_proto::{Client, v1::*};

use crate::{
    harness::World,
    table::{self, ms, percentile, time},
};

/// Each Task depends on two of the layer before.
const WIDTH: usize = 10;
const SHOWS: usize = 30;

pub fn run() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let rows = [100, 1_000, 10_000].map(|tasks| runtime.block_on(measure(tasks)));
    table::print(["Tasks", "Planning all", "Lease and finish, median", "p99", "`goal show`, half-way"], &rows);
}

async fn measure(count: usize) -> [String; 5] {
    let world = World::new();
    let client = world.client().await;
    let criteria = vec![Criterion { text: "all done".into(), check: "true".into() }];
    let (charter, terms) =
        (Charter { objective: "many steps".into(), criteria }, Terms { scope: "bench".into(), ..Default::default() });
    let goal = client
        .start_goal(StartGoalRequest { charter: Some(charter), terms: Some(terms), ..Default::default() })
        .await
        .unwrap();

    let task = |place: usize| PlannedTask {
        key: format!("k{place}"),
        text: Some(TaskText {
            title: format!("Step {place}"),
            instructions: "Do the next thing. ".repeat(20),
            check: "true".into(),
            writes: vec![format!("out/{place}")],
            ..TaskText::default()
        }),
        depends_on: [WIDTH, WIDTH + 1]
            .iter()
            .filter_map(|back| Some(format!("k{}", place.checked_sub(*back)?)))
            .collect(),
        ..Default::default()
    };
    let (start, tasks) = (Instant::now(), (0..count).map(task).collect());
    client
        .revise_plan(RevisePlanRequest {
            goal_id: goal.id.clone(),
            expected_revision: goal.revision,
            tasks,
            ..Default::default()
        })
        .await
        .unwrap();
    let planning = start.elapsed();

    let (mut steps, mut shows) = (vec![], vec![]);
    for done in 0..count {
        let start = Instant::now();
        step(&client, &goal.id).await;
        steps.push(start.elapsed());
        if done == count / 2 {
            shows.extend((0..SHOWS).map(|_| time(|| _ = world.run(&["goal", "show", &goal.id]).exits(0))));
        }
    }
    [
        count.to_string(),
        ms(planning),
        ms(percentile(&mut steps, 50)),
        ms(percentile(&mut steps, 99)),
        ms(percentile(&mut shows, 50)),
    ]
}

async fn step(client: &Client, goal_id: &str) {
    let request =
        LeaseRequest { job_id: goal_id.into(), worker: "bench".into(), lease_seconds: 60, ..Default::default() };
    let run_id = client.lease(request).await.unwrap().binding.unwrap().run_id;
    let result =
        Some(RunResult { outcome: Outcome::Met.into(), ending: Ending::Completed.into(), ..Default::default() });
    client.finish(FinishRequest { run_id, result, ..Default::default() }).await.unwrap();
}
