//! Nothing of a child outlives its call.

use std::time::Duration;

use tianwen_proto::limits::OUTPUT_BYTES;
use tianwen_runner::process::{self, End, Output};
use tokio::{process::Command, task::spawn_blocking};

use crate::Folder;

const AMPLE: Duration = Duration::from_secs(600);

async fn shell(folder: &Folder, script: &str, stdin: &[u8], limit: Duration) -> Output {
    let mut command = Command::new("sh");
    command.args(["-c", script]).current_dir(folder.path()).env("TIANWEN_TOKEN", "secret");
    process::run(command, stdin, limit).await.unwrap()
}

/// A folder with the named pipe `alive`. Reading that ends only when all who opened it are gone.
async fn watched() -> Folder {
    let folder = Folder::with(&[]);
    assert_eq!(shell(&folder, "mkfifo alive", b"", AMPLE).await.end, End::Exited(0));
    folder
}

async fn opened(folder: &Folder) -> std::fs::File {
    let pipe = folder.join("alive");
    spawn_blocking(|| std::fs::File::open(pipe)).await.unwrap().unwrap()
}

async fn all_gone(pipe: std::fs::File) {
    spawn_blocking(|| std::io::read_to_string(pipe)).await.unwrap().unwrap();
}

#[tokio::test]
async fn input_and_output_flow_without_blocking() {
    let (folder, text) = (Folder::with(&[]), "é".repeat(1 << 19));
    let output = shell(&folder, "cat; echo \"oh$TIANWEN_TOKEN\" >&2; exit 3", text.as_bytes(), AMPLE).await;
    assert!(output.stdout == text);
    assert_eq!(output.summary(), "exit status 3: oh");
    assert_eq!(shell(&folder, "kill $$", text.as_bytes(), AMPLE).await.end, End::Signalled(15));
}

#[tokio::test]
async fn output_is_capped() {
    let folder = Folder::with(&[]);
    let flood = shell(&folder, "trap '' PIPE; yes; sleep 9999", b"", AMPLE).await;
    assert_eq!((flood.end, flood.stdout.len()), (End::Flooded, OUTPUT_BYTES));
    let chatter = shell(&folder, "exec >&2; head -c 10000000 /dev/zero; echo end", b"", AMPLE).await;
    assert!(chatter.end == End::Exited(0) && chatter.stderr.len() == OUTPUT_BYTES && chatter.stderr.ends_with("end\n"));
}

#[tokio::test]
async fn a_normal_exit_ends_the_grandchildren() {
    let mut scripts = vec!["exec 3>alive; sleep 9999 & echo done"];
    if cfg!(target_os = "linux") {
        scripts.push(
            "exec 3>alive; mkfifo up; setsid sh -c 'echo >up; while :; do sleep 9999; done' & read x <up; echo done",
        );
    }
    for script in scripts {
        let folder = watched().await;
        let (output, pipe) = tokio::join!(shell(&folder, script, b"", AMPLE), opened(&folder));
        assert_eq!((output.end, output.stdout.as_str()), (End::Exited(0), "done\n"));
        all_gone(pipe).await;
    }
}

#[tokio::test]
async fn dropping_the_future_ends_the_tree() {
    let folder = watched().await;
    let pipe = tokio::select! {
        output = shell(&folder, "trap '' TERM; sleep 9999 >alive & wait", b"", AMPLE) => panic!("{output:?}"),
        pipe = opened(&folder) => pipe,
    };
    all_gone(pipe).await;
}

#[tokio::test]
async fn the_time_limit_ends_the_tree() {
    let folder = watched().await;
    let expire = async {
        let pipe = opened(&folder).await;
        tokio::time::pause();
        tokio::time::advance(AMPLE).await;
        tokio::time::resume();
        pipe
    };
    let (output, pipe) = tokio::join!(shell(&folder, "sleep 9999 >alive & wait", b"", AMPLE), expire);
    assert_eq!(output.end, End::TimedOut(AMPLE));
    all_gone(pipe).await;
}
