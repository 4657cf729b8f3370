//! Resumable uploads. The URL that starting one returns is a key to whichever account started it, so pieces go only
//! to a URL that this view was given.

use std::time::Duration;

use http::{StatusCode, header::LOCATION, response::Parts};
use jiff::Timestamp;

use super::exchange::Exchange;
use crate::{
    ledger::{Settlement, Ticket},
    model::{Code, Digest, Labels, Outcome, Refusal, Target},
    pack::Resumable,
};

const UPLOAD_LIFE: Duration = Duration::from_secs(24 * 60 * 60);

impl Exchange {
    pub fn upload_ticket(&self, head: &Parts, shown: Labels) -> Option<Ticket> {
        self.call.operation.resumable.filter(|_| head.status.is_success() || head.status.is_redirection())?;
        let location = head.headers.get(LOCATION)?.to_str().ok()?;
        let location = location.parse().or_else(|_| Target::at(&self.call.target.origin, location)).ok()?;
        let location = key(&location, self.arrival.standing.marks.labels.join(shown));
        Some(Ticket { location, earned_by: String::new(), expires_at: Timestamp::now() + UPLOAD_LIFE })
    }

    /// To a piece, a 308 is no redirect: it says that the piece was stored.
    pub fn note_stored_piece(&mut self) {
        let notes = &mut self.arrival.notes;
        if self.call.operation.resumable.is_some() && notes.status == Some(StatusCode::PERMANENT_REDIRECT) {
            (notes.outcome, notes.settlement) = (Outcome::Succeeded, Settlement::MayHaveActed);
        }
    }

    pub fn refuse_foreign_upload(&self) -> Result<(), Refusal> {
        if self.call.operation.resumable != Some(Resumable::Piece) {
            return Ok(());
        }
        let (standing, now) = (&self.arrival.standing, Timestamp::now());
        let key = key(&self.call.target, standing.marks.labels);
        match standing.tickets.iter().any(|ticket| ticket.location == key && ticket.expires_at > now) {
            true => Ok(()),
            false => Err(Refusal::new(
                Code::NotGranted,
                "this view did not start that upload, or has read too much since for the decision on it to stand.",
            )
            .then("Start the upload again.").by_guard()),
        }
    }
}

/// The start was decided for the labels that the view had then, and only a mixed view is decided otherwise.
fn key(location: &Target, labels: Labels) -> Digest {
    Digest::of_parts([location.to_string(), labels.is_mixed().to_string()])
}
