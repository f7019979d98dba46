use std::time::Duration;

use crate::Class;

/// A classifier's opinion of one attempt's result.
///
/// A [`Class`] converts into the verdict that says no more than the class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    class: Option<Class>,
    retry_after: Option<Duration>,
    no_effect: bool,
    pushback: bool,
    unreachable: bool,
    conflict: bool,
    only_if_safe: bool,
}

impl Verdict {
    /// The result is a success, whatever it looks like.
    pub const SUCCESS: Self = Self {
        class: None,
        retry_after: None,
        no_effect: false,
        pushback: false,
        unreachable: false,
        conflict: false,
        only_if_safe: false,
    };

    /// The attempt lost a race with other work and changed nothing, as when a serializable
    /// transaction fails. The dependency is well.
    ///
    /// It is tried again after a short random pause, up to the policy's `conflict_attempts`. That
    /// costs no attempt and no token, and does not count against the breaker. A report calls it
    /// [transient](Class::Transient).
    pub const CONFLICT: Self = Self {
        conflict: true,
        ..Self::failure(Class::Transient)
            .with_no_effect()
            .only_if_safe()
    };

    /// The result is a failure of this class.
    pub const fn failure(class: Class) -> Self {
        Self {
            class: Some(class),
            ..Self::SUCCESS
        }
    }

    /// The dependency asked for this long a wait. It is never shortened.
    #[must_use]
    pub const fn with_retry_after(mut self, wait: Duration) -> Self {
        self.retry_after = Some(wait);
        self
    }

    /// The attempt is proven to have changed nothing, so even a write may be sent again.
    #[must_use]
    pub const fn with_no_effect(mut self) -> Self {
        self.no_effect = true;
        self
    }

    /// The dependency asked not to be retried.
    #[must_use]
    pub const fn with_pushback(mut self) -> Self {
        self.pushback = true;
        self
    }

    /// No connection could be made. That proves no effect, and a breaker holds it against every kind
    /// of call, not just this one's.
    #[must_use]
    pub const fn with_unreachable(mut self) -> Self {
        self.unreachable = true;
        self.with_no_effect()
    }

    /// A retry is made only if the call is repeatable, or is proven to have had no effect.
    ///
    /// That is always so over HTTP and gRPC. Elsewhere, a transient or throttled verdict without
    /// this says that a repeat is safe. Use it for a connection that was lost, or a timeout.
    #[must_use]
    pub const fn only_if_safe(mut self) -> Self {
        self.only_if_safe = true;
        self
    }

    /// The class of the failure, or `None` for a success.
    pub const fn class(&self) -> Option<Class> {
        self.class
    }

    /// The wait that the dependency asked for.
    pub const fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// Whether the attempt is proven to have changed nothing.
    pub const fn is_no_effect(&self) -> bool {
        self.no_effect
    }

    /// Whether the dependency asked not to be retried.
    pub const fn is_pushback(&self) -> bool {
        self.pushback
    }

    /// Whether no connection could be made.
    pub const fn is_unreachable(&self) -> bool {
        self.unreachable
    }

    /// Whether the attempt [lost a race](Self::CONFLICT).
    pub const fn is_conflict(&self) -> bool {
        self.conflict
    }

    /// Whether it leaves the [safety of a repeat](Self::only_if_safe) to the call.
    pub const fn is_only_if_safe(&self) -> bool {
        self.only_if_safe
    }
}

impl From<Class> for Verdict {
    fn from(class: Class) -> Self {
        Self::failure(class)
    }
}
