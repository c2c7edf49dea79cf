//! A blocking connection on which every call has a time limit, since a cut link gives no error of its own.

use std::{
    collections::HashMap,
    error::Error as _,
    io,
    sync::{Arc, LazyLock, mpsc},
    time::Duration,
};

use tokio::{runtime::Runtime, task::AbortHandle};
use tokio_postgres::{Client, Row, Statement, error::SqlState, types::ToSql};

use super::Address;
use crate::{Error, Result};

const CONNECT_PATIENCE: Duration = Duration::from_secs(6);

/// A commit must be on disk, and a session whose client has vanished must not keep its locks.
const SETTINGS: &str = "
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    SET default_transaction_isolation = 'read committed';
    SET tcp_keepalives_idle = 2; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 3;
    SET client_min_messages = error";

/// Callers may be on a thread of another runtime, or of none.
static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).thread_name("postgres").enable_all().build()
});

pub type Value = Box<dyn ToSql + Send + Sync>;

/// It connects when it is first used, and again after any failure.
pub struct Connection {
    address: Address,
    session: Option<Session>,
    pub patience: Duration,
}

struct Session {
    client: Arc<Client>,
    prepared: HashMap<&'static str, Statement>,
    driver: AbortHandle,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

impl Connection {
    pub fn new(address: &Address, patience: Duration) -> Self {
        Self { address: address.clone(), session: None, patience }
    }

    pub fn query(&mut self, sql: &'static str, values: Vec<Value>) -> Result<Vec<Row>> {
        let mut session = self.take_session()?;
        let (client, known) = (session.client.clone(), session.prepared.remove(sql));
        let (statement, rows) = self.wait(self.patience, async move {
            let statement = if let Some(known) = known { known } else { client.prepare(sql).await? };
            let values: Vec<_> = values.iter().map(|value| &**value as &(dyn ToSql + Sync)).collect();
            client.query(&statement, &values).await.map(|rows| (statement, rows))
        })?;
        session.prepared.insert(sql, statement);
        self.session = Some(session);
        Ok(rows)
    }

    /// Any number of statements, without values.
    pub fn run(&mut self, sql: &'static str) -> Result<()> {
        let session = self.take_session()?;
        let client = session.client.clone();
        self.wait(self.patience, async move { client.batch_execute(sql).await })?;
        self.session = Some(session);
        Ok(())
    }

    fn take_session(&mut self) -> Result<Session> {
        if let Some(session) = self.session.take() {
            return Ok(session);
        }
        let config = self.address.config().map_err(|cause| self.failed(cause))?;
        let tls = self.address.tls(&config).map_err(|cause| self.failed(cause))?;
        self.wait(CONNECT_PATIENCE, async move {
            let (client, driver) = config.connect(tls).await?;
            let driver = tokio::spawn(driver).abort_handle();
            let session = Session { client: Arc::new(client), prepared: HashMap::new(), driver };
            session.client.batch_execute(SETTINGS).await.map(|()| session)
        })
    }

    /// Drops the session, so that the next call does not meet one that has died unnoticed.
    pub fn reset(&mut self) {
        self.session = None;
    }

    fn wait<T: Send + 'static>(
        &self,
        patience: Duration,
        call: impl Future<Output = Result<T, tokio_postgres::Error>> + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = mpsc::sync_channel(1);
        let runtime = RUNTIME.as_ref().map_err(|error| self.failed(error))?;
        let task = runtime.spawn(async move { _ = answer.send(call.await) });
        match answered.recv_timeout(patience) {
            Ok(Ok(done)) => Ok(done),
            Ok(Err(error)) if error.code() == Some(&SqlState::DISK_FULL) => {
                Err(Error::Full { path: self.address.to_string().into(), source: io::Error::other(cause(&error)) })
            }
            Ok(Err(error)) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => Err(self.no_ledger()),
            Ok(Err(error)) => Err(self.failed(cause(&error))),
            Err(_) => {
                task.abort();
                Err(self.failed(format_args!("no answer within {} s", patience.as_secs())))
            }
        }
    }

    pub fn no_ledger(&self) -> Error {
        Error::NoLedger(self.address.to_string())
    }

    pub fn failed(&self, cause: impl std::fmt::Display) -> Error {
        Error::Database(format!("{}: {cause}", self.address))
    }
}

/// Without the server's details, which may quote a row.
pub fn cause(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}
