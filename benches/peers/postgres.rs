//! A PostgreSQL with its usual settings, which shares the core of the origin and the load.

use std::{fs, os::unix::fs::chown, path::PathBuf, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use nix::unistd::{Uid, User};
use tempfile::TempDir;

use crate::{
    process::{Process, pinned},
    rig::{self, Rig},
};

pub struct Postgres {
    pub url: String,
    // Declared before the folder, so that it ends before its files go.
    _process: Process,
    _dir: TempDir,
}

impl Postgres {
    pub async fn start(rig: &Rig) -> Result<Self> {
        let (dir, port, programs) = (rig.folder()?, rig::free_port()?, programs()?);
        // It refuses to run as root.
        let user = if Uid::effective().is_root() { User::from_name("nobody")? } else { None };
        user.iter().try_for_each(|user| chown(dir.path(), Some(user.uid.as_raw()), None))?;
        let command = |name| -> Command {
            let mut command = pinned(programs.join(name), &[rig.load_core], user.as_ref());
            command.current_dir(dir.path()).args(["-D", "data"]);
            command
        };
        let made = command("initdb").args(["--no-sync", "--username=bench", "--encoding=UTF8"]).output()?;
        ensure!(made.status.success(), "initdb failed: {}", String::from_utf8_lossy(&made.stderr));
        let mut server = command("postgres");
        server.args(["-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]);
        let process = Process::start("PostgreSQL", server, dir.path(), port).await?;
        // It listens a moment before it takes sessions.
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(Self { url: format!("postgres://bench@127.0.0.1:{port}/postgres"), _process: process, _dir: dir })
    }
}

/// Debian keeps them off the PATH.
fn programs() -> Result<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let folders = versions.map(|version| version.path().join("bin"));
    folders
        .filter(|folder| folder.join("initdb").exists())
        .max()
        .context("Debian's postgresql is not installed")
}
