//! Starting policies, which other settings are laid over.

use std::time::Duration;

use super::{Backoff, Policy, WhenOpen};

impl Policy {
    /// The policy for OpenAI's, Anthropic's or Gemini's API. In a file it is `profile = "llm"`.
    ///
    /// It turns on [`model_api`](Self::model_api()), waits and backs off as the vendors' SDKs do,
    /// keeps a large prompt for a retry, and lets retries be half of the successful traffic.
    #[must_use]
    pub fn llm() -> Self {
        let mut policy = Self::default();
        start_from_llm(&mut policy);
        policy
    }
}

pub(super) fn start_from_llm(policy: &mut Policy) {
    policy.model_api = true;
    policy.max_wait = Duration::from_secs(600);
    policy.replay_limit = 32 << 20;
    policy.backoff = Backoff::default()
        .base(Duration::from_millis(500))
        .cap(Duration::from_secs(8))
        .jitter(0.25);
    if let Some(budget) = &mut policy.budget {
        budget.ratio = 0.5;
        // A reply earns its share long after the refusals that were sent with it have spent theirs.
        budget.burst = 50;
    }
    if let Some(breaker) = &mut policy.breaker {
        // An agent makes few calls, so it would be long in finding that an outage is over.
        breaker.max_cooldown = Duration::from_secs(10);
        // The SDKs' own retries outlast a short burst of failures.
        breaker.when_open = WhenOpen::Hold;
    }
    // The vendors' rate limits are by the minute.
    if let Some(pacing) = &mut policy.pacing {
        pacing.max_delay = Duration::from_secs(60);
    }
}
