//! Held requests, and what people decide about them.

use std::time::Duration;

use compact_str::format_compact;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Books, Entry, Fault, Kind, View, books::State};
use crate::model::{Code, Digest, Labels, Reach, Refusal, Text};

/// More than a person would work through; past it, an agent is flooding them.
const MAX_WAITING: usize = 100;

/// What a person needs in order to judge a request, but for its content.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Summary {
    #[schema(value_type = String)]
    pub agent: Text,
    #[schema(value_type = String)]
    pub connection: Text,
    #[schema(value_type = String)]
    pub operation: Text,
    pub method: String,
    pub url: String,
    #[schema(value_type = Object)]
    pub params: serde_json::Value,
    #[schema(value_type = Option<String>)]
    pub reach: Option<Reach>,
    /// Why it is held, then each step that led to its reach.
    pub why: Vec<String>,
    pub undo: String,
    pub labels: Labels,
    /// The version of the view that it was sent from.
    pub view_version: u64,
}

/// Filed under `VIEW/REQUEST`, so that the same request finds it again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hold {
    pub id: Text,
    pub view: Text,
    pub summary: Summary,
    /// Of the method, target, parameters, headers and body.
    pub request: Digest,
    /// Of the operation and its target, for `approve --for`.
    pub target: Digest,
    pub state: HoldState,
    pub held_at: Timestamp,
    pub expires_at: Timestamp,
    /// How long an approval of it stays good.
    pub approval_lasts: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldState {
    Waiting,
    Approved { by: String },
    Denied { by: String, reason: Option<String> },
    Used { receipt: Text },
}

impl State for Hold {
    const KIND: &'static str = "hold";

    fn expires(&self) -> Option<Timestamp> {
        Some(self.expires_at)
    }
}

impl Hold {
    pub fn new_id() -> Text {
        format_compact!("ap_{}", ulid::Ulid::generate())
    }

    fn key(&self) -> String {
        key(&self.view, self.request)
    }
}

fn key(view: &str, digest: Digest) -> String {
    format!("{view}/{}", digest.hex())
}

/// An `approve --for`. Filed under `VIEW/TARGET`.
#[derive(Serialize, Deserialize)]
struct Lasting {
    id: Text,
    by: String,
    until: Timestamp,
}

impl State for Lasting {
    const KIND: &'static str = "approval";

    fn expires(&self) -> Option<Timestamp> {
        Some(self.until)
    }
}

/// A person's yes. It is used up only when the request's intent is committed.
#[derive(Clone, Debug)]
pub struct Approval {
    pub id: Text,
    pub by: String,
    request: Digest,
    target: Digest,
    /// Another request has used it, and this one is the rest of that.
    pub is_lent: bool,
}

impl Approval {
    pub fn lent(&self) -> Self {
        Self { is_lent: true, ..self.clone() }
    }
}

#[derive(Clone, Debug)]
pub enum Held {
    Approved(Approval),
    Waiting(Text),
    /// A copy of the request has used the approval; this is its receipt.
    Used(Text),
    /// It was never held, or its hold has ended.
    Not,
}

impl Books {
    /// Where a request stands. One that was denied is refused.
    pub fn held(&mut self, view: &View, request: Digest, target: Digest) -> Result<Held, Fault> {
        let approved = |id: &Text, by: &String| {
            Held::Approved(Approval { id: id.clone(), by: by.clone(), request, target, is_lent: false })
        };
        let own = match self.current::<Hold>(&key(&view.id, request))?.map(|hold| (&hold.id, &hold.state)) {
            Some((id, HoldState::Approved { by })) => return Ok(approved(id, by)),
            Some((id, HoldState::Denied { reason, .. })) => {
                let reason = reason
                    .as_ref()
                    .map_or(".".to_owned(), |reason| format!(": {}.", reason.trim_end_matches('.')));
                let mut refusal =
                    Refusal::new(Code::ApprovalDenied, format!("a person denied this request{reason}"));
                refusal.approval = Some(id.to_string());
                return Err(refusal.into());
            }
            Some((id, HoldState::Waiting)) => Held::Waiting(id.clone()),
            Some((_, HoldState::Used { receipt })) => Held::Used(receipt.clone()),
            None => Held::Not,
        };
        Ok(self
            .current::<Lasting>(&key(&view.id, target))?
            .map_or(own, |lasting| approved(&lasting.id, &lasting.by)))
    }

    /// Holds the request, unless a copy of it is held already, and records `receipt`, which names the hold.
    ///
    /// `creates` keeps a person from being asked about what would only be refused as a duplicate.
    /// With no `content` it only joins a hold: if that has just ended, nobody is asked about what they can't see.
    pub fn hold(
        &mut self,
        view: &View,
        hold: Hold,
        content: Option<&[u8]>,
        creates: Option<Digest>,
        receipt: Entry,
    ) -> Result<Held, Fault> {
        let proposed = hold.id.clone();
        let id = match self.held(view, hold.request, hold.target)? {
            approved @ Held::Approved(_) => return Ok(approved),
            Held::Waiting(id) => id,
            ended @ (Held::Used(_) | Held::Not) => {
                let Some(content) = content else { return Ok(ended) };
                creates.map_or(Ok(()), |same| self.refuse_duplicate(same, Some(view)))?;
                if self.waiting(&format!("{}/", view.id))?.len() >= MAX_WAITING {
                    let reason =
                        format!("{MAX_WAITING} requests of this view are waiting for approval already.");
                    return Err(Refusal::new(Code::RateLimited, reason).into());
                }
                self.end_hold(&hold.key(), "expired")?;
                self.store.keep(&hold.id, content)?;
                self.put(&hold.key(), hold)?;
                proposed.clone()
            }
        };
        self.append(Kind::Receipt, Some(&view.id), &receipt.replacing(&proposed, &id))?;
        Ok(Held::Waiting(id))
    }

    /// The holds that wait for a person, oldest first, among those whose key starts with `prefix`.
    pub fn waiting(&mut self, prefix: &str) -> Result<Vec<Hold>, Fault> {
        let holds = self.scan::<Hold>(prefix)?.into_iter().map(|(_, hold)| hold);
        let mut holds: Vec<_> =
            holds.filter(|hold| hold.state == HoldState::Waiting && hold.expires_at > self.now).collect();
        holds.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(holds)
    }

    pub fn held_content(&mut self, hold: &Hold) -> Result<String, Fault> {
        // It is erased before a decision is committed, and that commit may have failed.
        let lost = || "(The content is no longer kept, so it can't be shown.)\n".to_owned();
        Ok(self.store.kept(&hold.id)?.map_or_else(lost, |kept| String::from_utf8_lossy(&kept).into_owned()))
    }

    pub fn waiting_hold(&mut self, id: &str) -> Result<Hold, Fault> {
        let found = self
            .scan::<Hold>("")?
            .into_iter()
            .map(|(_, hold)| hold)
            .find(|hold| hold.id.eq_ignore_ascii_case(id));
        match found.filter(|hold| hold.expires_at > self.now) {
            Some(hold) if hold.state == HoldState::Waiting => Ok(hold),
            Some(Hold { state: HoldState::Denied { by, .. }, .. }) => {
                Err(Fault::Invalid(format!("{by} has denied {id} already")))
            }
            Some(_) => Err(Fault::Invalid(format!("{id} has been approved already"))),
            None => Err(Fault::Unknown(format!(
                "no request {id} is waiting: it may have expired, or its view may be closed"
            ))),
        }
    }

    /// Once, or with `period` for every request of that view with the same operation and target.
    pub fn approve(&mut self, id: &str, by: &str, period: Option<Duration>) -> Result<Hold, Fault> {
        let mut hold = self.waiting_hold(id)?;
        hold.expires_at = self.after(period.unwrap_or(hold.approval_lasts));
        if period.is_some() {
            let lasting = Lasting { id: hold.id.clone(), by: by.to_owned(), until: hold.expires_at };
            self.put(&key(&hold.view, hold.target), lasting)?;
        }
        let covers = if period.is_some() { "target" } else { "request" };
        let details = json!({ "by": by, "covers": covers, "until": hold.expires_at });
        self.decide(Hold { state: HoldState::Approved { by: by.to_owned() }, ..hold }, "approved", details)
    }

    pub fn deny(&mut self, id: &str, by: &str, reason: Option<String>) -> Result<Hold, Fault> {
        let details = json!({ "by": by, "reason": reason });
        let hold = Hold { state: HoldState::Denied { by: by.to_owned(), reason }, ..self.waiting_hold(id)? };
        self.decide(hold, "denied", details)
    }

    fn decide(&mut self, hold: Hold, decision: &str, details: serde_json::Value) -> Result<Hold, Fault> {
        self.record_decision(&hold, decision, details)?;
        self.put(&hold.key(), hold.clone())?;
        Ok(hold)
    }

    fn record_decision(
        &mut self,
        hold: &Hold,
        decision: &str,
        details: serde_json::Value,
    ) -> Result<(), Fault> {
        let mut entry = json!({ "approval": hold.id, "decision": decision, "operation": hold.summary.operation, "request": hold.request });
        if let (Some(entry), serde_json::Value::Object(details)) = (entry.as_object_mut(), details) {
            entry.extend(details);
        }
        self.append(Kind::Approval, Some(&hold.view), &Entry::of(&entry))?;
        Ok(self.store.erase(&hold.id)?)
    }

    pub(super) fn check_approval(&mut self, view: &View, approval: &Approval) -> Result<(), Fault> {
        match self.held(view, approval.request, approval.target)? {
            Held::Approved(_) => Ok(()),
            Held::Used(first) => Err(Refusal::duplicate_of(&first).into()),
            Held::Waiting(_) | Held::Not => {
                Err(Refusal::new(Code::ApprovalPending, "its approval has run out.")
                    .then("Send the same request again to ask for a new one.")
                    .into())
            }
        }
    }

    pub(super) fn use_approval(
        &mut self,
        view: &View,
        approval: &Approval,
        receipt: &Text,
    ) -> Result<(), Fault> {
        let key = key(&view.id, approval.request);
        match self.edit::<Hold>(&key)? {
            Some(hold) if hold.state != HoldState::Waiting => {
                hold.state = HoldState::Used { receipt: receipt.clone() }
            }
            // It went under an `approve --for` of another request, so nobody need look at it any more.
            _ => self.end_hold(&key, "covered")?,
        }
        Ok(())
    }

    /// The request that took the approval never left, so it may be sent again.
    pub fn return_approval(&mut self, view: &View, approval: &Approval, receipt: &Text) -> Result<(), Fault> {
        let used = HoldState::Used { receipt: receipt.clone() };
        if let Some(hold) =
            self.edit::<Hold>(&key(&view.id, approval.request))?.filter(|hold| hold.state == used)
        {
            hold.state = HoldState::Approved { by: approval.by.clone() };
        }
        Ok(())
    }

    /// What was approved has moved, so a later copy of the request must not go on the strength of it.
    pub fn void_approval(&mut self, view: &View, approval: &Approval) -> Result<(), Fault> {
        let key = key(&view.id, approval.request);
        match self.get::<Hold>(&key)?.map(|hold| &hold.state) {
            Some(HoldState::Approved { .. }) => self.end_hold(&key, "stale"),
            _ => Ok(()),
        }
    }

    pub(super) fn withdraw_holds(&mut self, view: &str) -> Result<(), Fault> {
        self.scan::<Hold>(&format!("{view}/"))?
            .iter()
            .try_for_each(|(key, _)| self.end_hold(key, "withdrawn"))
    }

    pub(super) fn end_hold(&mut self, key: &str, why: &str) -> Result<(), Fault> {
        match self.take::<Hold>(key)? {
            Some(hold) if matches!(hold.state, HoldState::Waiting | HoldState::Approved { .. }) => {
                self.record_decision(&hold, why, serde_json::Value::Null)
            }
            _ => Ok(()),
        }
    }
}
