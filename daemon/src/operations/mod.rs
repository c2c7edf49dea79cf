//! Backups, repair and metrics.
//!
//! Nothing here changes a ledger that exists. A restore or a repair makes a new one, and puts it in place only once
//! it has verified and replayed.

pub mod backup;
mod metrics;
mod new_home;
mod repair;
mod service;

pub(crate) use metrics::scrape;
pub use repair::repair;
