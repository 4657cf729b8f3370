//! Stopping an agent, and letting it go on.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

use super::{Operator, Result, agent};
use crate::{
    config::Config,
    ledger::{Level, Stop},
};

#[derive(Serialize, ToSchema)]
pub struct Standing {
    pub agent: String,
    /// Null unless it is stopped.
    pub stopped: Option<Stop>,
}

#[derive(Serialize, ToSchema)]
pub struct Stopped {
    pub agent: String,
    /// Its views that were open, and their children.
    pub closed: Vec<String>,
}

impl Operator {
    /// Those of the config, and any other that is stopped, by name.
    pub async fn agents(&self, config: &Config) -> Result<Vec<Standing>> {
        let mut all: BTreeMap<_, _> =
            config.policy.agents.keys().map(|name| (name.to_string(), None)).collect();
        let stops = self.ledger.run(Level::Read, |books| books.stops()).await?;
        all.extend(stops.into_iter().map(|(name, stop)| (name, Some(stop))));
        Ok(all.into_iter().map(|(agent, stopped)| Standing { agent, stopped }).collect())
    }

    /// The config only catches a mistyped name, so one that can't be read doesn't stand in the way.
    pub async fn stop(
        &self,
        config: Option<&Config>,
        name: String,
        reason: Option<String>,
    ) -> Result<Stopped> {
        if let Some(Err(unknown)) = config.map(|config| agent(config, &name)) {
            let name = name.clone();
            if self.ledger.run(Level::Read, move |books| books.unclosed(Some(&name))).await?.is_empty() {
                return Err(unknown);
            }
        }
        let reason = super::reason(reason)?;
        self.act(move |books, by| {
            let closed = books.stop_agent(&name, by, reason)?.into_iter().map(String::from).collect();
            Ok(Stopped { agent: name, closed })
        })
        .await
    }

    pub async fn resume(&self, name: String) -> Result<Standing> {
        self.act(move |books, by| {
            books.resume_agent(&name, by).map(|()| Standing { agent: name, stopped: None })
        })
        .await
    }
}
