use std::time::Duration;

#[cfg(feature = "serde")]
use super::format;
use super::invalid::{InvalidPolicy, at_least_one, ensure, positive};
use crate::time::scale;

words! {
    /// Which of several hops that could retry does so.
    pub enum Ownership {
        /// The one closest to the failure. The default.
        Nearest = "nearest",
        /// This one: even first attempts tell lower hops not to retry.
        Claim = "claim",
    }
}

words! {
    /// A response header that says whether or when to retry.
    pub enum Hint {
        /// Seconds or a date.
        RetryAfter = "retry-after",
        /// Milliseconds, as OpenAI sends.
        RetryAfterMs = "retry-after-ms",
        /// Milliseconds, as AWS sends.
        AmzRetryAfter = "x-amz-retry-after",
        /// The IETF field, when it says that nothing is left.
        RateLimit = "ratelimit",
        /// The time when an empty quota is renewed, as GitHub sends, or in OpenAI's or Anthropic's
        /// headers for each of their limits.
        RateLimitReset = "x-ratelimit-reset",
        /// `true` or `false`, as OpenAI and restraint send.
        ShouldRetry = "x-should-retry",
        /// `true` or `false`, as Stripe sends.
        StripeShouldRetry = "stripe-should-retry",
        /// gRPC's milliseconds, or a negative number for "never".
        GrpcPushback = "grpc-retry-pushback-ms",
        /// `google.rpc.RetryInfo` in a gRPC status's details.
        GrpcRetryInfo = "grpc-status-details-bin",
    }
}

settings! {
    /// Capped exponential backoff with jitter: by default each delay is drawn evenly from zero up
    /// to a ceiling that grows with each attempt.
    pub struct Backoff {
        /// The ceiling of the first delay. 50 ms by default.
        #[format = "format::duration"]
        base: Duration = Duration::from_millis(50),
        /// The highest ceiling. 2 s by default.
        #[format = "format::duration"]
        cap: Duration = Duration::from_secs(2),
        /// How much the ceiling grows each time. 2 by default.
        multiplier: f64 = 2.0,
        /// The share of the ceiling that is left to chance, from 0 to 1. 1 by default.
        jitter: f64 = 1.0,
    }
}

impl Backoff {
    /// The delay after attempt number `attempt`, given a random `jitter` from 0 to 1.
    pub fn delay(&self, attempt: u32, jitter: f64) -> Duration {
        let growth = self.multiplier.powf(attempt.saturating_sub(1).into());
        let share = 1.0 - self.jitter + self.jitter * jitter;
        scale(scale(self.base, growth).min(self.cap), share).min(self.cap)
    }

    pub(super) fn validate(&self) -> Result<(), InvalidPolicy> {
        ensure(
            (0.0..=1.0).contains(&self.jitter),
            "backoff.jitter",
            "must be from 0 to 1",
        )?;
        ensure(
            self.multiplier.is_finite() && self.multiplier > 0.0,
            "backoff.multiplier",
            "must be a number above 0",
        )
    }
}

settings! {
    /// How the callers of a dependency slow down together when it throttles them.
    pub struct PacingPolicy {
        /// Throttles in quick succession that start the pacing. 3 by default.
        after: u32 = 3,
        /// The longest that pacing holds a call. One that would wait longer is shed. 5 s by default.
        #[format = "format::duration"]
        max_delay: Duration = Duration::from_secs(5),
    }
}

impl PacingPolicy {
    pub(super) fn validate(&self) -> Result<(), InvalidPolicy> {
        at_least_one("pacing.after", self.after)?;
        positive("pacing.max_delay", self.max_delay)
    }
}

/// How long an attempt may go unanswered before another races it.
///
/// In a settings file it is `hedge = "50ms"` or `hedge = "p95"`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Hedge {
    /// A fixed time.
    After(Duration),
    /// This percentile of recent attempts' times, such as 95. Nothing is hedged until 32 have
    /// been measured.
    Percentile(f64),
}

impl Hedge {
    pub(super) fn validate(&self) -> Result<(), InvalidPolicy> {
        match *self {
            Self::After(_) => Ok(()),
            Self::Percentile(rank) => ensure(
                (50.0..100.0).contains(&rank),
                "hedge",
                "must be a percentile from p50 to below p100",
            ),
        }
    }
}
