//! Keeps an upload that is under way from carrying what its view reads in the meantime.

use std::{
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::Frame;
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};

use super::exchange::Exchange;
use crate::{
    ledger::{Ledger, Level, View, Who},
    model::{Authors, Code, Labels, Refusal, Visibility},
    policy::{Decision, Verdict},
    protocol::media::Media,
    upstream::BoxError,
};

type Upload = UnsyncBoxBody<Bytes, BoxError>;
type Check = Pin<Box<dyn Future<Output = Result<(), Refusal>> + Send>>;

/// The labels under which a request that is still sending would not have been allowed.
pub(super) struct Outflow {
    ledger: Ledger,
    view: Arc<View>,
    forbidden: Arc<[Labels]>,
}

impl Outflow {
    /// Labels rise before a response's first byte, so a check after some bytes have arrived covers all that is in them.
    pub fn check(&self) -> impl Future<Output = Result<(), Refusal>> + use<> {
        let (who, forbidden) = (Who::View(self.view.clone()), self.forbidden.clone());
        let labels = self.ledger.run(Level::Read, move |books| Ok(books.standing(&who)?.marks.labels));
        async move {
            if forbidden.contains(&labels.await?) {
                let reason =
                    "while this was being sent, the view read something that it may not pass on here.";
                return Err(Refusal::new(Code::Leak, reason)
                    .then("Send it again, so that it is decided with what the view now holds."));
            }
            Ok(())
        }
    }
}

impl Exchange {
    /// `None` where no label could change the decision.
    pub fn outflow(&self) -> Option<Outflow> {
        let mut accepted = self.arrival.standing.marks.labels;
        // Such a call goes on sending after its own response has begun, which is no reason to cut it.
        if self.call.media == Media::Grpc || self.arrival.notes.status.is_some() {
            accepted = accepted.join(self.call.labels(Labels::WORST));
        }
        let rises = [
            Labels { authors: Authors::Anyone, ..accepted },
            Labels { visibility: Visibility::Private, ..accepted },
            Labels::WORST,
        ];
        let is_allowed = |labels| {
            matches!(self.ask_under(&self.call, labels), Decision::Made { verdict: Verdict::Allow(_), .. })
        };
        let forbidden: Arc<[Labels]> =
            rises.into_iter().filter(|labels| *labels != accepted && !is_allowed(*labels)).collect();
        let (ledger, view) = (self.arrival.shared.ledger.clone(), self.arrival.standing.view.clone());
        (!forbidden.is_empty() && !self.arrival.notes.is_observed).then_some(Outflow {
            ledger,
            view,
            forbidden,
        })
    }

    pub fn watch_labels(&self, body: Upload) -> Upload {
        let Some(outflow) = self.outflow() else { return body };
        Watched { body, outflow, waiting: None, stopped: self.arrival.upload.stopped.clone() }.boxed_unsync()
    }
}

struct Watched {
    body: Upload,
    outflow: Outflow,
    waiting: Option<(Frame<Bytes>, Check)>,
    stopped: Arc<OnceLock<Refusal>>,
}

impl http_body::Body for Watched {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        let (_, check) = match &mut this.waiting {
            Some(waiting) => waiting,
            none => {
                let Some(frame) = ready!(Pin::new(&mut this.body).poll_frame(cx)).transpose()? else {
                    return Poll::Ready(None);
                };
                none.insert((frame, Box::pin(this.outflow.check())))
            }
        };
        let checked = ready!(check.as_mut().poll(cx));
        let frame = this.waiting.take().map(|(frame, _)| frame);
        let Err(refusal) = checked else { return Poll::Ready(frame.map(Ok)) };
        let _ = this.stopped.set(refusal);
        Poll::Ready(Some(Err("it may not be sent any further".into())))
    }
}
