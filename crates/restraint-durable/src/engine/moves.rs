//! What goes into a decision, and what comes out.

use std::time::Duration;

use super::funds::Bill;
use crate::Timestamp;
use crate::plan::StepPlan;

/// What a decision needs to know besides the record.
#[derive(Clone, Copy, Debug)]
pub(super) struct Facts {
    pub(super) now: Timestamp,
    /// No attempt has been sent since.
    pub(super) quiet_since: Timestamp,
    pub(super) clock_is_disputed: bool,
    /// Whether the worker is shutting down.
    pub(super) leaving: bool,
    pub(super) no_token: Shortage,
}

/// The time until there is a token, for each purpose that a decision has found to have none.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Shortage {
    pub(super) for_retry: Option<Duration>,
    pub(super) for_check: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Move {
    Send(usize, Errand),
    /// Keep the lease until then, and decide again.
    Wait(Timestamp),
    /// The lease is released: the run has ended, or has long to wait.
    Leave,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Errand {
    Attempt {
        paid: Paid,
        until: Timestamp,
    },
    /// `settled` says that no earlier attempt can land any more.
    Check {
        settled: bool,
        until: Timestamp,
    },
    Poll,
    AskAuthority,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Paid {
    Nothing,
    Token,
    Grant,
}

impl Errand {
    pub(super) fn is_attempt(self) -> bool {
        matches!(self, Self::Attempt { .. })
    }

    pub(super) fn yields_to_cancellation(self, step: &StepPlan) -> bool {
        step.undoes.is_none() && !matches!(self, Self::Check { .. })
    }
}

pub(super) type Decision = (Move, Option<Bill>);
