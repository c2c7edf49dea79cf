//! All that the engine takes from the world. The simulation gives it another world.

use std::sync::Arc;

use rand::{SeedableRng, rngs::StdRng};
use tianwen_ledger::{
    SEGMENT_BYTES,
    disk::{Disk, RealDisk},
};

pub struct Surroundings {
    pub disk: Arc<dyn Disk>,
    pub segment_bytes: usize,
    pub clock: Box<dyn Fn() -> i64 + Send>,
    pub chance: StdRng,
}

impl Surroundings {
    pub fn real() -> Self {
        let (disk, clock) = (Arc::new(RealDisk), Box::new(super::now));
        Self { disk, segment_bytes: SEGMENT_BYTES, clock, chance: StdRng::from_os_rng() }
    }
}
