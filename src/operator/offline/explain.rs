//! A request that is written out: classified and decided as the proxy would, with given facts in place of lookups.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, header::CONTENT_TYPE};
use serde::Serialize;

use super::{Judge, Ruling};
use crate::{
    model::{Params, Reach, Refusal, Target, Text, printable::word},
    pack::{Answer, Call, Need, Protocol, UNCLASSIFIED},
    policy::{Decision, Permit, Verdict},
    protocol::{batch, media},
    proxy::Screen,
};

pub struct Request {
    method: String,
    url: String,
    headers: HeaderMap,
    body: Bytes,
    is_batched: bool,
}

impl Request {
    /// A body with no `Content-Type` is JSON if it looks so, and otherwise a form.
    pub fn new(method: &str, url: &str, mut headers: HeaderMap, body: Bytes) -> Self {
        if !body.is_empty() {
            let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body).trim_ascii_start();
            let is_json = matches!(text.first(), Some(b'{' | b'['));
            let media = if is_json { "application/json" } else { "application/x-www-form-urlencoded" };
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(media));
        }
        Self { method: method.to_uppercase(), url: url.to_owned(), headers, body, is_batched: false }
    }
}

#[derive(Default, Serialize)]
pub struct Explanation {
    pub method: String,
    pub url: String,
    pub connection: Option<Text>,
    pub operation: Option<Text>,
    route: Option<String>,
    pub kind: Option<&'static str>,
    pub scope: Option<Text>,
    pub reach: Option<Reach>,
    pub params: Params,
    /// The other operations that the request stands for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
    #[serde(flatten)]
    pub ruling: Ruling,
    pub granted_by: Option<Text>,
    pub why: Vec<String>,
    /// The parameters that needed a lookup, and count as unresolved here.
    pub not_looked_up: Vec<Text>,
    /// The proxy would have looked one of them up before its verdict.
    #[serde(skip)]
    pub hangs_on_a_lookup: bool,
    /// What would be sent, at once or on approval: the request, or each one in a batch.
    #[serde(skip)]
    pub permitted: Vec<(Call, Permit)>,
}

#[derive(Serialize)]
pub struct Part {
    pub operation: Text,
    pub kind: &'static str,
    pub scope: Text,
    pub params: Params,
}

impl Judge<'_> {
    /// `facts` are the values of parameters; a name that is repeated has several.
    pub fn explain(&self, request: &Request, facts: &[(Text, Text)]) -> Explanation {
        let mut told = Explanation {
            method: request.method.clone(),
            url: request.url.clone(),
            ..Explanation::default()
        };
        match self.follow(request, facts, &mut told) {
            Ok(batched) => told.with_strictest(batched),
            Err(refusal) => {
                told.refuse(&refusal);
                told
            }
        }
    }

    /// Returns the requests in it, if it is a batch that may be taken apart.
    fn follow(
        &self,
        request: &Request,
        facts: &[(Text, Text)],
        told: &mut Explanation,
    ) -> Result<Vec<Explanation>, Refusal> {
        let method: Method =
            request.method.parse().map_err(|_| Refusal::ambiguous("its method is not valid"))?;
        let target: Target = request.url.parse().map_err(Refusal::ambiguous)?;
        let (connection, mut call) =
            self.policy.classify(self.agents, (method, target, request.headers.clone()), true)?;
        told.connection = Some(connection.name.clone());
        told.name(&call);
        if request.is_batched {
            call.may_be_batched()?;
        }
        call.take_body(request.body.clone())?;
        call.assume(facts)?;
        let batched = match call.operation.carries {
            Some(Protocol::Batch) if !request.body.is_empty() => {
                self.explain_batched(&call, &request.body, facts)?
            }
            _ => Vec::new(),
        };

        told.not_looked_up = call.pending();
        told.hangs_on_a_lookup = matches!(self.decide(&connection, &call), Decision::Needs(_));
        let first_need = |call: &Call| {
            let mut needs =
                call.all().flat_map(|one| one.params.public().filter_map(|(name, _)| one.need(name)));
            needs.next().or(call.awaited.as_ref()).cloned()
        };
        let (verdict, graded) = loop {
            while let Some(Need::Lookup(ask)) = first_need(&call) {
                call.learn(ask, Answer::Failed("offline".into()))?;
            }
            match self.decide(&connection, &call) {
                Decision::Made { verdict: Verdict::Refuse(why), .. } if call.give_up_optional(&why)? => {}
                Decision::Made { verdict, graded } => break (verdict, graded),
                Decision::Needs(_) => {
                    return Err(Refusal::ambiguous("it needs a fact that can't be had offline"));
                }
            }
        };
        told.describe(&call, if let Verdict::Refuse(refusal) = &verdict { refusal.part } else { None });
        if let Some(graded) = graded {
            (told.reach, told.why) = (Some(graded.reach), graded.why);
        }
        told.ruling = Ruling::from(&verdict);
        let (permit, held) = match verdict {
            Verdict::Allow(permit) => (permit, None),
            Verdict::Hold(permit, why) => (permit, Some(why)),
            Verdict::Refuse(refusal) => return Err(refusal),
        };
        Screen::of(&call, &permit)?;
        told.granted_by = permit.grants().first().map(|grant| grant.name.clone());
        told.why.extend(told.granted_by.iter().map(|grant| format!("{grant} covers it")).chain(held));
        told.permitted.push((call, permit));
        Ok(if told.ruling == Ruling::ALLOWED { batched } else { Vec::new() })
    }

    /// Each request in a batch is decided by itself.
    fn explain_batched(
        &self,
        call: &Call,
        body: &Bytes,
        facts: &[(Text, Text)],
    ) -> Result<Vec<Explanation>, Refusal> {
        let parts = batch::parse(body, media::parameter(&call.headers, "boundary"));
        let explain = |batch::Part { request, .. }| {
            let (head, body) = request.into_parts();
            let origin =
                if head.uri.scheme().is_some() { String::new() } else { call.target.origin.to_string() };
            let (method, url) = (head.method.to_string(), format!("{origin}{}", head.uri));
            self.explain(&Request { method, url, headers: head.headers, body, is_batched: true }, facts)
        };
        Ok(parts.map_err(Refusal::ambiguous)?.into_iter().map(explain).collect())
    }
}

impl Explanation {
    pub fn refuse(&mut self, refusal: &Refusal) {
        (self.ruling, self.granted_by) = (refusal.code.into(), None);
        self.why.extend(refusal.detail.clone());
        self.why.push(refusal.reason.trim_end_matches('.').to_owned());
    }

    /// A batch is told by the request in it that fares worst, and `why` has a line for each.
    fn with_strictest(self, mut batched: Vec<Self>) -> Self {
        let lines: Vec<String> = batched.iter().map(Self::short).collect();
        let allowed = batched.iter_mut().filter(|one| one.ruling == Ruling::ALLOWED);
        let permitted = allowed.flat_map(|one| std::mem::take(&mut one.permitted)).collect::<Vec<_>>();
        let rank = |one: &Self| (one.ruling.decision == "refused", one.ruling == Ruling::HELD, one.reach);
        let Some(mut worst) = batched.into_iter().rev().max_by_key(rank) else { return self };
        worst.why.extend(lines);
        worst.permitted.extend(permitted);
        Self { method: self.method, url: self.url, ..worst }
    }

    fn name(&mut self, Call { operation, .. }: &Call) {
        self.operation = Some(operation.id.clone());
        (self.kind, self.scope) = (Some(operation.kind()), Some(operation.scope.clone()));
        self.route = (operation.id != UNCLASSIFIED)
            .then(|| format!("{} {}", operation.method, operation.route.template));
    }

    /// By the part that was `refused`, if one was.
    fn describe(&mut self, call: &Call, refused: Option<usize>) {
        let named = refused.and_then(|at| call.parts.get(at)).unwrap_or(call);
        self.name(named);
        self.params = named.params.clone();
        self.parts = (call.all().filter(|part| !std::ptr::eq(*part, named)))
            .map(|Call { operation, params, .. }| Part {
                operation: operation.id.clone(),
                kind: operation.kind(),
                scope: operation.scope.clone(),
                params: params.clone(),
            })
            .collect();
    }

    /// One line.
    pub fn short(&self) -> String {
        let code = self.ruling.code.map(|code| format!(" ({code})")).unwrap_or_default();
        let operation = self.operation.as_deref().unwrap_or("-");
        format!(
            "{:<8} {operation:<24} {} {}{code}",
            self.ruling.decision,
            word(&self.method),
            word(&self.url)
        )
    }
}
