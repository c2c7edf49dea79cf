//! The web console: the files in `daemon/web`, and a [`bridge`] from their JSON to the same services that the CLI calls.
//!
//! A browser is a program on this machine that runs strangers' code, so it is trusted with little. It is answered on
//! loopback only, under a loopback name, and for its own origin. It never holds a token: a link carries a [`pass`] that
//! works once, and buys one that lasts as long as this daemon. That one travels in a header and not in a cookie, which
//! every other port of this host would get too.
//!
//! Left out: other machines. An SSH tunnel reaches it, on any local port.

mod agenda;
mod bridge;
mod errands;
mod events;
mod pass;
mod service;
mod site;
pub mod view;

pub use errands::Attendants;
pub use pass::Passes;
pub use site::serve;
