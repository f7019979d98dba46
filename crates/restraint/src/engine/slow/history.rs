//! What a call keeps of its earlier attempts.

use std::error::Error as StdError;
use std::time::Duration;

use restraint_core::{Moment, Outcome};
use tracing::Span;

use super::shadow::Shadow;
use crate::BudgetLimit;
use crate::engine::Exchange;
use crate::error::{BoxError, TimedOut};

const DELAYS_LOGGED: usize = 16;

/// What earlier attempts leave behind.
pub(super) struct History<R> {
    pub(super) last: Option<Failure<R>>,
    /// The first few backoffs, for the warning.
    pub(super) delays: Vec<Duration>,
    /// The budget that refused a retry, here or in a layer inside.
    pub(super) spent_budget: Option<BudgetLimit>,
    pub(super) span: Option<Span>,
    pub(super) shadow: Option<Box<Shadow>>,
}

/// A failed attempt, kept in case no better one follows.
pub(super) struct Failure<R> {
    pub(super) outcome: Outcome,
    pub(super) cause: Cause<R>,
    pub(super) ended: Moment,
    /// It ended while another attempt was in flight, so nothing has acted on its advice yet.
    pub(super) was_in_race: bool,
}

/// What the caller is given of a failure.
pub(super) enum Cause<R> {
    /// A failure that is a response stays one.
    Response(R),
    Error(Option<BoxError>),
}

impl<R> Cause<R> {
    /// Lends it as an error, which for a response has to be made.
    pub(super) fn lend<X: Exchange<Response = R>>(
        &self,
        to: impl FnOnce(Option<&(dyn StdError + 'static)>),
    ) {
        match self {
            Self::Response(response) => to(Some(&*X::describe(response))),
            Self::Error(source) => to(source.as_deref().map(|source| source as _)),
        }
    }

    pub(super) fn into_error<X: Exchange<Response = R>>(self) -> Self {
        match self {
            Self::Response(response) => Self::Error(Some(X::describe(&response))),
            error @ Self::Error(_) => error,
        }
    }
}

impl<R> Default for History<R> {
    fn default() -> Self {
        Self {
            last: None,
            delays: Vec::new(),
            spent_budget: None,
            span: None,
            shadow: None,
        }
    }
}

impl<R> History<R> {
    pub(super) fn was_told_to_wait(&self) -> bool {
        let last = self.last.as_ref().map(|last| last.outcome);
        last.is_some_and(|last| last.is_final || last.retry_after.is_some())
    }

    pub(super) fn note_delay(&mut self, delay: Duration) {
        if self.delays.len() < DELAYS_LOGGED {
            self.delays.push(delay);
        }
    }

    /// Drops a failed response once the next attempt is under way, since it may be holding the
    /// very connection or stream that this attempt needs.
    pub(super) fn drop_failed_response<X: Exchange<Response = R>>(&mut self) {
        if let Some(last) = self.last.take() {
            self.last = Some(Failure {
                cause: last.cause.into_error::<X>(),
                ..last
            });
        }
    }
}

impl<R> Failure<R> {
    /// Keeps what still matters of an `earlier` failure in this one.
    pub(super) fn carry_over<X: Exchange<Response = R>>(
        &mut self,
        earlier: Self,
        is_interrupted: bool,
    ) {
        if earlier.was_in_race {
            self.outcome.is_final |= earlier.outcome.is_final;
            self.outcome.retry_after = self.outcome.retry_after.max(earlier.outcome.retry_after);
        }
        // Return the earlier cause: "connection reset" tells the user more than "refused" or
        // "timed out".
        let Cause::Error(source) = &self.cause else {
            return;
        };
        let was_refused = source.is_none() && self.outcome.attempts == 0;
        let says_nothing = source.as_ref().is_none_or(|source| source.is::<TimedOut>());
        if was_refused {
            self.cause = earlier.cause;
        } else if is_interrupted && says_nothing {
            self.cause = earlier.cause.into_error::<X>();
        }
    }
}
