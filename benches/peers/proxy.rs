//! The proxies: how each is started, reached, and made to show that it logged every request.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Read},
    os::unix::fs::chown,
    path::Path,
    process::{Command, Stdio},
    rc::Rc,
};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use nix::unistd::{Uid, User};
use tempfile::TempDir;

use crate::{
    call::{PLACEHOLDER, Shaping},
    client::{Client, Way},
    home::{self, Setup},
    postgres::Postgres,
    process::{Process, pinned},
    rig::{self, Rig, TOKEN},
};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Kind {
    #[value(skip)]
    Viewgate,
    Nginx,
    Squid,
    Mitmproxy,
    /// No proxy: the client holds the token.
    #[value(skip)]
    Direct,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Viewgate => "Viewgate",
            Self::Nginx => "nginx",
            Self::Squid => "Squid",
            Self::Mitmproxy => "mitmproxy",
            Self::Direct => "Direct",
        }
    }

    pub fn version(self, rig: &Rig) -> Option<String> {
        let (program, flag) = match self {
            Self::Viewgate => (rig.viewgate.as_path(), "--version"),
            Self::Nginx | Self::Direct => (Path::new("nginx"), "-v"),
            Self::Squid => (Path::new("squid"), "-v"),
            Self::Mitmproxy => (Path::new("mitmdump"), "--version"),
        };
        let output = Command::new(program).arg(flag).output().ok()?;
        let text = String::from_utf8([output.stdout, output.stderr].concat()).ok()?;
        let mut words = text.split([' ', '/', '\n']);
        words.find(|word| word.starts_with(|first: char| first.is_ascii_digit())).map(str::to_owned)
    }
}

pub struct Proxy {
    pub process: Rc<Process>,
    pub client: Client,
    kind: Kind,
    setup: Setup,
    /// Its view, if it has only one.
    view: Option<String>,
    dir: TempDir,
    _store: Option<Postgres>,
}

impl Proxy {
    pub async fn start(rig: &Rig, kind: Kind, setup: Setup) -> Result<Self> {
        Self::start_in(rig, kind, setup, rig.folder()?).await
    }

    pub async fn start_in(rig: &Rig, kind: Kind, setup: Setup, folder: TempDir) -> Result<Self> {
        let (dir, http2) = (folder.path(), setup == Setup::Http2);
        let origin_port = if http2 { rig.http2_port } else { rig.origin_port };
        let port = if kind == Kind::Direct { origin_port } else { rig::free_port()? };
        let store = match (kind, setup) {
            (Kind::Viewgate, Setup::Postgres(_)) => Some(Postgres::start(rig).await?),
            _ => None,
        };
        let command = match kind {
            Kind::Viewgate => {
                Some(home::serve(rig, setup, dir, port, store.as_ref().map(|store| &*store.url))?)
            }
            Kind::Nginx => Some(nginx(rig, http2, dir, port)?),
            Kind::Squid => Some(squid(rig, dir, port)?),
            Kind::Mitmproxy => Some(mitmproxy(rig, dir, port)?),
            Kind::Direct => None,
        };
        let process = match command {
            Some(command) => Process::start(kind.name(), command, dir, port).await?.into(),
            None => rig.origin()?,
        };

        let mut way = Way { port, origin_port, users: Vec::new(), ca: rig.pki().join("ca.pem"), http2 };
        let mut view = None;
        match kind {
            Kind::Viewgate => {
                let views = home::open_views(dir, setup).await?;
                way.users = views.iter().map(|(_, token)| format!("bench:{token}")).collect();
                way.ca = dir.join("certs/ca.pem");
                view = <[_; 1]>::try_from(views).ok().map(|[(id, _)]| id);
            }
            // Only Viewgate checks the user. The others get a header of like size to parse.
            Kind::Squid | Kind::Mitmproxy => way.users.push(format!("bench:{:052}", 0)),
            Kind::Nginx | Kind::Direct => {}
        }
        Ok(Self { process, client: Client::new(way)?, kind, setup, view, dir: folder, _store: store })
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// What the client sends as its credential.
    pub fn token(&self) -> &'static str {
        if self.kind == Kind::Direct { TOKEN } else { PLACEHOLDER }
    }

    pub fn shaping(&self) -> Shaping {
        match (self.kind, self.setup) {
            (Kind::Viewgate, Setup::Pack(_)) => Shaping::BuiltIn,
            (Kind::Viewgate, _) => Shaping::Known,
            _ => Shaping::None,
        }
    }

    /// Ends the proxy, checks its record against what the client received, and returns its folder.
    pub fn audit(self, rig: &Rig) -> Result<TempDir> {
        drop(self.process);
        let (dir, answered) = (self.dir.path(), self.client.answered());
        let logged = match self.kind {
            Kind::Direct => answered,
            Kind::Viewgate => count_receipts(rig, dir, self.view.as_deref())?,
            // Squid logs each CONNECT too.
            _ => count_lines(File::open(dir.join("requests.log"))?, |line| {
                line.contains("GET") || line.contains("POST")
            })?,
        };
        ensure!(logged == answered, "{} answered {answered} requests, but logged {logged}", self.kind.name());
        Ok(self.dir)
    }
}

fn count_receipts(rig: &Rig, home: &Path, view: Option<&str>) -> Result<u64> {
    let mut log = home::command(rig, home);
    log.args(["log", "--json"]).args(view.map(|view| format!("--view={view}")));
    let mut log = log.stdout(Stdio::piped()).spawn()?;
    let count = log.stdout.take().context("no pipe").and_then(|lines| count_lines(lines, |_| true));
    ensure!(log.wait()?.success(), "`viewgate log` failed");
    count
}

fn count_lines(source: impl Read, counts: fn(&str) -> bool) -> Result<u64> {
    BufReader::new(source).lines().map(|line| Ok(u64::from(counts(&line?)))).sum()
}

fn nginx(rig: &Rig, http2: bool, dir: &Path, port: u16) -> Result<Command> {
    let mut config = include_str!("templates/nginx.conf").to_owned();
    if http2 {
        // Only its gRPC module speaks HTTP/2 to an origin, and that passes any request.
        config = config
            .replace("@ORIGIN@", "@HTTP2@")
            .replace(" ssl backlog", " ssl http2 backlog")
            .replace("proxy_pass https:", "grpc_pass grpcs:")
            .replace("proxy_set_header", "grpc_set_header")
            .replace("proxy_ssl", "grpc_ssl")
            .replace("proxy_buffer_size", "grpc_buffer_size");
    }
    rig::nginx(&rig.render(&config, dir, port), dir, rig.proxy_core)
}

fn squid(rig: &Rig, dir: &Path, port: u16) -> Result<Command> {
    fs::write(dir.join("squid.conf"), rig.render(include_str!("templates/squid.conf"), dir, port))?;
    fs::write(dir.join("hosts"), "127.0.0.1 localhost\n")?;
    for name in ["ca.pem", "ca.key"] {
        fs::copy(rig.pki().join(name), dir.join(name))?;
    }
    // Squid would leave root by itself, but a change of user cancels the signal on its parent's death.
    let user = if Uid::effective().is_root() { User::from_name("nobody")? } else { None };
    if let Some(user) = &user {
        for entry in fs::read_dir(dir)? {
            chown(entry?.path(), Some(user.uid.as_raw()), None)?;
        }
        chown(dir, Some(user.uid.as_raw()), None)?;
    }
    let mut command = pinned("squid", &[rig.proxy_core], user.as_ref());
    // The service name keeps its shared memory apart from any other Squid's.
    command.args(["-N", "-d1", "-n", &format!("bench{port}"), "-f"]).arg(dir.join("squid.conf"));
    Ok(command)
}

fn mitmproxy(rig: &Rig, dir: &Path, port: u16) -> Result<Command> {
    let (key, ca) = (rig.pki().join("ca.key"), rig.pki().join("ca.pem"));
    fs::write(dir.join("mitmproxy-ca.pem"), [fs::read(key)?, fs::read(&ca)?].concat())?;
    fs::write(dir.join("addon.py"), include_str!("templates/addon.py"))?;
    let mut command = pinned("mitmdump", &[rig.proxy_core], None);
    command.env("BENCH_TOKEN", TOKEN).args(["--quiet", "--scripts", "addon.py"]);
    for setting in [
        "listen_host=127.0.0.1",
        &format!("listen_port={port}"),
        &format!("confdir={}", dir.display()),
        &format!("ssl_verify_upstream_trusted_ca={}", ca.display()),
        "stream_large_bodies=1m",
    ] {
        command.args(["--set", setting]);
    }
    Ok(command)
}
