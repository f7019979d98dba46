//! Why a run is making no move.

use std::fmt;
use std::time::Duration;

use restraint_core::words;
use serde::Serialize;

use super::{Kind, Run};
use crate::{Store, Timestamp};

/// How long a run may be due before it is overdue. An idle worker looks ten times as often.
const GRACE: Duration = Duration::from_secs(5);

words! {
    /// What a run is waiting for.
    pub enum WaitReason {
        /// It is due, or its owner has fallen silent, and no worker has taken it yet.
        Worker = "worker",
        /// The delay before its next attempt.
        Backoff = "backoff",
        /// The delay that the dependency asked for.
        RetryAfter = "retry-after",
        /// A token from the dependency's, the tenant's or the fleet's budget.
        Budget = "budget",
        /// The dependency's breaker or admission limit, which refused it.
        Refused = "refused",
        /// The next check of a write in doubt.
        Check = "check",
        /// The next poll of a copy.
        Copy = "copy",
    }
}

impl WaitReason {
    /// Completes "it waits for ...".
    const fn explain(self) -> &'static str {
        match self {
            Self::Worker => "a worker to take it",
            Self::Backoff => "the delay before its next attempt",
            Self::RetryAfter => "the delay that the dependency asked for",
            Self::Budget => "a token from a retry budget",
            Self::Refused => "the dependency's breaker or limit to let it through",
            Self::Check => "the next check of a write in doubt",
            Self::Copy => "the next poll of a copy",
        }
    }
}

/// Why an open run is making no move. See [`Store::wait_of`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Wait {
    /// What it is waiting for.
    pub reason: WaitReason,
    /// When a worker can take it up. That has passed if the reason is [`WaitReason::Worker`].
    pub due: Timestamp,
    /// Whether it has been due for 5 s, so that its job has no worker, or none with room.
    pub overdue: bool,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, due) = (self.reason.explain(), self.due);
        match self.reason {
            _ if self.overdue => write!(f, "overdue: no worker has taken it since {due}"),
            WaitReason::Worker => write!(f, "waits for {what}, since {due}"),
            _ => write!(f, "waits for {what}, until {due}"),
        }
    }
}

impl Store {
    /// Why a run is making no move, by the store's clock. It is `None` if the run has ended, or
    /// is being worked on.
    pub fn wait_of(&self, run: &Run) -> Option<Wait> {
        let now = self.clock.now();
        let free_at = match run.lease {
            _ if run.status.is_ended() => return None,
            // A successor watches for a whole lease from when the run is due.
            Some(lease) => run.due()? + lease.length(),
            None => run.due()?,
        };
        let (reason, due) = match run.not_before {
            _ if free_at <= now => (WaitReason::Worker, free_at),
            Some(time) if time > now => (run.reason_to_wait(time)?, time),
            _ if run.lease.is_some() => return None,
            _ => (WaitReason::Worker, free_at),
        };
        Some(Wait {
            reason,
            due,
            overdue: now.since(due) >= GRACE,
        })
    }
}

impl Run {
    fn reason_to_wait(&self, until: Timestamp) -> Option<WaitReason> {
        let step = &self.steps[self.current()?];
        Some(match step.inquiry.filter(|it| it.next_at == until) {
            Some(inquiry) if inquiry.lacks_token => WaitReason::Budget,
            Some(_) if step.kind == Kind::Verify => WaitReason::Copy,
            Some(_) => WaitReason::Check,
            None => step.retry_for.unwrap_or(WaitReason::Backoff),
        })
    }
}
