//! The findings for a terminal, as Markdown and as JUnit XML. Names and ids are the user's text, and stay text in each.

use tianwen_proto::text::squeeze;

use super::finding::{Finding, Question, Standing};
use crate::{
    out::{labelled, plain},
    show::some,
};

const IDS_SHOWN: usize = 50;

/// The lists of tasks that are not empty, each id as `quote` writes it.
fn tasks(finding: &Finding, quote: fn(&str) -> String) -> impl Iterator<Item = (&str, String)> {
    let lists = [("Broken", &finding.broken), ("Fixed", &finding.fixed)].into_iter().filter(|(_, ids)| !ids.is_empty());
    lists.map(move |(label, ids)| (label, some(&ids.iter().map(|id| quote(id)).collect::<Vec<_>>(), IDS_SHOWN)))
}

pub fn text(commit: &str, findings: &[Finding]) -> String {
    let section = |finding: &Finding| {
        let mut lines = vec![format!("{} against {commit}: {}", finding.skill, finding.standing.word())];
        let asked =
            |one: &Question| labelled("  Asked", &format!("{}? {}: {}", one.name, one.standing.word(), one.answer));
        lines.extend(finding.questions.iter().filter(|one| one.standing != Standing::Unchanged).map(asked));
        lines.extend(tasks(finding, squeeze).map(|(label, ids)| labelled(&format!("  {label}"), &ids)));
        lines.extend(finding.notes.iter().map(|note| labelled("  Note", note)));
        lines.join("\n")
    };
    findings.iter().map(section).collect::<Vec<_>>().join("\n\n")
}

pub fn markdown(commit: &str, findings: &[Finding]) -> String {
    let mut page = format!("## Skills against `{commit}`\n");
    for finding in findings {
        page += &format!("\n### {}: {}\n\n", code(&finding.skill), finding.standing.word());
        for Question { name, standing, answer } in &finding.questions {
            let answer = if *standing == Standing::Error { code(answer) } else { answer.clone() };
            page += &format!("- {name}: **{}**, {answer}\n", standing.word());
        }
        page.extend(tasks(finding, code).map(|(label, ids)| format!("- {label}: {ids}\n")));
        page.extend(finding.notes.iter().map(|note| format!("\n> {note}\n")));
    }
    page
}

/// A code span, in which nothing is a link, a mention or HTML.
fn code(text: &str) -> String {
    let text = plain(&squeeze(text));
    let fence = "`".repeat(text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0) + 1);
    let pad = if fence.len() > 1 { " " } else { "" };
    format!("{fence}{pad}{text}{pad}{fence}")
}

/// One suite for each Skill and one case for each question. An inconclusive one is skipped, and no failure.
pub fn junit(findings: &[Finding]) -> String {
    let element = |question: &Question| match question.standing {
        Standing::Unchanged | Standing::Pass => "",
        Standing::Inconclusive => "skipped",
        Standing::NotBetter | Standing::Worse | Standing::Unsafe => "failure",
        Standing::Error => "error",
    };
    let mut page = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"tianwen check\">\n".to_owned();
    for finding in findings {
        let (skill, tests) = (xml(&finding.skill), finding.questions.len());
        let [failures, errors, skipped] = ["failure", "error", "skipped"]
            .map(|kind| finding.questions.iter().filter(|question| element(question) == kind).count());
        page += &format!(
            "  <testsuite name=\"{skill}\" tests=\"{tests}\" failures=\"{failures}\" errors=\"{errors}\" skipped=\"{skipped}\">\n"
        );
        for question in &finding.questions {
            let message = xml(&format!("{}: {}", question.standing.word(), question.answer));
            let inside = match element(question) {
                "" => format!("<system-out>{message}</system-out>"),
                element => format!("<{element} message=\"{message}\"/>"),
            };
            page += &format!("    <testcase classname=\"{skill}\" name=\"{}\">{inside}</testcase>\n", question.name);
        }
        let lines = tasks(finding, squeeze).map(|(label, ids)| format!("{label}: {ids}")).chain(finding.notes.clone());
        page +=
            &format!("    <system-out>{}</system-out>\n  </testsuite>\n", xml(&lines.collect::<Vec<_>>().join("\n")));
    }
    page + "</testsuites>\n"
}

fn xml(text: &str) -> String {
    let allowed = plain(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    allowed.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
