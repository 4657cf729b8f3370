//! What all rows share: a work folder, a throw-away PKI and the origin.

use std::{
    fs::{self, Permissions},
    net::{Ipv4Addr, TcpListener},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    rc::Rc,
};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use tempfile::TempDir;
use time::{Duration, OffsetDateTime};

use crate::{
    backend::Backend,
    content::Content,
    machine::Machine,
    process::{Process, pinned},
};

/// Made up, in the form of a GitHub token: its length and letters decide what scrubbing costs.
pub const TOKEN: &str = concat!("ghp_", "Bench7Qm2XvT9kLr4ZpW8cYd3NfH6sJa1UeG");

/// Every name below this one is the origin, and needs no DNS (RFC 6761).
pub const NEW_HOSTS: &str = "new.localhost";

pub struct Rig {
    pub content: Content,
    pub origin_port: u16,
    /// Where the origin speaks HTTP/2.
    pub http2_port: u16,
    pub proxy_core: usize,
    pub load_core: usize,
    pub spare_core: usize,
    pub viewgate: PathBuf,
    pub backend: Backend,
    // Declared before the folder, so that it ends before its files go.
    origin: Option<Rc<Process>>,
    work: TempDir,
}

impl Rig {
    pub async fn start(machine: &Machine, viewgate: &Path) -> Result<Self> {
        let work = TempDir::with_prefix("viewgate-bench-")?;
        // Under root, Squid runs as another user, who must reach its own folder.
        fs::set_permissions(work.path(), Permissions::from_mode(0o711))?;
        write_pki(work.path())?;
        let dir = folder(work.path())?.keep();
        let mut rig = Self {
            content: Content::generate()?,
            origin_port: free_port()?,
            http2_port: free_port()?,
            proxy_core: machine.proxy_core,
            load_core: machine.load_core,
            spare_core: machine.spare_core,
            viewgate: viewgate
                .canonicalize()
                .with_context(|| format!("can't find {}", viewgate.display()))?,
            backend: Backend::start(&dir)?,
            origin: None,
            work,
        };

        rig.content.write(&dir)?;
        let config = rig.render(include_str!("templates/origin.conf"), &dir, rig.origin_port);
        let command = nginx(&config, &dir, machine.load_core)?;
        rig.origin = Some(Process::start("The origin", command, &dir, rig.origin_port).await?.into());
        Ok(rig)
    }

    pub fn origin(&self) -> Result<Rc<Process>> {
        self.origin.clone().context("the origin has not started")
    }

    /// Holds `ca.pem`, `ca.key`, `leaf.pem` and `leaf.key`.
    pub fn pki(&self) -> &Path {
        self.work.path()
    }

    pub fn folder(&self) -> Result<TempDir> {
        folder(self.work.path())
    }

    pub fn render(&self, template: &str, dir: &Path, port: u16) -> String {
        template
            .replace("@DIR@", &dir.to_string_lossy())
            .replace("@PKI@", &self.pki().to_string_lossy())
            .replace("@PORT@", &port.to_string())
            .replace("@ORIGIN@", &self.origin_port.to_string())
            .replace("@HTTP2@", &self.http2_port.to_string())
            .replace("@TOKEN@", TOKEN)
            .replace("@BASIC@", &BASE64_STANDARD.encode(format!("x-access-token:{TOKEN}")))
    }
}

fn folder(parent: &Path) -> Result<TempDir> {
    Ok(tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in(parent)?)
}

pub fn nginx(config: &str, dir: &Path, core: usize) -> Result<Command> {
    fs::write(dir.join("nginx.conf"), config)?;
    let mut command = pinned("nginx", &[core], None);
    command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir);
    Ok(command)
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

/// P-256 keys, like Viewgate's. Squid and mitmproxy reuse the CA's key in their leaves, so all sign alike.
fn write_pki(dir: &Path) -> Result<()> {
    let mut ca = params("Benchmark CA", &[])?;
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)?;

    let mut leaf = params("localhost", &["localhost".to_owned(), format!("*.{NEW_HOSTS}")])?;
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    leaf.use_authority_key_identifier_extension = true;
    let leaf_key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;

    fs::write(dir.join("ca.pem"), ca.pem())?;
    fs::write(dir.join("leaf.pem"), leaf.signed_by(&leaf_key, &ca)?.pem())?;
    for (name, key) in [("ca.key", ca.key()), ("leaf.key", &leaf_key)] {
        fs::write(dir.join(name), key.serialize_pem())?;
        fs::set_permissions(dir.join(name), Permissions::from_mode(0o600))?;
    }
    Ok(())
}

fn params(common_name: &str, hosts: &[String]) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = OffsetDateTime::now_utc() - Duration::days(1);
    params.not_after = OffsetDateTime::now_utc() + Duration::days(7);
    Ok(params)
}
