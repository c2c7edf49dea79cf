//! all-MiniLM-L6-v2, run on this machine. One revision is pinned by digest, so a mirror cannot hand out another.

use std::{
    env,
    error::Error,
    fs,
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use candle_core::{Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::{BertModel, DTYPE};
use ring::digest::{SHA256, digest};
use tianwen_proto::{Context, Result, text::hex};
use tokenizers::{Tokenizer, TruncationParams};

use crate::model::http_client;

const HUB: &str = "https://huggingface.co";
const REVISION: &str = "sentence-transformers/all-MiniLM-L6-v2/resolve/1110a243fdf4706b3f48f1d95db1a4f5529b4d41";
/// With their SHA-256.
const FILES: [(&str, &str); 3] = [
    ("config.json", "953f9c0d463486b10a6871cc2fd59f223b2c70184f49815e7efbcab5d8908b41"),
    ("tokenizer.json", "be50c3628f2bf5bb5e3a7f17b1f74611b2561a3a27eeab05e5aa30f411572037"),
    ("model.safetensors", "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db"),
];
const FILE_BYTES: usize = 100 << 20;
const STALL: Duration = Duration::from_secs(120);
/// What it was trained on.
const TOKENS: usize = 128;
const BATCH: usize = 32;

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

pub fn is_in(folder: &Path) -> bool {
    FILES.iter().all(|(name, _)| folder.join(name).exists())
}

/// First fetches the files that `folder` lacks.
pub async fn embed(folder: &Path, texts: Vec<String>) -> Result<Vec<Vec<f32>>> {
    let hub = env::var("HF_ENDPOINT").ok().filter(|hub| !hub.is_empty()).unwrap_or(HUB.to_owned());
    for (name, sha256) in FILES.into_iter().filter(|(name, _)| !folder.join(name).exists()) {
        let url = format!("{}/{REVISION}/{name}", hub.trim_end_matches('/'));
        fetch(&url, sha256, folder, name).await.or_broken(format_args!("cannot fetch {url}"))?;
    }
    if texts.is_empty() {
        return Ok(vec![]);
    }
    let (files, doing) =
        (FILES.map(|(name, _)| folder.join(name)), format!("cannot run the model in {}", folder.display()));
    tokio::task::spawn_blocking(move || run(files, texts)).await.or_broken(&doing)?.or_broken(&doing)
}

async fn fetch(url: &str, sha256: &str, folder: &Path, name: &str) -> Fallible<()> {
    let mut response = http_client().read_timeout(STALL).build()?.get(url).send().await?.error_for_status()?;
    let mut content = vec![];
    while let Some(chunk) = response.chunk().await?.filter(|_| content.len() < FILE_BYTES) {
        content.extend_from_slice(&chunk);
    }
    if hex(digest(&SHA256, &content).as_ref()) != sha256 {
        return Err("it is not the model's file: its digest differs".into());
    }
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&content)?;
    file.as_file().sync_all()?;
    file.persist(folder.join(name))?;
    Ok(())
}

fn run([config, tokenizer, weights]: [PathBuf; 3], texts: Vec<String>) -> Fallible<Vec<Vec<f32>>> {
    let weights = VarBuilder::from_buffered_safetensors(fs::read(weights)?, DTYPE, &Device::Cpu)?;
    let model = BertModel::load(weights, &serde_json::from_slice(&fs::read(config)?)?)?;
    let mut tokenizer = Tokenizer::from_file(tokenizer)?;
    tokenizer
        .with_padding(None)
        .with_truncation(Some(TruncationParams { max_length: TOKENS, ..Default::default() }))?;
    let mut encoded: Vec<_> = tokenizer.encode_batch(texts, true)?.into_iter().enumerate().collect();
    // Texts of one length need no padding, so a text's vector does not depend on the others.
    encoded.sort_by_key(|(_, text)| text.len());
    let mut vectors = vec![vec![]; encoded.len()];
    for batch in encoded.chunk_by(|a, b| a.1.len() == b.1.len()).flat_map(|same| same.chunks(BATCH)) {
        let ids = Tensor::new(batch.iter().map(|(_, text)| text.get_ids()).collect::<Vec<_>>(), &Device::Cpu)?;
        let means = model.forward(&ids, &ids.zeros_like()?, None)?.mean(1)?.to_vec2()?;
        batch.iter().zip(means).for_each(|((place, _), mean)| vectors[*place] = mean);
    }
    Ok(vectors)
}
