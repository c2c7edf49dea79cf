//! Which log files have been read, so that an unchanged one need not be opened again.

use tianwen_ledger::index::{Table, View};
use tianwen_proto::v1::{FileMark, FileStamp, FilesRead, event::Fact};

use crate::engine::{Keys, Tx};

/// The state in which each path was last read.
pub const FILES: Table<u64> = Table::new(14);

/// Files that added nothing are worth an event only if reading them again would take time.
const WORTH_SKIPPING_BYTES: u64 = 4 << 20;

fn mark(keys: &Keys, file: &FileStamp) -> FileMark {
    let state = keys.fingerprint(&format!("{} {}", file.size, file.state));
    FileMark { path: keys.digest(&[&file.path]), state }
}

pub fn was_read(view: &View, keys: &Keys, file: &FileStamp) -> bool {
    let FileMark { path, state } = mark(keys, file);
    view.get(&FILES, path.as_slice()) == Some(state)
}

pub fn record(tx: &mut Tx, files: &[FileStamp], brought_news: bool) {
    let changed: Vec<_> = files.iter().filter(|file| !was_read(tx, tx.keys, file)).collect();
    let bytes = changed.iter().map(|file| file.size).fold(0, u64::saturating_add);
    if !changed.is_empty() && (brought_news || bytes >= WORTH_SKIPPING_BYTES) {
        let files = changed.into_iter().map(|file| mark(tx.keys, file)).collect();
        tx.record(Fact::FilesRead(FilesRead { files }));
    }
}
