//! `viewgate agent`

use anyhow::Result;

use super::{
    Output, acting, load_config,
    output::{moment, word},
};
use crate::config::Home;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the agents, and say which are stopped
    List,
    /// Close all of an agent's views and their children, cut their streams, and refuse it new views
    Stop {
        name: String,
        /// For the record
        #[arg(long)]
        reason: Option<String>,
    },
    /// Let a stopped agent have views again
    Resume { name: String },
}

pub(super) async fn run(home: &Home, command: Command, out: &mut Output) -> Result<()> {
    let operator = acting(home, None)?;
    match command {
        Command::List => {
            for standing in operator.agents(&load_config(home)?).await? {
                let state = standing.stopped.as_ref().map_or("active".to_owned(), |stop| {
                    let reason = stop.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
                    format!("stopped by {} at {}{reason}", stop.by, moment(stop.at))
                });
                out.either(&standing, || format!("{:<16} {}", word(&standing.agent), word(&state)))?;
            }
        }
        Command::Stop { name, reason } => {
            let stopped = operator.stop(load_config(home).ok().as_ref(), name, reason).await?;
            out.either(&stopped, || {
                let closed: String =
                    stopped.closed.iter().map(|view| format!("{view} is closed.\n")).collect();
                format!("{closed}{0} is stopped until `viewgate agent resume {0}`.", word(&stopped.agent))
            })?;
        }
        Command::Resume { name } => {
            let standing = operator.resume(name).await?;
            out.either(&standing, || format!("{} may have views again.", word(&standing.agent)))?;
        }
    }
    Ok(())
}
