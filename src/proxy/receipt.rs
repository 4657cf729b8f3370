//! What the ledger is told about a request. `docs/ledger.md` describes the fields.

use http::Response;
use jiff::{Timestamp, fmt::temporal::DateTimePrinter};
use serde::Serialize;

use super::{
    body::Body,
    dialect::Dialect,
    exchange::{Arrival, Exchange},
    feedback, mcp,
    notes::MAX_URL,
};
use crate::{
    ledger::{Books, Entry, Level, Object, Settlement},
    model::{Code, Digest, Holding, Labels, Outcome, Param, Reach, Refusal, Text},
    pack::{Access, Call},
    policy::Connection,
    shape::Trimmed,
};

const MAX_VALUES: usize = 1000;
const MAX_NAMES: usize = 10;
const MAX_PARTS: usize = 100;
const TO_THE_SECOND: DateTimePrinter = DateTimePrinter::new().precision(Some(0));

/// What the agent was handed.
pub(super) struct Seen<'a> {
    pub labels: Labels,
    pub source_version: Option<Text>,
    pub bytes: Option<u64>,
    digest: Option<Digest>,
    pub redacted: bool,
    pub trimmed: Option<&'a Trimmed>,
    /// Why a stream was cut.
    pub cut: Option<&'a str>,
}

impl Seen<'_> {
    pub fn new(labels: Labels) -> Self {
        Self {
            labels,
            source_version: None,
            bytes: None,
            digest: None,
            redacted: false,
            trimmed: None,
            cut: None,
        }
    }

    pub fn body(&mut self, bytes: u64, digest: Digest, redacted: bool) {
        (self.bytes, self.digest, self.redacted) = (Some(bytes), Some(digest), redacted);
    }
}

struct Receipt<'a> {
    arrival: &'a Arrival,
    subject: Option<(&'a Connection, &'a Call)>,
    outcome: Outcome,
    refusal: Option<&'a Refusal>,
    seen: Option<&'a Seen<'a>>,
}

impl Receipt<'_> {
    /// Anything else refers to the version of the view that it was sent from.
    fn is_plain_observation(&self) -> bool {
        self.seen.is_some() && self.arrival.notes.settlement == Settlement::None
    }

    fn write(&self, out: &mut Object) {
        let Self { arrival, subject, outcome, refusal, seen } = self;
        let (notes, view) = (&arrival.notes, &arrival.standing.view);
        let refusal = refusal.or(notes.would_be.as_ref());
        let subject = subject.filter(|(connection, _)| !connection.is_none());
        let operation = subject.map(|(_, call)| &call.operation);
        out.text("receipt", &arrival.receipt);
        out.text("agent", view.agent());
        out.text("decision", refusal.map_or("allowed", |refusal| refusal.code.decision()));
        out.value("code", refusal.map(|refusal| refusal.code));
        out.optional("mode", notes.is_observed.then_some("observe"));
        out.text_or_null("operation", operation.map(|operation| operation.id.as_str()));
        operation.into_iter().for_each(|operation| out.text("kind", operation.kind()));
        let ungraded =
            || operation?.write().filter(|write| write.floor == Reach::Broad).map(|write| write.reach);
        out.value("reach", notes.graded.as_ref().map(|graded| graded.reach).or_else(ungraded));
        if !self.is_plain_observation() {
            out.text("state_view_ref", &view.at(arrival.bound_version()));
        }
        out.value("outcome", outcome);
        out.optional("status", notes.status.map(|status| status.as_u16()));
        out.text("method", notes.method.as_str());
        out.text("url", &notes.url());
        out.optional(
            "reason",
            refusal.map(|refusal| refusal.reason.as_str()).or(seen.and_then(|seen| seen.cut)),
        );
        out.optional("detail", refusal.and_then(|refusal| refusal.detail.as_ref()));
        out.optional("by_guard", refusal.and_then(|refusal| refusal.by_guard.then_some(true)));
        out.optional("duplicate_of", refusal.and_then(|refusal| refusal.first.as_ref()));
        let approval = notes.approval.as_ref().map(|approval| approval.id.as_str());
        out.optional("approval", approval.or(refusal.and_then(|refusal| refusal.approval.as_deref())));
        out.optional("approved_by", notes.approval.as_ref().map(|approval| &approval.by));
        out.optional("why", notes.graded.as_ref().map(|graded| &graded.why));
        out.optional("upgrade", notes.upgrades.then_some(true));
        out.optional("holding", Holding::of(arrival.standing.marks.labels));
        out.optional("flow", notes.flows.then_some("mixed"));
        out.optional("binding", notes.binding.as_ref());
        if let Some((connection, call)) = subject {
            out.text("connection", &connection.name);
            if let Access::Read { discloses, effects } = &call.operation.access {
                out.optional("effects", effects.as_ref());
                let labels = arrival.standing.marks.labels;
                out.optional("disclosure", discloses.then_some(Disclosure { to: &connection.name, labels }));
            }
            let earner = || call.target.origin.followed_by(&[call.target.path()]);
            out.optional("redirected_from", notes.is_earned.then(earner));
            let forms = call.all().take(1 + MAX_PARTS).map(|one| one.operation.form);
            out.optional("forms", forms.clone().any(|form| form > 0).then(|| forms.collect::<Vec<_>>()));
            out.object("source", |out| source(out, call));
            out.optional("asked", asked(call));
            let (listed, more) = call.parts.split_at(call.parts.len().min(MAX_PARTS));
            if !listed.is_empty() {
                out.objects("parts", listed, source);
                out.optional("more_parts", counted(more.len() as u64));
            }
        }
        seen.iter().for_each(|seen| out.object("observation", |out| seen.write(out)));
        out.object("authority", |out| {
            out.text_or_null("scope", operation.map(|operation| operation.scope.as_str()));
            out.text_or_null("granted_by", notes.granted_by.as_deref());
            out.digest("policy", arrival.live.config.policy.digest);
        });
        if let Some(seen) = seen {
            out.value("authors", seen.labels.authors);
            out.value("visibility", seen.labels.visibility);
            out.text("content_trust", "untrusted");
            out.text("issued_by", "viewgate");
        }
    }
}

#[derive(Serialize)]
struct Disclosure<'a> {
    to: &'a str,
    #[serde(flatten)]
    labels: Labels,
}

/// What the agent called an envelope's lead and its writes: a tool, or the refs of a push.
fn asked(call: &Call) -> Option<String> {
    let writes = call.parts.iter().filter(|part| part.operation.write().is_some());
    let sent = std::iter::once(call).chain(writes).filter(|call| call.place.is_some());
    let mut names = sent.filter_map(|call| Some(call.part.as_ref()?.name.as_str())).peekable();
    names.peek()?;
    let listed = names.by_ref().take(MAX_NAMES).collect::<Vec<_>>().join(", ");
    Some(match names.count() {
        0 => listed,
        more => format!("{listed} and {more} more"),
    })
}

fn source(out: &mut Object, call: &Call) {
    out.text("system", &call.pack.system);
    out.text("operation", &call.operation.id);
    let deciding =
        call.operation.deciding.iter().filter_map(|name| Some((name.as_str(), call.params.get(name)?)));
    for (name, param) in call.params.public().chain(deciding).filter(|(_, param)| **param != Param::Pending) {
        let name = match name {
            "system" => "system_",
            "operation" => "operation_",
            name => name,
        };
        match param {
            Param::Known(values)
                if values.len() > MAX_VALUES || values.iter().any(|value| value.len() > MAX_URL) =>
            {
                out.named(name, format!("({} values, {})", values.len(), Digest::of_parts(values)));
            }
            param => out.named(name, param),
        }
    }
}

/// A count of zero is left out.
fn counted(count: u64) -> Option<u64> {
    (count > 0).then_some(count)
}

impl Seen<'_> {
    fn write(&self, out: &mut Object) {
        out.text_or_null("source_version", self.source_version.as_deref());
        match self.trimmed {
            Some(trimmed) => out.texts("fields", &trimmed.fields),
            None => out.value("fields", ()),
        }
        out.value("bytes", self.bytes);
        match self.digest {
            Some(digest) => out.digest("digest", digest),
            None => out.value("digest", ()),
        }
        out.text("observed_at", &TO_THE_SECOND.timestamp_to_string(&Timestamp::now()));
        if let Some(trimmed) = self.trimmed {
            out.optional("items", counted(trimmed.items));
            out.optional("omitted", counted(trimmed.omitted));
            out.optional("dropped", counted(trimmed.dropped));
        }
        out.optional("redacted", self.redacted.then_some(true));
    }
}

impl Exchange {
    pub fn entry(&self, outcome: Outcome, seen: Option<&Seen<'_>>) -> Entry {
        let subject = Some((&*self.connection, &self.call));
        self.arrival.entry(&Receipt { arrival: &self.arrival, subject, outcome, refusal: None, seen })
    }
}

impl Arrival {
    /// The version of the view that the request was sent from.
    pub fn bound_version(&self) -> u64 {
        self.notes.named_version.unwrap_or(self.standing.version)
    }

    pub fn count(&self, refusal: Option<&Refusal>) {
        let code = refusal.or(self.notes.would_be.as_ref()).map(|refusal| refusal.code);
        let decision = match (refusal, self.notes.is_observed) {
            (None, true) => "observed",
            _ => code.map_or("allowed", Code::decision),
        };
        self.shared.count(self.standing.view.agent(), decision, code, Some(self.notes.began));
    }

    fn entry(&self, receipt: &Receipt<'_>) -> Entry {
        let mut fields = Object::new();
        receipt.write(&mut fields);
        let entry = Entry::from(fields).redacted(|text| self.shared.keyring.all().scrub(text));
        if receipt.is_plain_observation() { entry.referring_to_itself() } else { entry }
    }

    pub fn refusal_entry(&self, subject: Option<(&Connection, &Call)>, refusal: &Refusal) -> Entry {
        self.entry(&Receipt {
            arrival: self,
            subject,
            outcome: refusal.outcome,
            refusal: Some(refusal),
            seen: None,
        })
    }

    /// Records the refusal, and turns it into the response.
    pub async fn refuse(
        mut self,
        subject: Option<(&Connection, &Call)>,
        mut refusal: Refusal,
    ) -> Response<Body> {
        // Once the origin has answered a write, withholding the response undoes nothing.
        if self.notes.status.is_some() && self.notes.settlement != Settlement::None {
            refusal.outcome = self.notes.outcome;
            if refusal.outcome == Outcome::Succeeded {
                refusal.next = "Do not send this again. Read the target to see the result.".into();
            }
        }
        let mut recorded = true;
        if !self.notes.recorded {
            // A commit that was reported as failed may have gone through, and left an intent or a stream open.
            let settlement = match self.notes.settlement {
                Settlement::None if refusal.code == Code::RecordFailed => Settlement::DidNotAct,
                settlement => settlement,
            };
            let (view, receipt) = (self.standing.view.clone(), self.receipt.clone());
            let entry = self.refusal_entry(subject, &refusal);
            let voided = self.notes.approval.clone().filter(|_| refusal.code == Code::StaleView);
            let never_left = settlement == Settlement::DidNotAct && self.notes.status.is_none();
            let unused = self.notes.approval.clone().filter(|_| never_left);
            let job = move |books: &mut Books| {
                unused.iter().try_for_each(|approval| books.return_approval(&view, approval, &receipt))?;
                voided.iter().try_for_each(|approval| books.void_approval(&view, approval))?;
                books.conclude(&view, &receipt, &entry, settlement)
            };
            let again = (settlement != Settlement::None).then(|| job.clone());
            if let Err(fault) = self.shared.ledger.run(Level::Append, job).await {
                // An intent must get its outcome, and an agent must not be told to repeat what may have happened.
                again.into_iter().for_each(|job| self.shared.ledger.insist(job));
                let mut failed = Refusal::from(fault).after(refusal.outcome);
                if settlement == Settlement::MayHaveActed {
                    failed.next.clone_from(&refusal.next);
                }
                (refusal, recorded) = (failed, false);
            }
        }
        self.count(Some(&refusal));
        let mut response =
            feedback::response(&refusal, Some((&self, recorded)), subject.map(|(_, call)| call));
        if matches!(self.notes.dialect, Dialect::JsonRpc) || subject.is_some_and(|(_, call)| call.is_mcp()) {
            mcp::reword(&mut response, refusal.code, &self.upload.refused(&self.seat).await);
        }
        self.upload.discard(response)
    }
}
