//! `sandbox-exec`, on macOS: the rules as a profile, in which the last line that matches decides.

use std::{ffi::OsString, path::Path};

use super::{Access, Rules};

const ALWAYS: &str = r#"(version 1)
(allow default)
(deny file-write*)
(allow file-write* (regex #"^/dev/(null|zero|u?random|ptmx|dtracehelper|ttys[0-9]+|fd/[0-9]+)$"))
(deny signal)
(allow signal (target same-sandbox))
(deny process-info*)
(allow process-info* (target same-sandbox))
(deny appleevent-send)
(deny lsopen)
"#;

pub fn words(rules: &Rules) -> Vec<OsString> {
    let (mut words, mut profile) = (vec![OsString::from("/usr/bin/sandbox-exec")], ALWAYS.to_owned());
    // Paths go in as parameters, so that none is read as part of the profile.
    let mut add = |lines: &str, path: &Path| {
        let name = format!("P{}", words.len());
        profile += &lines.replace("PATH", &format!(r#"(param "{name}")"#));
        let mut definition = OsString::from(format!("-D{name}="));
        definition.push(path);
        words.push(definition);
    };
    for (path, access) in &rules.places {
        let lines = match access {
            Access::Read => "(allow file-read-data (subpath PATH))\n(deny file-write* (subpath PATH))\n",
            Access::Write => "(allow file-read-data file-write* network-outbound (subpath PATH))\n",
            Access::Hidden => "(deny file-read-data file-write* network-outbound (subpath PATH))\n",
        };
        add(lines, path);
    }
    for folder in rules.fixed() {
        add("(deny file-write-unlink (literal PATH))\n", folder);
    }
    if !rules.network {
        profile += "(deny network*)\n";
    }
    [words, vec!["-p".into(), profile.into()]].concat()
}
