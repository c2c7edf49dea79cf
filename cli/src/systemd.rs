//! The daemon as a service.

use std::env;

use tianwen_proto::{Context, Home, Result};

/// A user unit, since the home, its token and the commands that use them are one user's.
pub fn unit(home: &Home, arguments: &[String]) -> Result<String> {
    let program = quoted(&env::current_exe().or_broken("cannot find the tianwen program")?.to_string_lossy());
    let home = quoted(&format!("TIANWEN_HOME={}", home.path().display()));
    let (purge, delay) = crate::launch::PURGE_DELAY;
    // Only in a command's arguments does systemd expand variables.
    let arguments: String = arguments.iter().map(|word| format!(" {}", quoted(word).replace('$', "$$"))).collect();
    Ok(format!(
        "[Unit]
Description=Tianwen, the governance daemon for AI agents

[Service]
Type=exec
Environment={home} {purge}={delay}
# Takes over from a daemon that some command has started.
ExecStartPre={program} daemon stop
ExecStart={program} daemon run{arguments}
Restart=on-failure
RestartSec=1
UMask=0077
LimitNOFILE=65536
NoNewPrivileges=true

[Install]
WantedBy=default.target
"
    ))
}

/// One word, as systemd.syntax(7) has it, with no specifiers.
fn quoted(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace('%', "%%"))
}
