//! The network edge: clients with no token, observe mode, replicas, and running the proxy for years.

mod exports;
mod identity;
mod limits;
mod observing;
mod operating;
mod replicas;
mod retention;
mod tokens;

use super::Scene;
use crate::rig::{Agent, Reply, wire::Wire};

const ALL: &str = "read = ['*']; write = ['*']; reach = 'external'";
const NOBODY: (u16, &str) = (407, "unidentified");

/// The table of an agent. `keys` are TOML lines, with `; ` between them.
fn agent(name: &str, keys: &str) -> String {
    format!("[agent.{name}]\n{}\n", keys.replace("; ", "\n"))
}

fn view_of(reply: &Reply) -> &str {
    reply.header("viewgate-view").split('@').next().unwrap()
}

impl Agent {
    /// The head of a GET in absolute form, which is answered even where a CONNECT would be refused.
    fn asking(&self, path: &str) -> String {
        format!("GET {} HTTP/1.1\r\nProxy-Authorization: {}\r\n\r\n", self.uri(path), self.authorization)
    }

    async fn ask(&self, path: &str) -> Reply {
        self.dial().await.ask(self.asking(path)).await
    }
}

impl Scene {
    fn client(&self, host: u8) -> Agent {
        Agent::at(host, &self.rig)
    }

    /// That client, on the first `[[listener]]`.
    fn client_of_second(&self, host: u8) -> Agent {
        let mut client = self.client(host);
        client.proxy = self.rig.served["listeners"][0].as_str().unwrap().replace("0.0.0.0", "127.0.0.1");
        client
    }

    /// Replaces some of the config, and waits until that is in force.
    async fn edit(&self, old: &str, new: &str) {
        const LOADED: &str = "now using the config";
        let (text, loads) = (self.config(), self.rig.proxy_log().matches(LOADED).count());
        assert!(text.contains(old), "{text}");
        self.rig.write("viewgate.toml", &text.replace(old, new));
        self.rig.logged(LOADED, loads + 1).await;
    }

    fn config(&self) -> String {
        std::fs::read_to_string(self.rig.path("viewgate.toml")).unwrap()
    }

    async fn monitor(&self, path: &str) -> Reply {
        let stream = tokio::net::TcpStream::connect(self.rig.served["monitor"].as_str().unwrap()).await;
        Wire::new(stream.unwrap()).ask(format!("GET {path} HTTP/1.1\r\nHost: monitor\r\n\r\n")).await
    }

    async fn verifies(&self) -> serde_json::Value {
        self.rig.json(&["verify"]).await.remove(0)
    }
}
