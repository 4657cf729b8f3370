//! One operation that a refused request stands for, and the grant for exactly that.

use super::no_help;
use crate::{
    config::Config,
    model::{Param, Reach, Text},
    operator::{
        offline::{Error, Judge, Receipt, Result},
        snippet::{comment, globs, key, string, strings},
    },
    pack::{Call, UNCLASSIFIED},
    policy::{Connection, Decision, Verdict, reach_between},
};

pub(super) struct Wanted {
    /// It has only the parameters that the receipt gives.
    pub call: Call,
    /// The others: the request was refused before its body was read or they were looked up.
    pub unknown: Vec<Text>,
    /// How far those could take a write.
    at_most: Option<Reach>,
}

impl Wanted {
    /// The operation that was refused, then the others that the request stands for.
    pub fn all(connection: &Connection, receipt: &Receipt) -> Result<Vec<Self>> {
        let calls = receipt.call_on(connection).map_err(no_help)?.into_parts();
        let wanted = calls.into_iter().map(|mut call| {
            if call.is_sealed() {
                call = plainest_part(&call);
            }
            let (unknown, at_most) = (call.pending(), reach_between(connection, &call).map(|(_, most)| most));
            call.params.forget_pending();
            Self { call, unknown, at_most }
        });
        Ok(wanted.collect())
    }

    pub fn judge(
        &self,
        config: &Config,
        agent: &Text,
        connection: &str,
        receipt: &Receipt,
    ) -> Result<(Verdict, Option<Reach>)> {
        let judge = Judge::new(&config.policy, std::slice::from_ref(agent), receipt.labels());
        let connection = config.policy.connections.iter().find(|one| one.name == connection);
        match connection.map(|connection| judge.decide(connection, &self.call)) {
            Some(Decision::Made { verdict, graded }) => Ok((verdict, graded.map(|graded| graded.reach))),
            _ => Err(Error::said("the receipt does not say enough to decide the request again")),
        }
    }

    pub fn grant(&self, agent: &str, connection: &str, reach: Option<Reach>) -> String {
        let (operation, mut text) = (&self.call.operation, String::from("\n"));
        let (mut at, mut unresolved) = (Vec::new(), Vec::new());
        for (name, param) in self.call.params.public() {
            match param {
                Param::Known(values) if values.is_empty() && !operation.prepares.is_empty() => {}
                Param::Known(values) => {
                    at.push(format!("{} = {}", key(name), strings(&globs(operation, name, values))))
                }
                Param::Pending | Param::Unresolved => unresolved.push(name),
            }
        }
        if operation.id == UNCLASSIFIED {
            text += &comment(
                "Careful: the pack doesn't know this request, so this covers every one that it doesn't know.",
            );
            text += &comment("An operation in a pack of your own would be narrower.");
        }
        if let Some(next) = operation.prepares.first() {
            text += &comment(&format!(
                "This only prepares for {next}. If that is refused next, allow its receipt too."
            ));
        }
        if !unresolved.is_empty() {
            text += &comment(&format!(
                "Careful: any {} will do, as the request left that unresolved.",
                unresolved.join(", ")
            ));
        }
        if !self.unknown.is_empty() {
            let names = self.unknown.join(", ");
            text += &comment(&format!(
                "Careful: any {names} will do, as the receipt lacks that. Narrow `at` if you can."
            ));
        }
        text += &format!("[[agent.{}.grant]]\nconnection = {}\n", key(agent), string(connection));
        text += &format!("{} = [{}]\n", operation.kind(), string(&operation.id));
        if !at.is_empty() {
            text += &format!("at = {{ {} }}\n", at.join(", "));
        }
        if let Some(reach) = reach.filter(|_| operation.write().is_some()) {
            text += &format!("reach = \"{reach}\"\n");
            if let Some(ask) = self.at_most.filter(|ask| *ask > reach) {
                text += &format!("ask = \"{ask}\"  # a zone may raise it, by what the receipt lacks\n");
            }
        }
        text
    }
}

/// An envelope that was never opened stands for a part with its id, as a push does, or else for itself.
fn plainest_part(call: &Call) -> Call {
    let parts = call.pack.operations.iter().filter(|one| one.id == call.operation.id && one.is_part());
    let operation = parts.min_by_key(|one| one.write().map(|write| write.reach)).unwrap_or(&call.operation);
    let request = (call.method.clone(), call.target.clone(), call.headers.clone());
    Call::recorded(call.pack.clone(), call.login, request, operation.clone(), false, |name| {
        call.params.get(name).cloned()
    })
}
