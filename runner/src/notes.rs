//! Notes and corrections that say the same in other words: as merge suggestions, and as groups to accept.

use std::{cmp::Reverse, collections::BTreeSet, ops::Range};

use tianwen_proto::{Client, Result, v1::Ticket};

use crate::{
    consent,
    meaning::{Meanings, Measure, has_topic},
};

/// From this likeness on, corrections are proposed together.
pub const ALIKE: f32 = 0.6;
/// From this one on, a merge is worth a look.
pub const RELATED: f32 = 0.35;

pub struct Notes {
    pub all: Vec<Ticket>,
    /// Where each note's wordings are among the meanings.
    wordings: Vec<Range<usize>>,
    meanings: Meanings,
}

/// Corrections that are proposed as one piece of feedback.
pub struct Group<'a> {
    /// Of its members, so that a group which has changed is not accepted unseen.
    pub id: String,
    /// The one that was said most often first.
    pub corrections: Vec<&'a Ticket>,
    /// A Ticket that says the same already, and that they would join.
    pub joins: Option<&'a Ticket>,
}

impl Notes {
    pub async fn read(client: &Client, all: Vec<Ticket>, measure: &Measure) -> Result<Self> {
        if let Measure::Endpoint(model) = measure {
            for scope in all.iter().map(Ticket::scope).collect::<BTreeSet<_>>() {
                consent::ensure(client, scope, &model.recipient()).await?;
            }
        }
        let (mut texts, mut wordings) = (vec![], vec![]);
        for note in &all {
            wordings.push(texts.len()..texts.len() + note.wordings.len());
            texts.extend(note.wordings.iter().map(String::as_str));
        }
        Ok(Self { meanings: measure.read(&texts).await?, wordings, all })
    }

    /// Of their closest wordings. Scopes learn nothing from each other.
    fn likeness(&self, a: usize, b: usize) -> f32 {
        if self.all[a].scope() != self.all[b].scope() {
            return 0.0;
        }
        let pairs = self.wordings[a].clone().flat_map(|a| self.wordings[b].clone().map(move |b| (a, b)));
        pairs.map(|(a, b)| self.meanings.likeness(a, b)).fold(0.0, f32::max)
    }

    /// The others that are at least this much like the note at `place`, the closest first.
    pub fn closest(&self, place: usize, least: f32) -> Vec<(&Ticket, f32)> {
        let others = (0..self.all.len()).filter(|other| *other != place);
        let mut others: Vec<_> = others.map(|other| (&self.all[other], self.likeness(place, other))).collect();
        others.retain(|(_, likeness)| *likeness >= least && *likeness > 0.0);
        others.sort_by(|a, b| b.1.total_cmp(&a.1));
        others
    }

    /// Each correction joins the group that it is most like on average, so that no chain of near misses grows one.
    /// What was corrected most often comes first, unless the words say nothing of what it was.
    pub fn groups(&self, least: f32) -> Vec<Group<'_>> {
        let (mut proposed, settled): (Vec<_>, Vec<_>) =
            (0..self.all.len()).partition(|note| self.all[*note].is_proposed());
        proposed.sort_by_key(|note| {
            (Reverse(self.all[*note].count), self.all[*note].first_seen_us, &self.all[*note].wordings)
        });
        let mut groups: Vec<_> = settled.into_iter().map(|ticket| vec![ticket]).collect();
        for note in proposed {
            let mean = |group: &[usize]| {
                group.iter().map(|other| self.likeness(note, *other)).sum::<f32>() / group.len() as f32
            };
            let near =
                groups.iter_mut().map(|group| (mean(group), group)).filter(|(mean, _)| *mean >= least && *mean > 0.0);
            match near.max_by(|a, b| a.0.total_cmp(&b.0)) {
                Some((_, group)) => group.push(note),
                None => groups.push(vec![note]),
            }
        }
        let groups = groups.iter().map(|places| Group::of(places.iter().map(|place| &self.all[*place]).collect()));
        let mut groups: Vec<_> = groups.filter(|group| !group.corrections.is_empty()).collect();
        groups.sort_by_key(|group| {
            Reverse((
                has_topic(&group.corrections[0].title),
                group.count() + group.joins.map_or(0, |ticket| ticket.count),
                group.last_seen_us(),
            ))
        });
        groups
    }
}

impl<'a> Group<'a> {
    fn of(members: Vec<&'a Ticket>) -> Self {
        let ids: BTreeSet<_> = members.iter().map(|member| member.id.as_str()).collect();
        let digest = blake3::hash(ids.into_iter().collect::<String>().as_bytes());
        let (corrections, settled): (_, Vec<_>) = members.into_iter().partition(|member| member.is_proposed());
        Self { id: format!("group-{}", &digest.to_hex()[..20]), corrections, joins: settled.first().copied() }
    }

    pub fn count(&self) -> u64 {
        self.corrections.iter().map(|correction| correction.count).sum()
    }

    pub fn last_seen_us(&self) -> i64 {
        self.corrections.iter().map(|correction| correction.last_seen_us).max().unwrap_or_default()
    }

    pub fn recurs(&self) -> bool {
        self.count() > 1 || self.joins.is_some()
    }
}
