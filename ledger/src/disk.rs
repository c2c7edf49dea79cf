//! The calls on which durability rests. A test puts a disk here that fills up, fails and loses power.
//!
//! Left out: reading, naming and truncating. Those go straight to the file system, where a test can see them.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::Path,
};

use crate::{Result, error::At};

pub trait Disk: Send + Sync {
    fn write(&self, file: &File, bytes: &[u8], offset: usize) -> io::Result<()>;
    /// Makes a file's content and length durable.
    fn sync(&self, file: &File) -> io::Result<()>;
    /// Makes the names in a folder durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
}

pub struct RealDisk;

impl Disk for RealDisk {
    fn write(&self, file: &File, bytes: &[u8], offset: usize) -> io::Result<()> {
        file.write_all_at(bytes, offset as u64)
    }

    fn sync(&self, file: &File) -> io::Result<()> {
        file.sync_data()
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        File::open(dir)?.sync_all()
    }
}

/// The file appears whole or not at all.
pub fn write_durably(disk: &dyn Disk, path: &Path, bytes: &[u8]) -> Result<()> {
    let draft = path.with_extension("tmp");
    File::create(&draft)
        .and_then(|file| disk.write(&file, bytes, 0).and_then(|()| disk.sync(&file)))
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| _ = fs::remove_file(&draft))
        .or_full(path)?;
    path.parent().map_or(Ok(()), |dir| disk.sync_dir(dir).at(dir))
}

/// How many more bytes the file system that holds `path` will take.
pub fn free_bytes(path: &Path) -> Result<u64> {
    let stats = rustix::fs::statvfs(path).map_err(io::Error::from).at(path)?;
    Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
}
