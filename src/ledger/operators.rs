//! Who may use the console. Only the digests of tokens are stored, and no view's token is among them.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Books, Entry, Fault, Kind, books::State};
use crate::model::{Digest, random_bytes};

const CODE_LIFE: Duration = Duration::from_mins(5);
const SESSION_LIFE: Duration = Duration::from_hours(12);
const MAX_NAME: usize = 64;

/// An operator's lasting token.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Badge {
    pub name: String,
    pub added_at: Timestamp,
    pub added_by: String,
}

impl State for Badge {
    const KIND: &'static str = "operator";
}

/// The code of a sign-in link.
#[derive(Serialize, Deserialize)]
struct Invitation {
    name: String,
    until: Timestamp,
}

impl State for Invitation {
    const KIND: &'static str = "invitation";

    fn expires(&self) -> Option<Timestamp> {
        Some(self.until)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Session {
    pub name: String,
    pub until: Timestamp,
}

impl State for Session {
    const KIND: &'static str = "session";

    fn expires(&self) -> Option<Timestamp> {
        Some(self.until)
    }
}

fn key(token: &str) -> String {
    Digest::of(token.as_bytes()).hex()
}

fn check_name(name: &str) -> Result<(), Fault> {
    let is_fit = |c: char| c.is_alphanumeric() || " .-_@+'".contains(c);
    if name.is_empty() || name.trim() != name || name.chars().count() > MAX_NAME || !name.chars().all(is_fit)
    {
        return Err(Fault::Invalid(format!(
            "an operator's name is 1 to {MAX_NAME} letters, digits and `.-_@+'`, with spaces only between them"
        )));
    }
    Ok(())
}

impl Books {
    fn issue(&mut self, prefix: &str, holder: impl State) -> Result<String, Fault> {
        let token = format!("{prefix}_{}", hex::encode(random_bytes::<24>()));
        self.put(&key(&token), holder)?;
        Ok(token)
    }

    /// Returns the token.
    pub fn add_operator(&mut self, name: &str, by: &str) -> Result<String, Fault> {
        check_name(name)?;
        if self.operators()?.iter().any(|badge| badge.name == name) {
            return Err(Fault::Invalid(format!("`{name}` has a token already; remove it to make a new one")));
        }
        self.append(Kind::OperatorAdded, None, &Entry::of(&json!({ "operator": name, "by": by })))?;
        self.issue("vgo", Badge { name: name.to_owned(), added_at: self.now, added_by: by.to_owned() })
    }

    /// Ends the token, the sessions and the sign-in links of that name.
    pub fn remove_operator(&mut self, name: &str, by: &str) -> Result<(), Fault> {
        let removed = self.revoke(|badge: &Badge| badge.name == name)?
            + self.revoke(|session: &Session| session.name == name)?
            + self.revoke(|invitation: &Invitation| invitation.name == name)?;
        if removed == 0 {
            return Err(Fault::Unknown(format!("there is no operator `{name}`")));
        }
        self.append(Kind::OperatorRemoved, None, &Entry::of(&json!({ "operator": name, "by": by })))?;
        Ok(())
    }

    fn revoke<T: State>(&mut self, is_theirs: impl Fn(&T) -> bool) -> Result<usize, Fault> {
        let mut theirs = self.scan::<T>("")?;
        theirs.retain(|(_, holder)| is_theirs(holder));
        theirs.iter().try_for_each(|(key, _)| self.take::<T>(key).map(drop))?;
        Ok(theirs.len())
    }

    /// By name.
    pub fn operators(&mut self) -> Result<Vec<Badge>, Fault> {
        let mut badges: Vec<Badge> = self.scan("")?.into_iter().map(|(_, badge)| badge).collect();
        badges.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(badges)
    }

    /// Returns a code that can be exchanged for one session, and when it lapses.
    pub fn invite(&mut self, name: &str) -> Result<(String, Timestamp), Fault> {
        check_name(name)?;
        let until = self.after(CODE_LIFE);
        Ok((self.issue("vgc", Invitation { name: name.to_owned(), until })?, until))
    }

    /// The name behind a code or a lasting token. A session can't be used to make another.
    pub fn invited(&mut self, secret: &str) -> Result<Option<String>, Fault> {
        let invited = self.current::<Invitation>(&key(secret))?.map(|invitation| invitation.name.clone());
        Ok(invited.or(self.get::<Badge>(&key(secret))?.map(|badge| badge.name.clone())))
    }

    /// Returns the session's token, and uses up a code.
    pub fn sign_in(&mut self, secret: &str) -> Result<Option<(String, Session)>, Fault> {
        let Some(name) = self.invited(secret)? else { return Ok(None) };
        self.take::<Invitation>(&key(secret))?;
        let session = Session { name, until: self.after(SESSION_LIFE) };
        Ok(Some((self.issue("vgs", session.clone())?, session)))
    }

    pub fn sign_out(&mut self, token: &str) -> Result<(), Fault> {
        Ok(self.take::<Session>(&key(token)).map(drop)?)
    }

    /// The name behind a lasting token or a session's.
    pub fn bearer(&mut self, token: &str) -> Result<Option<String>, Fault> {
        let lasting = self.get::<Badge>(&key(token))?.map(|badge| badge.name.clone());
        Ok(lasting.or(self.current::<Session>(&key(token))?.map(|session| session.name.clone())))
    }
}
