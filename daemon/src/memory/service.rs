use std::collections::{HashMap, hash_map::Entry};

use tianwen_proto::{
    Problem, Result,
    limits::PAGE_SIZE,
    memory::normal,
    v1::{
        FindMemoriesRequest, ForgetRequest, ListMemoriesRequest, Memory, MemoryList, MemoryType, RecallRequest,
        Receipt, RememberRequest, Tier, UseMemoriesRequest, memories_server::Memories,
    },
};
use tonic::Request;

use super::{
    rules,
    search::{Digest, Tree},
    view::{MEMORIES, is_live_under},
};
use crate::{
    page::Paging,
    service::{Reply, Service, reply},
};

impl Service {
    async fn in_tree<T: Send + 'static>(
        &self,
        scope: String,
        work: impl FnOnce(Tree) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let terms = self.terms.clone();
        self.blocking(move |engine| work(Tree { engine, terms: &terms, scope: &scope })).await
    }
}

impl Tree<'_> {
    /// Finds what each new entry is like. That takes text, so it is done before the rule runs.
    fn compare(&self, memories: Vec<Memory>) -> Result<Vec<(Memory, Option<String>)>> {
        let (mut folders, mut news) = (HashMap::new(), Vec::<(Memory, Option<String>, Digest)>::new());
        for memory in memories {
            let memory = rules::admit(self.scope, memory)?;
            let (digest, folder) = (Digest::of(&memory.text, &memory.tags), memory.folder());
            let known = match folders.entry(folder.clone()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(self.digests(&folder)?),
            };
            let mut alike = known.iter().filter(|((old, _), its)| old.r#type == memory.r#type && digest.is_like(its));
            let like = match memory.r#type() {
                // A resource is a copy of something, so any change counts.
                MemoryType::Resource => alike.find(|(row, _)| {
                    row.0.name == memory.name
                        && self.read(row.clone(), Tier::L2).is_ok_and(|old| old.text == memory.text)
                }),
                _ => alike.next(),
            };
            let like = like.map(|((old, _), _)| old.uri.clone());
            let is_peer = |other: &Memory| {
                (other.r#type, &other.role, &other.name) == (memory.r#type, &memory.role, &memory.name)
            };
            if !news.iter().any(|(other, _, its)| is_peer(other) && digest.is_like(its)) {
                news.push((memory, like, digest));
            }
        }
        Ok(news.into_iter().map(|(memory, like, _)| (memory, like)).collect())
    }
}

fn whole(memories: Result<Vec<Memory>>) -> Reply<MemoryList> {
    reply(memories.map(|memories| MemoryList { memories, next_page: String::new() }))
}

#[tonic::async_trait]
impl Memories for Service {
    async fn remember(&self, request: Request<RememberRequest>) -> Reply<Receipt> {
        let identity = self.identify(request.get_ref())?;
        let RememberRequest { scope, memories, restoring, .. } = request.into_inner();
        if memories.len() > PAGE_SIZE {
            return reply(Err(Problem::input(format!("a request may bring {PAGE_SIZE} entries"))));
        }
        let news = self.in_tree(scope.clone(), |tree| tree.compare(memories)).await?;
        self.write_as(identity, move |tx| rules::remember(tx, &scope, news, restoring)).await
    }

    async fn forget(&self, request: Request<ForgetRequest>) -> Reply<Receipt> {
        self.write(request, rules::forget).await
    }

    async fn use_memories(&self, request: Request<UseMemoriesRequest>) -> Reply<Receipt> {
        self.write(request, rules::count_use).await
    }

    async fn list_memories(&self, request: Request<ListMemoriesRequest>) -> Reply<MemoryList> {
        let request = request.into_inner();
        let listed = self.in_tree(request.scope.clone(), move |tree| {
            let (uri, paging) = (normal(&request.under)?, Paging::new(request.page.as_ref())?);
            let (rows, next_page) = tree.engine.read(|view| {
                Ok(paging
                    .scan(view, &MEMORIES, tree.scope, |row| Some(row).filter(|row| is_live_under(view, row, &uri))))
            })?;
            let memories = rows.into_iter().map(|row| tree.read(row, request.tier())).collect::<Result<_>>()?;
            Ok(MemoryList { memories, next_page })
        });
        reply(listed.await)
    }

    async fn find_memories(&self, request: Request<FindMemoriesRequest>) -> Reply<MemoryList> {
        let FindMemoriesRequest { scope, words, under, most } = request.into_inner();
        let most = if most == 0 { 10 } else { PAGE_SIZE.min(most as usize) };
        let found = self.in_tree(scope, move |tree| {
            tree.find(&normal(&under)?, &words, most)?.into_iter().map(|(row, _)| tree.read(row, Tier::L0)).collect()
        });
        whole(found.await)
    }

    async fn recall(&self, request: Request<RecallRequest>) -> Reply<MemoryList> {
        let request = request.into_inner();
        whole(self.in_tree(request.scope.clone(), move |tree| tree.recall(&request)).await)
    }
}
