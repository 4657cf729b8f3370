//! Secrets that lie ready, in the environment or in a file.

use std::{
    fmt::Display,
    fs::{self, File},
    io::Read,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use http::HeaderValue;
use parking_lot::Mutex;
use secrecy::zeroize::Zeroizing;

use super::{Secret, source::MAX_BYTES};
use crate::config::SecretSource;

/// Tells a file that was replaced or rewritten from one that was not.
type Stamp = (u64, u64, i64, i64);

enum Place {
    Variables(Vec<String>),
    File(PathBuf),
}

pub(super) struct Stored {
    place: Place,
    last: Mutex<Option<(Stamp, Arc<Secret>)>>,
}

impl Stored {
    pub fn variables(names: &[String]) -> Self {
        Self { place: Place::Variables(names.to_vec()), last: Mutex::default() }
    }

    pub fn file(path: &Path) -> Self {
        Self { place: Place::File(path.to_owned()), last: Mutex::default() }
    }

    pub fn current(&self) -> Result<Arc<Secret>, String> {
        let stamp = match &self.place {
            Place::Variables(_) => Stamp::default(),
            Place::File(path) => {
                let file = fs::metadata(path).map_err(|error| unreadable(path, error))?;
                (file.ino(), file.len(), file.ctime(), file.ctime_nsec())
            }
        };
        let mut last = self.last.lock();
        if let Some((_, secret)) = last.as_ref().filter(|(known, _)| *known == stamp) {
            return Ok(secret.clone());
        }
        let secret = match &self.place {
            Place::Variables(names) => joined(names)?,
            Place::File(path) => read_secret(path)?,
        };
        let secret = secret.shared(last.as_ref().map(|(_, secret)| secret));
        Ok(last.insert((stamp, secret)).1.clone())
    }
}

/// For a header of one of the proxy's own requests: `start`, and then the secret as it is now.
pub fn header_value(start: &str, source: &SecretSource) -> Result<HeaderValue, String> {
    let secret = match source {
        SecretSource::File(path) => read_secret(path)?,
        other => joined(&other.variables().into_iter().map(str::to_owned).collect::<Vec<_>>())?,
    };
    let text = Zeroizing::new([start, secret.expose()].concat());
    let mut value = HeaderValue::from_str(&text).map_err(|_| "a secret can't stand in a header")?;
    value.set_sensitive(true);
    Ok(value)
}

fn joined(names: &[String]) -> Result<Secret, String> {
    let parts = names.iter().map(|name| variable(name)).collect::<Result<Vec<_>, _>>()?;
    let text = Zeroizing::new(parts.iter().map(Secret::expose).collect::<Vec<_>>().join(":"));
    Secret::new(&text).map_err(|why| format!("the secret {why}"))
}

fn variable(name: &str) -> Result<Secret, String> {
    let text = std::env::var(name).map(Zeroizing::new).map_err(|_| "is not set");
    text.and_then(|text| Secret::new(&text)).map_err(|why| format!("the variable {name} {why}"))
}

pub(super) fn read_secret(path: &Path) -> Result<Secret, String> {
    Secret::new(&read(path)?).map_err(|why| format!("the file {} {why}", path.display()))
}

pub(super) fn read(path: &Path) -> Result<Zeroizing<String>, String> {
    let mut text = Zeroizing::new(String::new());
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_string(&mut text));
    match read.map_err(|error| unreadable(path, error))? {
        ..=MAX_BYTES => Ok(text),
        _ => Err(unreadable(path, "it is too large for a secret")),
    }
}

/// Leaves out a part of the path that doesn't exist and looks like a token: it may be the secret, pasted.
pub(super) fn unreadable(path: &Path, why: impl Display) -> String {
    let folder = path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(path);
    let missing = path.strip_prefix(folder).unwrap_or(path).to_string_lossy();
    if missing.len() >= 16 && missing.contains(|c: char| c.is_ascii_digit()) {
        return format!("can't read its file in {}: {why}", folder.display());
    }
    format!("can't read {}: {why}", path.display())
}
