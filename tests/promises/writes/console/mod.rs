//! The console's API, as an orchestrator and a browser meet it. The pages are tested in `tests/real`.

mod access;
mod actions;
mod search;

use tokio::net::TcpStream;

use super::*;
use crate::rig::wire::Wire;

const SETTINGS: &str = "approval_wait = \"0s\"\nconsole = \"127.0.0.1:0\"\n";
const GRANT: &str =
    "read = ['*']; write = ['*']; reach = 'team'; ask = 'production'; budget = { requests = 100 }";

/// A client of a scene's console.
#[derive(Clone)]
struct Client {
    /// `host:port`
    address: String,
    token: String,
}

impl Client {
    /// With the token of a new operator, `oncall`.
    async fn of(rig: &Rig) -> Self {
        let url = rig.json(&["console"]).await[0]["console"].as_str().unwrap().to_owned();
        let token = rig.text(&["operator", "add", "oncall"]).await.trim().to_owned();
        Self { address: url.replace("http://", ""), token }
    }

    fn with(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    /// `headers` are whole lines, and may name another `Host`.
    async fn send(&self, line: &str, headers: &[&str], body: &str) -> Reply {
        let mut head = format!("{line} HTTP/1.1\r\nAuthorization: Bearer {}\r\n", self.token);
        if !headers.iter().any(|header| header.starts_with("Host:")) {
            head += &format!("Host: {}\r\n", self.address);
        }
        head.extend(headers.iter().map(|header| format!("{header}\r\n")));
        let mut wire = Wire::new(TcpStream::connect(&self.address).await.unwrap());
        wire.send(format!("{head}Content-Length: {}\r\nConnection: close\r\n\r\n{body}", body.len())).await;
        let reply = wire.bodiless().await;
        Reply { body: wire.rest().await.unwrap().into(), ..reply }
    }

    async fn status(&self, line: &str, body: &str) -> u16 {
        self.send(line, &[], body).await.status
    }

    /// It must succeed.
    async fn json(&self, line: &str, body: &str) -> Value {
        let reply = self.send(line, &[], body).await;
        assert!(reply.status < 300, "{line}: {reply:?}");
        reply.json()
    }

    async fn get(&self, path: &str) -> Value {
        self.json(&format!("GET /api/{path}"), "").await
    }

    /// One field of every item of every page. `path` has a query.
    async fn all(&self, path: &str, field: &str) -> Vec<Value> {
        let (mut page, mut all) = (self.get(path).await, Vec::new());
        loop {
            all.extend(page["items"].as_array().unwrap().iter().map(|item| item[field].clone()));
            let Some(next) = page["next"].as_str() else { return all };
            page = self.get(&format!("{path}&cursor={next}")).await;
        }
    }
}

async fn scene() -> (Scene, Client) {
    let scene = Scene::with(SETTINGS, &[grant(GRANT), grant_to("helper", "read = ['news']")]).await;
    let client = Client::of(&scene.rig).await;
    (scene, client)
}

/// What a command says as it fails.
async fn complaint(rig: &Rig, args: &[&str]) -> String {
    let output = rig.run(args).await;
    assert!(!output.status.success(), "{args:?} succeeded");
    String::from_utf8(output.stderr).unwrap()
}
