//! A real PostgreSQL server of the test's own, with a password and TLS.

use std::{
    fs::{self, File},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::LazyLock,
};

use rustix::process::Signal;
use tempfile::TempDir;

use super::{Ran, World, desk::signal, eventually};

pub const PASSWORD: &str = "p@ss/word of the database";

static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let install = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/outside/install-postgres");
    Ran::from(Command::new(install).output().unwrap()).exits(0).stdout.trim().into()
});

/// For a test that is about to leave the network.
pub fn install() {
    LazyLock::force(&PROGRAMS);
}

pub struct Postgres {
    dir: TempDir,
    host: String,
    port: u16,
    /// The words before the server's command.
    launcher: Vec<String>,
    server: Option<Child>,
}

impl Postgres {
    pub fn start() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        Self::start_at("127.0.0.1", port, &[])
    }

    pub fn start_at(host: &str, port: u16, launcher: &[String]) -> Self {
        // The server refuses to be root, so it gets a user namespace in which it is someone else.
        let someone = ["unshare", "--map-user=1000", "--map-group=1000"].map(str::to_owned);
        let (dir, launcher) = (TempDir::with_prefix("tw-pg-").unwrap(), [launcher, &someone].concat());
        let mut this = Self { dir, host: host.to_owned(), port, launcher, server: None };
        fs::write(this.path("password"), PASSWORD).unwrap();
        let mut init = this.as_server("initdb");
        init.args(["--no-sync", "--no-locale", "--username=tianwen", "--auth=scram-sha-256", "--pwfile=password"]);
        Ran::from(init.output().unwrap()).exits(0);

        let made = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
        fs::write(this.path("data/server.crt"), made.cert.pem()).unwrap();
        fs::write(this.path("data/server.key"), made.signing_key.serialize_pem()).unwrap();
        fs::set_permissions(this.path("data/server.key"), fs::Permissions::from_mode(0o600)).unwrap();
        let settings = format!("listen_addresses = '{host}'\nport = {port}\nssl = on\nunix_socket_directories = ''\n");
        fs::write(this.path("data/postgresql.auto.conf"), settings).unwrap();
        fs::write(this.path("data/pg_hba.conf"), "host all all samenet scram-sha-256\n").unwrap();
        this.resume();
        this
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Without the password, and with the server's certificate as the only authority.
    pub fn url(&self) -> String {
        format!("{}?sslrootcert={}", self.name(), self.path("data/server.crt").display())
    }

    /// As Tianwen shows it.
    pub fn name(&self) -> String {
        format!("postgres://tianwen@{}:{}/postgres", self.host, self.port)
    }

    #[track_caller]
    pub fn sql(&self, statements: &str) -> String {
        let mut psql = Command::new(PROGRAMS.join("psql"));
        psql.args([&self.name(), "--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--command", statements]);
        Ran::from(psql.env("PGPASSWORD", PASSWORD).output().unwrap()).exits(0).stdout.trim().to_owned()
    }

    /// With no shutdown, so that the next start has to recover.
    pub fn crash(&mut self) {
        if let Some(mut server) = self.server.take() {
            signal(server.id(), Signal::QUIT);
            server.wait().unwrap();
        }
    }

    pub fn resume(&mut self) {
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        let mut server = self.as_server("postgres").stderr(log).spawn().unwrap();
        let (mut is_ready, log) = (Command::new(PROGRAMS.join("pg_isready")), self.path("log"));
        is_ready.args(["--dbname", &self.name()]);
        eventually("PostgreSQL starts", || {
            assert_eq!(server.try_wait().unwrap(), None, "{}", fs::read_to_string(&log).unwrap());
            is_ready.output().unwrap().status.success()
        });
        self.server = Some(server);
    }

    fn as_server(&self, program: &str) -> Command {
        let mut command = Command::new(&self.launcher[0]);
        command.args(&self.launcher[1..]).arg(PROGRAMS.join(program)).args(["-D", "data"]);
        command.current_dir(self.dir.path()).stdin(Stdio::null());
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}

impl World {
    /// `tianwen store`, with the database's password.
    pub fn store(&self, verb: &str, place: &str) -> Ran {
        self.command(&["--json", "store", verb, place]).env("PGPASSWORD", PASSWORD).output().unwrap().into()
    }

    /// Why its daemon, which runs, is not active. Empty if it is.
    pub fn standby(&self) -> String {
        self.json(&["daemon", "status"])["standby"].as_str().unwrap().to_owned()
    }

    pub fn start_active(&self) -> u32 {
        let pid = self.daemon_pid();
        eventually("the daemon takes over", || self.standby().is_empty());
        pid
    }

    pub fn start_following(&self) -> u32 {
        let pid = self.daemon_pid();
        eventually("the daemon follows", || self.standby().ends_with("is active"));
        pid
    }
}
