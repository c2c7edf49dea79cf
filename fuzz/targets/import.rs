//! Any file, through every importer.
#![no_main]

use std::{fs, sync::LazyLock};

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use tempfile::NamedTempFile;

static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());

fuzz_target!(|bytes: &[u8]| {
    fs::write(&*FILE, bytes).unwrap();
    _ = tianwen_transcript::read_file(FILE.path(), &mut |transcript| {
        tianwen_fuzz::take_in(transcript);
        Ok(())
    });
});

fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    tianwen_fuzz::mutate_json(data, size, most, seed)
});
