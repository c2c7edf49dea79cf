//! The triage example has room to improve, and worked examples are enough to do it.

use std::path::Path;

use futures::{StreamExt, stream};
use tianwen_proto::v1::{Outcome, SkillFiles, Split};
use tianwen_runner::{
    project::Project,
    runtime::Runtime,
    skill,
    suite::{Suite, Task},
};

async fn met(runtime: &Runtime, skill: &SkillFiles, tasks: &[Task]) -> Vec<bool> {
    let attempts = stream::iter(tasks).map(|task| runtime.attempt("run-1", "triage", skill, task)).buffered(4);
    attempts.map(|attempt| attempt.result.outcome() == Outcome::Met).collect().await
}

#[tokio::test]
async fn the_agent_learns_from_worked_examples() {
    let project = Project::find(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/triage")).unwrap().unwrap();
    let config = project.skill("triage").unwrap();
    let runtime = Runtime::new(&project, "default", project.runtime("default").unwrap(), &Default::default()).unwrap();
    let tasks = Suite::load(&project, config).unwrap().tasks;
    let (discovery, unseen): (Vec<_>, Vec<_>) =
        tasks.into_iter().partition(|task| task.spec.split() == Split::Discovery);
    let parent = skill::read(&config.path).unwrap().files;
    assert!(!met(&runtime, &parent.with_instructions("Route it."), &discovery).await.contains(&true));

    let failures = discovery.iter().zip(met(&runtime, &parent, &discovery).await).filter(|(_, met)| !met).take(20);
    let examples: String =
        failures.map(|(task, _)| format!("\nInput: {}\nAnswer: {}\n", task.spec.input, task.spec.expected)).collect();
    let candidate = parent.with_instructions(&format!("{}\n## Worked examples\n{examples}", parent.instructions()));
    let (before, after) = (met(&runtime, &parent, &unseen).await, met(&runtime, &candidate, &unseen).await);
    let percent = |met: &[bool]| 100 * met.iter().filter(|met| **met).count() / met.len();
    assert!((30..=45).contains(&percent(&before)) && percent(&after) >= 75, "{} {}", percent(&before), percent(&after));
    assert!(before.iter().zip(&after).filter(|(before, after)| before > after).count() <= 1);
}
