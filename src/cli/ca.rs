//! `viewgate ca`

use std::path::PathBuf;

use anyhow::Result;

use super::{
    Output,
    output::{moment, word},
};
use crate::{
    config::Home,
    operator::views::write_trust,
    tls::{
        Authority,
        rotation::{Role, Rotation},
    },
};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the CAs in certs/ca.pem, making the first if there is none
    List,
    /// Add the next CA to certs/ca.pem. The present one goes on signing
    Add {
        /// Its certificate and chain, if it is issued from your own root
        #[arg(long, value_name = "FILE", requires = "key")]
        cert: Option<PathBuf>,
        #[arg(long, value_name = "FILE", requires = "cert")]
        key: Option<PathBuf>,
    },
    /// Sign with the next CA. Every agent must trust it by now
    Switch,
    /// Take the former CA out of certs/ca.pem
    Retire,
}

pub(super) fn run(home: &Home, command: &Command, out: &mut Output) -> Result<()> {
    home.create()?;
    Authority::create(&home.certs())?;
    let rotation = Rotation::in_dir(&home.certs());
    match command {
        Command::List => {}
        Command::Add { cert, key } => rotation.add(cert.as_deref().zip(key.as_deref()))?,
        Command::Switch => rotation.switch()?,
        Command::Retire => rotation.retire()?,
    }
    // Agents on this machine read the bundle. While the signing CA has expired there is none to write.
    if !matches!(command, Command::List) && Authority::load(&home.certs()).is_ok() {
        write_trust(home, &home.trust())?;
    }
    for ca in rotation.list()? {
        let role = match ca.role {
            Role::Signs => "signs",
            Role::Next => "next",
            Role::Parent => "parent",
            Role::Former => "former",
        };
        out.either(&ca, || format!("{role:<6}  until {}  {}", moment(ca.expires_at), word(&ca.subject)))?;
    }
    Ok(())
}
