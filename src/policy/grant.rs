//! Agents, and what they are granted and denied.

use std::{sync::Arc, time::Duration};

use ipnet::IpNet;
use rust_decimal::Decimal;
use serde::Deserialize;

use super::Index;
use crate::{
    model::{FieldPath, Labels, Pattern, Reach, Text},
    pack::{At, Operation, OperationSet},
};

#[derive(Debug, Default)]
pub struct Agent {
    pub grants: Vec<Arc<Grant>>,
    pub index: Index,
    pub denies: Vec<Deny>,
    /// What its views start with.
    pub labels: Labels,
    /// How long each of its automatic views is the current one.
    pub rotate: Duration,
    /// In observe mode, the non-public addresses that it may reach with no connection.
    pub observed: Option<Vec<IpNet>>,
    pub quota: Quota,
}

/// What all of an agent's views together may take of one proxy.
#[derive(Clone, Copy, Debug)]
pub struct Quota {
    pub connections: u64,
    /// Requests and streams that are under way.
    pub concurrent: u64,
    /// Of the bodies that are held whole.
    pub memory: u64,
    /// So many requests in each period.
    pub rate: Option<(u32, Duration)>,
}

impl Default for Quota {
    fn default() -> Self {
        Self { connections: 16_384, concurrent: 4096, memory: 2 << 30, rate: None }
    }
}

#[derive(Debug)]
pub struct Grant {
    /// Where it is written: `agent.coder.grant[0]`.
    pub name: Text,
    pub connection: usize,
    pub operations: OperationSet,
    /// Writes that take several requests, such as a push. Their answers are a protocol's, and hold no records.
    pub prepared: OperationSet,
    pub at: At,
    pub fields: Fields,
    /// `where`.
    pub only: Vec<(FieldPath, Pattern)>,
    pub fences: bool,
    pub limits: Vec<Arc<Limit>>,
    /// Takes the place of `limits` for `implied` operations, which the first grant on a connection covers.
    pub implied_rate: Option<Arc<Limit>>,
    pub reach: Reach,
    pub ask: Option<Reach>,
    pub blind: bool,
    pub flow: Flow,
}

impl Grant {
    /// A file can't be trimmed or filtered, so a grant that asks for either doesn't hand one over.
    pub fn selects(&self, operation: &Operation) -> bool {
        let narrows = matches!(self.fields, Fields::Listed { .. }) || !self.only.is_empty();
        let is_file = operation.raw && operation.write().is_none();
        self.operations.contains(operation) && !(narrows && is_file && !self.prepared.contains(operation))
    }
}

#[derive(Debug)]
pub enum Fields {
    Pack,
    All,
    Listed(Vec<FieldPath>),
}

/// What happens to a far-reaching write once a view holds both a stranger's text and private data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Flow {
    #[default]
    Hold,
    Record,
    Refuse,
}

/// A budget or a rate limit.
#[derive(Debug, Default)]
pub struct Limit {
    /// Names its counters. It follows from what the grant covers, so they survive a reordered config.
    pub key: Text,
    pub is_rate: bool,
    pub requests: Option<u64>,
    pub items: Option<u64>,
    pub bytes: Option<u64>,
    pub sum: Vec<(Text, Decimal)>,
    /// With a window it counts per agent; without, per view and its children.
    pub per: Option<Duration>,
}

#[derive(Debug)]
pub struct Deny {
    pub name: Text,
    pub connection: usize,
    pub operations: OperationSet,
    pub at: At,
}
