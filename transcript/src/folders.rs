//! Where the runtimes keep their logs.

use std::{env, ffi::OsString, path::PathBuf};

/// Each runtime's log folder, or database file, that exists for this user.
pub fn usual_folders() -> Vec<(&'static str, PathBuf)> {
    let mut places = candidates(env::home_dir().unwrap_or_default(), |name| env::var_os(name));
    places.retain(|(_, path)| path.exists());
    places
}

fn candidates(home: PathBuf, variable: impl Fn(&str) -> Option<OsString>) -> Vec<(&'static str, PathBuf)> {
    // Only the logs: beside them lie each runtime's credentials.
    let places = [
        ("claude-code", "CLAUDE_CONFIG_DIR", ".claude", "projects"),
        ("claude-code", "XDG_CONFIG_HOME", ".config", "claude/projects"),
        ("codex", "CODEX_HOME", ".codex", "sessions"),
        ("codex", "CODEX_HOME", ".codex", "archived_sessions"),
        ("dsh", "DSH_HOME", ".dsh", "sessions"),
        ("opencode", "XDG_DATA_HOME", ".local/share", "opencode/opencode.db"),
    ];
    let place = |(runtime, name, default, logs)| {
        let base = variable(name).filter(|base| !base.is_empty()).map_or_else(|| home.join(default), PathBuf::from);
        (runtime, base.join::<&str>(logs))
    };
    places.map(place).into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_runtimes_variable_moves_only_its_own_folder() {
        let places = super::candidates("/me".into(), |name| (name == "CODEX_HOME").then(|| "/data".into()));
        assert!(places.contains(&("codex", "/data/sessions".into())));
        assert!(places.contains(&("claude-code", "/me/.claude/projects".into())));
    }
}
