//! Checkpoints and proofs.
//!
//! The signing key is derived from the secret in the body of event 1. So it is in no file of its own and no answer
//! of the API, it is hidden from agents as the ledger is, and a restored backup signs as the original did.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tianwen_ledger::{
    Reader,
    proof::{Checkpoint, Signer, Tree, merkle::Hash},
};
use tianwen_proto::{
    Home, Problem, Result,
    v1::{
        Bundle, EventProof, GetBundleRequest, GetCheckpointRequest, Inclusion, ProveEventRequest, SignedCheckpoint,
        proofs_server::Proofs,
    },
};
use tonic::Request;

use super::bundle;
use crate::{
    engine::{Engine, problem},
    service::{Reply, Service, reply},
};

const GROW_EVERY: Duration = Duration::from_secs(1);

pub struct Notary {
    pub signer: Signer,
    tree: Mutex<Tree>,
    reader: Reader,
}

impl Notary {
    pub fn open(engine: &Engine, home: &Home) -> Result<Arc<Self>> {
        let reader = engine.reader.clone();
        let signer = Signer::derive(&engine.body(1)?.key, &reader.envelope(1).map_err(problem)?.link);
        let tree = Tree::open(&home.index().join("tree"), reader.clone()).map_err(problem)?;
        Ok(Arc::new(Self { signer, tree: Mutex::new(tree), reader }))
    }

    /// Keeps the tree close behind the ledger, so that no request has much to hash first. It never ends.
    pub async fn follow(self: Arc<Self>) {
        loop {
            let notary = self.clone();
            // Whoever next asks for a proof is told what failed.
            _ = tokio::task::spawn_blocking(move || notary.tree.lock().grow(notary.reader.head().sequence)).await;
            tokio::time::sleep(GROW_EVERY).await;
        }
    }

    pub fn checkpoint(&self, size: u64, since: u64) -> Result<SignedCheckpoint> {
        let mut tree = self.tree.lock();
        let root = tree.root(size).map_err(problem)?;
        let consistency = if (1..size).contains(&since) { tree.consistency(since, size) } else { Ok(vec![]) };
        let checkpoint = Checkpoint { origin: self.signer.verifier.name.clone(), size, root };
        Ok(SignedCheckpoint {
            note: self.signer.sign(&checkpoint.to_string()),
            key: self.signer.verifier.to_string(),
            size,
            consistency: as_bytes(consistency.map_err(problem)?),
        })
    }

    pub fn inclusion(&self, sequence: u64, envelope: Vec<u8>, size: u64) -> Result<Inclusion> {
        let proof = self.tree.lock().inclusion(sequence, size).map_err(problem)?;
        Ok(Inclusion { sequence, envelope, proof: as_bytes(proof) })
    }
}

fn as_bytes(proof: Vec<Hash>) -> Vec<Vec<u8>> {
    proof.into_iter().map(Vec::from).collect()
}

/// `sequence`, if it is that of one of the first `size` events.
pub fn among(sequence: u64, size: u64) -> Result<u64> {
    match (1..=size).contains(&sequence) {
        true => Ok(sequence),
        false => Err(Problem::not_found(format!("there is no event {sequence}: they run from 1 to {size}"))),
    }
}

fn size_or_all(engine: &Engine, size: u64) -> Result<u64> {
    let head = *engine.head.borrow();
    if size == 0 { Ok(head) } else { among(size, head) }
}

#[tonic::async_trait]
impl Proofs for Service {
    async fn get_checkpoint(&self, request: Request<GetCheckpointRequest>) -> Reply<SignedCheckpoint> {
        let (GetCheckpointRequest { size, since }, notary) = (request.into_inner(), self.notary.clone());
        reply(self.blocking(move |engine| notary.checkpoint(size_or_all(engine, size)?, since)).await)
    }

    async fn prove_event(&self, request: Request<ProveEventRequest>) -> Reply<EventProof> {
        let (ProveEventRequest { sequence, size }, notary) = (request.into_inner(), self.notary.clone());
        let prove = move |engine: &Engine| {
            let size = size_or_all(engine, size)?;
            let envelope = engine.reader.envelope(among(sequence, size)?).map_err(problem)?;
            let inclusion = notary.inclusion(sequence, envelope.bytes, size)?;
            Ok(EventProof { checkpoint: Some(notary.checkpoint(size, 0)?), inclusion: Some(inclusion) })
        };
        reply(self.blocking(prove).await)
    }

    async fn get_bundle(&self, request: Request<GetBundleRequest>) -> Reply<Bundle> {
        let notary = self.notary.clone();
        reply(self.blocking(move |engine| bundle::gather(engine, &notary, request.into_inner())).await)
    }
}
