//! Names that an agent chooses and an origin answers to, such as the id of a call in an MCP session.
//!
//! One process can tell when a name is free to be used again. Between processes it keeps its first meaning.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Books, Fault, books::State};
use crate::model::Digest;

#[derive(Serialize, Deserialize)]
struct Named {
    meaning: Digest,
    /// `None` once several have used it.
    process: Option<String>,
    until: Timestamp,
}

impl State for Named {
    const KIND: &'static str = "name";

    fn expires(&self) -> Option<Timestamp> {
        Some(self.until)
    }
}

impl Books {
    /// False if another process has used the name for something else within its `life`.
    pub fn use_name(&mut self, name: Digest, meaning: Digest, life: Duration) -> Result<bool, Fault> {
        let (key, own) = (name.hex(), Some(self.store.process()?.to_owned()));
        let process = match self.current::<Named>(&key)? {
            Some(known) if known.process != own && known.meaning != meaning => return Ok(false),
            Some(known) if known.process != own => None,
            _ => own,
        };
        self.put(&key, Named { meaning, process, until: self.after(life) })?;
        Ok(true)
    }
}
