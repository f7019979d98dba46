//! Whether a policy is acted on, and what acting on it comes to.

words! {
    /// Whether a layer acts on its policy.
    #[derive(Default)]
    pub enum Mode {
        /// It does. The default.
        #[default]
        Enforce = "enforce",
        /// Each call is sent once, at once, and waits for as long as it takes. What the policy
        /// would have done is only counted.
        Observe = "observe",
    }
}

words! {
    /// What a policy that is only [observed](Mode::Observe) would have done to a call.
    pub enum Intervention {
        /// Sent it again.
        Retry = "retry",
        /// Denied it a retry, for want of a token.
        Budget = "budget",
        /// Held it in the queue, at an open circuit, or for pacing.
        Delay = "delay",
        /// Refused it at an open circuit.
        Breaker = "breaker",
        /// Refused it to keep load within a limit.
        Shed = "shed",
        /// Given up on it, or on its response's body.
        Timeout = "timeout",
    }
}
