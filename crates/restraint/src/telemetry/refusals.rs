//! The events in which a circuit or pacing says that it has begun or ceased to refuse: which calls,
//! on what evidence, and which setting changes that.

use restraint_core::breaker::{self, Refusing};
use restraint_core::pacer;
use tracing::{Level, event};

use super::{Levels, Telemetry};
use crate::{Evidence, Paced};

/// Kinds of call that one event names.
const KINDS_NAMED: usize = 8;

impl Telemetry {
    /// `circuit` is the host or operation, where each has its own.
    #[cold]
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub(crate) fn breaker_changed(
        &self,
        change: &breaker::Change,
        circuit: Option<&str>,
        levels: impl FnOnce() -> Levels,
    ) {
        // An event's level has to be a constant. Debug formatting escapes a peer's text.
        macro_rules! tell {
            ($level:ident, $refusing:ident, $message:literal) => {
                event!(
                    target: "restraint",
                    Level::$level,
                    dependency = self.name(),
                    circuit,
                    calls = calls($refusing),
                    evidence = $refusing.evidence.as_str(),
                    failures = $refusing.failures,
                    attempts = $refusing.attempts,
                    key = $refusing.evidence.setting(),
                    $message
                )
            };
        }
        match change {
            breaker::Change::Opened(it) => tell!(WARN, it, "a circuit opened"),
            breaker::Change::Shifted(it) => tell!(WARN, it, "a circuit refuses other calls"),
            breaker::Change::Closed(it) => tell!(INFO, it, "a circuit closed"),
        }
        #[cfg(feature = "metrics")]
        self.metrics
            .breaker_changed(change, circuit.is_none(), levels());
    }

    #[cold]
    pub(crate) fn pacing_changed(&self, change: pacer::Change) {
        let pacing = change.after;
        macro_rules! tell {
            ($level:ident, $message:literal) => {
                event!(
                    target: "restraint",
                    Level::$level,
                    dependency = self.name(),
                    calls = pacing.paced.as_str(),
                    evidence = "throttles",
                    throttled_callers = pacing.throttled_callers,
                    gap = ?pacing.gap,
                    key = "pacing.after",
                    $message
                )
            };
        }
        match (change.before, pacing.paced) {
            (Paced::Nobody, _) => tell!(WARN, "pacing began"),
            (_, Paced::Nobody) => tell!(INFO, "pacing ended"),
            _ => tell!(WARN, "pacing holds other callers"),
        }
        #[cfg(feature = "metrics")]
        self.metrics.pacing_changed(pacing.paced);
    }
}

fn calls(refusing: &Refusing) -> String {
    if refusing.evidence != Evidence::Failures {
        return "all".into();
    }
    let named = refusing.kinds.iter().take(KINDS_NAMED);
    let mut names: Vec<_> = named
        .map(|kind| match kind.name() {
            "" => "unnamed calls",
            name => name,
        })
        .collect();
    match refusing.kinds.len() {
        0 => names.push("those that have not succeeded"),
        1..=KINDS_NAMED => {}
        _ => names.push("and more"),
    }
    names.join(", ")
}
