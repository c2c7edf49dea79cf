//! Scripts that drive Chromium through the console.

use std::{path::Path, process::Command};

use super::Ran;

/// Runs a script of `tests/console` with Node, in the folder and environment of a `tianwen` command. It finds that
/// program in `TIANWEN`, and its packages through `NODE_PATH`.
pub fn browse(tianwen: Command, script: &str) -> Ran {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests");
    let packages = Ran::from(Command::new(tests.join("outside/install-web")).output().unwrap()).exits(0).stdout;
    let mut node = Command::new("node");
    node.arg(tests.join("console").join(script)).current_dir(tianwen.get_current_dir().unwrap()).env_clear();
    node.envs(tianwen.get_envs().filter_map(|(name, value)| Some((name, value?))));
    node.env("TIANWEN", tianwen.get_program()).env("NODE_PATH", packages.trim()).output().unwrap().into()
}
