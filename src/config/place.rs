//! The files that a config names.

use std::path::{Path, PathBuf};

use super::{Problem, beside, values::Name};

/// Where a config is, and whether the files that it names must be there.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub config: &'a Path,
    pub connects: bool,
}

impl Place<'_> {
    /// A file of certificates, where one is named.
    pub fn roots(self, written: Option<&Name>) -> Result<Option<PathBuf>, Problem> {
        written.map(|written| self.holding(written, "CERTIFICATE")).transpose()
    }

    /// A certificate's file and its key's, which is the same one unless it is named.
    pub fn pair(self, cert: &Name, key: Option<&Name>) -> Result<(PathBuf, PathBuf), Problem> {
        Ok((self.holding(cert, "CERTIFICATE")?, self.holding(key.unwrap_or(cert), "PRIVATE KEY")?))
    }

    fn holding(self, written: &Name, label: &str) -> Result<PathBuf, Problem> {
        let path = beside(self.config, written.get_ref());
        if !self.connects {
            return Ok(path);
        }
        let unreadable = |error| Problem::at(written, format!("can't read {}: {error}", path.display()));
        let pem = std::fs::read(&path).map_err(unreadable)?;
        if memchr::memmem::find(&pem, &format!("{label}-----").into_bytes()).is_none() {
            return Err(Problem::at(
                written,
                format!("{} holds no PEM {}", path.display(), label.to_lowercase()),
            )
            .help("convert a DER file with `openssl x509` or `openssl pkey`, and `-inform der`"));
        }
        Ok(path)
    }
}
