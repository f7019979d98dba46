use std::time::Duration;

#[cfg(feature = "serde")]
use super::format;
use super::invalid::{InvalidPolicy, at_least_one, ensure, positive};
use crate::MAX_KEYS;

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
    }
}

settings! {
    /// When a circuit breaker opens, and how it closes again.
    pub struct BreakerPolicy {
        /// The share of failures in the window that opens it. 0.8 by default.
        failure_ratio: f64 = 0.8,
        /// Attempts that the window must hold before the ratio counts. 20 by default.
        min_calls: u32 = 20,
        /// How far back the ratio looks. 10 s by default.
        #[format = "format::duration"]
        window: Duration = Duration::from_secs(10),
        /// Failures in a row that open it, whatever the ratio. Unset by default.
        consecutive_failures: Option<u32> = None => into,
        /// An attempt that takes longer counts as a failure. Unset by default: then only attempts
        /// that their caller cut short count, once they have outlasted four times the p99.
        #[format = "format::optional_duration"]
        slow_call: Option<Duration> = None => into,
        /// How long it first stays open. Jitter adds up to half, and each failed probe makes it
        /// half as long again. 5 s by default.
        #[format = "format::duration"]
        cooldown: Duration = Duration::from_secs(5),
        /// The longest that the cooldown grows to, before jitter. 60 s by default.
        #[format = "format::duration"]
        max_cooldown: Duration = Duration::from_secs(60),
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
