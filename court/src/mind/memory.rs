//! Reading the viking:// tree, indexing a project into it, and measuring what its tiers save.

use std::{collections::BTreeSet, path::Path};

use tianwen_proto::{
    Client, Problem, Result,
    limits::{PAGE_SIZE, TEXT_BYTES},
    memory::{normal, of_role, tokens},
    text::{excerpt, short},
    v1::{
        ForgetRequest, ListMemoriesRequest, ListSkillsRequest, Memory, MemoryType, Page, RecallRequest,
        RememberRequest, Tier, UseMemoriesRequest,
    },
};
use tianwen_runner::{skill::COURT, source};

const MANIFESTS: [&str; 8] =
    ["Cargo.toml", "package.json", "pyproject.toml", "go.mod", "pom.xml", "build.gradle", "Gemfile", "composer.json"];
const STRUCTURE_DEPTH: usize = 3;
const STRUCTURE_PATHS: usize = 2_000;
const PROBES: usize = 50;
const STALE_US: i64 = 30 * 86_400 * 1_000_000;

pub fn entry(kind: MemoryType, role: &str, weight: u32, text: &str) -> Memory {
    let text = text[..text.floor_char_boundary(TEXT_BYTES)].to_owned();
    Memory { r#type: kind.into(), role: role.to_owned(), weight, text, ..Memory::default() }
}

/// The entry at a URI, or all in that folder.
pub async fn entries(client: &Client, scope: &str, under: &str, tier: Tier) -> Result<Vec<Memory>> {
    let mut request = ListMemoriesRequest { scope: scope.to_owned(), under: under.to_owned(), ..Default::default() };
    let (mut all, mut token) = (vec![], String::new());
    request.set_tier(tier);
    loop {
        request.page = Some(Page { size: PAGE_SIZE as u32, token });
        let listed = client.list_memories(request.clone()).await?;
        all.extend(listed.memories);
        if listed.next_page.is_empty() {
            return Ok(all);
        }
        token = listed.next_page;
    }
}

/// The same with `prompt_overlays/`, which shows the active overlays and stores nothing.
pub async fn browse(client: &Client, scope: &str, under: &str, tier: Tier) -> Result<Vec<Memory>> {
    let (uri, mut all) = (normal(under)?, entries(client, scope, under, tier).await?);
    let mut page = Page { size: PAGE_SIZE as u32, token: String::new() };
    loop {
        let listed =
            client.list_skills(ListSkillsRequest { scope: scope.to_owned(), page: Some(page.clone()) }).await?;
        for pointer in listed.skills.into_iter().filter(|pointer| !pointer.version.is_empty()) {
            let name = pointer.name.strip_prefix(COURT).and_then(|name| name.strip_suffix(".overlay"));
            let Some((regime, role)) = name.and_then(|name| name.split_once('.')) else { continue };
            let mut overlay = Memory { uri: format!("{}prompt_overlays/{regime}", of_role(role)), ..Memory::default() };
            if overlay.is_under(&uri) {
                let text = client.get_version(&pointer.version).await?.instructions().trim().to_owned();
                (overlay.role, overlay.tags) = (role.to_owned(), vec![short(&pointer.version).to_owned()]);
                overlay.text = if tier <= Tier::L0 { excerpt(&text, 200) } else { text };
                all.extend((!overlay.text.is_empty()).then_some(overlay));
            }
        }
        if listed.next_page.is_empty() {
            all.sort_by(|a, b| a.uri.cmp(&b.uri));
            return Ok(all);
        }
        page.token = listed.next_page;
    }
}

pub async fn read(client: &Client, scope: &str, typed: &str, tier: Tier) -> Result<Memory> {
    let uri = normal(typed)?;
    let found = browse(client, scope, &uri, tier).await?.into_iter().find(|memory| memory.uri == uri);
    found.ok_or_else(|| Problem::not_found(format!("there is no entry {uri}")).hint("see them: tianwen viking ls"))
}

/// The full text, as a use by the Run if one is given.
pub(super) async fn read_as_role(client: &Client, scope: &str, uri: &str, run_id: Option<String>) -> Result<String> {
    let Memory { uri, text, .. } = read(client, scope, uri, Tier::L2).await?;
    if let Some(run_id) = run_id {
        client.use_memories(UseMemoriesRequest { run_id, uris: vec![uri], ..Default::default() }).await?;
    }
    Ok(text)
}

pub fn is_stale(memory: &Memory, now_us: i64) -> bool {
    now_us - memory.touched_us >= STALE_US && memory.weight < 7 && memory.r#type() != MemoryType::Lesson
}

/// Stores the project's manifest, readme and structure, and says whether any had changed.
pub async fn index(client: &Client, scope: &str, root: &Path) -> Result<bool> {
    let walk = ignore::WalkBuilder::new(root).max_depth(Some(STRUCTURE_DEPTH)).require_git(false).build();
    let found: Vec<_> = walk.flatten().skip(1).take(50 * STRUCTURE_PATHS).collect();
    let inner = |entry: &ignore::DirEntry| {
        let slash = if entry.file_type().is_some_and(|kind| kind.is_dir()) { "/" } else { "" };
        (entry.depth(), format!("{}{slash}", entry.path().strip_prefix(root).unwrap_or(entry.path()).display()))
    };
    let paths: BTreeSet<_> = found.iter().map(inner).collect();
    // Not through a link, which may lead to anything.
    let files = found.iter().filter(|entry| entry.depth() == 1 && entry.file_type().is_some_and(|kind| kind.is_file()));
    let files: BTreeSet<_> = files.map(|entry| inner(entry).1).collect();
    let manifest = |name: &String| Ok(format!("{name}\n{}\n\n", source::read(&root.join(name))?));
    let readme = files.iter().filter(|name| name.to_lowercase().starts_with("readme")).min_by_key(|name| name.len());
    let texts = [
        (
            "manifest",
            files.iter().filter(|name| MANIFESTS.contains(&name.as_str())).map(manifest).collect::<Result<_>>()?,
        ),
        ("readme", readme.map(|name| source::read(&root.join(name))).transpose()?.unwrap_or_default()),
        ("structure", paths.into_iter().take(STRUCTURE_PATHS).map(|(_, path)| path + "\n").collect::<String>()),
    ];
    let resource =
        |(name, text): (&str, String)| Memory { name: name.to_owned(), ..entry(MemoryType::Resource, "", 7, &text) };
    let (gone, memories): (Vec<_>, _) = texts.into_iter().map(resource).partition(|one| one.text.trim().is_empty());
    let uris =
        gone.into_iter().map(|one| Memory { scope: scope.to_owned(), ..one }).map(|one| one.folder() + &one.name);
    let stored = client.remember(RememberRequest { scope: scope.to_owned(), memories, ..Default::default() }).await?;
    let retired =
        client.forget(ForgetRequest { scope: scope.to_owned(), uris: uris.collect(), ..Default::default() }).await?;
    Ok(!stored.duplicate || !retired.duplicate)
}

/// What some prompts were given, against the same entries in full.
#[derive(Default)]
pub struct Saving {
    pub probes: usize,
    /// The probes that got back the entry that they were taken from.
    pub recalled: usize,
    pub tokens: usize,
    pub full_tokens: usize,
}

/// Asks as a prompt would, with a passage from the middle of each of up to 50 entries. `all` is at L2.
pub async fn measure(client: &Client, scope: &str, all: &[Memory]) -> Result<Saving> {
    const PASSAGE_CHARS: usize = 160;
    let mut saving = Saving::default();
    for probed in all.iter().step_by(all.len().div_ceil(PROBES).max(1)) {
        let before = probed.text.chars().count().saturating_sub(PASSAGE_CHARS) / 2;
        let words = probed.text.chars().skip(before).take(PASSAGE_CHARS).collect();
        let request = RecallRequest { scope: scope.to_owned(), role: probed.role.clone(), words, tokens: 0 };
        saving.probes += 1;
        for given in client.recall(request).await?.memories {
            saving.recalled += usize::from(given.uri == probed.uri);
            saving.tokens += tokens(&given.quoted());
            saving.full_tokens += given.full_tokens as usize;
        }
    }
    Ok(saving)
}
