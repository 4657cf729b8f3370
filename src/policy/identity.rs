//! Which agent a client is, where it has no view's token.

use std::{collections::BTreeMap, net::IpAddr};

use compact_str::format_compact;
use foldhash::HashMap;
use ipnet::IpNet;

use crate::model::{Code, Pattern, Refusal, Text};

/// Each with the agent that it stands for.
#[derive(Debug, Default)]
pub struct Identities {
    pub networks: HashMap<IpNet, Text>,
    pub certificates: Vec<(Pattern, Text)>,
    pub workloads: Vec<(Workload, Text)>,
}

#[derive(Debug)]
pub struct Workload {
    pub issuer: Text,
    pub claims: Vec<(Text, Pattern)>,
    /// The claims, beside `sub`, that tell one source from another.
    pub per: Vec<Text>,
}

/// What has been proven about a client.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    pub address: Option<IpAddr>,
    /// Those of its certificate.
    pub names: Vec<Text>,
    pub token: Option<Claims>,
}

/// Of a token whose signature has been checked.
#[derive(Clone, Debug)]
pub struct Claims {
    pub issuer: Text,
    /// A list has several values, and the claims inside an object are named `OUTER/INNER`.
    pub values: BTreeMap<Text, Vec<Text>>,
}

impl Identities {
    /// The agent, and the name of the source. A token decides alone; a certificate comes before an address.
    pub fn of(&self, evidence: &Evidence) -> Result<(&Text, Text), Refusal> {
        if let Some(token) = &evidence.token {
            let found =
                self.workloads.iter().filter_map(|(workload, agent)| Some((agent, workload.source(token)?)));
            return only(found)?.ok_or_else(|| unknown("the workload's token is that of no agent."));
        }
        let certified = self.certificates.iter().filter_map(|(pattern, agent)| {
            let name = evidence.names.iter().find(|name| pattern.test(name) == Some(true))?;
            Some((agent, format_compact!("certificate {name}")))
        });
        let located = |address: IpAddr| {
            let mut widening = std::iter::successors(Some(IpNet::from(address)), IpNet::supernet);
            Some((
                widening.find_map(|network| self.networks.get(&network))?,
                format_compact!("address {address}"),
            ))
        };
        only(certified)?.or_else(|| located(evidence.address?)).ok_or_else(|| match evidence.address {
            Some(address) if !self.networks.is_empty() || !evidence.names.is_empty() => unknown(format!(
                "the request has no proxy token, and its client, at {address}, is known as no agent."
            )),
            _ => Refusal::new(Code::Unidentified, "the request has no proxy token."),
        })
    }
}

impl Workload {
    fn source(&self, token: &Claims) -> Option<Text> {
        let fits = |(claim, pattern): &(Text, Pattern)| {
            token
                .values
                .get(claim)
                .is_some_and(|values| values.iter().any(|value| pattern.test(value) == Some(true)))
        };
        if token.issuer != self.issuer || !self.claims.iter().all(fits) {
            return None;
        }
        let mut name = format_compact!("jwt {}", self.issuer);
        for claim in ["sub"].into_iter().chain(self.per.iter().map(Text::as_str)) {
            name += &format!(" {}", token.values.get(claim)?.join(","));
        }
        Some(name)
    }
}

/// To choose would give a client whichever agent's name sorts first.
fn only<'a>(mut found: impl Iterator<Item = (&'a Text, Text)>) -> Result<Option<(&'a Text, Text)>, Refusal> {
    match (found.next(), found.next()) {
        (Some((one, _)), Some((other, _))) => {
            Err(unknown(format!("the client is known both as `{one}` and as `{other}`.")))
        }
        (one, _) => Ok(one),
    }
}

fn unknown(reason: impl Into<String>) -> Refusal {
    Refusal::new(Code::Unidentified, reason)
        .then("Ask the operator to name this client in exactly one agent.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_narrowest_network_decides() {
        let networks = [
            ("0.0.0.0/0", "any"),
            ("10.4.0.0/16", "wide"),
            ("10.4.1.0/24", "narrow"),
            ("10.4.1.9/32", "one"),
        ];
        let networks = networks.map(|(network, agent)| (network.parse().unwrap(), agent.into()));
        let all = Identities { networks: networks.into_iter().collect(), ..Identities::default() };
        let agent = |address: &str| {
            let evidence = Evidence { address: address.parse().ok(), ..Evidence::default() };
            all.of(&evidence).map_or("none", |(agent, _)| agent.as_str())
        };
        let addresses = ["10.4.1.9", "10.4.1.8", "10.4.2.9", "10.5.1.9", "fd00::9", ""];
        assert_eq!(addresses.map(agent), ["one", "narrow", "wide", "any", "none", "none"]);
    }
}
