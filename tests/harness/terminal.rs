//! The real binary at a pseudo-terminal.

use std::{
    fs::File,
    io::{Read, Write},
    process::{Child, Command},
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use nix::pty::{OpenptyResult, openpty};
use rustix::io::{FdFlags, fcntl_setfd};

pub struct Terminal {
    pub child: Child,
    keyboard: File,
    screen: Receiver<Vec<u8>>,
    unread: Vec<u8>,
}

impl Terminal {
    pub fn run(mut command: Command) -> Self {
        let OpenptyResult { master, slave } = openpty(None, None).unwrap();
        [&master, &slave].into_iter().for_each(|end| fcntl_setfd(end, FdFlags::CLOEXEC).unwrap());
        let end = || slave.try_clone().unwrap();
        let child = command.env("TERM", "xterm").stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        let (keyboard, (shown, screen)) = (File::from(master), mpsc::channel());
        let (mut output, mut bytes) = (keyboard.try_clone().unwrap(), [0; 4096]);
        thread::spawn(move || {
            while let Ok(length @ 1..) = output.read(&mut bytes) {
                _ = shown.send(bytes[..length].to_vec());
            }
        });
        Self { child, keyboard, screen, unread: vec![] }
    }

    pub fn types(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits for these words, and gives what came before them.
    #[track_caller]
    pub fn shows(&mut self, words: &str) -> String {
        loop {
            if let Some(at) = self.unread.windows(words.len()).position(|window| window == words.as_bytes()) {
                let read: Vec<_> = self.unread.drain(..at + words.len()).collect();
                return String::from_utf8_lossy(&read[..at]).into_owned();
            }
            match self.screen.recv_timeout(Duration::from_secs(60)) {
                Ok(bytes) => self.unread.extend(bytes),
                Err(_) => panic!("no `{words}` in\n{}", String::from_utf8_lossy(&self.unread)),
            }
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
