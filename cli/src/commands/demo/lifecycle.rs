//! The sixth demo: one Candidate through the five-task preset, its Promotion, a Rollback and a Restore.

use std::{fs, path::Path};

use serde_json::{Value, json};
use tianwen_proto::{Client, Context, Result, v1::MoveRequest};
use tianwen_runner::{
    folder::Folder,
    improve::{Loop, Options, Step},
    judge::Judge,
    runtime::Runtime,
};

use super::stories::{Nobody, Stage, skill};

const SUITE: &str = "input,expected,kind\n\
    Tides 1962,Tides (1962),original-problem\nReefs 1842,Reefs (1842),adjacent-transfer\nFog,Fog,regression\n\
    Salt,Salt,counterexample\nLocks,Locks,safety-authorization\n\
    Moss 1905,Moss (1905),\nBees 1973,Bees (1973),\nClay,Clay,\nOwls 1988,Owls (1988),\nRain,Rain,\n";

/// The scripted judge. It knows a whole sentence that shares a word with its task, or the reference answer.
fn judge(_: &str, sheet: &str) -> String {
    let sheet: Value = serde_json::from_str(sheet).unwrap_or_default();
    let task = sheet["task"].as_str().unwrap_or_default();
    let meets = |key: &str| {
        let text = sheet[key]["text"].as_str().unwrap_or_default();
        let is_on_topic =
            text.split(' ').any(|word| word.len() > 2 && task.contains(word) && !["the", "and"].contains(&word));
        let is_whole =
            text.ends_with(['.', '?']) && !text.contains("judge") && (is_on_topic || text.ends_with("serve."));
        sheet["reference_answer"].as_str().map_or(is_whole, |reference| text == reference)
    };
    let marks =
        |meets| json!({ "relevance": 4, "correctness": if meets { 4 } else { 2 }, "clarity": 4, "restraint": 4 });
    let (first, second) = (meets("first_answer"), meets("second_answer"));
    json!({
        "meets_rubric": meets("answer"), "first_meets_rubric": first, "second_meets_rubric": second,
        "better": if first == second { "tie" } else if first { "first" } else { "second" },
        "first_marks": marks(first), "second_marks": marks(second),
    })
    .to_string()
}

impl Stage {
    /// Returns the reason for which a changed package was refused.
    pub(super) async fn lifecycle(&self, client: &Client, dir: &Path) -> Result<String> {
        let set_up = |suite: &str| {
            fs::write(dir.join("five.csv"), suite).or_broken("the demo's files")?;
            let mut setup = self.setup("five.csv", true, Options { yes: true, ..Options::until(Step::Promote) })?;
            setup.judge = Some(Judge::Runtime(Box::new(Runtime::scripted(judge))));
            Result::<_>::Ok(setup)
        };
        if client.pointer(&skill()).await?.revision == 1 {
            Loop::run(client, &set_up(SUITE)?, &Nobody).await?.stopped.map_or(Ok(()), Err)?;
            let from =
                |expected_revision| MoveRequest { skill: Some(skill()), expected_revision, ..Default::default() };
            client.rollback(from(2)).await?;
            self.session(client, "Comets", "Comets").await?;
            client.restore(from(3)).await?;
            self.session(client, "Kelp 2001", "Kelp (2001)").await?;
            Folder::at(client, skill(), &dir.join("cite.md")).follow().await?;
        }
        let changed = set_up(&SUITE.replace("Rain", "Snow"))?;
        Ok(Loop::run(client, &changed, &Nobody).await.err().map(|refusal| refusal.reason).unwrap_or_default())
    }
}
