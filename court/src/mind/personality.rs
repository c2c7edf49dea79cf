//! A role's manner: one of 16 types and one of 12 signs.

use std::{fmt, sync::LazyLock};

use serde::Deserialize;
use tianwen_proto::{Problem, Result, v1::SkillFiles};
use tianwen_runner::source::{fold, list};

use super::{Mind, Part, Words, band, data, layers::bilingual, stable_hash};
use crate::Language;

static TRAITS: LazyLock<Traits> = LazyLock::new(|| data(include_str!("../../data/mind/personality.toml")));

#[derive(Deserialize)]
struct Traits {
    caveat: Words,
    types: Vec<Trait>,
    signs: Vec<Trait>,
    pairs: Vec<(String, String, u32)>,
    kinship: Kinship,
    verdicts: Vec<(u32, String)>,
}

#[derive(Deserialize)]
struct Kinship {
    identical: u32,
    both_nt: u32,
    both_nf: u32,
    opposite: u32,
    otherwise: u32,
}

#[derive(Deserialize)]
pub struct Trait {
    pub id: String,
    /// These two are a sign's.
    #[serde(default)]
    name: String,
    #[serde(default)]
    element: String,
    #[serde(flatten)]
    words: Words,
}

#[derive(Clone, Copy)]
pub struct Personality {
    pub mbti: &'static Trait,
    pub sign: &'static Trait,
}

pub struct Chemistry {
    pub score: u32,
    pub of_signs: u32,
    pub of_types: u32,
    pub verdict: &'static str,
}

fn pick(traits: &'static [Trait], typed: &str, noun: &str) -> Result<&'static Trait> {
    let wanted = fold(typed);
    let is_meant = |one: &&Trait| [&*fold(&one.id), &one.name, one.name.trim_end_matches('座')].contains(&&*wanted);
    traits.iter().find(is_meant).filter(|_| !wanted.is_empty()).ok_or_else(|| {
        let known = traits.iter().map(|one| format!("{} {}", one.id, one.name).trim().to_owned());
        Problem::input(format!("`{typed}` is no {noun}")).hint(format!("write one of: {}", list(known)))
    })
}

impl Personality {
    pub fn parse(mbti: &str, sign: &str) -> Result<Self> {
        Ok(Self {
            mbti: pick(&TRAITS.types, mbti, "MBTI type")?,
            sign: pick(&TRAITS.signs, sign, "sign of the zodiac")?,
        })
    }

    /// Each number gives one of them all.
    fn numbered(number: u64) -> Self {
        let (Traits { types, signs, .. }, number) = (&*TRAITS, number as usize);
        Self { mbti: &types[number % types.len()], sign: &signs[number / types.len() % signs.len()] }
    }

    pub fn random() -> Self {
        Self::numbered(rand::random::<u32>().into())
    }

    pub fn born(role_id: &str) -> Self {
        Self::numbered(stable_hash(role_id) >> 32)
    }

    pub fn manner(&self, language: Language) -> String {
        [&self.mbti.words, &self.sign.words].map(|words| words.get(language)).join(language.pick(" ", ""))
    }

    pub(super) fn files(&self) -> SkillFiles {
        let front_matter = format!("---\nmbti: {}\nsign: {}\n---\n", self.mbti.id, self.sign.id);
        bilingual(&front_matter, |language| format!("{}\n{}", self.manner(language), TRAITS.caveat.get(language)))
    }

    fn read(files: &SkillFiles) -> Option<Self> {
        let field = |name| files.parts().0.lines().find_map(|line| line.strip_prefix(name));
        Self::parse(field("mbti:")?, field("sign:")?).ok()
    }

    pub fn chemistry(&self, other: &Self) -> Chemistry {
        let listed = |a: &str, b: &str| {
            let pair = TRAITS.pairs.iter().find(|(x, y, _)| (x == a && y == b) || (x == b && y == a));
            pair.map(|(.., score)| *score)
        };
        let of_signs = listed(&self.sign.id, &other.sign.id).or(listed(&self.sign.element, &other.sign.element));
        let (a, b, kinship) = (&self.mbti.id, &other.mbti.id, &TRAITS.kinship);
        let of_types = listed(a, b).unwrap_or(match (&a[1..3], &b[1..3]) {
            _ if a == b => kinship.identical,
            ("NT", "NT") => kinship.both_nt,
            ("NF", "NF") => kinship.both_nf,
            _ if a.bytes().zip(b.bytes()).take(3).filter(|(a, b)| a != b).count() >= 2 => kinship.opposite,
            _ => kinship.otherwise,
        });
        let of_signs = of_signs.unwrap_or_default();
        let score = (of_signs + of_types).div_ceil(2);
        Chemistry { score, of_signs, of_types, verdict: band(&TRAITS.verdicts, score).unwrap_or_default() }
    }
}

impl fmt::Display for Personality {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} {} {}", self.mbti.id, self.sign.id, self.sign.name)
    }
}

impl Mind<'_> {
    /// None if the layer is off.
    pub async fn personality(&self) -> Result<Option<Personality>> {
        Ok(self.layer(Part::Personality, false).await?.as_ref().and_then(Personality::read))
    }

    pub async fn set_personality(&self, personality: Personality) -> Result<()> {
        let from = self.active(Part::Personality).await?;
        self.put(Part::Personality, &from, personality.files(), "a personality that the owner chose").await
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn all_192_differ_read_back_and_get_on_with_each_other_symmetrically() {
        let all: Vec<_> = (0..192).map(Personality::numbered).collect();
        assert_eq!(all.iter().map(|one| one.manner(Language::Zh)).collect::<HashSet<_>>().len(), 192);
        for one in &all {
            assert_eq!(Personality::read(&one.files()).unwrap().to_string(), one.to_string());
            for other in &all {
                let (there, back) = (one.chemistry(other), other.chemistry(one));
                assert!(there.score == back.score && there.of_signs >= 40 && there.score <= 100);
            }
        }
    }

    #[test]
    fn compatibility_is_the_rounded_mean_of_the_first_rules_that_apply() {
        let score = |[a, b, c, d]: [&str; 4]| {
            Personality::parse(a, b).unwrap().chemistry(&Personality::parse(c, d).unwrap()).score
        };
        assert_eq!(score(["enfp", "巨蟹", "INFJ", "libra"]), 100);
        assert_eq!(score(["ENTP", "Leo", "INTJ", "双子座"]), 93);
        assert_eq!(score(["INTP", "Leo", "INTP", "Pisces"]), 55);
        assert_eq!(score(["INTP", "Virgo", "ENTJ", "Taurus"]), 85);
        assert_eq!(score(["ISTJ", "Aries", "ENTJ", "Leo"]), 78);
        assert_eq!(score(["ISTJ", "Gemini", "ESTP", "Virgo"]), 53);
    }
}
