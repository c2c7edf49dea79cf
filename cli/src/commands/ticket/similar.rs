use std::collections::HashSet;

use serde_json::json;
use tianwen_proto::{
    Client, Problem, Result,
    text::{count, short},
    v1::{ListNotesRequest, Ticket},
};
use tianwen_runner::{
    meaning::Measure,
    model::{Model, ModelChoice, ModelConfig},
    notes::{Notes, RELATED},
};

use crate::{
    Answer,
    commands::{consent, improve::ModelFlags},
    context::Context,
    out,
};

const SUGGESTIONS: usize = 3;

/// Suggest merges among notes and corrections that say the same in other words. It merges nothing
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen ticket similar --embeddings minilm\n  \
    tianwen ticket similar 3f9a --provider openai --model text-embedding-3-small")]
pub struct Args {
    /// Only for this Ticket
    ticket: Option<String>,
    /// Of this scope
    #[arg(long)]
    scope: Option<String>,
    #[command(flatten)]
    meaning: MeaningFlags,
}

#[derive(clap::Args)]
pub struct MeaningFlags {
    /// How notes are compared. `minilm` fetches a 90 MB model once, and is the default from then on. Or name a
    /// provider's embeddings model, which is sent the notes
    #[arg(long, value_parser = ["words", "minilm"], conflicts_with_all = ["provider", "base_url", "model"])]
    embeddings: Option<String>,
    /// How alike two notes must be, from 0 to 1
    #[arg(long, value_name = "SHARE", value_parser = share)]
    likeness: Option<f32>,
    #[command(flatten)]
    model: ModelFlags,
}

fn share(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("write a number from 0 to 1, such as 0.7")
}

/// A scope's notes, and how they were compared.
pub struct Compared {
    pub notes: Notes,
    pub measure: Measure,
    pub likeness: Option<f32>,
}

impl MeaningFlags {
    /// Reads the notes of each scope that has one which is `wanted`.
    pub async fn compare(
        self,
        context: &Context,
        client: &Client,
        scope: &str,
        wanted: impl Fn(&Ticket) -> bool,
    ) -> Result<Compared> {
        let choice = ModelChoice::from(self.model);
        let measure = match self.embeddings.as_deref() {
            Some("words") => Measure::Words,
            Some(_) => Measure::minilm(&context.home),
            None if choice.is_empty() => Measure::at_hand(&context.home),
            None if choice.model.is_none() => {
                return Err(Problem::input("a provider's usual model gives no embeddings")
                    .hint("name one that does with --model"));
            }
            None => Measure::Endpoint(Box::new(Model::new(&ModelConfig::default(), &choice)?)),
        };
        if matches!((&measure, Measure::at_hand(&context.home)), (Measure::MiniLm(_), Measure::Words)) {
            context.home.create()?;
            out::Stream::Err.line("Fetching all-MiniLM-L6-v2 (90 MB), once.");
        }
        let mut listed = client.list_notes(ListNotesRequest { scope: scope.to_owned() }).await?;
        if listed.more > 0 {
            out::warn(&format!("{} left out; name one scope with --scope", count(listed.more, "older note")));
        }
        let scopes: HashSet<_> =
            listed.notes.iter().filter(|note| wanted(note)).map(|note| note.scope().to_owned()).collect();
        listed.notes.retain(|note| scopes.contains(note.scope()));
        if let Measure::Endpoint(model) = &measure {
            for scope in &scopes {
                consent::obtain(client, scope, &model.recipient(), true).await?;
            }
        }
        Ok(Compared { notes: Notes::read(client, listed.notes, &measure).await?, measure, likeness: self.likeness })
    }
}

impl Compared {
    /// How to do better than words, if that is how they were compared.
    pub fn hint(&self) -> &'static str {
        match self.measure {
            Measure::Words if self.notes.all.len() > 1 => {
                "Notes were compared by their words. By meaning: --embeddings minilm\n"
            }
            _ => "",
        }
    }
}

impl Args {
    pub async fn run(self, context: &Context, client: &Client) -> Answer {
        let only = match &self.ticket {
            Some(typed) => Some(client.get_ticket(typed).await?),
            None => None,
        };
        if let Some(ticket) = only.as_ref().filter(|ticket| !ticket.is_note()) {
            return Err(Problem::input(format!(
                "{} is not from a note or a correction, and only those are compared",
                short(&ticket.id)
            )));
        }
        let wanted = |note: &Ticket| only.as_ref().map_or(!note.is_lone_signal(), |only| only.id == note.id);
        let compared = self.meaning.compare(context, client, &self.scope.unwrap_or_default(), wanted).await?;
        let (notes, least) = (&compared.notes, compared.likeness.unwrap_or(RELATED));
        let mut found: Vec<_> = notes
            .all
            .iter()
            .enumerate()
            .filter(|(_, note)| wanted(note))
            .map(|(place, note)| (note, notes.closest(place, least).into_iter().take(SUGGESTIONS).collect::<Vec<_>>()))
            .filter(|(_, others)| !others.is_empty())
            .collect();
        found.sort_by(|a, b| b.1[0].1.total_cmp(&a.1[0].1));
        context.print(
            || {
                let suggestions = found.iter().map(|(note, others)| {
                    let other = |(other, likeness): &(&Ticket, f32)| json!({ "id": other.id, "title": other.title, "likeness": likeness });
                    json!({ "id": note.id, "title": note.title, "similar": others.iter().map(other).collect::<Vec<_>>() })
                });
                json!({ "compared_by": compared.measure.name(), "suggestions": suggestions.collect::<Vec<_>>() })
            },
            || {
                let shown = if only.is_some() { SUGGESTIONS } else { 1 };
                let pairs = found.iter().flat_map(|(note, others)| others.iter().take(shown).map(move |other| (*note, other)));
                let mut seen = HashSet::new();
                let pairs = pairs.filter(|(a, (b, _))| seen.insert(if a.id < b.id { (&a.id, &b.id) } else { (&b.id, &a.id) }));
                let pairs: String = pairs.map(|(a, (b, likeness))| suggestion(a, b, *likeness)).collect();
                let pairs = if pairs.is_empty() { "No notes seem to say the same.\n" } else { &pairs };
                format!("{pairs}{}", compared.hint())
            },
        );
        Ok(true)
    }
}

fn suggestion(a: &Ticket, b: &Ticket, likeness: f32) -> String {
    let command = if a.is_lone_signal() { "inbox accept" } else { "ticket merge" };
    format!(
        "{likeness:.2}  {}\n      {}\n      tianwen {command} {} {}\n\n",
        a.title,
        b.title,
        short(&a.id),
        short(&b.id)
    )
}
