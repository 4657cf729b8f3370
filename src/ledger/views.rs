//! Views: opening, identifying and closing them, and the marks that a family of them shares.

use std::{sync::Arc, time::Duration};

use compact_str::format_compact;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Books, Entry, Fault, Kind, automatic::Lineage, books::State, budget::Counter, history::Rises};
use crate::{
    model::{Code, Digest, Labels, Refusal, Text, random_bytes},
    shape::Tag,
};

/// Each generation is asked about every request of its descendants.
const MAX_GENERATIONS: usize = 16;
const TOKEN_PREFIX: &str = "vgt_";

/// What never changes about a view.
#[derive(Debug, Serialize, Deserialize)]
pub struct View {
    pub id: Text,
    /// Its own agent, then those of its ancestors.
    pub agents: Vec<Text>,
    pub parent: Option<Text>,
    /// The oldest ancestor, or itself. Labels and budgets are kept there.
    pub root: Text,
    /// For an automatic view and its descendants, where their source's marks are kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) lineage: Option<Text>,
    pub tag: Tag,
    pub opened_at: Timestamp,
    pub expires_at: Timestamp,
}

/// `sv_…@N`
pub(super) fn reference(view: &str, version: u64) -> String {
    [view, "@", itoa::Buffer::new().format(version)].concat()
}

impl View {
    pub fn at(&self, version: u64) -> String {
        reference(&self.id, version)
    }

    pub fn agent(&self) -> &str {
        self.agents.first().map_or("", Text::as_str)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ViewState {
    pub view: Arc<View>,
    pub version: u64,
    /// The digest of its newest version.
    pub(super) previous: Digest,
    pub closed_at: Option<Timestamp>,
    pub marks: Marks,
    pub(super) tickets: Vec<Ticket>,
}

impl ViewState {
    /// `open`, `closed` or `expired`.
    pub fn condition(&self, now: Timestamp) -> &'static str {
        match self.closed_at {
            Some(at) if at < self.view.expires_at => "closed",
            _ if self.view.expires_at <= now => "expired",
            _ => "open",
        }
    }

    pub(super) fn standing(self, now: Timestamp) -> Result<Standing, Refusal> {
        let refuse = |reason: &str| Err(Refusal::new(Code::Unidentified, reason));
        match self {
            Self { view, .. } if view.expires_at <= now => refuse("this view has expired."),
            Self { closed_at: Some(_), .. } => refuse("this view is closed."),
            Self { view, version, marks, tickets, .. } => Ok(Standing { view, version, marks, tickets }),
        }
    }
}

impl State for ViewState {
    const KIND: &'static str = "view";
}

/// What a view has been handed, as far as later decisions depend on it. Marks are only ever added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Marks {
    pub labels: Labels,
    pub fenced: bool,
    pub redacted: bool,
}

impl Marks {
    fn join(self, other: Self) -> Self {
        Self {
            labels: self.labels.join(other.labels),
            fenced: self.fenced || other.fenced,
            redacted: self.redacted || other.redacted,
        }
    }
}

/// One GET that a redirect earned.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ticket {
    /// Of the URL, which may hold a signature.
    pub location: Digest,
    /// The request that was redirected. It is decided again when the ticket is used.
    pub earned_by: String,
    pub expires_at: Timestamp,
}

/// An open view as a request finds it.
#[derive(Clone, Debug)]
pub struct Standing {
    pub view: Arc<View>,
    pub version: u64,
    pub marks: Marks,
    pub tickets: Vec<Ticket>,
}

#[derive(Clone, Debug)]
pub enum Who {
    /// Only a token's digest is ever stored.
    Token(Digest),
    View(Arc<View>),
}

pub struct NewView {
    pub agent: Text,
    pub parent: Option<Text>,
    pub labels: Labels,
    pub lifetime: Duration,
    pub opened_by: String,
    /// For `viewgate run`: whether it confined the command, and the files and ports that it granted.
    pub run: Option<serde_json::Value>,
}

#[derive(Serialize, Deserialize)]
struct Token(Text);

impl State for Token {
    const KIND: &'static str = "token";
}

/// Filed under its view.
#[derive(Serialize, Deserialize)]
struct TokenOf(Digest);

impl State for TokenOf {
    const KIND: &'static str = "token_of";
}

/// Filed under `PARENT/CHILD`.
#[derive(Serialize, Deserialize)]
struct Child(Text);

impl State for Child {
    const KIND: &'static str = "child";
}

/// Reminds [`Books::tidy`] to close a view, and names its agent. Only a view that has not been closed has one.
#[derive(Serialize, Deserialize)]
pub(super) struct Deadline(Timestamp, pub Text);

impl State for Deadline {
    const KIND: &'static str = "deadline";

    fn expires(&self) -> Option<Timestamp> {
        Some(self.0)
    }
}

/// The process of `viewgate run`, without which its view is of no use.
#[derive(Serialize, Deserialize)]
pub(super) struct Runner(pub String);

impl State for Runner {
    const KIND: &'static str = "runner";
}

impl Books {
    /// Returns the view and its token.
    pub fn open_view(&mut self, new: NewView) -> Result<(Arc<View>, String), Fault> {
        let (view, token) =
            (self.add_view(new, None)?, format!("{TOKEN_PREFIX}{}", hex::encode(random_bytes::<24>())));
        let digest = Digest::of(token.as_bytes());
        self.put(&digest.hex(), Token(view.id.clone()))?;
        self.put(&view.id, TokenOf(digest))?;
        Ok((view, token))
    }

    pub(super) fn add_view(&mut self, new: NewView, lineage: Option<Text>) -> Result<Arc<View>, Fault> {
        self.refuse_stopped(&new.agent)?;
        let parent = new
            .parent
            .map(|id| self.view(&id).and_then(|state| self.standing(&Who::View(state.view))))
            .transpose()?;
        let parent = parent.map(|standing| standing.view);
        if parent.as_ref().is_some_and(|parent| parent.agents.len() >= MAX_GENERATIONS) {
            return Err(Fault::Invalid(format!("views nest at most {MAX_GENERATIONS} deep")));
        }
        let id = format_compact!("sv_{}", ulid::Ulid::generate());
        let view = Arc::new(View {
            agents: [new.agent]
                .into_iter()
                .chain(parent.iter().flat_map(|parent| parent.agents.clone()))
                .collect(),
            parent: parent.as_ref().map(|parent| parent.id.clone()),
            root: parent.as_ref().map_or(&id, |parent| &parent.root).clone(),
            lineage: lineage.or_else(|| parent.as_ref()?.lineage.clone()),
            tag: Tag::random(),
            opened_at: self.now,
            expires_at: self
                .after(new.lifetime)
                .min(parent.as_ref().map_or(Timestamp::MAX, |parent| parent.expires_at)),
            id: id.clone(),
        });
        let (marks, previous) = Default::default();
        self.put(
            &id,
            ViewState {
                view: view.clone(),
                version: 0,
                previous,
                closed_at: None,
                marks,
                tickets: Vec::new(),
            },
        )?;
        self.put(&id, Deadline(view.expires_at, view.agent().into()))?;
        if let Some(parent) = &view.parent {
            self.put(&format!("{parent}/{id}"), Child(id.clone()))?;
        }
        self.mark(&view, Marks { labels: new.labels, ..marks })?;
        let mut entry = json!({
            "agent": view.agent(), "parent": view.parent, "expires_at": view.expires_at,
            "authors": new.labels.authors, "visibility": new.labels.visibility, "by": new.opened_by,
        });
        if let Some(run) = new.run {
            entry["run"] = run;
            let process = self.store.process()?.to_owned();
            self.put(&id, Runner(process))?;
        }
        self.append(Kind::ViewOpened, Some(&id), &Entry::of(&entry))?;
        Ok(view)
    }

    /// Closes its descendants too. Returns those that were still open.
    pub fn close_view(&mut self, id: &str, by: &str) -> Result<Vec<Text>, Fault> {
        let (mut open, mut closed) = (vec![self.view(id)?.view.id.clone()], Vec::new());
        while let Some(id) = open.pop() {
            let now = self.now;
            let Some(state) = self.edit::<ViewState>(&id)?.filter(|state| state.closed_at.is_none()) else {
                continue;
            };
            (state.closed_at, state.tickets) = (Some(now), Vec::new());
            let entry = json!({ "versions": state.version, "head": state.previous, "by": by });
            self.append(Kind::ViewClosed, Some(&id), &Entry::of(&entry))?;
            self.take::<Deadline>(&id)?;
            self.take::<Runner>(&id)?;
            self.withdraw_holds(&id)?;
            self.forget_resources(&id)?;
            self.forget_refs(&id)?;
            open.extend(self.scan::<Child>(&format!("{id}/"))?.into_iter().map(|(_, child)| child.0));
            closed.push(id);
            self.closings += 1;
        }
        Ok(closed)
    }

    /// Open or not, with its family's marks.
    pub fn view(&mut self, id: &str) -> Result<ViewState, Fault> {
        let mut state = self
            .get::<ViewState>(id)?
            .cloned()
            .ok_or_else(|| Fault::Unknown(format!("there is no view {id}")))?;
        if state.view.parent.is_some() {
            state.marks = self.view(&state.view.root.clone())?.marks;
        } else if let Some(key) = state.view.lineage.as_ref().filter(|_| state.closed_at.is_none()) {
            state.marks = self.get::<Lineage>(key)?.map_or(state.marks, |all| state.marks.join(all.marks));
        }
        Ok(state)
    }

    /// Oldest first.
    pub fn views(&mut self) -> Result<Vec<ViewState>, Fault> {
        let views = self.scan::<ViewState>("")?.into_iter();
        views
            .map(|(id, state)| {
                if state.view.parent.is_some() || state.view.lineage.is_some() {
                    self.view(&id)
                } else {
                    Ok(state)
                }
            })
            .collect()
    }

    pub fn standing(&mut self, who: &Who) -> Result<Standing, Fault> {
        let found = match who {
            Who::View(view) => self.view(&view.id),
            Who::Token(digest) => {
                let id = self.get::<Token>(&digest.hex())?.map(|token| token.0.clone());
                self.view(&id.unwrap_or_default())
            }
        };
        match found {
            Err(Fault::Unknown(_)) => {
                Err(Refusal::new(Code::Unidentified, "the proxy token is not that of any view.").into())
            }
            state => Ok(state?.standing(self.now)?),
        }
    }

    pub(super) fn mark(&mut self, view: &View, new: Marks) -> Result<(), Fault> {
        if let Some(key) = &view.lineage
            && self.get::<Lineage>(key)?.is_some_and(|all| all.marks.join(new) != all.marks)
            && let Some(all) = self.edit::<Lineage>(key)?
        {
            all.marks = all.marks.join(new);
        }
        if let Some(ViewState { marks, .. }) = self.edit::<ViewState>(&view.root)? {
            let joined = marks.join(new);
            if std::mem::replace(marks, joined).labels != joined.labels {
                self.note_rise(view, joined.labels)?;
            }
        }
        Ok(())
    }

    /// Takes away all that is kept for a closed view and its descendants.
    pub(super) fn forget_view(&mut self, id: &str) -> Result<(), Fault> {
        let Some(state) = self.take::<ViewState>(id)? else { return Ok(()) };
        if let Some(TokenOf(token)) = self.take::<TokenOf>(id)? {
            self.take::<Token>(&token.hex())?;
        }
        if let Some(parent) = &state.view.parent {
            self.take::<Child>(&format!("{parent}/{id}"))?;
        }
        self.take::<Rises>(id)?;
        for (key, _) in self.scan::<Counter>(&format!("{id}/"))? {
            self.take::<Counter>(&key)?;
        }
        self.scan::<Child>(&format!("{id}/"))?.iter().try_for_each(|(_, child)| self.forget_view(&child.0))
    }

    pub(super) fn add_ticket(&mut self, view: &View, ticket: Ticket) -> Result<(), Fault> {
        const MAX_TICKETS: usize = 64;
        let now = self.now;
        if let Some(ViewState { tickets, .. }) = self.edit::<ViewState>(&view.id)? {
            tickets.retain(|ticket| ticket.expires_at > now);
            tickets.drain(..tickets.len().saturating_sub(MAX_TICKETS - 1));
            tickets.push(ticket);
        }
        Ok(())
    }

    /// `None` if it has expired or another request took it.
    pub fn take_ticket(&mut self, view: &View, location: Digest) -> Result<Option<Ticket>, Fault> {
        let now = self.now;
        Ok(self.edit::<ViewState>(&view.id)?.and_then(|ViewState { tickets, .. }| {
            tickets.retain(|ticket| ticket.expires_at > now);
            tickets.iter().position(|ticket| ticket.location == location).map(|at| tickets.remove(at))
        }))
    }
}
