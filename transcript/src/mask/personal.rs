//! Personal data, for the scopes that ask to have it masked. It goes by shape, so it finds no names.

use std::{borrow::Cow, net::Ipv4Addr, ops::Range};

use regex::Regex;
use tianwen_proto::{
    Problem, Result,
    text::excerpt,
    v1::{Transcript, item::Content},
};

use super::MASK;
use crate::re;

const PATTERNS: usize = 100;

/// Whether a number of the right shape is what it seems.
type IsReal = fn(&str) -> bool;

pub struct Personal {
    built_in: bool,
    patterns: Vec<Regex>,
}

impl Personal {
    pub fn new(built_in: bool, patterns: &[String]) -> Result<Self> {
        if patterns.len() > PATTERNS {
            return Err(Problem::input(format!("a scope may have {PATTERNS} patterns")));
        }
        let compile = |pattern: &String| {
            let unfit = |why: &str| Problem::input(format!("the pattern `{}` {why}", excerpt(pattern, 60)));
            match Regex::new(pattern) {
                Ok(regex) if regex.is_match("") => Err(unfit("matches the empty text")),
                Ok(regex) => Ok(regex),
                Err(error) => Err(unfit(&format!("is no regular expression: {error}"))),
            }
        };
        Ok(Self { built_in, patterns: patterns.iter().map(compile).collect::<Result<_>>()? })
    }

    /// Says whether it changed anything.
    pub fn mask(&self, text: &mut String) -> bool {
        let mut hits = if self.built_in { built_in(text) } else { vec![] };
        hits.extend(self.patterns.iter().flat_map(|pattern| pattern.find_iter(text)).map(|found| found.range()));
        hits.retain(|hit| !hit.is_empty());
        hits.sort_by_key(|hit| hit.start);
        let (mut masked, mut done) = (String::new(), 0);
        for hit in &hits {
            if hit.start >= done {
                masked.extend([&text[done..hit.start], MASK]);
            }
            done = done.max(hit.end);
        }
        if !hits.is_empty() {
            *text = masked + &text[done..];
        }
        !hits.is_empty()
    }

    /// A masked attribute ends in the `pseudonym` of its value, so that one person's Runs can still be found.
    pub fn mask_transcript(&self, transcript: &mut Transcript, pseudonym: impl Fn(&str) -> String) {
        let Transcript { directory, outcome_problem, outcome_detail, attributes, items, .. } = transcript;
        let (mut texts, mut attributes) = (vec![directory, outcome_problem, outcome_detail], vec![attributes]);
        for item in items {
            match &mut item.content {
                Some(Content::Message(message)) => texts.push(&mut message.text),
                Some(Content::ToolCall(call)) => {
                    texts
                        .extend(call.arguments.iter_mut().chain(call.result.iter_mut().map(|result| &mut result.text)));
                }
                Some(Content::Step(step)) => {
                    texts.extend([&mut step.name, &mut step.input, &mut step.output, &mut step.error]);
                    attributes.push(&mut step.attributes);
                }
                // A Skill is recognised by its text.
                Some(Content::SkillUse(_)) | None => {}
            }
        }
        texts.into_iter().for_each(|text| _ = self.mask(text));
        for value in attributes.into_iter().flat_map(|attributes| attributes.values_mut()) {
            let given = value.clone();
            if self.mask(value) {
                *value += &format!(" {}", pseudonym(&given));
            }
        }
    }
}

fn built_in(text: &str) -> Vec<Range<usize>> {
    let text = &*unescaped(text);
    let email = re!(r"(?-u)[\w.%+-]{1,64}(?:@|%40)[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*\.[A-Za-z]{2,}");
    let street = re!(
        r"(?-u)\b\d{1,5}[A-Za-z]? (?:[A-Z][A-Za-z.'-]* ){1,3}(?:Street|St|Avenue|Ave|Road|Rd|Boulevard|Blvd|Lane|Ln|Drive|Dr|Court|Ct|Way|Place|Square|Terrace|Parkway)\b"
    );
    let mut hits: Vec<_> = email.find_iter(text).chain(street.find_iter(text)).map(|found| found.range()).collect();
    let numbers: [(&Regex, IsReal); 3] = [
        (re!(r"(?-u)[2-6](?:\d{12,18}|\d{3}[ -]\d{6}[ -]\d{4,5}|\d{3}(?:[ -]\d{4}){3})"), is_card),
        (
            re!(
                r"(?-u)\+\d(?:[ .()-]{0,2}\d){7,14}|(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[.-]\d{4}|1[3-9]\d{9}|1[3-9]\d[ -]\d{4}[ -]\d{4}|0\d{2,4}[ -]\d{3,4}[ -]?\d{3,4}"
            ),
            |_| true,
        ),
        (re!(r"(?-u)\d{1,3}(?:\.\d{1,3}){3}"), is_public_address),
    ];
    for (shape, is_real) in numbers {
        let found = shape.find_iter(text).filter(|found| stands_alone(text, found.range()) && is_real(found.as_str()));
        hits.extend(found.map(|found| found.range()));
    }
    hits
}

/// Blanks the escapes of JSON, whose letters are no part of the next word. Every place in the text stays.
fn unescaped(text: &str) -> Cow<'_, str> {
    re!(r"\\[nrt]").replace_all(text, "  ")
}

/// Not part of a longer number, a digest or an id.
fn stands_alone(text: &str, Range { start, end }: Range<usize>) -> bool {
    let is_joined = |mut outward: Box<dyn Iterator<Item = u8> + '_>| match (outward.next(), outward.next()) {
        (Some(b'.' | b'-'), Some(beyond)) => beyond.is_ascii_hexdigit() && !beyond.is_ascii_uppercase(),
        (next, _) => next.is_some_and(|byte| byte.is_ascii_alphanumeric() || byte == b'_'),
    };
    !is_joined(Box::new(text[..start].bytes().rev())) && !is_joined(Box::new(text[end..].bytes()))
}

/// Luhn's check.
fn is_card(number: &str) -> bool {
    let digits = number.chars().rev().filter_map(|letter| letter.to_digit(10));
    let weighed = digits.enumerate().map(|(place, digit)| if place % 2 == 1 { 2 * digit } else { digit });
    weighed.map(|product| product / 10 + product % 10).sum::<u32>() % 10 == 0
}

fn is_public_address(text: &str) -> bool {
    text.parse::<Ipv4Addr>().is_ok_and(|ip| !(ip.is_loopback() || ip.is_private() || ip.is_unspecified()))
}
