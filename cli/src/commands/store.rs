use std::{env, io};

use serde_json::json;
use tianwen_daemon::store::{self, Moved};
use tianwen_ledger::postgres::Address;
use tianwen_proto::{Context as _, Home, Problem, Result, json::to_json, text::count};

use crate::{
    Answer,
    context::Context,
    launch,
    out::{self, labelled},
};

const LOCAL: &str = "local";

/// Keep the ledger in PostgreSQL, so that it outlives a machine. Each of these stops this home's daemon
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  PGPASSWORD=… tianwen store move postgres://tianwen@db.example.org/tianwen")]
pub enum Command {
    /// Move this home's ledger into a database, or back out of it, and verify it
    #[command(
        after_help = "Examples:\n  PGPASSWORD=… tianwen store move postgres://tianwen@db.example.org/tianwen\n  \
        tianwen store move local"
    )]
    Move {
        /// A URL without its password, `-` to read a URL from stdin, or `local`
        to: String,
    },
    /// Make this home one of the daemons of the ledger in a database, which is begun if there is none
    #[command(
        after_help = "Examples:\n  PGPASSWORD=… tianwen store join postgres://tianwen@db.example.org/tianwen\n  \
        tianwen store join - < /run/secrets/database-url"
    )]
    Join {
        /// A URL without its password, or `-` to read a URL from stdin
        url: String,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Answer {
        if context.remote.is_some() {
            return Err(Problem::input("a store is changed on the daemon's own machine").hint("unset TIANWEN_ADDR"));
        }
        match self {
            Self::Join { url } => {
                let address = address(&url)?;
                let database = address.to_string();
                let is_new = stopped(&context.home, move |home| store::join(home, &address)).await?;
                let joined = format!("{} ledger in {database}", if is_new { "a new" } else { "the" });
                context.print(
                    || json!({ "store": database, "new": is_new }),
                    || labelled("Joined", &joined) + "\n" + &labelled("Next", "tianwen daemon start"),
                );
            }
            Self::Move { to } if to == LOCAL => {
                let moved = stopped(&context.home, store::move_out).await?;
                let note = format!("from {}, whose tables are dropped; other homes still have copies", moved.database);
                show(context, &moved, LOCAL, &note);
            }
            Self::Move { to } => {
                let address = address(&to)?;
                let moved = stopped(&context.home, move |home| store::move_in(home, &address)).await?;
                show(context, &moved, &moved.database, &format!("to {}; this home keeps a copy", moved.database));
            }
        }
        Ok(true)
    }
}

fn address(typed: &str) -> Result<Address> {
    let is_read = typed == "-";
    let url = if is_read { io::read_to_string(io::stdin()).or_input("stdin")? } else { typed.to_owned() };
    let mut address = Address::parse(url.trim_start_matches('\u{feff}').trim()).map_err(|why| {
        Problem::input(format!("the database's URL cannot be used: {why}"))
            .hint("write it as postgres://USER@HOST:PORT/DATABASE")
    })?;
    if address.has_password() && !is_read {
        return Err(Problem::input("the URL has a password, which every user of this machine could see in `ps`")
            .hint("set PGPASSWORD instead, or write `-` and give the URL on stdin"));
    }
    address.password = env::var("PGPASSWORD").ok().filter(|password| !password.is_empty());
    Ok(address)
}

async fn stopped<T: Send + 'static>(
    home: &Home,
    change: impl FnOnce(&Home) -> Result<T> + Send + 'static,
) -> Result<T> {
    if let Some(pid) = launch::stop(home).await? {
        out::Stream::Err.line(&format!("Stopped daemon {pid}."));
    }
    let home = home.clone();
    tokio::task::spawn_blocking(move || change(&home)).await.or_broken("the store was not changed")?
}

fn show(context: &Context, Moved { verification, .. }: &Moved, store: &str, note: &str) {
    let lines = [
        ("Moved", format!("{} {note}", count(verification.events, "event"))),
        ("Verified", format!("both stores, up to {}", verification.head)),
        ("Next", "tianwen daemon start".to_owned()),
    ];
    context.print(
        || out::merged(json!({ "store": store }), to_json(verification)),
        || lines.map(|(label, text)| labelled(label, &text)).join("\n"),
    );
}
