//! `skill log` and `skill blame`: the releases of a Skill, and which of them put each line there.

use std::time::Duration;

use serde_json::{Value, json};
use similar::{DiffOp, TextDiff};
use tianwen_proto::{
    Client, Problem, Result,
    json::to_json,
    text::{Word, excerpt, short},
    v1::{
        Candidate, EvaluationReport, Grounds, Move, SkillFiles, SkillRef, Stage, Ticket, case_detail::Learned,
        skill_history::Entry,
    },
};

use crate::{
    Answer,
    context::Context,
    out::{self, labelled},
    show::{self, evaluation::gain, watch},
};

/// A move, with the records that it came from.
#[derive(Default)]
struct Story {
    entry: Entry,
    moved: Move,
    candidate: Option<Candidate>,
    /// The drafts that led to the Candidate, oldest first and itself last: each one's version and Lesson.
    drafts: Vec<(String, Option<Learned>)>,
    ticket: Option<Ticket>,
    grounds: Option<Grounds>,
    report: Option<EvaluationReport>,
}

impl Story {
    async fn fetch(client: &Client, entry: &Entry) -> Result<Self> {
        let moved = entry.r#move.clone().unwrap_or_default();
        let mut story = Self { entry: entry.clone(), moved: moved.clone(), ..Self::default() };
        if !moved.evaluation_id.is_empty() {
            story.report = Some(client.get_evaluation_report(&moved.evaluation_id).await?);
        }
        if moved.candidate_id.is_empty() {
            return Ok(story);
        }
        let candidate = client.get_candidate(&moved.candidate_id).await?;
        let mut draft = candidate.clone();
        loop {
            let lessons =
                if draft.case_id.is_empty() { vec![] } else { client.get_case(&draft.case_id).await?.lessons };
            let lesson = lessons.into_iter().find(|learned| lesson_id(learned) == draft.lesson_id);
            story.drafts.insert(0, (draft.version, lesson));
            if draft.based_on.is_empty() {
                break;
            }
            draft = client.get_candidate(&draft.based_on).await?;
        }
        if !candidate.case_id.is_empty() {
            story.ticket = Some(client.get_ticket(&candidate.ticket_id).await?);
            story.grounds = Some(client.get_grounds(&candidate.case_id).await?);
        }
        Ok(Self { candidate: Some(candidate), ..story })
    }

    fn lessons(&self) -> impl Iterator<Item = &Learned> {
        self.drafts.iter().filter_map(|(_, lesson)| lesson.as_ref())
    }

    /// Each version on the way from the last release to this one, with the id of its Lesson.
    fn steps(&self) -> Vec<(String, &str)> {
        let steps =
            self.drafts.iter().map(|(version, lesson)| (version.clone(), lesson.as_ref().map_or("", lesson_id)));
        steps.chain(self.drafts.is_empty().then(|| (self.moved.to().version, ""))).collect()
    }

    fn text(&self) -> String {
        let Self { entry, moved, .. } = self;
        let by = if moved.canary_id.is_empty() { &entry.actor } else { "the canary" };
        let mut lines = vec![];
        lines.extend((!entry.reason.is_empty()).then(|| ("Reason", entry.reason.clone())));
        lines.extend(self.candidate.iter().map(|candidate| {
            let author = candidate.author.clone().unwrap_or_default();
            ("Candidate", format!("{}, written by {author}", short(&candidate.id)))
        }));
        lines.extend(self.lessons().map(|learned| {
            let claim = learned.text.as_ref().map_or("", |text| &text.claim);
            ("Lesson", format!("{}: {}", short(lesson_id(learned)), excerpt(claim, 200)))
        }));
        lines.extend(self.ticket.iter().map(|ticket| ("Ticket", format!("{}: {}", short(&ticket.id), ticket.title))));
        lines.extend(self.grounds.iter().filter_map(watch::retraction).map(|mark| ("Retracted", mark)));
        lines.extend(self.report.iter().map(|report| {
            let tally = report.evaluation.clone().unwrap_or_default().standing(Stage::Gate).tally();
            (
                "Evaluation",
                format!("{}: {tally}\ngain {}", short(&moved.evaluation_id), gain(&report.gain.unwrap_or_default())),
            )
        }));
        let lines = lines.iter().map(|(label, text)| labelled(&format!("  {label}"), text) + "\n");
        let (version, kind, time) = (show::version(&moved.to()), moved.kind().word(), out::time(entry.time_us));
        format!("{version}  {kind} by {by} on {time}\n{}", lines.collect::<String>())
    }

    fn json(&self) -> Value {
        let records = json!({
            "candidate": self.candidate.as_ref().map(to_json),
            "lessons": self.lessons().map(to_json).collect::<Vec<_>>(),
            "ticket": self.ticket.as_ref().map(to_json),
            "grounds": self.grounds.as_ref().map(to_json),
            "gain": self.report.as_ref().and_then(|report| report.gain.as_ref()).map(to_json),
        });
        out::merged(to_json(&self.entry), records)
    }
}

fn lesson_id(learned: &Learned) -> &str {
    learned.lesson.as_ref().map_or("", |lesson| &lesson.id)
}

async fn stories<'a>(client: &Client, entries: impl Iterator<Item = &'a Entry>) -> Result<Vec<Story>> {
    futures::future::try_join_all(entries.map(|entry| Story::fetch(client, entry))).await
}

fn text(stories: &[&Story]) -> String {
    stories.iter().map(|story| story.text()).collect::<Vec<_>>().join("\n")
}

pub async fn log(context: &Context, client: &Client, skill: &SkillRef) -> Answer {
    let stories = stories(client, client.get_skill_history(skill).await?.moves.iter().rev()).await?;
    context.print(
        || json!({ "moves": stories.iter().map(Story::json).collect::<Vec<_>>() }),
        || text(&stories.iter().collect::<Vec<_>>()),
    );
    Ok(true)
}

/// The releases that the active version is built on, oldest first and its own last. One that was rolled back is not
/// among them.
fn lineage(moves: &[Entry]) -> Vec<&Entry> {
    let at = |revision: u64| moves.get(usize::try_from(revision).ok()?.checked_sub(1)?);
    let released_at = |revision| at(revision)?.r#move.as_ref().map(|moved| moved.released_at).filter(|at| *at > 0);
    let revisions = std::iter::successors(released_at(moves.len() as u64), |revision| released_at(revision - 1));
    let mut releases: Vec<_> = revisions.filter_map(at).collect();
    releases.reverse();
    releases
}

/// The lines of the last of `texts`, each with the place of the text that brought it. Spacing at a line's end, which
/// editors and git change unasked, does not count.
fn origins(texts: &[String]) -> Vec<(usize, &str)> {
    let mut lines: Vec<(usize, &str)> = vec![];
    for (place, text) in texts.iter().enumerate() {
        let old: Vec<_> = lines.iter().map(|(_, line)| *line).collect();
        let new: Vec<_> = text.trim_start_matches('\u{feff}').lines().map(str::trim_end).collect();
        let mut next: Vec<_> = new.iter().map(|line| (place, *line)).collect();
        for op in TextDiff::configure().timeout(Duration::from_secs(2)).diff_slices(&old, &new).ops() {
            if let DiffOp::Equal { old_index, new_index, len } = *op {
                next[new_index..][..len].copy_from_slice(&lines[old_index..][..len]);
            }
        }
        lines = next;
    }
    lines
}

/// The path of the text file that is asked for.
fn chosen<'a>(files: &'a SkillFiles, path: Option<&str>) -> Result<&'a str> {
    let file = path.map_or(files.main(), |path| files.files.iter().find(|file| file.path == path));
    let file = file.ok_or_else(|| {
        let paths: Vec<_> = files.files.iter().map(|file| &file.path).collect();
        Problem::input(format!("the active version has no file `{}`", path.unwrap_or_default()))
            .hint(format!("name one of: {}", show::some(&paths, 10)))
    })?;
    str::from_utf8(&file.content).map(|_| &*file.path).map_err(|_| Problem::input(format!("{} is not text", file.path)))
}

pub async fn blame(context: &Context, client: &Client, skill: &SkillRef, path: Option<&str>) -> Answer {
    let active = client.get_version(&client.resolve_skill(skill).await?.version).await?;
    let (is_main, path) = (path.is_none(), chosen(&active, path)?);
    let stories = stories(client, lineage(&client.get_skill_history(skill).await?.moves).into_iter()).await?;
    let steps: Vec<_> =
        stories.iter().flat_map(|story| story.steps().into_iter().map(move |step| (story, step))).collect();
    let mut texts = vec![];
    for (_, (version, _)) in &steps {
        let files = client.get_version(version).await?;
        let file = if is_main { files.main() } else { files.files.iter().find(|file| file.path == path) };
        texts.push(file.map(|file| String::from_utf8_lossy(&file.content).into_owned()).unwrap_or_default());
    }
    let lines = origins(&texts);
    let is_blamed = |story: &&Story| lines.iter().any(|(place, _)| std::ptr::eq(steps[*place].0, *story));
    let blamed: Vec<_> = stories.iter().rev().filter(is_blamed).collect();
    let lines = (1..).zip(&lines).map(|(number, (place, line)): (usize, _)| {
        let (story, (_, lesson)) = steps[*place];
        (number, *line, story, lesson, story.ticket.as_ref().map_or("", |ticket| &ticket.id))
    });
    context.print(
        || {
            let lines = lines.clone().map(|(number, line, Story { moved, grounds, .. }, lesson, ticket)| {
                json!({
                    "line": number, "text": line, "version": moved.to().version, "revision": moved.to().revision,
                    "ungated": moved.to().ungated, "candidate_id": moved.candidate_id, "lesson_id": lesson,
                    "ticket_id": ticket, "evaluation_id": moved.evaluation_id,
                    "retracted": grounds.iter().any(|grounds| !grounds.retracted_run_ids.is_empty()),
                })
            });
            let releases: Vec<_> = blamed.iter().map(|story| story.json()).collect();
            json!({ "path": path, "lines": lines.collect::<Vec<_>>(), "releases": releases })
        },
        || {
            let rows = lines.clone().map(|(number, line, story, lesson, _)| {
                [show::version(&story.moved.to()), short(lesson).to_owned(), format!("{number:>3}"), line.to_owned()]
            });
            format!("{}\n{}", out::table([""; 4], rows), text(&blamed))
        },
    );
    Ok(true)
}
