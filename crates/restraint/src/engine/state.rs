//! What holds for a call from its first poll to its end.

use restraint_core::Moment;
use restraint_core::retry::Ledger;

use super::stage::{Cutoff, RetryStage};
use super::{Engine, Exchange, Stages};
use crate::context::Context;
use crate::context::ambient::{self, Frame};

/// It follows from the inherited context and the start alone. So the fast path keeps only those,
/// and works this out again if it has to hand over.
#[derive(Clone)]
pub(super) struct CallState {
    pub(super) context: Context,
    pub(super) cutoff: Cutoff,
    pub(super) started: Moment,
    /// The count of attempts, and what is known of their effect.
    pub(super) ledger: Ledger,
    /// Whether the configured deadline ends at the response's headers.
    pub(super) is_streaming: bool,
    /// Like `is_streaming`, but false for an upgrade, which has a body only if it was declined.
    #[cfg_attr(
        not(feature = "http"),
        expect(dead_code, reason = "only HTTP has bodies")
    )]
    pub(super) streams_body: bool,
}

impl CallState {
    /// The context that a call finds at its first poll.
    #[inline(always)]
    pub(super) fn inherit<K: Stages, X: Exchange>(exchange: &mut X) -> Context {
        match exchange.context() {
            Some(context) if K::SERVER => context,
            Some(context) => context.within(ambient::inherit()),
            None => ambient::inherit(),
        }
    }

    #[inline(always)]
    pub(super) fn new<K: Stages, X: Exchange>(
        engine: &Engine,
        exchange: &X,
        mut context: Context,
        now: Moment,
    ) -> Self {
        let policy = &engine.policy;
        if K::RETRY && K::BUDGET {
            // A whole stack answers only for its own retries.
            context.flags.unpaid = false;
        }
        let (semantics, options) = (exchange.semantics(policy), exchange.options());
        let is_repeatable = options
            .and_then(|options| options.repeatable)
            .unwrap_or(semantics.repeatable || policy.repeatable);
        let streams_body = options
            .and_then(|options| options.streaming)
            .unwrap_or(semantics.streaming || policy.streaming);
        let is_streaming = streams_body || semantics.upgrading;
        Self {
            cutoff: engine.deadline.enter::<K>(
                &mut context,
                exchange.route_deadline(),
                is_streaming,
                now,
            ),
            ledger: Ledger::under(is_repeatable, context.flags.owner),
            context,
            started: now,
            is_streaming,
            streams_body,
        }
    }

    /// Counts an attempt as sent. Returns the frame that it runs in, made from the call's
    /// `context`, and when it times out.
    #[inline(always)]
    pub(super) fn begin_attempt<K: Stages>(
        &mut self,
        engine: &Engine,
        exchange: &impl Exchange,
        mut context: Context,
        costs_token: bool,
        now: Moment,
    ) -> (Frame, Moment) {
        self.ledger.dispatch();
        let timeout = engine.retry.attempt_timeout::<K>(now);
        if K::RETRY {
            RetryStage::enter(
                &mut context,
                self,
                exchange,
                &engine.policy,
                timeout,
                costs_token,
            );
        }
        if K::BUDGET {
            context.flags.unpaid = false;
        }
        (Self::frame::<K>(context), timeout)
    }

    /// As [`begin_attempt`](Self::begin_attempt), for a call that is only observed. Its attempt has
    /// no timeout, and claims no retries.
    pub(super) fn begin_observed<K: Stages>(&mut self) -> (Frame, Moment) {
        self.ledger.dispatch();
        (Self::frame::<K>(self.context.clone()), Moment::NEVER)
    }

    #[inline(always)]
    fn frame<K: Stages>(context: Context) -> Frame {
        let mut frame = Frame::new(context);
        if K::SERVER {
            frame.adopt_mailbox();
        }
        frame
    }

    /// When an attempt with this timeout is given up.
    #[inline(always)]
    pub(super) fn attempt_limit<K: Stages>(&self, timeout: Moment) -> Moment {
        timeout.min(self.cutoff.once_sent::<K>())
    }

    /// The last moment at which a typical attempt could start and still end in time.
    pub(super) fn latest_start(&self, engine: &Engine) -> Moment {
        self.cutoff.latest_start(engine.latency.median())
    }
}
