//! A provider's embeddings endpoint.

use std::time::Duration;

use tianwen_proto::{Problem, Result};
use tokio::time::timeout;

use super::{Model, failure::Setback};

/// The least that a known provider takes in one request.
const BATCH: usize = 10;
const PATIENCE: Duration = Duration::from_secs(120);

impl Model {
    /// One vector for each text, in order.
    pub async fn embed(&self, texts: &[String]) -> Result<Vec<Vec<f32>>> {
        let (url, mut vectors) = (&self.server.url, vec![]);
        if self.server.is_anthropic() {
            return Err(Problem::input(format!("{url} has no embeddings"))
                .hint("name another provider, or use --embeddings minilm"));
        }
        for batch in texts.chunks(BATCH) {
            let answer = timeout(PATIENCE, self.client.embed_batch(self.server.target(), batch.to_vec(), None)).await;
            let answer = answer.map_err(|_| Problem::broken(format!("{url} gave no answer within {PATIENCE:?}")))?;
            let mut embeddings = answer.map_err(|error| Setback::of(&error, &self.server).failure)?.embeddings;
            if embeddings.len() != batch.len() {
                return Err(Problem::broken(format!(
                    "{url} gave {} embeddings for {} texts",
                    embeddings.len(),
                    batch.len()
                )));
            }
            embeddings.sort_by_key(|embedding| embedding.index);
            vectors.extend(embeddings.into_iter().map(|embedding| embedding.vector));
        }
        Ok(vectors)
    }
}
