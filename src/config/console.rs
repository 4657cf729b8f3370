//! Where the console is to listen, and where a home's consoles do.

use std::{
    fs::{self, File},
    io::{self, Write},
    net::SocketAddr,
    path::PathBuf,
};

use super::Home;
use crate::model::Origin;

#[derive(Clone, Debug, PartialEq)]
pub struct ConsoleSettings {
    pub listen: SocketAddr,
    /// The config doesn't name the address, so another will do if it is taken.
    pub is_default: bool,
    /// Where browsers reach it, if behind a reverse proxy.
    pub url: Option<Origin>,
}

/// A console that some process is serving.
#[derive(Clone, Debug)]
pub struct Served {
    pub address: SocketAddr,
    pub url: Origin,
}

/// Keeps a console among its home's. The system drops the file's lock when its holder dies, however it dies.
pub struct Announcement {
    path: PathBuf,
    _lock: File,
}

impl Drop for Announcement {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Home {
    pub fn announce(&self, console: &Served) -> io::Result<Announcement> {
        let (folder, name) = (self.dir.join("consoles"), ulid::Ulid::generate().to_string());
        fs::create_dir_all(&folder)?;
        // It appears whole and locked, or a reader would take it for a dead one's.
        let (draft, path) = (self.dir.join(&name), folder.join(name));
        let mut file = File::create_new(&draft)?;
        file.lock()?;
        write!(file, "{} {}", console.address, console.url)?;
        fs::rename(draft, &path)?;
        Ok(Announcement { path, _lock: file })
    }

    pub fn consoles(&self) -> Vec<Served> {
        let read = |entry: fs::DirEntry| {
            let file = File::open(entry.path()).ok()?;
            if file.try_lock_shared().is_ok() {
                let _ = fs::remove_file(entry.path());
                return None;
            }
            let text = io::read_to_string(file).ok()?;
            let (address, url) = text.split_once(' ')?;
            Some(Served { address: address.parse().ok()?, url: url.parse().ok()? })
        };
        fs::read_dir(self.dir.join("consoles")).into_iter().flatten().flatten().filter_map(read).collect()
    }
}
