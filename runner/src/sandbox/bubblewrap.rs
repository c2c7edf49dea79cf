//! bubblewrap, for Linux without a recent Landlock: the rules as mounts, in namespaces of their own.

use std::ffi::OsString;

use super::{Access, Rules};

pub fn words(rules: &Rules) -> Vec<OsString> {
    let always = "bwrap --ro-bind / / --dev /dev --proc /proc --unshare-pid --unshare-ipc --new-session --cap-drop ALL";
    let mut words: Vec<OsString> = always.split(' ').map(OsString::from).collect();
    words.extend((!rules.network).then(|| "--unshare-net".into()));
    let mut covers = Vec::new();
    for (path, access) in rules.mounts() {
        let (is_folder, path) = (path.is_dir(), OsString::from(path));
        match access {
            Access::Read => words.extend(["--ro-bind".into(), path.clone(), path]),
            Access::Write => words.extend(["--bind".into(), path.clone(), path]),
            Access::Hidden if is_folder => {
                words.extend(["--tmpfs".into(), path.clone()]);
                covers.extend(["--remount-ro".into(), path]);
            }
            Access::Hidden => words.extend(["--ro-bind".into(), "/dev/null".into(), path]),
        }
    }
    // Last, since places inside a cover need their mount points made in it.
    [words, covers, vec!["--".into()]].concat()
}
