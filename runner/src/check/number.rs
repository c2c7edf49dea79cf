//! The `number` check: the last number of an answer, against the expected one.

use std::sync::LazyLock;

use regex::Regex;
use tianwen_proto::{Problem, Result, text::excerpt};

/// The sign, the digits and the exponent. A dash right after a word or a number, as in `3-4`, is no sign.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    let digits = r"(?:[0-9]{1,3}(?:,[0-9]{3})+(?-u:\b)|[0-9]+)(?:\.[0-9]+)?|(?-u:\B)\.[0-9]+";
    Regex::new(&format!(r"((?:(?-u:\B)[-−])?)[$€£¥]?({digits})((?:e[-+]?[0-9]+)?)")).expect("a valid pattern")
});

#[derive(Clone, Copy, Debug)]
pub enum Tolerance {
    Absolute(f64),
    /// A part of the expected value.
    Relative(f64),
}

impl Tolerance {
    pub fn parse(text: &str) -> Result<Self> {
        let amount = text.trim_start_matches('±').trim_end_matches('%').trim();
        match amount.parse::<f64>().ok().filter(|amount| amount.is_finite() && *amount >= 0.0) {
            Some(amount) if text.ends_with('%') => Ok(Self::Relative(amount / 100.0)),
            Some(amount) => Ok(Self::Absolute(amount)),
            None if text.is_empty() => Ok(Self::Absolute(0.0)),
            None => Err(Problem::input(format!("`{}` is no tolerance", excerpt(text, 60)))
                .hint("write `number`, `number: 0.01` or `number: 2%`")),
        }
    }

    pub fn accepts(self, expected: &str, answer: &str) -> Result<bool> {
        // A worked solution ends in `#### 18`.
        let expected = expected.rsplit("####").next().unwrap_or(expected);
        let [expected] = &numbers(expected)[..] else {
            return Err(Problem::input(format!("the expected answer `{}` is not one number", excerpt(expected, 60)))
                .hint("write it with a decimal point, as in 1234.5"));
        };
        let Some(given) = numbers(answer).pop() else { return Ok(false) };
        let value = |text: &str| text.parse().unwrap_or(f64::NAN);
        // Long whole numbers differ in digits that a float does not hold.
        let distance = match (given.parse::<i128>(), expected.parse::<i128>()) {
            (Ok(given), Ok(expected)) => given.abs_diff(expected) as f64,
            _ => (value(&given) - value(expected)).abs(),
        };
        let allowed = match self {
            Self::Absolute(amount) => amount,
            Self::Relative(part) => part * value(expected).abs(),
        };
        // In binary, 1.1 - 1.0 is a little more than 0.1.
        Ok(distance <= allowed * (1.0 + 1e-9))
    }
}

fn numbers(text: &str) -> Vec<String> {
    let plain = |(_, [sign, digits, exponent]): (&str, [&str; 3])| {
        [if sign.is_empty() { "" } else { "-" }, &digits.replace(',', ""), exponent].concat()
    };
    NUMBER.captures_iter(&text.to_lowercase()).map(|number| plain(number.extract())).collect()
}
