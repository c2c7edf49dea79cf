//! The six layers as one prompt, within a budget, and the record that a Run keeps of them.

use std::{collections::BTreeMap, env, sync::Arc};

use futures::future::try_join_all;
use tianwen_proto::{
    Context, Result,
    memory::tokens,
    v1::{Item, Memory, RecallRequest, Role, SkillFiles, SkillUse, Step, UseMemoriesRequest, item::Content},
};
use tianwen_runner::{
    agent::Library,
    runtime::{Runtime, item, message},
};

use super::{Mind, Part, layers::words_of, memory, treasure, wording::WORDING};
use crate::Language;

/// What a prompt is for. The default is a preview, in English and without memory.
#[derive(Clone, Copy, Default)]
pub struct Occasion<'a> {
    /// Empty for a preview, which changes nothing.
    pub run_id: &'a str,
    pub goal_id: &'a str,
    /// The user's own words, which choose the language and the memories.
    pub request: &'a str,
    pub dry_run: bool,
    /// For exams and judging: no memory, and no style from the treasure.
    pub plain: bool,
}

pub struct Prompt {
    pub text: String,
    /// Those that are on, in order.
    pub layers: Vec<Fragment>,
    pub memories: Vec<Memory>,
    /// The treasure's styles that the personality layer ends with.
    styles: Vec<String>,
    library: Option<Library>,
}

pub struct Fragment {
    pub part: Part,
    pub skill: String,
    pub version: String,
    /// Empty if it has nothing to say, or the budget had no room for it.
    pub text: String,
}

impl Fragment {
    pub fn tokens(&self) -> usize {
        tokens(&self.text)
    }
}

fn budget() -> Result<usize> {
    const NAME: &str = "TIANWEN_PROMPT_TOKENS";
    env::var(NAME).ok().filter(|set| !set.is_empty()).map_or(Ok(WORDING.budget), |set| set.parse().or_input(NAME))
}

impl Mind<'_> {
    pub async fn assemble(&self, occasion: Occasion<'_>) -> Result<Prompt> {
        let Occasion { run_id, goal_id, request, dry_run, plain } = occasion;
        let (language, records, budget) = (Language::of(request), !run_id.is_empty() && !dry_run, budget()?);
        let styles = async { if plain { Ok(vec![]) } else { treasure::styles(self.client, goal_id, records).await } };
        let remembered = self.recall(if plain { "" } else { request }, 0);
        let (versions, styles, memories) = tokio::try_join!(self.versions(run_id, records), styles, remembered)?;
        let fragment = |(part, files): (Part, SkillFiles)| Fragment {
            part,
            skill: self.skill(part).name,
            version: files.version(),
            text: words_of(&files, language),
        };
        let mut prompt = Prompt {
            text: String::new(),
            layers: versions.into_iter().map(fragment).collect(),
            memories: vec![],
            styles: styles.iter().map(|(id, _)| id.clone()).collect(),
            library: (!plain).then(|| self.library(run_id, records)),
        };
        if let Some(personality) = prompt.layer(Part::Personality) {
            styles.iter().for_each(|(_, words)| personality.text += &format!("\n{}", words.get(language)));
        }
        let heading = prompt.layer(Part::Memory).map(|memory| memory.text.clone()).unwrap_or_default();
        prompt.quote(&heading, memories);

        for part in [Part::Quotations, Part::Personality, Part::Frameworks] {
            if prompt.tokens() > budget {
                prompt.layer(part).into_iter().for_each(|layer| layer.text.clear());
            }
        }
        if prompt.tokens() > budget && !prompt.memories.is_empty() {
            prompt.quote(&heading, vec![]);
            let room = budget.saturating_sub(prompt.tokens() + tokens(&heading) + 1);
            prompt.quote(&heading, self.recall(if room > 0 { request } else { "" }, room as u32).await?);
        }
        if records && !prompt.memories.is_empty() {
            let (run_id, uris) = (run_id.to_owned(), prompt.memories.iter().map(|memory| memory.uri.clone()).collect());
            self.client.use_memories(UseMemoriesRequest { run_id, uris, ..Default::default() }).await?;
        }
        prompt.text = prompt.up_to(Part::Memory);
        Ok(prompt)
    }

    /// A Run that is resumed keeps the versions that it began with.
    async fn versions(&self, run_id: &str, records: bool) -> Result<Vec<(Part, SkillFiles)>> {
        let used = if records { self.client.get_run(run_id).await?.skills_used } else { vec![] };
        let had = |part| used.iter().find(|skill| skill.name == self.skill(part).name);
        let version = async |part| {
            let files = match had(part) {
                Some(skill) => Some(self.client.get_version(&skill.version).await?),
                None if had(Part::Role).is_some() => None,
                None => self.layer(part, records).await?,
            };
            Result::<_>::Ok(files.map(|files| (part, files)))
        };
        Ok(try_join_all(Part::ALL.map(version)).await?.into_iter().flatten().collect())
    }

    async fn recall(&self, words: &str, tokens: u32) -> Result<Vec<Memory>> {
        if words.is_empty() {
            return Ok(vec![]);
        }
        let (scope, role, words) = (self.scope.to_owned(), self.role.id.clone(), words.to_owned());
        Ok(self.client.recall(RecallRequest { scope, role, words, tokens }).await?.memories)
    }

    fn library(&self, run_id: &str, records: bool) -> Library {
        let (client, scope, run_id) = (self.client.clone(), self.scope.to_owned(), run_id.to_owned());
        Arc::new(move |uri| {
            let (client, scope, run_id) = (client.clone(), scope.clone(), run_id.clone());
            Box::pin(async move {
                let read = memory::read_as_role(&client, &scope, &uri, records.then_some(run_id)).await;
                read.map_err(|problem| problem.message)
            })
        })
    }
}

impl Prompt {
    fn layer(&mut self, part: Part) -> Option<&mut Fragment> {
        self.layers.iter_mut().find(|layer| layer.part == part)
    }

    fn quote(&mut self, heading: &str, memories: Vec<Memory>) {
        if let Some(layer) = self.layer(Part::Memory) {
            let lines: String = memories.iter().map(Memory::quoted).collect();
            layer.text = if lines.is_empty() { lines } else { format!("{heading}\n{}", lines.trim_end()) };
            self.memories = memories;
        }
    }

    pub fn tokens(&self) -> usize {
        self.layers.iter().map(Fragment::tokens).sum()
    }

    /// The text of its layers up to and including one.
    pub fn up_to(&self, last: Part) -> String {
        let layers = self.layers.iter().filter(|layer| layer.part as u8 <= last as u8 && !layer.text.is_empty());
        layers.map(|layer| layer.text.as_str()).collect::<Vec<_>>().join("\n\n")
    }

    /// What its Run records. Memories go by their URIs, so that no copy of their text outlives an erasure.
    pub fn items(&self) -> Vec<Item> {
        let uris: Vec<_> = self.memories.iter().map(|memory| memory.uri.as_str()).collect();
        let mut attributes = BTreeMap::from([("memories".to_owned(), uris.join(" "))]);
        attributes.insert("styles".to_owned(), self.styles.join(" "));
        for layer in &self.layers {
            attributes.insert(format!("{}.version", layer.part.word()), layer.version.clone());
            attributes.insert(format!("{}.size", layer.part.word()), format!("{} tokens", layer.tokens()));
        }
        attributes.retain(|_, value| !value.is_empty());
        let sizes: Vec<_> = self.layers.iter().map(|one| format!("{} {}", one.part.word(), one.tokens())).collect();
        let mut items = vec![
            item("layers-text", message(Role::System, &self.up_to(Part::Overlay))),
            item(
                "layers",
                Content::Step(Step {
                    name: "layers".to_owned(),
                    output: sizes.join(", "),
                    attributes,
                    ..Step::default()
                }),
            ),
        ];
        let time_us = items[0].time_us;
        for Fragment { part, skill, version, .. } in &self.layers {
            let used = SkillUse { name: skill.clone(), version: version.clone(), text: String::new() };
            // A failure is put down to the Skill that was used last, and the overlay is the one that can mend it.
            let time_us = time_us - i64::from(*part != Part::Overlay);
            items.push(Item { time_us, ..item(skill, Content::SkillUse(used)) });
        }
        items
    }

    /// Lets `read_file` read memory.
    pub fn equip(&self, runtime: Runtime) -> Runtime {
        match self.library.clone() {
            Some(library) => runtime.reading(library),
            None => runtime,
        }
    }
}
