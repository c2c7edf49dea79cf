//! Secrets that show by their shape: providers' keys, private keys, and passwords in URLs.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, Input, MatchKind};
use regex::RegexSet;

use super::{Hit, named::is_reference};
use crate::re;

pub(super) const PRIVATE_KEY: &str = "private key";

/// Kind, literal prefixes, and the least that must follow. The rest of the word is masked with it.
const KEYS: &[(&str, &str, &str)] = &[
    ("Anthropic key", "sk-ant-", r"[\w-]{12}"),
    (
        "API key",
        "sk-",
        r"(?:proj|svcacct|admin|or|lf|live|test)-[\w-]{12}|[A-Za-z0-9]{16}|[\w-]{0,24}[A-Z0-9][\w-]{12}|[\w-]{19,64}[A-Z0-9]",
    ),
    ("Stripe key", "sk_live_|sk_test_|rk_live_|rk_test_|whsec_", "[A-Za-z0-9]{16}"),
    ("GitHub token", "ghp_|gho_|ghu_|ghs_|ghr_|github_pat_", r"\w{20}"),
    ("GitLab token", "glpat-", r"[\w-]{20}"),
    ("AWS key", "AKIA|ASIA", r"[A-Z0-9]{16}\b"),
    ("Google key", "AIza|ya29.|GOCSPX-", r"[\w-]{24}"),
    ("Slack token", "xoxa-|xoxb-|xoxe-|xoxp-|xoxr-|xoxs-|xapp-", r"[0-9][\w-]{9}"),
    ("Slack webhook", "hooks.slack.com/services/", r"\w{1,16}/\w{1,16}/\w{16}"),
    ("SendGrid key", "SG.", r"[\w-]{16,32}\.[\w-]{16}"),
    ("PyPI token", "pypi-AgE", r"[\w-]{30}"),
    ("API key", "hf_|npm_|gsk_|xai-|pplx-|r8_|dop_v1_|shpat_|lsv2_pt_|tvly-", "[A-Za-z0-9]{30}"),
    ("API key", "nvapi-|hvs.", r"[\w-]{40}"),
    ("JSON web token", "eyJ", r"[\w-]{8,400}\.eyJ[\w-]{4}"),
];

static WHOLE_KEYS: LazyLock<RegexSet> = LazyLock::new(|| {
    let patterns = KEYS.iter().map(|(_, prefix, rest)| format!("(?-u)^(?:{})(?:{rest})", prefix.replace('.', r"\.")));
    RegexSet::new(patterns).expect("the key patterns are valid")
});

/// Passes over clean text many bytes at a time.
static STARTS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let starts = KEYS.iter().flat_map(|key| key.1.split('|')).chain(["-----BEGIN ", "://", r":\/\/"]);
    AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(starts).expect("the prefixes are few")
});

pub(super) fn find(text: &str, hits: &mut Vec<Hit>) {
    let mut from = 0;
    while let Some(found) = STARTS.find(Input::new(text).range(from..)) {
        let hit = match text.as_bytes()[found.start()] {
            b'-' => private_key(text, found.start()),
            b':' => url_password(text, found.end()),
            _ => key(text, found.start()),
        };
        from = hit.as_ref().map_or(found.end(), |hit| hit.range.end);
        hits.extend(hit);
    }
}

fn key(text: &str, start: usize) -> Option<Hit> {
    // An escape such as `\n` or `%3D` ends in a letter, but is no part of a word.
    let in_a_word = match text.as_bytes()[..start] {
        [.., b'\\', _] | [.., b'%', _, _] | [.., b'\\', b'u', _, _, _, _] => false,
        [.., last] => last.is_ascii_alphanumeric(),
        [] => false,
    };
    if in_a_word {
        return None;
    }
    let kind = KEYS[WHOLE_KEYS.matches(&text[start..]).iter().next()?].0;
    let word = re!(r"(?-u)^(?:hooks[\w./]+|(?:eyJ|SG|ya29|hvs)[\w.-]*[\w-]|[\w-]+)").find(&text[start..])?;
    Some(Hit { range: start..start + word.end(), kind, shaped: true })
}

/// Follows the lines of base64, so that a key is found when cut short, escaped, or shown with line numbers.
fn private_key(text: &str, start: usize) -> Option<Hit> {
    let header = re!(r"^-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----").find(&text[start..])?;
    let first = re!(r"^(?s:.{0,160}?)[A-Za-z0-9+/]{20,}=*").find(&text[start + header.end()..])?;
    let mut end = start + header.end() + first.end();
    while let Some(line) = re!(r"^(?s:.{1,24}?)[A-Za-z0-9+/]{20,}=*").find(&text[end..]) {
        end += line.end();
    }
    end += re!(r"^(?s:.{0,80}?)-----END [A-Z0-9 ]{1,40}-----").find(&text[end..]).map_or(0, |footer| footer.end());
    Some(Hit { range: start..end, kind: PRIVATE_KEY, shaped: true })
}

fn url_password(text: &str, start: usize) -> Option<Hit> {
    let password =
        re!(r#"^(?:[^\s/:"'\\\[]*:([^\s/"'\\]+)|([A-Za-z0-9]{32,}))@[A-Za-z0-9\[]"#).captures(&text[start..])?;
    // A token may stand alone in the user's place.
    let password = password.get(1).or(password.get(2))?;
    let range = start + password.start()..start + password.end();
    (!is_reference(password.as_str())).then_some(Hit { range, kind: "password in a URL", shaped: true })
}
