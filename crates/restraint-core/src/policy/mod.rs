//! Settings: one tree for the library and the proxy.
//!
//! Start from `default()` and call the setter named after each field, or deserialize a
//! [`Policy`] with the `serde` feature. Every key is optional there, and a table is switched off
//! with `false`.

#[macro_use]
mod settings;

mod admission;
mod breaker;
mod budget;
#[cfg(feature = "serde")]
pub mod format;
mod invalid;
mod overlay;
mod profile;
mod retry;
mod table;

use std::time::Duration;

pub use crate::mode::Mode;
pub use admission::{AdmissionPolicy, Limit, RatePolicy, Release};
pub use breaker::{BreakerKey, BreakerPolicy, WhenOpen};
pub use budget::{BudgetPolicy, TenantPolicy};
pub use invalid::InvalidPolicy;
use invalid::{at_least_one, ensure, positive};
pub use overlay::Overlay;
pub use retry::{Backoff, Hedge, Hint, Ownership, PacingPolicy};

settings! {
    /// How calls to one dependency are timed, retried and limited.
    #[cfg_attr(feature = "serde", serde(from = "overlay::Written"))]
    pub struct Policy {
        /// Whether the rest is acted on, or only counted.
        mode: Mode = Mode::Enforce,
        /// The most time a call may take, to the end of its body. A shorter inherited deadline
        /// wins. Unset by default.
        #[format = "format::optional_duration"]
        deadline: Option<Duration> = None => into,
        /// The longest that one attempt may wait for the dependency: for its response to begin,
        /// not counting the caller's upload, and then for each part of the body. Unset by default.
        #[format = "format::optional_duration"]
        attempt_timeout: Option<Duration> = None => into,
        /// With no attempt timeout, the longest silence in a response's body. Unset by default.
        #[format = "format::optional_duration"]
        stall_timeout: Option<Duration> = None => into,
        /// The longest silence in a stream: a `streaming` call, `text/event-stream` or gRPC.
        /// No other timeout counts those silences. Unset by default.
        #[format = "format::optional_duration"]
        stream_stall_timeout: Option<Duration> = None => into,
        /// With no deadline at all, how long a call waits for its response to begin, not counting
        /// the upload. It is never sent on. 30 s by default.
        #[format = "format::duration"]
        max_wait: Duration = Duration::from_secs(30),
        /// Attempts in all, counting the first and those that lower hops report. 3 by default.
        attempts: u32 = 3,
        /// Attempts in all for a call that keeps meeting conflicts, which `attempts` does not count.
        /// 100 by default.
        conflict_attempts: u32 = 100,
        /// Which hop retries.
        ownership: Ownership = Ownership::Nearest,
        /// Declares every call safe to repeat, whatever its method. Off by default.
        repeatable: bool = false,
        /// Ends the deadline and attempt timeout at the response headers, and keeps them from
        /// being sent on. Off by default.
        streaming: bool = false,
        /// Sends the caller's priority and tenant to this dependency. Off by default.
        trusted: bool = false,
        /// Sends restraint's own headers: `Restraint-Call` from a client, and `Restraint-Report`
        /// from a server. On by default.
        restraint_headers: bool = true,
        /// Says that the dependency honours `Idempotency-Key`, which makes a request that has one
        /// repeatable. Off by default.
        idempotency_keys: bool = false,
        /// HTTP statuses that this dependency sends only when it has changed nothing.
        no_effect_statuses: Vec<u16> = Vec::new() => into,
        /// Says that this dependency resets an HTTP/2 stream with `REFUSED_STREAM` only if it has
        /// not processed the request. Off by default, since HAProxy also does so after forwarding one.
        trust_refused_streams: bool = false,
        /// Says that the dependency is OpenAI's, Anthropic's or Gemini's API, so that its HTTP
        /// requests, errors and streams are read for what may be retried. [`llm`](Self::llm) turns
        /// it on. Off by default.
        model_api: bool = false,
        /// Response headers whose advice is ignored.
        distrust: Vec<Hint> = Vec::new() => into,
        /// Bytes of one request body that are kept for a retry. 64 KiB by default.
        #[format = "format::bytes"]
        replay_limit: usize = 64 << 10,
        /// Bytes of all request bodies together that are kept for retries. 64 MiB by default.
        #[format = "format::bytes"]
        replay_memory: usize = 64 << 20,
        /// The delays between attempts.
        #[format = "format::table"]
        backoff: Backoff = Backoff::default(),
        /// The share of traffic that may be retries. On by default.
        #[format = "format::switch"]
        budget: Option<BudgetPolicy> = Some(BudgetPolicy::default()) => into,
        /// When to stop calling a failing dependency. On by default.
        #[format = "format::switch"]
        breaker: Option<BreakerPolicy> = Some(BreakerPolicy::default()) => into,
        /// How many calls may run and wait. On by default.
        #[format = "format::switch"]
        admission: Option<AdmissionPolicy> = Some(AdmissionPolicy::default()) => into,
        /// How all callers slow down when the dependency throttles. On by default.
        #[format = "format::switch"]
        pacing: Option<PacingPolicy> = Some(PacingPolicy::default()) => into,
        /// When a repeatable call that is still unanswered is sent again. Unset by default.
        #[format = "format::hedge"]
        hedge: Option<Hedge> = None => into,
    }
}

impl Policy {
    /// These settings, which were made from `before`, once that has become `after`. A key keeps
    /// its value if that differs from the one in `before`.
    #[doc(hidden)]
    #[must_use]
    pub fn following(mut self, before: &Self, after: &Self) -> Self {
        table::Table::follow(&mut self, before, after);
        self
    }

    /// Checks every value, and names the key of the first that is out of range.
    pub fn validate(&self) -> Result<(), InvalidPolicy> {
        positive("deadline", self.deadline)?;
        positive("attempt_timeout", self.attempt_timeout)?;
        positive("stall_timeout", self.stall_timeout)?;
        positive("stream_stall_timeout", self.stream_stall_timeout)?;
        positive("max_wait", self.max_wait)?;
        ensure(
            self.attempts > 0,
            "attempts",
            "must be at least 1, since it counts the first",
        )?;
        at_least_one("conflict_attempts", self.conflict_attempts)?;
        let are_failures = self
            .no_effect_statuses
            .iter()
            .all(|status| (400..600).contains(status));
        ensure(
            are_failures,
            "no_effect_statuses",
            "must be failure statuses, from 400 to 599",
        )?;
        self.backoff.validate()?;
        self.budget.iter().try_for_each(BudgetPolicy::validate)?;
        self.breaker.iter().try_for_each(BreakerPolicy::validate)?;
        self.admission
            .iter()
            .try_for_each(AdmissionPolicy::validate)?;
        self.pacing.iter().try_for_each(PacingPolicy::validate)?;
        self.hedge.iter().try_for_each(Hedge::validate)
    }
}
