//! The Goal Graph over gRPC alone, with the test as Planner and as worker.

use proptest::{
    prelude::*,
    strategy::ValueTree,
    test_runner::{RngSeed, TestRunner},
};
use tianwen_proto::{Client, Result, v1::*};

use crate::harness::World;

struct Driven {
    client: Client,
    id: String,
}

fn work(key: &str, depends_on: &[&str], writes: &[&str]) -> PlannedTask {
    let strings = |all: &[&str]| all.iter().map(ToString::to_string).collect();
    let text = TaskText { title: key.into(), check: "true".into(), writes: strings(writes), ..Default::default() };
    PlannedTask { key: key.into(), text: Some(text), depends_on: strings(depends_on), ..Default::default() }
}

fn typed(kind: TaskType, task: PlannedTask) -> PlannedTask {
    PlannedTask { r#type: kind.into(), text: task.text.map(|text| TaskText { check: String::new(), ..text }), ..task }
}

impl Driven {
    async fn start(world: &World, check: &str, budget: Budget) -> Self {
        let client = world.client().await;
        let charter = Charter {
            objective: "ship it".into(),
            criteria: vec![Criterion { text: "it works".into(), check: check.into() }],
        };
        let terms = Terms { scope: "s".into(), budget: Some(budget), ..Default::default() };
        let id = client
            .start_goal(StartGoalRequest { charter: Some(charter), terms: Some(terms), ..Default::default() })
            .await
            .unwrap()
            .id;
        Self { client, id }
    }

    async fn goal(&self) -> Goal {
        self.client.get_goal(&self.id).await.unwrap()
    }

    async fn state(&self) -> (GoalStatus, Hold) {
        let goal = self.goal().await;
        (goal.status(), goal.hold())
    }

    async fn plan(&self, tasks: Vec<PlannedTask>) -> Result<Receipt> {
        let (goal_id, expected_revision) = (self.id.clone(), self.goal().await.revision);
        self.client
            .revise_plan(RevisePlanRequest { goal_id, expected_revision, tasks, finishes: true, ..Default::default() })
            .await
    }

    async fn lease(&self) -> Option<Binding> {
        let request =
            LeaseRequest { job_id: self.id.clone(), worker: "w".into(), lease_seconds: 600, ..Default::default() };
        self.client.lease(request).await.unwrap().binding
    }

    async fn finish(&self, binding: &Binding, outcome: Outcome) -> Result<Receipt> {
        let result = RunResult {
            outcome: outcome.into(),
            ending: Ending::Completed.into(),
            check: "true".into(),
            problem: format!("broke in t{}", "x".repeat(binding.task as usize)),
            ..Default::default()
        };
        self.client
            .finish(FinishRequest { run_id: binding.run_id.clone(), result: Some(result), ..Default::default() })
            .await
    }

    /// Takes the next Task, which must be this one, and ends it so.
    async fn next(&self, number: u32, outcome: Outcome) -> Receipt {
        let binding = self.lease().await.unwrap();
        assert_eq!(binding.task, number);
        self.finish(&binding, outcome).await.unwrap()
    }

    async fn tasks(&self) -> Vec<Task> {
        self.client.list_tasks(ListTasksRequest { goal_id: self.id.clone(), ..Default::default() }).await.unwrap().tasks
    }

    async fn answer(&self, task: u32, outcome: Outcome) {
        let request = AnswerQuestionRequest {
            goal_id: self.id.clone(),
            task,
            text: "so".into(),
            outcome: outcome.into(),
            ..Default::default()
        };
        self.client.answer_question(request).await.unwrap();
    }
}

#[tokio::test]
async fn cycles_unknown_tasks_and_stale_revisions_are_refused_whole() {
    let world = World::new();
    let goal = Driven::start(&world, "true", Budget::default()).await;
    let part_of = |parent: &str, task| PlannedTask { parent: parent.into(), ..task };
    for (tasks, why) in [
        (vec![work("a", &["b"], &[]), work("b", &["a"], &[]), work("c", &[], &[])], "cycle, among: a, b"),
        (vec![work("a", &["a"], &[])], "cycle"),
        (vec![typed(TaskType::SubGoal, work("g", &[], &[])), part_of("g", work("a", &["g"], &[]))], "cycle"),
        (vec![work("a", &["t9"], &[])], "no Task"),
        (vec![work("a", &[], &[]), work("a", &[], &[])], "id of its own"),
        (vec![work("a", &[], &["../elsewhere"])], "within the workspace"),
    ] {
        let refused = goal.plan(tasks).await.unwrap_err();
        assert!(refused.reason == "invalid-plan" && refused.message.contains(why), "{refused:?}");
    }
    let seen = goal.goal().await;
    goal.client
        .guide_goal(GuideGoalRequest { goal_id: goal.id.clone(), text: "mind the tests".into(), ..Default::default() })
        .await
        .unwrap();
    let stale = RevisePlanRequest {
        goal_id: goal.id.clone(),
        expected_revision: seen.revision,
        finishes: true,
        ..Default::default()
    };
    assert_eq!(goal.client.revise_plan(stale).await.unwrap_err().reason, "stale-revision");
    assert_eq!((seen.tasks, seen.wants_plan), (0, true));
}

#[tokio::test]
async fn tasks_run_together_only_where_their_files_are_apart() {
    let world = World::new();
    let goal = Driven::start(&world, "true", Budget::default()).await;
    let tasks = [("a", "src/a.rs"), ("b", "./SRC/"), ("c", "docs/*.md"), ("d", "docs/x/y")]
        .map(|(key, path)| work(key, &[], &[path]));
    goal.plan([&tasks[..], &[work("alone", &[], &[])]].concat()).await.unwrap();
    for together in [vec![1, 3], vec![2, 4], vec![5]] {
        let mut held = vec![];
        while let Some(binding) = goal.lease().await {
            held.push(binding);
        }
        assert_eq!(held.iter().map(|binding| binding.task).collect::<Vec<_>>(), together);
        for binding in held {
            goal.finish(&binding, Outcome::Met).await.unwrap();
        }
    }
}

#[tokio::test]
async fn the_criteria_complete_a_goal_and_the_planner_does_not() {
    let world = World::new();
    let goal = Driven::start(&world, "true", Budget::default()).await;
    goal.plan(vec![]).await.unwrap();
    goal.next(1, Outcome::NotMet).await;
    assert!(goal.goal().await.wants_plan);
    goal.plan(vec![work("mend", &[], &[])]).await.unwrap();
    goal.next(2, Outcome::Met).await;
    assert_eq!(goal.state().await.0, GoalStatus::Running);
    goal.next(3, Outcome::Met).await;
    assert_eq!(goal.state().await.0, GoalStatus::Completed);
    assert_eq!(goal.plan(vec![]).await.unwrap_err().reason, "goal-over");
}

#[tokio::test]
async fn a_question_holds_up_only_what_depends_on_it() {
    let world = World::new();
    let goal = Driven::start(&world, "", Budget::default()).await;
    let group = typed(TaskType::SubGoal, work("store", &["which"], &[]));
    let inside = PlannedTask { parent: "store".into(), ..work("schema", &[], &[]) };
    goal.plan(vec![typed(TaskType::Question, work("which", &[], &[])), group, inside, work("docs", &[], &[])])
        .await
        .unwrap();
    goal.next(4, Outcome::Met).await;
    assert_eq!((goal.lease().await, goal.state().await), (None, (GoalStatus::Blocked, Hold::Question)));

    goal.answer(1, Outcome::Unspecified).await;
    goal.next(2, Outcome::Met).await;
    assert_eq!(goal.tasks().await[2].status(), TaskStatus::Done);
    // The criterion has no command, so the owner decides it.
    assert_eq!(goal.goal().await.asking, [5]);
    goal.answer(5, Outcome::Met).await;
    assert_eq!(goal.state().await.0, GoalStatus::Completed);
}

#[tokio::test]
async fn failing_on_and_on_blocks_the_goal_until_its_owner_speaks() {
    let world = World::new();
    let goal = Driven::start(&world, "true", Budget::default()).await;
    let mut last = Receipt::default();
    for number in [1, 3, 5] {
        goal.plan(vec![work("hard", &[], &[]), work("after", &["hard"], &[])]).await.unwrap();
        goal.next(number, Outcome::NotMet).await;
        last = goal.next(number, Outcome::NotMet).await;
    }
    assert_eq!((goal.state().await, last.decision()), ((GoalStatus::Blocked, Hold::NoProgress), Decision::Ticket));
    assert_eq!(goal.tasks().await[1].status(), TaskStatus::Dropped);
    goal.client
        .guide_goal(GuideGoalRequest { goal_id: goal.id.clone(), text: "try less".into(), ..Default::default() })
        .await
        .unwrap();
    assert_eq!(goal.state().await.0, GoalStatus::Running);
}

#[tokio::test]
async fn a_redirect_keeps_what_is_settled_and_fences_what_runs() {
    let world = World::new();
    let goal = Driven::start(&world, "true", Budget::default()).await;
    goal.plan(vec![work("a", &[], &[]), work("b", &["a"], &[]), work("c", &["b"], &[])]).await.unwrap();
    goal.next(1, Outcome::Met).await;
    let running = goal.lease().await.unwrap();
    let charter = Some(Charter { objective: "something else".into(), criteria: vec![] });
    goal.client
        .redirect_goal(RedirectGoalRequest { goal_id: goal.id.clone(), charter, ..Default::default() })
        .await
        .unwrap();

    assert_eq!(goal.finish(&running, Outcome::Met).await.unwrap_err().reason, "lease-expired");
    assert_eq!(
        goal.tasks().await.iter().map(Task::status).collect::<Vec<_>>(),
        [TaskStatus::Done, TaskStatus::Dropped, TaskStatus::Dropped]
    );
    assert!(goal.plan(vec![]).await.unwrap_err().message.contains("no criteria"));
}

#[tokio::test]
async fn a_spent_budget_pauses_and_only_a_larger_one_resumes() {
    let world = World::new();
    let goal = Driven::start(&world, "true", Budget { tokens: 100, ..Default::default() }).await;
    goal.plan(vec![work("a", &[], &[]), work("b", &["a"], &[])]).await.unwrap();
    let binding = goal.lease().await.unwrap();
    let items = vec![Item {
        id: "call".into(),
        usage: Some(Usage { input_tokens: 100, ..Default::default() }),
        ..Default::default()
    }];
    let transcripts = vec![Transcript { run_id: binding.run_id.clone(), items, ..Default::default() }];
    goal.client.record_transcripts(RecordTranscriptsRequest { transcripts }).await.unwrap();
    goal.finish(&binding, Outcome::Met).await.unwrap();
    assert_eq!((goal.lease().await, goal.state().await), (None, (GoalStatus::Paused, Hold::Budget)));

    let resume =
        |budget| goal.client.resume_goal(ResumeGoalRequest { goal_id: goal.id.clone(), budget, ..Default::default() });
    assert_eq!(resume(None).await.unwrap_err().reason, "budget-spent");
    resume(Some(Budget { tokens: 200, ..Default::default() })).await.unwrap();
    goal.next(2, Outcome::Met).await;
}

#[tokio::test]
async fn any_graph_runs_in_order_or_is_refused_for_its_cycle() {
    let world = World::new();
    let mut runner = TestRunner::new(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() });
    let mut completed = 0;
    for _ in 0..30 {
        let edges = prop::collection::vec((0..7_usize, 0..7_usize), 0..8).new_tree(&mut runner).unwrap().current();
        let needs = |task| edges.iter().filter(move |edge| edge.0 == task).map(|edge| edge.1);
        let planned = (0..7).map(|task| PlannedTask {
            depends_on: needs(task).map(|needed| format!("k{needed}")).collect(),
            ..work(&format!("k{task}"), &[], &[])
        });
        let mut possible = vec![];
        while let Some(task) =
            (0..7).find(|task| !possible.contains(task) && needs(*task).all(|needed| possible.contains(&needed)))
        {
            possible.push(task);
        }
        let goal = Driven::start(&world, "true", Budget::default()).await;
        assert_eq!(goal.plan(planned.collect()).await.is_ok(), possible.len() == 7, "{edges:?}");
        let (tasks, mut done) = (goal.tasks().await, vec![]);
        while let Some(binding) = goal.lease().await {
            if let Some(task) = tasks.get(binding.task as usize - 1).map(|task| task.text().title[1..].parse().unwrap())
            {
                assert!(needs(task).all(|needed| done.contains(&needed)), "{edges:?}");
                done.push(task);
            }
            goal.finish(&binding, Outcome::Met).await.unwrap();
        }
        completed += u32::from(goal.state().await.0 == GoalStatus::Completed && done.len() == 7);
        assert_eq!(goal.goal().await.open(), 0);
    }
    assert!(completed > 5);
    assert_eq!(world.json(&["audit", "replay"])["ok"], true);
}
