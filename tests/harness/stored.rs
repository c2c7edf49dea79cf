//! What is really on disk.

use std::{fs, io::Read, path::Path};

const ZSTD: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

/// Every file under `folder` as text, followed by whatever in it is compressed.
pub fn text_under(folder: &Path) -> String {
    let mut text = String::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            text += &text_under(&path);
        } else if path.is_file() {
            let (bytes, mut unpacked) = (fs::read(path).unwrap(), vec![]);
            for start in (0..bytes.len()).filter(|at| bytes[*at..].starts_with(&ZSTD)) {
                _ = zstd::Decoder::new(&bytes[start..]).unwrap().single_frame().read_to_end(&mut unpacked);
            }
            text += &String::from_utf8_lossy(&[bytes, unpacked].concat());
        }
    }
    text
}
