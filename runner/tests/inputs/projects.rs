//! `tianwen.toml`, and the scope of a folder.

use std::time::Duration;

use tianwen_runner::project::{Project, RuntimeKind, scope_of};

use crate::{Folder, refused};

#[test]
fn a_project_is_found_from_below() {
    let toml = "\u{feff}scope = 'bot'\r\n[runtime.default]\r\nkind = 'Command'\r\ncommand = \"python3 'my agent.py'\"\r\n\
                [runtime.local]\nkind = 'model'\nprovider = 'ollama'\ntemperature = 1\ntimeout = 5\nparallel = 1\n\
                [skill.a]\npath = './skills/a/'\nruntime = 'local'\ndrafter = 'examples'\nmax_pairs = 40";
    let folder = Folder::with(&[("tianwen.toml", toml), ("deep/down/file", "")]);
    let project = Project::find(&folder.join("deep/down")).unwrap().unwrap();
    assert_eq!((project.scope.as_str(), scope_of(&folder.join("deep/gone")).as_str()), ("bot", "bot"));
    let (default, local) = (project.runtime("default").unwrap(), project.runtime("local").unwrap());
    assert_eq!(default.kind, RuntimeKind::Command(vec!["python3".into(), "my agent.py".into()]));
    assert_eq!((default.timeout, default.parallel), (Duration::from_secs(120), 4));
    assert_eq!((local.timeout, local.parallel), (Duration::from_secs(5), 1));
    assert_eq!(project.skill("a").unwrap().path, folder.path().canonicalize().unwrap().join("skills/a"));
    refused(project.runtime("lokal"), &["`lokal`", "default, local"]);
    refused(Project::bare(Folder::with(&[]).path()).skill("a"), &["no tianwen.toml"]);
}

#[test]
fn mistakes_name_their_line() {
    for (toml, line, word) in [
        ("\nskope = 'a'", 2, "`skope`"),
        ("scope = a", 1, ""),
        ("scope = ''", 1, "empty"),
        ("\n[runtime.a]\ncommand = ['x']", 2, "`kind`"),
        ("[runtime.a]\nkind = 'shell'", 2, "`shell`"),
        ("[runtime.a]\nkind = 'command'", 2, "no `command`"),
        ("[runtime.a]\nkind = 'command'\ncommand = []", 3, "`command`"),
        ("[runtime.a]\nkind = 'command'\ncommand = 'a | b'", 3, "`command`"),
        ("[runtime.a]\nkind = 'command'\ncommand = ['x']\nmodel = 'm'", 4, "not for"),
        ("[runtime.a]\nkind = 'model'\n\ntimeuot = 3", 4, "`timeuot`"),
        ("[runtime.a]\nkind = 'model'\ntimeout = nan", 3, "`timeout`"),
        ("[runtime.a]\nkind = 'model'\nparallel = 0", 3, "`parallel`"),
        ("[runtime.a]\nkind = 'model'\nprovider = 'opneai'", 3, "`opneai`"),
        ("[runtime.a]\nkind = 'model'\nbase_url = 'localhost:8080'", 3, "no URL"),
        ("[runtime.a]\nkind = 'model'\napi_key_env = 'OPENAI_API_KEY'", 3, "`api_key_env`"),
        ("[skill]\npath = 'p'", 2, "[skill.NAME]"),
        ("[skill.a]\npath = 'p'\nruntime = 'b'", 3, "no runtime `b`"),
        ("[skill.a]\npath = 'p'\ncheck = 'regex: ('", 3, "regular expression"),
        ("[skill.a]\npath = 'p'\ncolumns = { question = 'q' }", 3, "`question`"),
    ] {
        refused(Folder::with(&[("tianwen.toml", toml)]).project(), &[&format!("tianwen.toml:{line}:"), word]);
    }
}

#[test]
fn a_mistake_does_not_move_the_scope() {
    assert_eq!(scope_of(Folder::with(&[("tianwen.toml", "scope = 'bot'\nbroken\n[skill")]).path()), "bot");
}

fn origin(url: &str) -> String {
    format!("[remote \"fork\"]\n\turl = https://other.example/x\n[remote \"origin\"]\n\turl = {url}\n")
}

#[test]
fn every_spelling_of_an_origin_is_one_scope() {
    for url in [
        "https://git.example/Acme/bot.git",
        "https://me:p@ss/word@git.example/acme/bot/",
        "git@git.example:acme/bot.git",
        "ssh://git@git.example:2222/acme/bot",
    ] {
        assert_eq!(scope_of(&Folder::with(&[(".git/config", &origin(url))]).join("src")), "git.example/acme/bot");
    }
}

#[test]
fn worktrees_and_clones_are_one_scope() {
    let folder = Folder::with(&[
        ("main/.git/config", ""),
        ("main/.git/worktrees/w/commondir", "../..\n"),
        ("worktree/.git", "gitdir: ../main/.git/worktrees/w\n"),
        ("clone/.git/config", &origin("../worktree")),
        ("clone/tianwen.toml", ""),
        ("other/main/.git/config", ""),
    ]);
    folder.write("second/.git/config", origin(&format!("file://{}", folder.join("clone/.git").display())));
    let scopes = || ["main/gone/for/good", "worktree", "clone", "second"].map(|dir| scope_of(&folder.join(dir)));
    let scope = scope_of(&folder.join("main"));
    assert!(scope.starts_with("main-") && scope != scope_of(&folder.join("other/main")));
    assert_eq!(scopes(), [scope.as_str(); 4]);
    folder.write("main/.git/config", origin("git@git.example:acme/bot"));
    assert_eq!(scopes(), ["git.example/acme/bot"; 4]);
}

#[test]
fn a_folder_keeps_its_scope_when_it_is_gone() {
    let folder = Folder::with(&[("work/file", "")]);
    let scope = scope_of(&folder.join("work/"));
    std::fs::remove_dir_all(folder.join("work")).unwrap();
    assert_eq!(scope_of(&folder.join("work")), scope);
}
