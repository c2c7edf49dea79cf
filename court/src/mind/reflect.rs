//! What is worth remembering from a request: what checks decided, and what the user said. No model is asked.

use std::{collections::BTreeSet, sync::LazyLock};

use regex::Regex;
use tianwen_proto::{
    Client, Result,
    memory::of_role,
    text::excerpt,
    v1::{
        ForgetRequest, ListWorkflowsRequest, Memory, MemoryType, Outcome, Page, RememberRequest, Tier, Workflow,
        WorkflowStatus, WorkflowStep,
    },
};
use tianwen_transcript::failure::corrects;

use super::{
    memory::{entries, entry},
    record::{Deed, History, deeds, success},
    treasure,
};
use crate::{Layer, Regime};

const SKILL: u32 = 6;
const LESSON: u32 = 8;
const FEEDBACK: &str = "feedback";
/// Under this percentage of successes, a failure brings up `auto-optimize`.
const WEAK: usize = 80;
/// A longer one is a pasted text.
const SENTENCE_CHARS: usize = 400;

/// Wording that states something for good, as an order for one task does not.
static CUES: LazyLock<[(MemoryType, u32, Regex); 3]> = LazyLock::new(|| {
    let cues = [
        (
            MemoryType::Decision,
            9,
            r"\b(?:we|i)(?:'ve| have)? (?:decided|chose|chosen|settled on|agreed)\b|\b(?:let's|we'll|we will|we're|we are) go(?:ing)? with\b|^(?:final )?decision:|(?:(?:^|[^帮替给让为])(?:我们?|朕)|已经?)(?:已经?|最终)?(?:决定|敲定|选定)|^(?:决定|就用|就定)",
        ),
        (
            MemoryType::Preference,
            7,
            r"\b(?:i|we) (?:\w+ly |always |much |don't |do not )?(?:prefer|like|love|hate|dislike)\b|\bi'd rather\b|\bmy preference\b|\bfrom now on\b|\bin (?:the )?future\b|^(?:please |and |also,? )?(?:always|never|remember)\b|\b(?:i|we) (?:always|never) use\b|(?:我们?|朕)(?:更|比较|一直|一向|不|很)?(?:喜欢|偏好|习惯|讨厌|倾向)|^请?(?:以后|今后|从现在起|记住|永远|始终|一律)",
        ),
        (
            MemoryType::Context,
            5,
            r"\b(?:this|our|my) (?:project|repo|repository|codebase|app|service|team|stack) (?:uses|is|runs|has|targets|deploys|depends)\b|\bwe(?:'re| are)? (?:use|using|deploy|run on)\b|(?:这个|本|我们的|我的)(?:项目|仓库|代码库|服务|团队)(?:使用|用的?|采用|基于|是|部署|运行)|我们(?:用的是|在用|使用)",
        ),
    ];
    cues.map(|(kind, weight, cue)| (kind, weight, Regex::new(cue).expect("a valid pattern")))
});

/// Code, quotations and questions state nothing of the user's own.
fn stated(words: &str) -> Vec<Memory> {
    static SENTENCE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\S.*?(?:[.!?](?:\s|$)|[。！？；]|$)").expect("a valid pattern"));
    static QUOTED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""[^"]*"|“[^”]*”|「[^」]*」|`[^`]*`"#).expect("a valid pattern"));
    let prose = words.split("```").step_by(2).flat_map(str::lines).filter(|line| !line.trim_start().starts_with('>'));
    let mut found = vec![];
    for line in prose {
        let blanked = QUOTED.replace_all(line, |quoted: &regex::Captures| "_".repeat(quoted[0].len()));
        for sentence in SENTENCE.find_iter(&blanked) {
            let (own, text) =
                (sentence.as_str().trim().to_lowercase().replace('’', "'"), line[sentence.range()].trim());
            if !own.ends_with(['?', '？', '吗']) && text.chars().count() <= SENTENCE_CHARS {
                let cued = CUES.iter().find(|(.., cue)| cue.is_match(own.trim_start_matches(['-', '*', ' '])));
                found.extend(cued.map(|(kind, weight, _)| entry(*kind, "", *weight, text)));
            }
        }
    }
    found.truncate(20);
    found
}

fn run_of(step: &WorkflowStep) -> Option<String> {
    Some(step.run.as_ref()?.binding.as_ref()?.run_id.clone())
}

/// It opens with what a later request will have in common with it, and goes on to what came of it.
async fn note(client: &Client, deed: Deed<'_>) -> Result<Memory> {
    let (task, check) =
        (deed.step.text.clone().unwrap_or_default(), deed.checked_by.text.clone().unwrap_or_default().check);
    let (request, title) = (excerpt(&deed.workflow.request, 400), excerpt(&task.title, 200));
    let title = if deed.workflow.request.contains(title.trim_end_matches('…')) {
        String::new()
    } else {
        format!(" ({title})")
    };
    let mut memory = if deed.is_met {
        entry(MemoryType::Skill, deed.role(), SKILL, &format!("{request}{title}\n\n✓ {check}\n\n{}", deed.step.output))
    } else {
        let result =
            client.get_run_detail(&run_of(deed.checked_by).unwrap_or_default()).await?.result.unwrap_or_default();
        let text = format!("{request}{title}\n\n✗ {check} ({})\n\n{}", result.problem, result.detail);
        entry(MemoryType::Lesson, deed.role(), LESSON, &text)
    };
    memory.tags.extend(deed.step.label.iter().map(|label| label.domain.clone()).filter(|domain| !domain.is_empty()));
    Ok(Memory { run_id: deed.run_id().to_owned(), ..memory })
}

/// A request that corrects the one before it is a lesson for those who did that work.
async fn corrections(client: &Client, workflow: &Workflow, regime: &Regime) -> Result<Vec<Memory>> {
    let conversation = workflow.label.clone().unwrap_or_default().conversation;
    if conversation.is_empty() || !corrects(&workflow.request) {
        return Ok(vec![]);
    }
    let (scope, page) = (workflow.scope.clone(), Some(Page { size: 20, ..Page::default() }));
    let turns = client.list_workflows(ListWorkflowsRequest { scope, conversation, page, ..Default::default() }).await?;
    let Some(earlier) = turns.workflows.iter().find(|turn| turn.started_us < workflow.started_us) else {
        return Ok(vec![]);
    };
    let took_part = earlier.steps.iter().filter_map(|step| regime.role(&step.label.as_ref()?.role).ok());
    let (executors, others): (Vec<_>, Vec<_>) = took_part.partition(|role| role.layer == Layer::Execution);
    let roles: BTreeSet<_> =
        if executors.is_empty() { others } else { executors }.iter().map(|role| &role.id).collect();
    let text = format!("{}\n\n{}", workflow.request, excerpt(&earlier.request, 400));
    Ok(roles.into_iter().map(|role| entry(MemoryType::Lesson, role, LESSON, &text)).collect())
}

/// For a workflow that has halted. Doing it again adds no entry. Returns what the user may like to hear.
pub async fn reflect(client: &Client, regime: &Regime, goal_id: &str) -> Result<Vec<String>> {
    let workflow = client.get_workflow(goal_id).await?;
    let (label, scope, deeds) = (workflow.label.clone().unwrap_or_default(), &workflow.scope, deeds(&workflow, regime));
    let Some(first_run) = workflow.steps.iter().find_map(run_of).filter(|_| !label.dry_run) else { return Ok(vec![]) };
    let mut memories = vec![];
    // Other workflows are given logs, issues and topics, which are not the user's own word.
    if [&*label.regime, "collab"].contains(&&*label.name) {
        let said = stated(&workflow.request).into_iter().chain(corrections(client, &workflow, regime).await?);
        memories.extend(said.map(|memory| Memory { run_id: first_run.clone(), ..memory }));
    }
    for deed in &deeds {
        memories.push(note(client, *deed).await?);
    }
    if !memories.is_empty() {
        client.remember(RememberRequest { scope: scope.clone(), memories, ..Default::default() }).await?;
    }

    let mut news = vec![];
    if workflow.status() == WorkflowStatus::Done && workflow.outcome() == Outcome::Met {
        news.extend(
            treasure::luck(client).await?.iter().map(|find| format!("You have found something: {}", find.name)),
        );
    }
    let failed: BTreeSet<_> = deeds.iter().filter(|deed| !deed.is_met).map(Deed::role).collect();
    if !failed.is_empty() {
        let history = History::load(client, scope).await?;
        for role in failed {
            let rate = success(history.of(regime, role).iter().map(|deed| deed.is_met)).filter(|rate| *rate < WEAK);
            news.extend(rate.map(|rate| {
                format!("{role} has met {rate}% of its recent checks; to look for a better prompt: tianwen auto-optimize {role}")
            }));
        }
    }
    Ok(news)
}

/// A complaint about a role's Run is a lesson for it. Without one, the earlier complaints are taken back.
pub async fn heed_feedback(client: &Client, run_id: &str, complaint: Option<&str>) -> Result<()> {
    // A token may be good for giving feedback and no more.
    let Some(run) = client.get_run(run_id).await.ok().and_then(|run| run.binding).filter(|run| !run.role.is_empty())
    else {
        return Ok(());
    };
    let Some(complaint) = complaint else {
        let lessons = entries(client, &run.scope, &of_role(&run.role), Tier::L0).await?.into_iter();
        let taken_back = lessons.filter(|lesson| lesson.run_id == run.run_id && lesson.tags == [FEEDBACK]);
        let uris = taken_back.map(|lesson| lesson.uri).collect();
        return client.forget(ForgetRequest { scope: run.scope, uris, ..Default::default() }).await.map(drop);
    };
    let text = format!("{complaint}\n\n{}", excerpt(&client.get_workflow(&run.goal_id).await?.request, 400));
    let lesson = entry(MemoryType::Lesson, &run.role, LESSON, &text);
    let memories = vec![Memory { run_id: run.run_id, tags: vec![FEEDBACK.to_owned()], ..lesson }];
    client.remember(RememberRequest { scope: run.scope, memories, ..Default::default() }).await.map(drop)
}

#[cfg(test)]
mod tests {
    use tianwen_proto::text::Word;

    use super::*;

    #[test]
    fn only_what_the_user_states_for_good_is_taken() {
        let taken = |words: &str| -> Vec<_> {
            stated(words).iter().map(|memory| format!("{} {}", memory.r#type().word(), memory.text)).collect()
        };
        assert_eq!(
            taken("Add a parser. I prefer `pnpm` to npm! We decided on Postgres 16.2. This repo uses tabs"),
            [
                "preference I prefer `pnpm` to npm!",
                "decision We decided on Postgres 16.2.",
                "context This repo uses tabs"
            ]
        );
        assert_eq!(
            taken("写个登录页。我喜欢简短的注释；我们决定用 Vue。这个项目基于 Vite"),
            ["preference 我喜欢简短的注释；", "decision 我们决定用 Vue。", "context 这个项目基于 Vite"]
        );
        let silent = [
            "Do I prefer tabs?",
            "Translate \"I prefer tea. We decided to go.\" into French.",
            "Fix this:\n```\n// always flush\nAlways flush\n```\n> I prefer Go",
            "I'd like a login page. It should always redirect.",
            "帮我决定要不要辞职。请替我们选定一个框架",
        ];
        assert_eq!(silent.map(|words| taken(words).len()), [0; 5]);
    }
}
