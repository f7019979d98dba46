//! Whether, and when, a failed call is tried again: the effect rule and the ownership rule.

use std::time::Duration;

use crate::policy::{Backoff, Ownership, Policy};
use crate::time::scale;
use crate::{Class, Effect, Health, Outcome, Report, Stop};

/// The pauses between conflicts. The rival's work ends within moments, so they start short.
const CONFLICT_BACKOFF: Backoff = Backoff {
    base: Duration::from_millis(5),
    cap: Duration::from_millis(250),
    multiplier: 2.0,
    jitter: 1.0,
};

/// The running account of one call's attempts.
#[derive(Clone, Copy, Debug)]
pub struct Ledger {
    /// Attempts that this layer dispatched.
    sent: u32,
    /// Those, and the tries that lower hops reported on top.
    charged: u32,
    /// Of those, the ones that met a conflict. They have a limit of their own.
    conflicts: u32,
    effect: Effect,
    class: Option<Class>,
    unknown_failures: u8,
    /// Whether an attempt may have taken effect and can't be repeated.
    in_doubt: bool,
    resent_for_free: bool,
    repeatable: bool,
    vouched: bool,
    owned_above: bool,
    /// Whether the owner above leaves one retry to a hop that has another replica to try.
    owner_yields: bool,
    has_replica: bool,
}

/// Who retries a failed attempt, as the layers and hops below see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// The hop that is closest to the failure.
    Nearest,
    /// The same, unless the retry layer above turns out to have another replica to try. That is a
    /// better retry than any which a hop below could make.
    NearestWithReplica,
    /// A caller above that has another replica to try. It yields one retry to a hop that has one
    /// too, since only that hop can steer around a bad replica of its own dependency.
    AboveWithReplica,
    /// The same, where that caller is the nearest retry layer, as its balancer has just found.
    ThisWithReplica,
    /// A caller above.
    Above,
}

impl Owner {
    /// Whether a caller above owns the retries.
    #[inline]
    pub const fn is_above(self) -> bool {
        !matches!(self, Self::Nearest | Self::NearestWithReplica)
    }

    /// Whether that caller leaves one retry to a hop that has another replica to try.
    #[inline]
    pub const fn yields(self) -> bool {
        matches!(self, Self::AboveWithReplica | Self::ThisWithReplica)
    }
}

/// What a retry would have to fit into.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// The time left, less that of a median attempt.
    pub slack: Duration,
    /// Whether the request can be produced again.
    pub replayable: bool,
}

/// What follows a failed attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Send again at once. It costs no attempt and no token.
    Resend,
    /// Try again after this delay, if the budget allows.
    Retry(Duration),
    /// Give up.
    Stop(Report),
}

impl Ledger {
    /// Opens the account of a call. `owned_above` says that a caller owns its retries.
    #[inline]
    pub const fn new(repeatable: bool, owned_above: bool) -> Self {
        Self {
            sent: 0,
            charged: 0,
            conflicts: 0,
            effect: Effect::None,
            class: None,
            unknown_failures: 0,
            in_doubt: false,
            resent_for_free: false,
            repeatable,
            vouched: false,
            owned_above,
            owner_yields: false,
            has_replica: false,
        }
    }

    /// Opens the account of a call that inherits this owner.
    #[inline]
    pub const fn under(repeatable: bool, owner: Owner) -> Self {
        Self {
            owner_yields: owner.yields(),
            ..Self::new(repeatable, owner.is_above())
        }
    }

    /// Notes that another replica could have taken the attempt that is in flight.
    pub const fn note_replica(&mut self) {
        self.has_replica = true;
    }

    /// An account as [`save`](Self::save) left it, for a caller that settles any doubt about an
    /// attempt's effect by itself.
    pub const fn restore((charged, unknown_failures): (u32, u8)) -> Self {
        Self {
            sent: charged,
            charged,
            unknown_failures,
            ..Self::new(true, false)
        }
    }

    /// The attempts charged, and how many of them met an unknown failure.
    pub const fn save(&self) -> (u32, u8) {
        (self.charged, self.unknown_failures)
    }

    /// Whether the call was declared safe to repeat.
    #[inline]
    pub const fn is_repeatable(&self) -> bool {
        self.repeatable
    }

    /// Attempts dispatched by this layer.
    #[inline]
    pub const fn sent(&self) -> u32 {
        self.sent
    }

    /// Counts an attempt as dispatched, and returns its number, from 1.
    #[inline]
    pub fn dispatch(&mut self) -> u32 {
        self.sent = self.sent.saturating_add(1);
        self.charged = self.charged.saturating_add(1);
        self.sent
    }

    /// Whether the attempt just dispatched tells lower hops to make one try only.
    #[inline]
    pub fn sends_owned(&self, policy: &Policy) -> bool {
        self.owned_above || self.claims(policy)
    }

    #[inline]
    fn claims(&self, policy: &Policy) -> bool {
        let claims = policy.ownership == Ownership::Claim || policy.hedge.is_some();
        (self.repeatable || self.vouched) && (claims || self.sent > 1)
    }

    /// Who retries if the attempt just dispatched fails.
    #[inline]
    pub fn owner(&self, policy: &Policy) -> Owner {
        if self.owner_yields && self.sent <= 1 && !self.claims(policy) {
            Owner::AboveWithReplica
        } else if self.sends_owned(policy) {
            Owner::Above
        } else if self.repeatable && policy.attempts > 1 {
            Owner::NearestWithReplica
        } else {
            Owner::Nearest
        }
    }

    /// Whether one more attempt may race those in flight.
    pub fn may_hedge(&self, policy: &Policy) -> bool {
        self.repeatable && !self.owned_above && self.has_attempts_left(policy)
    }

    fn has_attempts_left(&self, policy: &Policy) -> bool {
        self.charged.saturating_sub(self.conflicts) < policy.attempts
    }

    /// Enters how a dispatched attempt ended.
    #[inline]
    pub fn record(&mut self, outcome: &Outcome) {
        self.charged = self
            .charged
            .saturating_sub(1)
            .saturating_add(outcome.attempts);
        self.effect = self.effect.max(outcome.effect);
        if outcome.attempts == 0 {
            self.sent = self.sent.saturating_sub(1);
            return;
        }
        self.class = outcome.class;
        let Some(class) = outcome.class else { return };
        if outcome.conflict {
            self.conflicts = self.conflicts.saturating_add(outcome.attempts);
        }
        self.vouched |= outcome.safe_to_repeat;
        self.unknown_failures = self
            .unknown_failures
            .saturating_add((class == Class::Unknown).into());
        self.in_doubt |= match class {
            Class::Rejected | Class::Permanent => false,
            Class::Ambiguous => true,
            _ => !self.repeatable && !outcome.safe_to_repeat && outcome.effect != Effect::None,
        };
    }

    /// Decides what follows `failure`, which has been [recorded](Self::record).
    pub fn next(
        &mut self,
        failure: &Outcome,
        policy: &Policy,
        room: Room,
        jitter: impl FnOnce() -> f64,
    ) -> Next {
        let may_resend = !failure.is_final && !self.in_doubt && room.replayable;
        if failure.unread && may_resend && !self.resent_for_free {
            self.resent_for_free = true;
            self.sent = self.sent.saturating_sub(1);
            self.charged = self.charged.saturating_sub(1);
            return Next::Resend;
        }
        let delay = match self.objection(failure, policy, room) {
            // Callers above must learn that it was their deadline, or they would blame this hop.
            Some(Stop::Ambiguous | Stop::Owned)
                if failure.health == Health::Interrupted
                    && failure.stop == Some(Stop::Deadline) =>
            {
                Err(Stop::Deadline)
            }
            Some(stop) => Err(stop),
            None => self.delay(failure, policy, room.slack, jitter()),
        };
        match delay {
            Ok(delay) => Next::Retry(delay),
            Err(stop) => {
                let report = self.give_up(stop).with_retry_after(failure.retry_after);
                let is_spent = failure.conflict && stop == Stop::Exhausted;
                Next::Stop(report.with_final(report.is_final() || failure.is_final || is_spent))
            }
        }
    }

    /// The first rule that forbids another attempt.
    pub fn objection(&self, failure: &Outcome, policy: &Policy, room: Room) -> Option<Stop> {
        let is_exhausted = if failure.conflict {
            self.conflicts >= policy.conflict_attempts
        } else {
            !self.has_attempts_left(policy)
                || (failure.class == Some(Class::Unknown) && self.unknown_failures > 1)
        };
        if let Some(stop) = self.ruling(failure, self.in_doubt) {
            Some(stop)
        } else if is_exhausted {
            Some(Stop::Exhausted)
        } else if !room.replayable {
            Some(Stop::NotReplayable)
        } else {
            None
        }
    }

    /// The first of the rules that hold whatever the policy allows.
    fn ruling(&self, failure: &Outcome, in_doubt: bool) -> Option<Stop> {
        if matches!(failure.class, Some(Class::Rejected | Class::Permanent)) {
            Some(Stop::NotRetryable)
        } else if in_doubt {
            Some(Stop::Ambiguous)
        } else if failure.is_final || failure.attempts == 0 {
            Some(failure.stop.unwrap_or(Stop::Pushback))
        } else if failure.conflict {
            // The few attempts of a caller that owns the retries are no use against a conflict.
            None
        } else if self.owned_above && !(self.owner_yields && self.has_replica && self.charged == 1)
        {
            Some(Stop::Owned)
        } else {
            None
        }
    }

    /// The report of a layer that never retries, whose one attempt ended in `failure`. Whether a
    /// repeat is safe is not for it to say. `interrupted` is a cancellation or the deadline.
    pub fn relay(&self, failure: &Outcome, interrupted: Option<Stop>) -> Report {
        let stop = interrupted
            .or(failure.stop)
            .or(self.ruling(failure, false))
            .unwrap_or(Stop::Exhausted);
        self.pass_on(stop)
            .with_final(failure.is_final)
            .with_retry_after(failure.retry_after)
    }

    fn delay(
        &self,
        failure: &Outcome,
        policy: &Policy,
        slack: Duration,
        jitter: f64,
    ) -> Result<Duration, Stop> {
        let backoff = if failure.conflict {
            CONFLICT_BACKOFF.delay(self.conflicts, jitter)
        } else {
            let failures = self.sent.saturating_sub(self.conflicts);
            policy.backoff.delay(failures, jitter)
        };
        match failure.retry_after {
            // One replica's refusal is no reason for callers above to give up on the others.
            Some(hint) if hint >= slack && !hint.is_zero() => Err(failure
                .stop
                .filter(|stop| matches!(stop, Stop::Shed | Stop::Breaker))
                .unwrap_or(Stop::Pushback)),
            _ if backoff >= slack => Err(Stop::Deadline),
            // Callers that were given the same hint must not all return in the same instant.
            Some(hint) => Ok(backoff.max(hint + scale((hint / 10).min(slack - hint), jitter))),
            None => Ok(backoff),
        }
    }

    /// The report of a call whose last attempt succeeded in time.
    #[inline]
    pub const fn succeed(&self) -> Report {
        Report::success(self.charged)
    }

    /// The report of a retry owner that stops for this reason.
    #[inline]
    pub fn give_up(&self, stop: Stop) -> Report {
        let report = self.pass_on(stop);
        if self.in_doubt || (self.effect == Effect::Applied && !self.repeatable) {
            return Report::failure(self.charged, stop, Class::Ambiguous, self.effect)
                .with_final(true);
        }
        report.with_final(match stop {
            Stop::Budget | Stop::Pushback => true,
            Stop::Exhausted => self.charged > 1,
            _ => false,
        })
    }

    /// The report of a layer that owns no retries, and so leaves the verdict to one that does.
    #[inline]
    pub fn pass_on(&self, stop: Stop) -> Report {
        Report::failure(
            self.charged,
            stop,
            self.class.unwrap_or(Class::Transient),
            self.effect,
        )
    }
}

/// The report of a hop that only relays, and that gave up on the dependency's `answer`.
///
/// If it stopped because it can't know whether a repeat is safe, or can't wait as long as it was
/// asked to, then its caller is the better judge. The failure is final only if it was so below.
pub fn relayed(report: Report, answer: &Outcome) -> Report {
    match report.stop() {
        Some(Stop::Ambiguous) => report.with_final(answer.is_final),
        Some(Stop::Pushback) if report.attempts() == 1 => report.with_final(answer.is_final),
        _ => report,
    }
}
