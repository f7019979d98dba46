//! The most attempts and time that one request may take.

use std::fmt;
use std::time::Duration;

use restraint::Policy;
use restraint::policy::Mode;
use serde_json::{Value, json};

pub(super) struct WorstCase {
    attempts: u32,
    /// An observed request has none.
    limit: Option<Duration>,
    /// What the limit runs to.
    until: &'static str,
    backoff: Duration,
    /// If every attempt times out, and nothing queues.
    all_timeouts: Option<Duration>,
}

impl WorstCase {
    /// `allowance` is the listener's, in retries.
    pub(super) fn of(policy: &Policy, allowance: u32) -> Self {
        if policy.mode == Mode::Observe {
            return Self {
                attempts: 1,
                limit: None,
                until: "the end of the body",
                backoff: Duration::ZERO,
                all_timeouts: None,
            };
        }
        let attempts = policy.attempts.min(allowance.saturating_add(1));
        let all_timeouts = policy
            .attempt_timeout
            .map(|each| each.saturating_mul(policy.attempts));
        let (limit, until) = match policy.deadline {
            Some(deadline) if policy.streaming => (deadline, "the response headers"),
            Some(deadline) => (deadline, "the end of the body"),
            None => (
                policy.max_wait.max(all_timeouts.unwrap_or_default()),
                "the response headers, not counting the upload; the body has no limit",
            ),
        };
        // Past this many, the ceiling of a delay has stopped growing in any useful setting.
        let summed = attempts.min(1000);
        let backoff = (1..summed)
            .map(|attempt| policy.backoff.delay(attempt, 1.0))
            .chain([policy.backoff.cap.saturating_mul(attempts - summed)])
            .fold(Duration::ZERO, Duration::saturating_add);
        Self {
            attempts,
            limit: Some(limit),
            until,
            backoff: backoff.min(limit),
            all_timeouts: (policy.attempt_timeout).map(|each| {
                each.saturating_mul(attempts)
                    .saturating_add(backoff)
                    .min(limit)
            }),
        }
    }

    pub(super) fn to_json(&self) -> Value {
        let millis = |time: Duration| time.as_secs_f64() * 1e3;
        json!({
            "attempts": self.attempts,
            "limit_ms": self.limit.map(millis),
            "until": self.until,
            "backoff_ms": millis(self.backoff),
            "all_timeouts_ms": self.all_timeouts.map(millis),
        })
    }
}

/// As comments in TOML.
impl fmt::Display for WorstCase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (attempts, until) = (self.attempts, self.until);
        let limit = self.limit.map_or("no limit".into(), |it| format!("{it:?}"));
        let plural = if attempts == 1 { "" } else { "s" };
        writeln!(
            f,
            "# Worst case for a request: {attempts} attempt{plural}, and {limit} to {until}."
        )?;
        if attempts > 1 {
            writeln!(f, "# Of that, backoff takes at most {:?}.", self.backoff)?;
        }
        if let Some(total) = self.all_timeouts {
            writeln!(
                f,
                "# If every attempt times out, and nothing queues, it ends within {total:?}."
            )?;
        }
        Ok(())
    }
}
