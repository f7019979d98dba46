//! A transaction as the engine sees it: an operation that knows whether it may have committed.

use std::error::Error as StdError;
use std::task::{Context, Poll};

use restraint_core::kind::{Kind, Kinds};
use restraint_core::{Health, Moment, Outcome};

use super::attempt::{Standing, Steps};
use super::database::{Mode, Transaction};
use super::errors::LOST;
use crate::context::nesting;
use crate::engine::{Call, Dispatch, Engine, Exchange, HasKind};
use crate::error::find_ours;
use crate::layers::Lent;
use crate::{BoxError, CallOptions, Class, Dependency, Effect, Error};

type RunOnce<'a, T> = dyn Fn(Steps<'a>) -> Lent<'a, T, BoxError> + Sync + 'a;

impl<P> Transaction<'_, P> {
    /// The call, each of whose attempts is a `run_once`.
    pub(super) fn call<'a, T: Send>(
        &'a self,
        standing: &'a Standing,
        run_once: &'a RunOnce<'a, T>,
    ) -> Lent<'a, T, Error> {
        nesting::note_layer_called();
        let exchange = TransactionExchange {
            run_once,
            standing,
            mode: self.mode,
            options: &self.options,
        };
        let engine = self.database.dependency.engine.current();
        Box::pin(Call::<_, _, _, Dependency>::new(engine, exchange))
    }
}

struct TransactionExchange<'a, T> {
    run_once: &'a RunOnce<'a, T>,
    standing: &'a Standing,
    mode: Mode,
    options: &'a CallOptions,
}

impl<T> HasKind for TransactionExchange<'_, T> {
    fn kind(&self, kinds: &Kinds, now: Moment) -> Kind {
        Some(self.options).kind(kinds, now)
    }
}

impl<'a, T> Exchange for TransactionExchange<'a, T> {
    type Response = T;
    type Error = BoxError;
    type Future = Lent<'a, T, BoxError>;

    fn options(&self) -> Option<&CallOptions> {
        Some(self.options)
    }

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn send(&mut self, dispatch: &Dispatch<'_>) -> Self::Future {
        self.standing.set(LOST);
        (self.run_once)(Steps {
            attempt: dispatch.attempt,
            mode: self.mode,
            standing: self.standing,
        })
    }

    fn is_replayable(&self) -> bool {
        true
    }

    fn judge(&self, _: &Engine, _: &T) -> Outcome {
        Outcome::SUCCESS
    }

    fn judge_error(&self, _: &(dyn StdError + 'static)) -> Option<Outcome> {
        Some(self.standing.get().into())
    }

    fn overrule(&self, outcome: &mut Outcome, error: Option<&(dyn StdError + 'static)>) {
        if self.standing.get().class() == Some(Class::Ambiguous) {
            *outcome = Outcome {
                stop: outcome.stop,
                health: outcome.health,
                ..Outcome::failure(Class::Ambiguous)
            };
        } else if outcome.class != Some(Class::Ambiguous) {
            outcome.effect = Effect::None;
        }
        // The work called another dependency, whose failure says nothing of the database.
        if error.and_then(find_ours).is_some() {
            outcome.health = Health::Untested;
        }
    }
}
