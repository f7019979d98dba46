//! Circuit breaking: stop making the calls that keep failing, and test them now and then.
//!
//! | File | Job |
//! |-|-|
//! | `mark` | How an attempt counts |
//! | `circuit`, `window` | When a circuit opens and closes |
//! | `suspects` | Which calls its failures are about |
//! | `opening`, `probes` | What it lets through meanwhile |

mod circuit;
mod mark;
mod opening;
mod probes;
mod suspects;
mod window;

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

pub use circuit::{Circuit, Ticket};
pub use mark::Mark;

use crate::kind::Kind;
use crate::policy::BreakerPolicy;
use crate::{Keyed, Moment, Slot};

words! {
    /// What a circuit breaker is doing.
    pub enum BreakerState {
        /// Calls pass.
        Closed = "closed",
        /// A few probes pass, to see if the dependency has recovered.
        HalfOpen = "half-open",
        /// The calls that have been failing are refused.
        Open = "open",
    }
}

words! {
    /// Who decides whether a breaker is open.
    #[derive(Default)]
    pub enum BreakerMode {
        /// The results of calls.
        #[default]
        Automatic = "automatic",
        /// An operator has opened it.
        ForcedOpen = "forced-open",
        /// An operator holds it closed.
        ForcedClosed = "forced-closed",
    }
}

words! {
    /// The evidence on which a circuit refuses calls.
    pub enum Evidence {
        /// Failing statuses or timeouts. Only the kinds of call that met them are refused.
        Failures = "failures",
        /// Connections that could not be made, or were reset. Every call is refused.
        Connections = "connections",
        /// As many failures in a row as `consecutive_failures` says. Every call is refused.
        ConsecutiveFailures = "consecutive-failures",
    }
}

impl Evidence {
    /// The setting that says how much of this evidence opens a circuit.
    pub const fn setting(self) -> &'static str {
        match self {
            Self::Failures | Self::Connections => "breaker.failure_ratio",
            Self::ConsecutiveFailures => "breaker.consecutive_failures",
        }
    }
}

/// Which calls a circuit refuses, and why.
#[derive(Clone, Debug)]
pub struct Refusing {
    /// The evidence, which also says whether every call is refused.
    pub evidence: Evidence,
    /// The kinds that are blamed.
    pub kinds: Vec<Kind>,
    /// The failures in the window that opened the circuit.
    pub failures: u64,
    /// The attempts in that window.
    pub attempts: u64,
}

/// A change in what a circuit refuses.
#[derive(Clone, Debug)]
pub enum Change {
    /// It has opened, from closed or half-open.
    Opened(Refusing),
    /// It is still open, but for other calls than before.
    Shifted(Refusing),
    /// It has closed, after refusing these.
    Closed(Refusing),
}

/// An attempt that asks to pass a circuit which is not closed.
#[derive(Clone, Copy, Debug)]
pub struct Applicant<'a> {
    /// Its kind.
    pub kind: &'a Kind,
    /// Why it might pass even if that kind is blamed.
    pub claim: Claim,
}

/// An attempt's reason to pass an open circuit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Claim {
    /// It has none.
    #[default]
    None,
    /// It asks whether the dependency is alive, which only the dependency can answer.
    HealthCheck,
    /// Such a call has had its one attempt.
    RetriedHealthCheck,
    /// It is a retry that a budget has paid for, and every closed upstream has failed its call.
    LastResort,
    /// The overload guard is waiting for the dependency to clear its backlog, and will next test it
    /// at this moment. It knows better than a fixed gap how soon an early probe may go.
    Scout(Moment),
}

/// How an attempt passes a circuit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// The circuit is closed.
    Closed,
    /// Its kind has been succeeding.
    Cleared,
    /// Little is known of its kind, and the circuit has a trial to spare.
    Trial,
    /// As a health check.
    HealthCheck,
    /// As the probe of this number, after the cooldown.
    Probe(u16),
    /// As a probe before the cooldown is over.
    EarlyProbe,
}

impl Pass {
    /// Whether its success may close the circuit.
    pub const fn is_probe(self) -> bool {
        matches!(self, Self::Probe(_) | Self::EarlyProbe)
    }

    /// Whether the circuit has only a few such to give, so that a stream must not keep one.
    pub const fn is_scarce(self) -> bool {
        !matches!(self, Self::Closed | Self::Cleared)
    }
}

/// A dependency's circuits: one for each key, and one for calls that have no key.
///
/// The settings are passed to each call, so that they can change while the state is kept.
#[derive(Debug)]
pub struct Breaker {
    mode: AtomicU8,
    circuits: Keyed<Circuit>,
}

impl Breaker {
    /// A breaker with every circuit closed.
    pub fn new(policy: &BreakerPolicy) -> Self {
        // Longer than any cooldown, so that an open circuit is never forgotten early.
        let idle = policy
            .max_cooldown
            .max(policy.cooldown)
            .saturating_mul(2)
            .saturating_add(policy.window);
        Self {
            mode: AtomicU8::new(0),
            circuits: Keyed::new(policy.max_keys, idle, Circuit::default()),
        }
    }

    /// The circuit of calls that have no key, or that found the table of keys full.
    #[inline]
    pub fn shared(&self) -> &Circuit {
        self.circuits.overflow()
    }

    /// The circuit for one host or operation.
    pub fn keyed(&self, key: &str, now: Moment) -> Arc<Slot<Circuit>> {
        self.circuits.get(key, now, || Circuit::for_key(key))
    }

    /// A ticket for the shared circuit, if it is closed and nobody has forced it.
    #[inline]
    pub fn try_admit_closed(&self) -> Option<Ticket> {
        self.shared()
            .ticket_if_closed()
            .filter(|_| self.mode.load(Relaxed) == BreakerMode::Automatic as u8)
    }

    /// The state of `circuit`, as callers find it.
    #[inline]
    pub fn state(&self, circuit: &Circuit, now: Moment) -> BreakerState {
        match self.mode() {
            BreakerMode::Automatic => circuit.state(now),
            BreakerMode::ForcedOpen => BreakerState::Open,
            BreakerMode::ForcedClosed => BreakerState::Closed,
        }
    }

    /// The state of each key's circuit, in no order.
    pub fn keys(&self, now: Moment) -> Vec<(String, BreakerState)> {
        self.circuits
            .entries()
            .into_iter()
            .map(|(key, circuit)| (key, self.state(&circuit, now)))
            .collect()
    }

    /// Who decides whether the circuits are open.
    #[inline]
    pub fn mode(&self) -> BreakerMode {
        match self.mode.load(Relaxed) {
            0 => BreakerMode::Automatic,
            1 => BreakerMode::ForcedOpen,
            _ => BreakerMode::ForcedClosed,
        }
    }

    /// Forces every circuit open or closed, or leaves them to their calls again.
    pub fn set_mode(&self, mode: BreakerMode) {
        self.mode.store(mode as u8, Relaxed);
    }
}
