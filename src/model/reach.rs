//! How far a write travels before anyone gets another chance to say no.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Reach {
    /// The agent's own workspace.
    Isolated,
    /// Makes work for someone.
    Team,
    /// Visible to users.
    Public,
    Production,
    /// Leaves the system: mail, money.
    External,
    /// Unresolved.
    Broad,
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
