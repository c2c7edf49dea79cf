//! Which rules can be dropped: each is left out in turn, and stays out if the discovery tasks go no worse.

use std::ops::Range;

use tianwen_proto::{
    Problem, Result,
    text::{count, excerpt},
    v1::{Author, Candidate, ProposeCandidateRequest, author},
};

use super::{
    Loop, Owner,
    duel::{CLEAR_LEAD, Entrant, Results},
};

impl<O: Owner> Loop<'_, O> {
    pub(super) async fn prune(&self, results: Results) -> Result<Candidate> {
        let version = &self.summary.pointer.version;
        let files = self.client.get_version(version).await?;
        // A worked example always helps on the task that it quotes.
        let quoted = files.newly_quoted(&files.blank(), &self.setup.suite.specs());
        let tasks: Vec<_> = results.keys().copied().filter(|task| !quoted.contains(task)).collect();
        let mut parent = Entrant { files: files.clone(), results, ..Entrant::default() };
        let (mut text, mut pruned, mut budget) = (files.instructions().to_owned(), None, usize::MAX);
        for rule in rules(files.instructions()).into_iter().rev().filter(|_| !tasks.is_empty()) {
            let without = [&text[..rule.start], &text[rule.end..]].concat();
            let request = ProposeCandidateRequest {
                skill: Some(self.setup.skill.clone()),
                parent_version: version.clone(),
                files: Some(files.with_instructions(&without)),
                author: Some(Author { kind: author::Kind::Pruner.into(), ..Author::default() }),
                ..Default::default()
            };
            let candidate = self.client.get_candidate(&self.client.propose_candidate(request).await?.id).await?;
            let mut draft = Entrant { candidate, ..Entrant::default() };
            let score = self.duel([&mut draft, &mut parent], &tasks, |lead| lead <= -CLEAR_LEAD, &mut budget).await?;
            let shown = excerpt(&text[rule], 70);
            if score.lead() >= 0 && score.tasks > 0 {
                self.note("Dropped", shown);
                (text, pruned) = (without, Some(draft.candidate));
            } else {
                self.note("Needed", format!("{shown} ({} fewer met without it)", count(-score.lead(), "task")));
            }
        }
        pruned.ok_or_else(|| {
            Problem::refused("no-draft", "no rule can be dropped without losing a discovery task")
                .hint("to try a shorter version of your own: --candidate PATH --cheaper")
        })
    }
}

/// Each list item or paragraph, with what is indented or fenced under it and the empty lines after it.
pub(super) fn rules(text: &str) -> Vec<Range<usize>> {
    let (mut rules, mut at, mut is_fenced, mut is_open) = (Vec::<Range<usize>>::new(), 0, false, false);
    for line in text.split_inclusive('\n') {
        let marker = line.split(' ').next().unwrap_or_default();
        let is_item = ["-", "*", "+"].contains(&marker)
            || marker.strip_suffix(['.', ')']).is_some_and(|digits| digits.parse::<u32>().is_ok());
        let is_fence = ["```", "~~~"].iter().any(|fence| line.trim_start().starts_with(fence));
        let belongs = is_fenced || is_fence || line.starts_with(char::is_whitespace) || (is_open && !is_item);
        let is_heading = !is_fenced && line.starts_with('#');
        match rules.last_mut().filter(|rule| rule.end == at) {
            _ if is_heading => {}
            Some(rule) if belongs => rule.end += line.len(),
            _ if !line.trim().is_empty() => rules.push(at..at + line.len()),
            _ => {}
        }
        (at, is_fenced, is_open) = (at + line.len(), is_fenced != is_fence, !line.trim().is_empty());
    }
    rules
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_rule_is_an_item_or_a_paragraph_with_what_hangs_under_it() {
        let text = "# Title\n\nOne\ntwo.\n\n- A\n  - a\n2. B:\n\n```sh\n# x\n\n- y\n```\n## Next\nLast";
        let rules: Vec<_> = super::rules(text).into_iter().map(|rule| &text[rule]).collect();
        assert_eq!(rules, ["One\ntwo.\n\n", "- A\n  - a\n", "2. B:\n\n```sh\n# x\n\n- y\n```\n", "Last"]);
    }
}
