//! Finds the part of an error that says what went wrong, among banners, progress, warnings and stack frames.

use std::borrow::Cow;

use serde_json::Value;

use crate::re;

const LINE_BYTES: usize = 400;

/// The lines that a tool itself wrote, without the runtime's frame around them.
pub(super) fn lines(text: &str) -> impl Iterator<Item = &str> {
    let frame = re!(
        r"(?ix-u) ^(?: (?:error:\ )?\[?(?:exit\ code:?|(?:process|command)\ (?:exited|failed)\ with\ (?:exit\ )?code)\ -?\d+\]?$
        | (?:chunk\ id|wall\ time|original\ token\ count|total\ output\ lines): | output:$ | \[std(?:err|out)\]$
        | \(no\ output\)$ | <returncode> | </?\w+>$ )"
    );
    let untagged = text.lines().map(|line| {
        let line = line.trim_start_matches("<tool_use_error>").trim_end_matches("</tool_use_error>").trim_end();
        &line[..line.floor_char_boundary(LINE_BYTES)]
    });
    untagged.filter(|line| line.contains(char::is_alphanumeric) && !frame.is_match(line))
}

pub(super) fn part(error: &str) -> String {
    let text =
        serde_json::from_str(error).ok().and_then(|json| message_in(&json)).map_or(Cow::Borrowed(error), Cow::Owned);
    let text = re!(r"\x1b\[[0-9;?]*[A-Za-z]").replace_all(&text, "").replace("\\n", "\n");
    let noise = re!(
        r"(?i)^[\s\[]*(?:npm )?(?:warn|warning|hint|note|notice|info|debug)(?-u:\b)|warning: |^\s+at |^> \S+@|^\w+ing .*\.\.\.$|^(?:found )?\d+ errors?(?:\.?$|,)"
    );
    let lines: Vec<_> = lines(&text).filter(|line| !noise.is_match(line)).collect();
    let Some(at) = position(&lines) else {
        let exit = re!(r"(?i)(?:exit code:?|with code|<returncode>) ?(-?\d+)").captures(&text);
        return exit.map_or_else(
            || self::lines(&text).next().unwrap_or_default().to_owned(),
            |exit| format!("exit code {}", &exit[1]),
        );
    };
    // A line may only announce the next.
    let announces = re!(r"(?:^| )[^\s/]*:$").is_match(lines[at]) || lines[at].contains(" panicked at ");
    let line =
        lines[at..].iter().take(1 + usize::from(announces)).map(|line| line.trim()).collect::<Vec<_>>().join(" ");
    let label = re!(
        r"^(?:[^\w\[<('\x22`/.~]+|(?i:error|fatal)(?:: | - )|\[(?i:error)\]|E {2,}|\S+[:(]\d+[:,]\d+\)?:? (?:- )?|\S+:(?: line )?\d+: )+"
    );
    first_sentence(label.replace(&line, "").trim_end_matches(['=', ' ', '.', ':'])).to_owned()
}

/// The message of an error that is given as JSON.
fn message_in(json: &Value) -> Option<String> {
    match json {
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        Value::Array(parts) => parts.iter().find_map(message_in),
        _ => ["error", "errors", "message", "detail", "stderr", "output", "content", "text"]
            .iter()
            .find_map(|key| message_in(json.get(key)?)),
    }
}

fn position(lines: &[&str]) -> Option<usize> {
    let diagnosis = re!(r"(?x) (?i:(?:^|[\s\[(])(?:error|fatal|panic)(?:\[[\w-]+\]|\ [A-Z]+\d+)?(?::|\]))\s*\S
        | [a-z](?:Error|Exception)(?:\ \[\w+\])?:\s*\S  | \ panicked\ at\ | ^\*\*\ \( | (?:错误|异常)[:：]");
    let trouble = re!(
        r"(?ix) (?-u:\b)(?: not\ found | no\ such | cannot | can't | could\ not | couldn't | unable\ to | denied | refused | invalid
        | failed | fail | failure | error | timed\ out | missing | undefined | unexpected | does\ not | exceeds | but )(?-u:\s|[:.,!]|$) | 失败 | 无法 | 不存在"
    );
    let first = lines.first()?;
    // A stack trace ends with its cause.
    if let Some(trace) = lines.iter().rposition(|line| line.starts_with("Traceback (most recent"))
        && let Some(cause) = lines[trace + 1..].iter().position(|line| !line.starts_with(' '))
    {
        return Some(trace + 1 + cause);
    }
    // A message that opens with a whole complaint goes on with particulars, which may quote anything.
    let whole = first.ends_with('.') || first.contains("timed out");
    if whole && trouble.is_match(first) && first.split(' ').count() >= 4 {
        return Some(0);
    }
    // A test runner marks its own finding among the source that it quotes.
    let found = lines.iter().position(|line| line.starts_with("E  "));
    let found = found.or_else(|| lines.iter().position(|line| diagnosis.is_match(line)));
    let found = found.or_else(|| lines.iter().position(|line| trouble.is_match(line)));
    // A linter puts the place under its finding.
    let place = re!(r"^\W+[\w./-]+:\d+");
    let found = found.or_else(|| lines.windows(2).position(|pair| place.is_match(pair[1])));
    // A report that opens with a banner closes with its summary.
    found.or(Some(if first.starts_with("===") { lines.len() - 1 } else { 0 }))
}

/// What follows a full sentence is advice or particulars.
fn first_sentence(line: &str) -> &str {
    let mut ends = re!(r"[.!]\s+[A-Z]|。").find_iter(line).map(|end| &line[..end.start()]);
    ends.find(|sentence| sentence.split(' ').count() >= 4 || !sentence.is_ascii()).unwrap_or(line)
}
