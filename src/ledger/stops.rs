//! Agents that a person has stopped.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Books, Entry, Fault, Kind, books::State};
use crate::model::Text;

/// Filed under the agent's name.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Stop {
    pub by: String,
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    pub reason: Option<String>,
}

impl State for Stop {
    const KIND: &'static str = "stop";
}

impl Books {
    /// Closes its views and their children, and returns them. One that is stopped stays as it is.
    pub fn stop_agent(&mut self, agent: &str, by: &str, reason: Option<String>) -> Result<Vec<Text>, Fault> {
        if self.get::<Stop>(agent)?.is_none() {
            let entry = Entry::of(&json!({ "agent": agent, "by": by, "reason": reason }));
            self.append(Kind::AgentStopped, None, &entry)?;
            self.put(agent, Stop { by: by.to_owned(), at: self.now, reason })?;
        }
        let mut closed = Vec::new();
        for id in self.unclosed(Some(agent))? {
            closed.extend(self.close_view(&id, by)?);
        }
        Ok(closed)
    }

    pub fn resume_agent(&mut self, agent: &str, by: &str) -> Result<(), Fault> {
        self.take::<Stop>(agent)?
            .ok_or_else(|| Fault::Invalid(format!("the agent `{agent}` is not stopped")))?;
        self.append(Kind::AgentResumed, None, &Entry::of(&json!({ "agent": agent, "by": by })))?;
        Ok(())
    }

    pub fn stops(&mut self) -> Result<Vec<(String, Stop)>, Fault> {
        Ok(self.scan::<Stop>("")?)
    }

    pub(super) fn is_stopped(&mut self, agent: &str) -> Result<bool, Fault> {
        Ok(self.get::<Stop>(agent)?.is_some())
    }

    pub(super) fn refuse_stopped(&mut self, agent: &str) -> Result<(), Fault> {
        match self.get::<Stop>(agent)? {
            Some(Stop { by, .. }) => Err(Fault::Invalid(format!(
                "{by} has stopped the agent `{agent}`; `viewgate agent resume {agent}` lets it have views again"
            ))),
            None => Ok(()),
        }
    }
}
