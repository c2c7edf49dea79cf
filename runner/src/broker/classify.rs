//! Sorts a line of shell by what its commands do, from its syntax tree and never from its text.
//!
//! This catches accidents, and harm that the sandbox cannot see, such as a force push. Parsing cannot tell what an
//! expansion or a script will run: confinement is the sandbox's job.

use std::{
    path::{Component, Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;
use tree_sitter::{Node, Parser, Tree};

use Risk::{Allow, Ask, Deny};

const SHELLS: &[&str] = &["sh", "bash", "dash", "zsh", "ksh", "fish", "su"];
const INTERPRETERS: &[&str] = &["python", "python3", "perl", "ruby", "node", "php", "source", "."];
const DOWNLOADERS: &[&str] = &["curl", "wget"];
const DATABASES: &[&str] = &["psql", "mysql", "mariadb", "sqlite3", "duckdb", "sqlcmd", "clickhouse-client"];
/// Programs that run the rest of their line, with those of their options that take a value.
const WRAPPERS: &[(&str, &str)] = &[
    ("sudo", "-u -g -C -D -h -p"),
    ("doas", "-u"),
    ("env", "-u -C"),
    ("timeout", "-k -s"),
    ("nice", "-n"),
    ("xargs", "-I -n -P -L -d -s"),
    ("stdbuf", "-i -o -e"),
    ("exec", "-a"),
    ("command", ""),
    ("builtin", ""),
    ("busybox", ""),
    ("nohup", ""),
    ("setsid", ""),
    ("time", ""),
];
/// How deep shells within shells are followed.
const DEPTH: usize = 8;
/// Of one syntax tree. A line with more belongs in a file.
const NODES: usize = 5_000;
/// Pipes and brackets, which take the parser quadratic time.
const JOINTS: usize = 2_000;

static DESTRUCTIVE_SQL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)\b(drop\s+(table|database|schema|column)|truncate\s+\w|delete\s+from)").expect("a valid pattern")
});

/// From least to most. The reason goes on from "it".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Risk {
    Allow,
    Ask(&'static str),
    Deny(&'static str),
}

pub fn classify(line: &str, workspace: &Path) -> Risk {
    Walk { workspace, here: Some(workspace.to_owned()), depth: 0 }.line(line)
}

pub fn writing(path: &Path) -> Risk {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_sample = [".example", ".sample", ".template"].iter().any(|end| name.ends_with(end));
    let is_secret = matches!(name.as_str(), ".env" | ".netrc" | ".npmrc" | ".pypirc" | "id_rsa" | "id_ed25519")
        || name.starts_with(".env.") && !is_sample;
    let is_hook = path.parent().is_some_and(|folder| folder.ends_with(".git/hooks"));
    let device = path.strip_prefix("/dev").ok().and_then(|device| device.iter().next()?.to_str());
    match device {
        Some("null" | "zero" | "full" | "stdout" | "stderr" | "tty" | "fd" | "shm" | "tcp" | "udp") => Allow,
        Some(_) => Deny("writes to a device"),
        None if is_secret => Ask("writes a file of secrets"),
        None if is_hook || path.ends_with(".git/config") || name == crate::project::FILE_NAME => {
            Ask("changes what runs outside the sandbox")
        }
        None => Allow,
    }
}

struct Walk<'a> {
    workspace: &'a Path,
    /// The working folder, while it is known.
    here: Option<PathBuf>,
    depth: usize,
}

impl Walk<'_> {
    fn line(&mut self, line: &str) -> Risk {
        let tree = parse(line);
        let unreadable = Ask("is too long or too broken to be read as shell");
        let Some(tree) = tree.filter(|tree| self.depth < DEPTH && tree.root_node().descendant_count() <= NODES) else {
            return unreadable;
        };
        self.depth += 1;
        let found = descendants(tree.root_node()).map(|node| self.node(node, line)).max().unwrap_or(Allow);
        self.depth -= 1;
        found.max(if tree.root_node().has_error() { unreadable } else { Allow })
    }

    fn node(&mut self, node: Node, line: &str) -> Risk {
        let field = |name| node.child_by_field_name(name).map(|child| word(child, line)).unwrap_or_default();
        match node.kind() {
            "command" => self.command(&words(node, line)).max(fed(node, line)),
            "redirected_statement"
                if node
                    .child_by_field_name("body")
                    .is_some_and(|body| body.kind() == "command" && runs(body, line, SHELLS)) =>
            {
                let scripts = descendants(node).filter(|part| part.kind() == "heredoc_body");
                scripts.map(|script| self.line(&line[script.byte_range()])).max().unwrap_or(Allow)
            }
            "file_redirect" if line[node.byte_range()].contains('>') => writing(Path::new(&field("destination"))),
            "function_definition" => {
                let name = field("name");
                let forks = |part: &Node| {
                    part.kind() == "pipeline" || part.next_sibling().is_some_and(|next| next.kind() == "&")
                };
                match descendants(node).filter(forks).any(|part| runs(part, line, &[&name])) {
                    true => Deny("is a fork bomb"),
                    false => Allow,
                }
            }
            _ => Allow,
        }
    }

    fn command(&mut self, words: &[String]) -> Risk {
        let Some((program, arguments)) = words.split_first() else { return Allow };
        let has = |wanted: &[&str]| arguments.iter().any(|argument| wanted.contains(&argument.as_str()));
        let option = |letters: &str, long: &str| arguments.iter().any(|argument| is_option(argument, letters, long));
        let mut operands = arguments.iter().filter(|argument| !argument.starts_with('-'));
        match program.as_str() {
            "cd" | "pushd" => {
                self.here = operands.next().and_then(|folder| self.place(folder));
                Allow
            }
            "rm" if option("rR", "--recursive") => operands.map(|target| self.deleting(target)).max().unwrap_or(Allow),
            "find" if has(&["-delete", "rm"]) => {
                let roots = arguments.iter().take_while(|argument| !argument.starts_with(['-', '(', '!']));
                roots.map(|root| self.deleting(root)).max().unwrap_or(Allow)
            }
            name if name.starts_with("mkfs") || name.starts_with("newfs") => Deny("formats a device"),
            "mke2fs" | "mkswap" | "wipefs" | "fdisk" | "sfdisk" | "parted" | "blkdiscard" => Deny("formats a device"),
            "diskutil" if arguments.iter().any(|verb| verb.starts_with("erase")) => Deny("formats a device"),
            "shutdown" | "reboot" | "poweroff" | "halt" => Deny("turns the machine off"),
            "systemctl" | "init" | "telinit" if has(&["poweroff", "reboot", "halt", "0", "6"]) => {
                Deny("turns the machine off")
            }
            "dd" => most(arguments.iter().filter_map(|argument| argument.strip_prefix("of="))),
            "tee" | "shred" => most(operands.map(String::as_str)),
            "cp" | "mv" | "install" | "ln" => most(operands.next_back().map(String::as_str)),
            "sed" if option("i", "--in-place") => most(operands.skip(1).map(String::as_str)),
            shell if SHELLS.contains(&shell) => {
                let mut after = arguments.iter().skip_while(|argument| !is_option(argument, "c", "--command"));
                after.find(|argument| !argument.starts_with('-')).map_or(Allow, |script| self.line(script))
            }
            "eval" => self.line(&arguments.join(" ")).max(Ask("runs text as code")),
            "git" => git(arguments),
            "chmod" | "chown" | "chgrp" if option("R", "--recursive") => Ask("changes permissions recursively"),
            "docker" | "podman" if has(&["prune"]) => Ask("prunes containers"),
            "ssh" | "scp" | "sftp" => Ask("reaches another machine"),
            "pkill" | "killall" => Ask("kills processes by name"),
            "npm" | "pnpm" | "yarn" | "bun" | "cargo" | "poetry" | "uv" if has(&["publish"]) => {
                Ask("publishes a package")
            }
            "twine" | "gem" | "docker" | "podman" if has(&["upload", "push"]) => Ask("publishes a package"),
            "npm" | "pnpm" | "yarn" | "bun" if has(&["-g", "--global", "global"]) && has(&["install", "i", "add"]) => {
                Ask("installs a package globally")
            }
            "pip" | "pip3" | "uv" | "python" | "python3"
                if has(&["install"]) && has(&["--user", "--system", "--break-system-packages"]) =>
            {
                Ask("installs a package globally")
            }
            "apt" | "apt-get" | "dnf" | "yum" | "apk" | "brew" | "pipx" | "gem" | "cargo" | "go"
                if has(&["install"]) || program == "apk" && has(&["add"]) =>
            {
                Ask("installs a package globally")
            }
            _ => Allow,
        }
    }

    fn deleting(&self, target: &str) -> Risk {
        let is_home = target.starts_with('~') || ["$HOME", "${HOME"].iter().any(|home| target.starts_with(home));
        match self.place(target) {
            Some(path) if path.starts_with(self.workspace) && self.workspace.parent().is_some() => Allow,
            None if ["$TMPDIR/", "${TMPDIR}/"].iter().any(|own| target.starts_with(own)) => Allow,
            None if !is_home => Ask("deletes recursively at a place that is known only when it runs"),
            _ => Deny("deletes recursively outside the workspace"),
        }
    }

    /// The path that a word names, if it can be told without running anything.
    fn place(&self, word: &str) -> Option<PathBuf> {
        let word = word
            .strip_prefix("$PWD")
            .or(word.strip_prefix("${PWD}"))
            .map_or(word.to_owned(), |rest| format!(".{rest}"));
        if word.starts_with(['~', '$', '`']) {
            return None;
        }
        let mut path = if word.starts_with('/') { PathBuf::new() } else { self.here.clone()? };
        for part in Path::new(&word).components() {
            if part == Component::ParentDir { _ = path.pop() } else { path.push(part) }
        }
        Some(path)
    }
}

fn parse(line: &str) -> Option<Tree> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    (line.matches(['|', '(']).count() <= JOINTS).then(|| parser.parse(line, None))?
}

fn git(arguments: &[String]) -> Risk {
    let arguments = after_options(arguments, "-C -c --git-dir --work-tree");
    let option = |letters, long| arguments.iter().any(|argument| is_option(argument, letters, long));
    let is_forced = option("f", "--force");
    match arguments.first().map_or("", String::as_str) {
        "push" if is_forced || option("d", "--delete") || option("", "--mirror") => Ask("overwrites remote history"),
        "push" if arguments.iter().any(|target| target.starts_with(['+', ':'])) => Ask("overwrites remote history"),
        "reset" if option("", "--hard") => Ask("discards uncommitted work"),
        "clean" if !option("n", "--dry-run") => Ask("discards uncommitted work"),
        "branch" if option("D", "-D") || is_forced && option("d", "--delete") => Ask("deletes a branch by force"),
        _ => Allow,
    }
}

/// The risk in what reaches a command through a pipe, a substitution or a here-document.
fn fed(command: Node, line: &str) -> Risk {
    let words = words(command, line);
    let Some((program, arguments)) = words.split_first() else { return Allow };
    let is_joined = |part: &Node| matches!(part.kind(), "pipeline" | "redirected_statement");
    let whole = std::iter::successors(Some(command), |part| part.parent().filter(is_joined)).last().unwrap_or(command);
    if DATABASES.contains(&program.as_str()) && DESTRUCTIVE_SQL.is_match(&line[whole.byte_range()]) {
        return Ask("destroys data in a database");
    }
    let is_shell = SHELLS.contains(&program.as_str());
    if !is_shell && !INTERPRETERS.contains(&program.as_str()) {
        return Allow;
    }
    // With a script of its own, an interpreter takes the download as data.
    let runs_input =
        arguments.iter().all(|argument| argument.starts_with('-')) || is_shell && arguments.contains(&"-s".into());
    match runs(if runs_input { whole } else { command }, line, DOWNLOADERS) {
        true => Ask("runs a download as code"),
        false => Allow,
    }
}

fn most<'a>(written: impl IntoIterator<Item = &'a str>) -> Risk {
    written.into_iter().map(|path| writing(Path::new(path))).max().unwrap_or(Allow)
}

/// `-rf` has the letters `r` and `f`, and `--force-with-lease` is a kind of `--force`.
fn is_option(argument: &str, letters: &str, long: &str) -> bool {
    let short = argument.strip_prefix('-').filter(|short| !short.starts_with('-'));
    argument.starts_with(long) || short.is_some_and(|short| short.contains(|letter| letters.contains(letter)))
}

/// Skips options, with the values of those in `valued`, and a wrapper's settings such as `A=1` or `10s`.
fn after_options<'a>(mut words: &'a [String], valued: &str) -> &'a [String] {
    let is_setting =
        |word: &str| word.contains('=') || word.starts_with(|first: char| first == '-' || first.is_ascii_digit());
    while let Some(word) = words.first().filter(|word| is_setting(word)) {
        let taken = if valued.split(' ').any(|option| option == word) { 2 } else { 1 };
        words = words.get(taken..).unwrap_or_default();
    }
    words
}

fn runs(node: Node, line: &str, programs: &[&str]) -> bool {
    let mut commands = descendants(node).filter(|part| part.kind() == "command");
    commands.any(|command| words(command, line).first().is_some_and(|program| programs.contains(&program.as_str())))
}

/// The program that a command comes down to, without its folder, and then its arguments.
fn words(command: Node, line: &str) -> Vec<String> {
    let mut cursor = command.walk();
    let parts =
        command.child_by_field_name("name").into_iter().chain(command.children_by_field_name("argument", &mut cursor));
    let mut words: Vec<String> = parts.map(|part| word(part, line)).collect();
    while let Some(program) = words.first_mut() {
        program.drain(..program.rfind('/').map_or(0, |slash| slash + 1));
        let Some((_, valued)) = WRAPPERS.iter().find(|(wrapper, _)| wrapper == program) else { break };
        // `command -v NAME` only looks the name up.
        let only_looks = words[0] == "command" && words.get(1).is_some_and(|option| option.eq_ignore_ascii_case("-v"));
        words = if only_looks { Vec::new() } else { after_options(&words[1..], valued).to_vec() };
    }
    words
}

/// Without its quotes. Expansions stay as they are written.
fn word(node: Node, line: &str) -> String {
    let text = &line[node.byte_range()];
    let text = if node.kind() == "ansi_c_string" { &text[1..] } else { text };
    shlex::split(text).map_or(text.to_owned(), |parts| parts.join(" "))
}

/// A node and all within it, in the order of the text.
fn descendants(node: Node) -> impl Iterator<Item = Node> {
    let mut waiting = vec![node];
    std::iter::from_fn(move || {
        let next = waiting.pop()?;
        let children: Vec<_> = next.named_children(&mut next.walk()).collect();
        waiting.extend(children.into_iter().rev());
        Some(next)
    })
}
