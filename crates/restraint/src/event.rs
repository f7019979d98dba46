//! What a layer tells your callbacks.
//!
//! Give them to a [`Builder`](crate::Builder), with `on_retry` and the like. A callback runs on the
//! task of the call that caused the event, so it should not block. No lock is held meanwhile, so it
//! may take a snapshot or reload the policy. If it panics, the call goes on as if it had returned.

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use crate::{BreakerState, Class, Evidence, Intervention, Report};

/// The call that an event is about.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Call<'a> {
    /// The name of the layer or dependency.
    pub dependency: &'a str,
    /// Its [operation](crate::CallOptions::operation), or its gRPC method.
    pub operation: Option<&'a str>,
    /// The host that it is for.
    pub host: Option<&'a str>,
    /// The tenant that it is made for.
    pub tenant: Option<&'a str>,
}

/// A call is being sent again, now that the budget, the breaker and the limit have let it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Retry<'a> {
    /// The call.
    pub call: Call<'a>,
    /// The number of this attempt. It is 1 for a request that the peer turned away unread.
    pub attempt: u32,
    /// Whether it races an attempt that is still unanswered. A hedge follows no failure.
    pub is_hedge: bool,
    /// How long ago the last attempt failed.
    pub delay: Duration,
    /// The class of that failure.
    pub class: Option<Class>,
    /// That failure. For a response, it is an error that names the status.
    pub cause: Option<&'a (dyn Error + 'static)>,
}

/// A call has failed for good, or was refused.
///
/// As in the log, that leaves out calls that were [rejected](Class::Rejected), cancelled or dropped,
/// and those whose retries a caller owns.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct GiveUp<'a> {
    /// The call.
    pub call: Call<'a>,
    /// Its attempts, why they stopped, and whether the effect may have happened.
    pub report: Report,
    /// How long it took.
    pub elapsed: Duration,
    /// Its last real failure, if it was sent. For a response, it is an error that names the status.
    pub cause: Option<&'a (dyn Error + 'static)>,
}

/// A circuit has opened or closed, or is still open but for other calls than before.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CircuitChange<'a> {
    /// The name of the layer or dependency.
    pub dependency: &'a str,
    /// The circuit's host or operation, if each has its own.
    pub key: Option<&'a str>,
    /// Open or closed. A probe that fails opens it again.
    pub state: BreakerState,
    /// The evidence on which it refuses calls, or did.
    pub evidence: Evidence,
    /// The failures in the window that opened it.
    pub failures: u64,
    /// The attempts in that window.
    pub attempts: u64,
}

/// Calls have begun or ceased to be held back because there are too many.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Overload<'a> {
    /// The name of the layer or dependency.
    pub dependency: &'a str,
    /// What holds them back. Each cause begins and ceases by itself.
    pub cause: OverloadCause,
    /// Whether it has begun, as opposed to ceased.
    pub has_begun: bool,
    /// The first kind of call that the guard limits. It may be a path, which may hold a secret.
    pub kind: Option<&'a str>,
}

/// What holds calls back in an [`Overload`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OverloadCause {
    /// Calls are shed, because the queue is full or they can't wait for their turn. It ceases with
    /// the first success after a second in which none was shed.
    Shedding,
    /// The overload guard has set a limit, because calls ran out of time.
    Guard,
    /// A server's runtime is too busy to start requests before their deadline.
    BusyRuntime,
    /// Calls are paced, because the dependency throttles them.
    Pacing,
}

/// A policy that is only [observed](crate::policy::Mode::Observe) would have acted on a call.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Observation<'a> {
    /// The call. Once its response has begun, its operation and host are no longer known.
    pub call: Call<'a>,
    /// What would have been done.
    pub intervention: Intervention,
}

macro_rules! callbacks {
    ($($name:ident: $event:ident),+) => {
        #[derive(Clone, Default)]
        pub(crate) struct Callbacks {
            $(pub(crate) $name: Option<Arc<dyn Fn(&$event<'_>) + Send + Sync>>,)+
        }
    };
}

callbacks!(retry: Retry, give_up: GiveUp, circuit_change: CircuitChange, overload: Overload, observation: Observation);

/// Runs a callback. If it panics, the panic hook has said so, and nothing else comes of it.
pub(crate) fn deliver(callback: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(callback));
}
