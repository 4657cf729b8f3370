//! From a receipt back to the call that policy judged.

use std::{cmp::Reverse, sync::Arc};

use http::{HeaderMap, Method};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Judge;
use crate::{
    model::{Code, Digest, Holding, Labels, Param, Reach, Refusal, Target, Text},
    pack::{Call, Need, Operation, Pack},
    policy::Connection,
    proxy::MAX_URL,
};

/// A system, an operation's id, and its parameters.
type Source = Map<String, Value>;

/// What a record says of a request and of its verdict. `docs/ledger.md` describes the fields.
#[derive(Debug, Deserialize)]
pub struct Receipt {
    pub receipt: Text,
    pub at: Timestamp,
    pub state_view_id: Text,
    pub agent: Text,
    pub code: Option<Code>,
    /// Present once the origin has answered.
    pub status: Option<u16>,
    pub method: Text,
    pub url: String,
    redirected_from: Option<String>,
    #[serde(default)]
    upgrade: bool,
    #[serde(default)]
    by_guard: bool,
    holding: Option<Holding>,
    pub connection: Option<Text>,
    pub operation: Option<Text>,
    pub reach: Option<Reach>,
    pub reason: Option<String>,
    pub detail: Option<String>,
    pub approved_by: Option<Text>,
    pub authority: Authority,
    source: Option<Source>,
    #[serde(default)]
    parts: Vec<Source>,
    #[serde(default)]
    forms: Vec<usize>,
    pub more_parts: Option<u64>,
}

#[derive(Debug, Deserialize)]
pub struct Authority {
    /// Present if policy let it pass or held it, whatever stopped it afterwards.
    pub granted_by: Option<Text>,
    pub policy: Digest,
}

impl Receipt {
    /// Of its view, when it was decided.
    pub fn labels(&self) -> Labels {
        self.holding.map(Labels::from).unwrap_or_default()
    }

    /// A real secret, an upload that another view began, or a grant's `where` refuse under policy's codes too.
    pub fn is_refused_by_policy(&self) -> bool {
        let has_its_code = matches!(
            self.code,
            Some(Code::UnknownDestination | Code::NotGranted | Code::BeyondReach | Code::Leak)
        );
        has_its_code
            && !self.by_guard
            && (self.authority.granted_by.is_none() || self.approved_by.is_some() && self.status.is_none())
    }

    /// A redirect that was earned is decided as the request that earned it.
    pub fn request(&self) -> Result<(Method, Target, HeaderMap), Refusal> {
        let target =
            self.redirected_from.as_ref().unwrap_or(&self.url).parse().map_err(Refusal::ambiguous)?;
        Ok((self.method.parse().map_err(Refusal::ambiguous)?, target, HeaderMap::new()))
    }

    /// What its method and URL alone make of it.
    pub fn classify(&self, connection: &Connection) -> Result<Call, Refusal> {
        let request = self.request()?;
        let has_body = !request.0.is_safe();
        connection.call(request, has_body)
    }

    /// The call on that connection: the operation that was refused or that led, with the others as its parts. A
    /// parameter that the receipt lacks is pending.
    pub fn call_on(&self, connection: &Connection) -> Result<Call, Refusal> {
        self.completed(connection, self.classify(connection))
    }

    fn completed(&self, connection: &Connection, plain: Result<Call, Refusal>) -> Result<Call, Refusal> {
        let Some(operations) = self.operations(&connection.pack, plain.as_ref().ok()) else { return plain };
        let (method, target) = match &plain {
            Ok(call) => (call.method.clone(), call.target.clone()),
            Err(_) => self.request().map(|(method, target, _)| (method, target))?,
        };
        let mut calls = operations.into_iter().zip(self.sources()).map(|(operation, source)| {
            let request = (method.clone(), target.clone(), HeaderMap::new());
            let is_sealed = operation.carries.is_some() && self.authority.granted_by.is_none();
            // A pack may have gained a parameter since.
            let in_url = plain.as_ref().ok().filter(|call| call.operation.index == operation.index);
            Call::recorded(connection.pack.clone(), connection.login, request, operation, is_sealed, |name| {
                param(source, name).or_else(|| in_url?.params.get(name).cloned())
            })
        });
        let mut lead = calls.next().ok_or_else(|| Refusal::ambiguous("its receipt names no operation"))?;
        (lead.parts, lead.awaited) = (calls.collect(), self.more_parts.map(|_| Need::Body));
        Ok(lead)
    }

    fn sources(&self) -> impl Iterator<Item = &Source> {
        self.source.iter().chain(&self.parts)
    }

    /// `None` if they are another pack's, or if the pack now takes the URL for something else.
    fn operations(&self, pack: &Pack, plain: Option<&Call>) -> Option<Vec<Arc<Operation>>> {
        self.source.as_ref()?.get("system").filter(|system| *system == pack.system.as_str())?;
        let found = self.sources().enumerate().map(|(at, source)| {
            let (id, form) = (source.get("operation")?.as_str()?, self.forms.get(at).copied().unwrap_or(0));
            let is_it = |one: &&Arc<Operation>| one.id == id && one.form == form;
            let usual = plain.map(|call| &call.operation).filter(is_it);
            usual.or_else(|| best_fit(pack, id, form, source)).cloned()
        });
        let operations: Vec<_> = found.collect::<Option<_>>()?;
        let agrees = plain.is_none_or(|plain| {
            plain.sent_as().carries.is_some() || operations.iter().any(|one| one.id == plain.operation.id)
        });
        (agrees || self.needs_more_than_its_url(&operations)).then_some(operations)
    }

    /// Whether headers chose its operation, or a part of its URL that the receipt has cut off.
    fn needs_more_than_its_url(&self, operations: &[Arc<Operation>]) -> bool {
        self.upgrade
            || self.redirected_from.is_some()
            || self.url.len() > MAX_URL - char::MAX_LEN_UTF8
            || operations.iter().any(|one| one.is_part() || !one.when.is_empty())
    }
}

/// A pack that has changed may count an id's forms otherwise, so the parameters come first.
fn best_fit<'p>(pack: &'p Pack, id: &str, form: usize, source: &Source) -> Option<&'p Arc<Operation>> {
    pack.operations.iter().filter(|one| one.id == id).min_by_key(|one| {
        let recorded = one.params.iter().filter(|rule| param(source, &rule.name).is_some()).count();
        (Reverse(recorded), one.form != form)
    })
}

fn param(source: &Source, name: &str) -> Option<Param> {
    let value = match name {
        "system" => source.get("system_"),
        "operation" => source.get("operation_"),
        name => source.get(name),
    };
    Some(match value? {
        // A digest stands for values that were too many or too long to record.
        Value::String(text) if text.starts_with('(') && text.contains(" values, sha256:") => Param::Pending,
        Value::String(text) => Param::one(text.as_str()),
        Value::Array(values) => {
            Param::Known(values.iter().filter_map(Value::as_str).map(Text::from).collect())
        }
        _ => Param::Unresolved,
    })
}

impl Judge<'_> {
    /// The connection that the proxy would choose for the request now, and its call there.
    pub fn restore(&self, receipt: &Receipt) -> Result<(Arc<Connection>, Call), Refusal> {
        let request = receipt.request()?;
        let has_body = !request.0.is_safe();
        let is_recorded = |one: &&Arc<Connection>| receipt.connection.as_ref() == Some(&one.name);
        let recorded = self.policy.serving(&request.1.origin).find(is_recorded).cloned();
        let (connection, plain) = match (self.policy.classify(self.agents, request, has_body), recorded) {
            (Ok((chosen, plain)), Some(recorded))
                if chosen.index != recorded.index
                    && plain.sent_as().carries.is_none()
                    && (receipt.operations(&recorded.pack, None))
                        .is_some_and(|operations| receipt.needs_more_than_its_url(&operations)) =>
            {
                (recorded.clone(), receipt.classify(&recorded))
            }
            (Ok((chosen, plain)), _) => (chosen, Ok(plain)),
            (Err(refusal), Some(recorded)) => (recorded, Err(refusal)),
            (Err(refusal), None) => return Err(refusal),
        };
        receipt.completed(&connection, plain).map(|call| (connection, call))
    }
}
