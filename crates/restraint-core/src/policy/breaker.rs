use std::time::Duration;

#[cfg(feature = "serde")]
use super::format;
use super::invalid::{InvalidPolicy, at_least_one, ensure, positive};
use crate::MAX_KEYS;

const COOLDOWN: Duration = Duration::from_secs(5);

words! {
    /// What gets a circuit of its own.
    pub enum BreakerKey {
        /// The dependency as a whole. The default.
        Dependency = "dependency",
        /// Each host that is called.
        Host = "host",
        /// Each named operation.
        Operation = "operation",
    }
}

words! {
    /// What a call does when it finds the breaker open.
    pub enum WhenOpen {
        /// It fails at once. The default.
        Fail = "fail",
        /// It waits for the breaker to let it through, if its deadline allows.
        Wait = "wait",
        /// It waits until a probe has shown that the failures are more than a short burst, and
        /// then fails. Without early probes, it fails at once.
        Hold = "hold",
    }
}

settings! {
    /// When a circuit breaker opens, and how it closes again.
    pub struct BreakerPolicy {
        /// The share of failures in the window that opens it. 0.8 by default. Until this or one of
        /// the next three is changed, 20 failures in a row over at least 3 s open it too.
        failure_ratio: f64 = 0.8,
        /// Attempts that the window must hold before the ratio counts. 20 by default.
        min_calls: u32 = 20,
        /// How far back the ratio looks. 10 s by default.
        #[format = "format::duration"]
        window: Duration = Duration::from_secs(10),
        /// Failures in a row that open it, whatever the ratio and for every kind of call. Unset by
        /// default.
        consecutive_failures: Option<u32> = None => into,
        /// An attempt that takes longer counts as a failure. Unset by default: then only attempts
        /// that their caller cut short count, at four times the longest that their kind usually takes.
        #[format = "format::optional_duration"]
        slow_call: Option<Duration> = None => into,
        /// How long it first stays open. Jitter adds up to half, and each failed probe makes it
        /// half as long again. 5 s by default.
        #[format = "format::duration"]
        cooldown: Duration = COOLDOWN,
        /// The longest that the cooldown grows to, before jitter. 60 s by default.
        #[format = "format::duration"]
        max_cooldown: Duration = Duration::from_secs(60),
        /// Lets probes out before the cooldown is over: one for about every 10 refused calls, at most
        /// one a second, and a retry that has no other upstream left. Unset by default: then it is on
        /// unless `cooldown` is changed.
        early_probes: Option<bool> = None => into,
        /// Attempts let through at once when half-open. That many must succeed. 1 by default.
        probes: u32 = 1,
        /// What a call does when the breaker is open.
        when_open: WhenOpen = WhenOpen::Fail,
        /// What gets a circuit of its own.
        per: BreakerKey = BreakerKey::Dependency,
        /// Hosts or operations that get their own circuit. Any more share one. 10,000 by default.
        max_keys: u32 = MAX_KEYS,
    }
}

impl BreakerPolicy {
    /// Whether the user has left it to the defaults when a circuit opens.
    pub(crate) fn has_default_threshold(&self) -> bool {
        let threshold = |it: &Self| {
            (
                it.failure_ratio,
                it.min_calls,
                it.window,
                it.consecutive_failures,
            )
        };
        threshold(self) == threshold(&Self::default())
    }

    /// A cooldown that the user chose is kept to, unless they ask for early probes too.
    pub(crate) fn probes_early(&self) -> bool {
        self.early_probes.unwrap_or(self.cooldown == COOLDOWN)
    }

    pub(super) fn validate(&self) -> Result<(), InvalidPolicy> {
        let is_share = self.failure_ratio > 0.0 && self.failure_ratio <= 1.0;
        ensure(
            is_share,
            "breaker.failure_ratio",
            "must be above 0 and at most 1",
        )?;
        at_least_one("breaker.min_calls", self.min_calls)?;
        positive("breaker.window", self.window)?;
        at_least_one("breaker.consecutive_failures", self.consecutive_failures)?;
        positive("breaker.slow_call", self.slow_call)?;
        positive("breaker.cooldown", self.cooldown)?;
        positive("breaker.max_cooldown", self.max_cooldown)?;
        at_least_one("breaker.probes", self.probes)?;
        at_least_one("breaker.max_keys", self.max_keys)
    }
}
