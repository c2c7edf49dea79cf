//! How the court's commands are found: their Chinese names, and their own part of the help.

use clap::{Command, Subcommand};

use crate::out;

const ALIASES: [(&str, &str); 26] = [
    ("court", "朝廷"),
    ("regime", "制度"),
    ("provider", "服务商"),
    ("model", "模型"),
    ("cost", "账目"),
    ("history", "历史"),
    ("sessions", "会话"),
    ("resume", "继续"),
    ("dream", "梦境"),
    ("collab", "协同"),
    ("oracle", "天书"),
    ("pk", "武举"),
    ("debate", "廷议"),
    ("exam", "科举"),
    ("rank", "功勋"),
    ("auto-optimize", "自动优化"),
    ("viking", "记忆文件"),
    ("memory", "记忆"),
    ("personality", "性格"),
    ("treasure", "寻宝"),
    ("replay", "回放"),
    ("autopsy", "验尸"),
    ("evolve", "更迭"),
    ("evolve-self", "自进化"),
    ("clear", "清屏"),
    ("exit", "退朝"),
];
/// A longer description would wrap, and break the columns.
const ABOUT_CHARS: usize = 72;
/// Not the court's own, but much used in a conversation.
const NEIGHBOURS: [&str; 4] = ["goal", "setup", "provider", "model"];

pub fn is_courts(name: &str) -> bool {
    super::Command::has_subcommand(name)
}

/// Whether a conversation's choice of model is meant for this command. That of a Skill's suite is its project's.
pub fn follows_conversation(name: &str) -> bool {
    name != "setup" && (is_courts(name) || NEIGHBOURS.contains(&name))
}

fn alias(name: &str) -> Option<&'static str> {
    ALIASES.iter().find(|(english, _)| *english == name).map(|(_, chinese)| *chinese)
}

/// clap has one list of commands, so the court's are hidden from it and listed below.
pub fn arrange(root: Command) -> Command {
    let (list, examples) = (list(&root, "  ", is_courts), root.get_after_help().cloned().unwrap_or_default());
    let court = format!(
        "The court: agents that plan, veto, execute and review. `tianwen` alone opens a conversation with it.\n{list}\
         Before any of these: -r REGIME, -p PROVIDER, -m MODEL, --dry-run, --verbose"
    );
    root.after_help(format!("{court}\n\n{examples}")).mut_subcommands(|command| {
        let (alias, is_hidden) = (alias(command.get_name()), command.is_hide_set() || is_courts(command.get_name()));
        command.aliases(alias).hide(is_hidden)
    })
}

/// For `/help`.
pub fn in_conversation(root: &Command) -> String {
    format!(
        "Type a request, or one of these. Tab completes, and Ctrl+G opens your editor.\n{}\
         /help (帮助) shows this, and /help COMMAND more. Any command of `tianwen --help` works here too.",
        list(root, "  /", |name| is_courts(name) || NEIGHBOURS.contains(&name))
    )
}

fn list(root: &Command, lead: &str, is_wanted: impl Fn(&str) -> bool) -> String {
    let row = |command: &Command| {
        let name = command.get_name();
        let names: Vec<_> = [name].into_iter().chain(command.get_visible_aliases()).collect();
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        let first_clause = about.split([',', '.']).next().filter(|_| about.len() > ABOUT_CHARS).unwrap_or(&about);
        [format!("{lead}{}", names.join(", ")), alias(name).unwrap_or_default().to_owned(), first_clause.to_owned()]
    };
    out::table([""; 3], root.get_subcommands().filter(|command| is_wanted(command.get_name())).map(row))
}
