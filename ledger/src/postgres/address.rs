//! Where a database is, and how far the way there is trusted.

use std::{
    fmt,
    net::IpAddr,
    path::{self, PathBuf},
    time::Duration,
};

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde::{Deserialize, Serialize};
use tokio_postgres::{
    Config,
    config::{Host, SslMode, TargetSessionAttrs},
};
use tokio_postgres_rustls::MakeRustlsConnect;

/// For each host of the URL.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// Only its `Serialize` shows the password.
#[derive(Clone, Serialize, Deserialize)]
pub struct Address {
    /// Without the two options that follow, which the driver does not know as libpq does.
    url: String,
    sslmode: Option<String>,
    sslrootcert: Option<PathBuf>,
    /// For a URL that has none.
    pub password: Option<String>,
}

impl Address {
    /// The error never quotes the URL.
    pub fn parse(url: &str) -> Result<Self, String> {
        let (place, options) = url.rsplit_once('?').filter(|(_, options)| !options.contains('@')).unwrap_or((url, ""));
        let (mut sslmode, mut sslrootcert, mut others) = (None, None, vec![]);
        for option in options.split('&').filter(|option| !option.is_empty()) {
            match option.split_once('=') {
                Some(("sslmode", mode)) => sslmode = Some(mode.to_owned()),
                Some(("sslrootcert", "system")) => {}
                Some(("sslrootcert", file)) => {
                    let file = percent_encoding::percent_decode_str(file).decode_utf8_lossy();
                    sslrootcert = Some(path::absolute(&*file).map_err(|error| format!("sslrootcert: {error}"))?);
                }
                _ => others.push(option),
            }
        }
        let url = if others.is_empty() { place.to_owned() } else { format!("{place}?{}", others.join("&")) };
        let address = Self { url, sslmode, sslrootcert, password: None };
        address.tls(&address.config()?).map(|_| address)
    }

    pub fn has_password(&self) -> bool {
        self.config().is_ok_and(|config| config.get_password().is_some())
    }

    pub(super) fn config(&self) -> Result<Config, String> {
        if !self.url.starts_with("postgres://") && !self.url.starts_with("postgresql://") {
            return Err("it does not start with postgres://".to_owned());
        }
        // The driver would take the rest of such a password for the host, and the host is shown.
        if self.url.matches('@').count() > 1 {
            return Err("it has more than one `@`; write `%40` in a name or password".to_owned());
        }
        let mut config: Config = self.url.parse().map_err(|error| super::connection::cause(&error))?;
        if config.get_hosts().is_empty() {
            return Err("it names no host".to_owned());
        }
        if let Some(password) = self.password.as_ref().filter(|_| config.get_password().is_none()) {
            config.password(password);
        }
        let is_near = config.get_hostaddrs().iter().all(IpAddr::is_loopback)
            && config.get_hosts().iter().all(|host| match host {
                Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()),
                Host::Unix(_) => true,
            });
        // TLS that is not verified, or that the network can switch off, is never used.
        config.ssl_mode(match self.sslmode.as_deref() {
            Some("disable") => SslMode::Disable,
            None | Some("allow" | "prefer") if is_near && self.sslrootcert.is_none() => SslMode::Disable,
            None | Some("allow" | "prefer" | "require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(_) => return Err("its sslmode is neither verify-full nor disable".to_owned()),
        });
        config.target_session_attrs(TargetSessionAttrs::ReadWrite).connect_timeout(CONNECT_TIMEOUT);
        config.application_name("tianwen");
        Ok(config)
    }

    pub(super) fn tls(&self, config: &Config) -> Result<MakeRustlsConnect, String> {
        let mut roots = RootCertStore::empty();
        if let Some(file) = &self.sslrootcert {
            let found = CertificateDer::pem_file_iter(file).map_err(|error| format!("{}: {error}", file.display()))?;
            if roots.add_parsable_certificates(found.flatten()).0 == 0 {
                return Err(format!("{} holds no certificate", file.display()));
            }
        } else if config.get_ssl_mode() == SslMode::Require {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        #[allow(deprecated, reason = "the alternative, aws-lc, can need cmake and nasm to build")]
        let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
        Ok(MakeRustlsConnect::new(builder.with_root_certificates(roots).with_no_client_auth()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let config = self.config().unwrap_or_default();
        let ports = config.get_ports().iter().chain(config.get_ports().last().into_iter().cycle());
        let mut ports = ports.map(|port| format!(":{port}"));
        let hosts = config.get_hosts().iter().map(|host| match host {
            Host::Tcp(name) => name.clone() + &ports.next().unwrap_or_default(),
            Host::Unix(folder) => folder.display().to_string() + &ports.next().unwrap_or_default(),
        });
        let user = config.get_user().map(|user| format!("{user}@")).unwrap_or_default();
        let database = config.get_dbname().unwrap_or_default();
        write!(out, "postgres://{user}{}/{database}", hosts.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_required_off_loopback_unless_it_is_switched_off() {
        for (url, mode) in [
            ("postgres://localhost/db", SslMode::Disable),
            ("postgres://[::1]:5433/db?sslmode=prefer", SslMode::Disable),
            ("postgres://%2Frun%2Fpostgresql/db", SslMode::Disable),
            ("postgres://localhost/db?sslmode=verify-full", SslMode::Require),
            ("postgres://localhost/db?hostaddr=192.0.2.1", SslMode::Require),
            ("postgres://localhost,db.example/db", SslMode::Require),
            ("postgresql://db.example/db?sslmode=prefer&connect_timeout=9", SslMode::Require),
            ("postgres://db.example/db?sslmode=disable", SslMode::Disable),
        ] {
            assert_eq!(Address::parse(url).unwrap().config().unwrap().get_ssl_mode(), mode, "{url}");
        }
    }

    #[test]
    fn neither_the_name_nor_an_error_shows_the_password() {
        for url in ["postgres://ann:hun?ter2@localhost/db", "postgres://ann@localhost/db?password=hunter2"] {
            let address = Address::parse(url).unwrap();
            assert!(address.has_password());
            assert_eq!(address.to_string(), "postgres://ann@localhost:5432/db");
        }
        for url in ["postgres://a:h@ter2@h/db", "postgres://a:hunter2@h:x/db", "postgres://a:hunter2/db", "hunter2"] {
            assert!(Address::parse(url).is_err_and(|error| !error.contains("ter2")), "{url}");
        }
    }
}
