//! The cost of one call. An estimate is charged before the call is sent, so that no crash refunds
//! it, and the reply's own count then takes its place.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Response;
use http::header::CONTENT_TYPE;
use http_body::{Body, Frame};
use restraint::BoxError;
use restraint_core::llm::{Meter, Usage};
use restraint_core::loops::Cost;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::accounts::{Account, Change, Run};
use super::memory::Share;
use super::record::Record;
use super::vault::{TIMEOUT, Vault};
use crate::settings::Loops;

type Polled = Option<Result<Frame<Bytes>, BoxError>>;

/// Where a run's costs go.
#[derive(Clone)]
pub(super) struct Payer {
    pub(super) run: Arc<Run>,
    pub(super) vault: Option<Arc<Vault>>,
    pub(super) record: Arc<Record>,
}

/// Dropping it settles the call with what is known by then.
pub(crate) struct Bill {
    payer: Payer,
    settings: Arc<Loops>,
    model: String,
    /// The estimate of the prompt's tokens.
    input: u64,
    state: State,
}

enum State {
    /// The call costs nothing.
    Void,
    /// The call is under way. If the client leaves, the estimate stands.
    Sent,
    Metering(Meter, Share),
    /// The end of the reply waits for the write, or a client could see it and then be refunded.
    Settling(JoinHandle<Account>, Polled),
    Settled,
}

impl Payer {
    /// Runs as a task of its own, so that a client that leaves does not stop it halfway.
    fn change(&self, change: Change) -> JoinHandle<Account> {
        let Self { run, vault, record } = self.clone();
        tokio::spawn(async move {
            let deadline = Instant::now() + TIMEOUT;
            let (account, error) = run.change(change, vault.as_deref(), deadline).await;
            if let Some(error) = error {
                record.count(|counts| {
                    counts.store_errors += 1;
                    // Every call would say the same.
                    if counts.store_errors.is_power_of_two() {
                        tracing::warn!(%error, "can't store what a run has spent, so a restart would refund it");
                    }
                });
            }
            account
        })
    }
}

impl Bill {
    /// Charges for a prompt of about `input` tokens. Also returns the account as it was before.
    pub(super) async fn open(
        payer: Payer,
        settings: Arc<Loops>,
        model: String,
        input: u64,
    ) -> (Self, Option<Account>) {
        let bill = Self {
            payer,
            settings,
            model,
            input,
            state: State::Void,
        };
        let (estimate, nothing) = (bill.estimate(), Cost::default());
        let charged = bill
            .payer
            .change(Change {
                charge: estimate,
                refund: nothing,
            })
            .await;
        let before = charged.ok().map(|it| {
            it.with(Change {
                charge: nothing,
                refund: estimate,
            })
        });
        (bill, before)
    }

    pub(super) fn mark_sent(&mut self) {
        self.state = State::Sent;
    }

    /// Vendors do not charge for a failure, but a call that timed out may have run.
    pub(crate) fn read_head<B>(&mut self, response: &Response<B>) {
        let kind = response.headers().get(CONTENT_TYPE);
        let is_stream = kind.is_some_and(|it| {
            it.as_bytes()
                .to_ascii_lowercase()
                .starts_with(b"text/event-stream")
        });
        self.state = match response.status().as_u16() {
            200..300 if is_stream => State::Metering(Meter::for_stream(), Share::default()),
            200..300 => State::Metering(
                Meter::for_json(self.settings.keys.body_limit),
                Share::default(),
            ),
            504 => State::Sent,
            _ => State::Void,
        };
    }

    /// The next frame of the reply, unchanged.
    pub(crate) fn poll_frame<B>(&mut self, body: &mut B, cx: &mut Context<'_>) -> Poll<Polled>
    where
        B: Body<Data = Bytes, Error = BoxError> + Unpin,
    {
        if !self.holds_a_frame() {
            let frame = ready!(Pin::new(&mut *body).poll_frame(cx));
            let data = frame.as_ref().and_then(|it| it.as_ref().ok()?.data_ref());
            if let (State::Metering(meter, share), Some(data)) = (&mut self.state, data)
                && !feed(meter, share, data)
                && !body.is_end_stream()
            {
                return Poll::Ready(frame);
            }
            match self.settle() {
                Some(writing) => self.state = State::Settling(writing, frame),
                None => return Poll::Ready(frame),
            }
        }
        let State::Settling(writing, frame) = &mut self.state else {
            unreachable!("it holds a frame");
        };
        let _ = ready!(Pin::new(writing).poll(cx));
        let frame = frame.take();
        self.state = State::Settled;
        Poll::Ready(frame)
    }

    pub(crate) fn holds_a_frame(&self) -> bool {
        matches!(self.state, State::Settling(..))
    }

    fn estimate(&self) -> Cost {
        self.settings.cost(
            &self.model,
            Usage {
                input: self.input,
                ..Usage::default()
            },
        )
    }

    fn settle(&mut self) -> Option<JoinHandle<Account>> {
        let charge = match std::mem::replace(&mut self.state, State::Settled) {
            State::Sent | State::Settling(..) | State::Settled => return None,
            State::Void => Cost::default(),
            State::Metering(meter, _) => {
                let (usage, is_reported) = meter.finish(self.input);
                self.payer
                    .record
                    .count(|it| it.estimated += u64::from(!is_reported));
                self.settings.cost(&self.model, usage)
            }
        };
        let refund = self.estimate();
        Some(self.payer.change(Change { charge, refund }))
    }
}

/// Says whether `data` ends the reply. The meter keeps only what its `share` has room for.
fn feed(meter: &mut Meter, share: &mut Share, data: &[u8]) -> bool {
    let is_over = meter.feed(data);
    if !share.resize(meter.memory()) {
        meter.free();
        share.resize(0);
    }
    is_over
}

impl Drop for Bill {
    fn drop(&mut self) {
        // There is no runtime once the process is ending.
        if tokio::runtime::Handle::try_current().is_ok() {
            self.settle();
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::Semaphore;

    use super::*;

    #[test]
    fn replies_that_find_no_room_are_estimated_and_give_it_back() {
        static MEMORY: Semaphore = Semaphore::const_new(5000);
        let start = format!(r#"{{"text": "{}""#, "word ".repeat(400));
        let end = ", \"usage\": {\"output_tokens\": 7}}\n\n";
        for new_meter in [Meter::for_stream, || Meter::for_json(1 << 20)] {
            let mut replies = [(); 3].map(|()| (new_meter(), Share::of(&MEMORY)));
            for (meter, share) in &mut replies {
                feed(meter, share, start.as_bytes());
            }
            let held: usize = replies.iter().map(|(meter, _)| meter.memory()).sum();
            assert_eq!(held + MEMORY.available_permits(), 5000);
            let [first, second, last] = replies;
            drop(second);
            let are_reported = [last, first].map(|(mut meter, mut share)| {
                feed(&mut meter, &mut share, end.as_bytes());
                meter.finish(1).1
            });
            assert_eq!(are_reported, [false, true]);
        }
        assert_eq!(MEMORY.available_permits(), 5000);
    }
}
