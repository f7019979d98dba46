//! The vocabulary in which every call says what happened.

use std::fmt;
use std::time::Duration;

words! {
    /// What kind of failure a call met.
    pub enum Class {
        /// The request itself was refused, as with a 404. Never retried.
        Rejected = "rejected",
        /// The dependency can't ever do this, as with a bad certificate. Never retried.
        Permanent = "permanent",
        /// The dependency asked for less traffic. Retried no sooner than its hint.
        Throttled = "throttled",
        /// A fault that may pass. Retried with backoff.
        Transient = "transient",
        /// A failure that nothing recognised. Retried once, if the call is repeatable.
        Unknown = "unknown",
        /// The call is not repeatable and may have taken effect. Never resent: reconcile it.
        Ambiguous = "ambiguous",
    }
}

words! {
    /// Whether the call changed anything, over all of its attempts.
    ///
    /// Effects are ordered so that the effect of several attempts is the greatest of theirs.
    #[derive(PartialOrd, Ord)]
    pub enum Effect {
        /// Proven not to have happened.
        None = "none",
        /// It may have happened.
        Unknown = "unknown",
        /// A success was seen, even if it came too late to be returned.
        Applied = "applied",
    }
}

words! {
    /// Why a failed call was not tried again.
    pub enum Stop {
        /// Its attempts are spent.
        Exhausted = "exhausted",
        /// A retry budget is empty.
        Budget = "budget",
        /// The circuit breaker is open.
        Breaker = "breaker",
        /// The dependency said not to retry, or asked for a longer wait than there is time for.
        Pushback = "pushback",
        /// The deadline passed, or left no time for another attempt.
        Deadline = "deadline",
        /// The caller cancelled it.
        Cancelled = "cancelled",
        /// It was refused to keep load within a limit.
        Shed = "shed",
        /// A caller above owns the retries.
        Owned = "owned",
        /// Failures of its class are never retried.
        NotRetryable = "not-retryable",
        /// Its body was too large to keep for a second attempt, or a part of its response had
        /// already reached the caller.
        NotReplayable = "not-replayable",
        /// It may have taken effect and is not safe to repeat.
        Ambiguous = "ambiguous",
    }
}

words! {
    /// Which of the limits on retries had no token for one.
    pub enum BudgetLimit {
        /// The allowance that all calls of one request share.
        Request = "request",
        /// The tenant's bucket.
        Tenant = "tenant",
        /// The dependency's bucket in this process.
        Dependency = "dependency",
        /// The bucket that processes share.
        Shared = "shared",
    }
}

impl BudgetLimit {
    /// The setting that gives it its size.
    pub const fn setting(self) -> &'static str {
        match self {
            Self::Request => "retry_allowance",
            Self::Tenant => "budget.tenant.burst",
            Self::Dependency | Self::Shared => "budget.burst",
        }
    }
}

words! {
    /// Who goes first under overload. The more important priority compares as greater.
    #[derive(Default, PartialOrd, Ord)]
    pub enum Priority {
        /// The first to be refused.
        Sheddable = "sheddable",
        /// Ordinary work.
        #[default]
        Normal = "normal",
        /// Goes first, and may use the admission reserve.
        Critical = "critical",
    }
}

/// How a call ended: the attempts made, why they stopped, and whether the effect may have happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Report {
    attempts: u32,
    stop: Option<Stop>,
    class: Option<Class>,
    effect: Effect,
    is_final: bool,
    retry_after: Option<Duration>,
}

impl Report {
    /// The report of a call that succeeded.
    #[inline]
    pub const fn success(attempts: u32) -> Self {
        Self {
            attempts,
            stop: None,
            class: None,
            effect: Effect::Applied,
            is_final: false,
            retry_after: None,
        }
    }

    /// The report of a call that failed.
    #[inline]
    pub const fn failure(attempts: u32, stop: Stop, class: Class, effect: Effect) -> Self {
        Self {
            attempts,
            stop: Some(stop),
            class: Some(class),
            effect,
            is_final: false,
            retry_after: None,
        }
    }

    /// Sets whether callers above are forbidden to retry. A success is never final.
    #[must_use]
    #[inline]
    pub const fn with_final(mut self, is_final: bool) -> Self {
        self.is_final = is_final && self.stop.is_some();
        self
    }

    /// Sets the effect.
    #[must_use]
    #[inline]
    pub const fn with_effect(mut self, effect: Effect) -> Self {
        self.effect = effect;
        self
    }

    /// Sets how long to wait before calling again.
    #[must_use]
    #[inline]
    pub const fn with_retry_after(mut self, wait: Option<Duration>) -> Self {
        self.retry_after = wait;
        self
    }

    /// Tries spent on the call, counting those that lower hops reported. Zero if it was refused.
    #[inline]
    pub const fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Why the attempts stopped, if the call failed.
    #[inline]
    pub const fn stop(&self) -> Option<Stop> {
        self.stop
    }

    /// The class of the last failure, if the call failed.
    #[inline]
    pub const fn class(&self) -> Option<Class> {
        self.class
    }

    /// Whether the call changed anything.
    #[inline]
    pub const fn effect(&self) -> Effect {
        self.effect
    }

    /// Whether the call succeeded.
    #[inline]
    pub const fn is_success(&self) -> bool {
        self.stop.is_none()
    }

    /// Whether callers above are forbidden to retry.
    #[inline]
    pub const fn is_final(&self) -> bool {
        self.is_final
    }

    /// How long the dependency, or the breaker or limit that refused the call, asks callers to wait.
    #[inline]
    pub const fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }
}

/// The text is that of the `Restraint-Report` header.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "attempts={}", self.attempts)?;
        if let (Some(stop), Some(class)) = (self.stop, self.class) {
            write!(f, ", stop={stop}, class={class}")?;
        }
        write!(f, ", effect={}", self.effect)?;
        if self.is_final {
            f.write_str(", final")?;
        }
        Ok(())
    }
}
