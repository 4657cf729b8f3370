//! Signatures over the head of the chain.

use std::{
    fmt,
    fs::{self, OpenOptions},
    io::{self, ErrorKind, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    str::FromStr,
};

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

use super::{Books, Entry, Fault, Kind, StoreError, chain::Head};
use crate::model::{Digest, random_bytes};

const PRIVATE: &str = "certs/ledger.key";
const PUBLIC: &str = "certs/ledger.pub";
const ANCHOR: &str = "checkpoint.json";

/// Says that the chain's record `through` has the digest `head`.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Seal {
    pub through: u64,
    pub head: Digest,
    pub key: String,
    pub signature: String,
}

/// `purpose` keeps an old checkpoint from passing for the end of an export.
fn message(purpose: &str, through: u64, head: Digest) -> String {
    format!("viewgate {purpose} {through} {head}")
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey(Vec<u8>);

impl PublicKey {
    pub fn path(home: &Path) -> PathBuf {
        home.join(PUBLIC)
    }

    pub(super) fn accepts(&self, purpose: &str, seal: &Seal) -> bool {
        let signature = hex::decode(&seal.signature).unwrap_or_default();
        let message = message(purpose, seal.through, seal.head);
        UnparsedPublicKey::new(&ED25519, &self.0).verify(message.as_bytes(), &signature).is_ok()
    }
}

impl FromStr for PublicKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim_start_matches('\u{feff}').trim().to_lowercase();
        let bytes = text.strip_prefix("ed25519:").and_then(|digits| hex::decode(digits).ok());
        bytes
            .filter(|bytes| bytes.len() == 32)
            .map(Self)
            .ok_or("a public key is `ed25519:` and 64 hexadecimal digits")
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ed25519:{}", hex::encode(&self.0))
    }
}

struct Signer(Ed25519KeyPair);

impl Signer {
    /// Called within a write transaction, which keeps two processes from each making a key.
    fn open(home: &Path) -> Result<Self, StoreError> {
        let path = home.join(PRIVATE);
        if !path.exists() {
            replace(&path, &format!("{}\n", hex::encode(random_bytes::<32>())))
                .map_err(|error| StoreError::at(&path, error))?;
        }
        let seed = fs::read_to_string(&path).map_err(|error| StoreError::at(&path, error))?;
        let pair =
            hex::decode(seed.trim()).ok().and_then(|seed| Ed25519KeyPair::from_seed_unchecked(&seed).ok());
        let signer =
            Self(pair.ok_or_else(|| StoreError::at(&path, "this is no Ed25519 seed in hexadecimal"))?);
        let public = PublicKey::path(home);
        if !public.exists() {
            replace(&public, &format!("{}\n", signer.public()))
                .map_err(|error| StoreError::at(&public, error))?;
        }
        Ok(signer)
    }

    fn public(&self) -> PublicKey {
        PublicKey(self.0.public_key().as_ref().to_vec())
    }

    fn seal(&self, purpose: &str, head: Head) -> Seal {
        let signature = hex::encode(self.0.sign(message(purpose, head.seq, head.digest).as_bytes()));
        Seal { through: head.seq, head: head.digest, key: self.public().to_string(), signature }
    }
}

/// Writes a private file whole or not at all.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let draft = path.with_extension(hex::encode(random_bytes::<6>()));
    let mut file = OpenOptions::new().create_new(true).write(true).mode(0o600).open(&draft)?;
    let written = file
        .write_all(text.as_bytes())
        .and_then(|()| file.sync_data())
        .and_then(|()| fs::rename(&draft, path));
    written.inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// A copy of the newest checkpoint outside the database, so that cutting the database's tail shows.
#[derive(Default)]
pub(super) struct Anchor {
    pub head: Head,
    /// A checkpoint that the open transaction appended.
    pending: Option<String>,
}

impl Anchor {
    pub fn read(home: &Path) -> Result<Self, StoreError> {
        let path = home.join(ANCHOR);
        let head = match fs::read_to_string(&path) {
            Ok(line) => {
                let seal: Seal = serde_json::from_str(&line).map_err(|error| StoreError::at(&path, error))?;
                let seq = seal.through + 1;
                Head { seq, digest: Digest::of(line.trim().as_bytes()), signed: seq }
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Head::default(),
            Err(error) => return Err(StoreError::at(&path, error)),
        };
        Ok(Self { head, pending: None })
    }

    pub fn committed(&mut self, home: &Path) {
        if let Some(Err(error)) =
            self.pending.take().map(|line| replace(&home.join(ANCHOR), &format!("{line}\n")))
        {
            tracing::warn!("can't write {ANCHOR}: {error}");
        }
    }

    pub fn undone(&mut self) {
        self.pending = None;
    }
}

impl Books {
    pub(super) fn is_signed(&mut self) -> Result<bool, Fault> {
        let head = self.head()?;
        Ok(head.signed == head.seq)
    }

    /// Needs [`super::Level::Synced`], or the anchor could outlive the records that it vouches for.
    pub(super) fn checkpoint(&mut self) -> Result<(), Fault> {
        if !self.is_signed()? {
            let seal = Signer::open(&self.home)?.seal("checkpoint", self.head()?);
            self.append(Kind::Checkpoint, None, &Entry::of(&seal))?;
            self.anchor.pending = Some(String::from_utf8_lossy(&self.line).into_owned());
        }
        Ok(())
    }

    /// The first line of an export, which says where it ends, and the number of that last record.
    pub fn seal_export(&mut self) -> Result<(String, u64), Fault> {
        #[derive(Serialize)]
        #[serde(tag = "record", rename = "export")]
        struct Export {
            #[serde(flatten)]
            seal: Seal,
        }
        self.checkpoint()?;
        let head = self.head()?;
        let export = Export { seal: Signer::open(&self.home)?.seal("export", head) };
        Ok((serde_json::to_string(&export).map_err(StoreError::new)?, head.seq))
    }

    /// The records that the ledger is known to hold: that of the anchor, and the newest.
    pub fn known_records(&mut self) -> Result<Vec<(u64, Digest)>, Fault> {
        let heads = [self.anchor.head, self.head()?];
        Ok(heads.iter().filter(|head| head.seq > 0).map(|head| (head.seq, head.digest)).collect())
    }
}
