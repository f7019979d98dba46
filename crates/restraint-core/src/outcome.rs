use std::time::Duration;

use crate::{Class, Effect, Moment, Report, Stop, Verdict};

/// What an attempt says about the dependency's health.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// It answered, if only to say no.
    Healthy,
    /// It failed.
    Failed,
    /// The caller's deadline or cancellation ended the attempt, here or further down.
    /// That counts against the dependency only if the attempt was already slow.
    Interrupted,
    /// The attempt never reached it.
    Untested,
}

impl Health {
    /// What to make of an attempt that ran out of time, here or at a lower hop.
    ///
    /// It was given from `started` until `limit`. `own_limit` says that this was a setting of the
    /// dependency's and not a caller's choice.
    pub fn of_timeout(
        started: Moment,
        limit: Moment,
        now: Moment,
        own_limit: bool,
        median: Duration,
    ) -> Self {
        // Each lower hop ends an inherited deadline a little early. One that gave up long before
        // the limit did so for reasons of its own.
        let met_the_limit =
            limit.since(now) <= (limit.since(started) / 2).max(Duration::from_millis(10));
        let had_its_chance = own_limit && now.since(started) >= median;
        if met_the_limit && !had_its_chance {
            Self::Interrupted
        } else {
            Self::Failed
        }
    }
}

/// What a failure is evidence about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Blame {
    /// Calls of its kind, as with a failing status or a timeout.
    #[default]
    Kind,
    /// The connection was lost before the answer.
    Reset,
    /// No request could be handed over at all.
    Unreachable,
    /// Not the dependency: something that it called in turn, or the caller's own delay.
    Elsewhere,
}

impl Blame {
    /// What a failure is about, by a classifier's word.
    pub const fn of_verdict(verdict: Verdict) -> Self {
        if verdict.is_unreachable() {
            Self::Unreachable
        } else {
            Self::Kind
        }
    }

    /// What a failure is about, given the report that a server sent with it.
    ///
    /// A server that only ran a handler reports one attempt. Retries, a budget and a breaker belong
    /// to a client below it, and so does shedding once a handler has run.
    pub fn of_report(attempts: u32, stop: Option<Stop>) -> Self {
        match (attempts, stop) {
            (2.., _) | (_, Some(Stop::Breaker | Stop::Budget)) | (1, Some(Stop::Shed)) => {
                Self::Elsewhere
            }
            _ => Self::Kind,
        }
    }
}

/// Everything that is known about one attempt once it has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// `None` for a success.
    pub class: Option<Class>,
    /// The effect of this attempt alone.
    pub effect: Effect,
    /// What the breaker should make of it.
    pub health: Health,
    /// What it is about, if it is a failure.
    pub blame: Blame,
    /// Tries that it stands for: 1, more if a lower hop retried, 0 if it was never made.
    pub attempts: u32,
    /// Why a lower hop or layer gave up.
    pub stop: Option<Stop>,
    /// The wait that the dependency asked for.
    pub retry_after: Option<Duration>,
    /// Whether a retry is forbidden.
    pub is_final: bool,
    /// Whether the user's classifier vouched that a repeat is safe.
    pub safe_to_repeat: bool,
    /// Whether the peer says that it turned the request away unread. Only `effect` is proof of that.
    pub unread: bool,
    /// Whether it lost a race with other work, and changed nothing.
    pub conflict: bool,
}

impl Outcome {
    /// An attempt that succeeded.
    pub const SUCCESS: Self = Self {
        class: None,
        effect: Effect::Applied,
        health: Health::Healthy,
        blame: Blame::Kind,
        attempts: 1,
        stop: None,
        retry_after: None,
        is_final: false,
        safe_to_repeat: false,
        unread: false,
        conflict: false,
    };

    /// An attempt that failed with an unknown effect.
    pub const fn failure(class: Class) -> Self {
        let health = match class {
            Class::Rejected | Class::Permanent | Class::Throttled => Health::Healthy,
            Class::Transient | Class::Unknown | Class::Ambiguous => Health::Failed,
        };
        Self {
            class: Some(class),
            effect: Effect::Unknown,
            health,
            ..Self::SUCCESS
        }
    }

    /// A stream that the peer refused unread, which is resent once for free.
    pub const fn unread() -> Self {
        Self {
            effect: Effect::None,
            health: Health::Untested,
            unread: true,
            ..Self::failure(Class::Transient)
        }
    }

    /// A verdict from a user who, unless it says otherwise, thereby says that a repeat is safe.
    pub fn vouched(verdict: Verdict) -> Self {
        let is_retryable = matches!(verdict.class(), Some(Class::Transient | Class::Throttled));
        Self {
            safe_to_repeat: is_retryable && !verdict.is_only_if_safe(),
            ..verdict.into()
        }
    }

    /// Takes in what a lower hop or layer reported, except its effect, which needs proof.
    ///
    /// A report can only reduce the work done, so it is taken from anyone.
    pub fn absorb(&mut self, below: &Report) {
        self.attempts = self.attempts.max(below.attempts());
        if self.class.is_none() || below.is_success() {
            return;
        }
        if below.is_final() || !self.is_final {
            self.stop = below.stop();
        }
        self.is_final |= below.is_final();
        if below.stop() == Some(Stop::Cancelled) {
            self.health = Health::Interrupted;
        }
    }

    /// Whether the dependency is limiting this client's rate, as opposed to being overloaded.
    pub fn is_rate_limit(&self) -> bool {
        self.class == Some(Class::Throttled) && self.health == Health::Healthy
    }
}

impl From<Verdict> for Outcome {
    fn from(verdict: Verdict) -> Self {
        let Some(class) = verdict.class() else {
            return Self::SUCCESS;
        };
        let failure = Self::failure(class);
        Self {
            health: if verdict.is_conflict() {
                Health::Healthy
            } else {
                failure.health
            },
            conflict: verdict.is_conflict(),
            effect: if verdict.is_no_effect() {
                Effect::None
            } else {
                Effect::Unknown
            },
            retry_after: verdict.retry_after(),
            is_final: verdict.is_pushback(),
            blame: Blame::of_verdict(verdict),
            ..failure
        }
    }
}
