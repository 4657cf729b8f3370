//! The protocols in which one request carries several operations.

mod git;
pub mod graphql;
mod mcp;

use serde::Deserialize;

use super::Call;
use crate::model::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Protocol {
    Graphql,
    Mcp,
    GitPush,
    GitLfs,
    Batch,
}

/// Opens an envelope whose body is at hand. One that stays shut is decided as the operation that it is.
pub(super) fn open(protocol: Protocol, call: &mut Call) -> Result<(), Refusal> {
    match protocol {
        Protocol::Graphql => graphql::open(call),

        Protocol::Mcp => mcp::open(call),

        Protocol::GitPush => git::open_push(call),
        Protocol::GitLfs => git::open_batch(call),

        // The proxy takes it apart, and each request in it is a call of its own.
        Protocol::Batch => Ok(()),
    }
}
