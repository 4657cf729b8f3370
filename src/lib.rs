//! Viewgate: a TLS-terminating forward proxy for AI agents.
//!
//! `docs/architecture.md` maps the modules. The request path is `proxy::exchange`.

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub mod cli;
pub mod config;
pub mod console;
pub mod credential;
pub mod ledger;
pub mod model;
pub mod operator;
pub mod pack;
pub mod policy;
pub mod protocol;
pub mod proxy;
pub mod sandbox;
pub mod shape;
pub mod tls;
pub mod upstream;
