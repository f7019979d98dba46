//! The events in which the overload guard says that it has begun or ceased to refuse.

use restraint_core::admission::{Change, Grounds};

use super::{Levels, Telemetry};

impl Telemetry {
    #[cold]
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub(crate) fn guard_changed(&self, change: &Change, levels: impl FnOnce() -> Levels) {
        let (dependency, key) = (self.name(), "admission.overload_guard");
        let ceased = |evidence| {
            tracing::info!(
                target: "restraint",
                dependency,
                evidence,
                key,
                "the overload guard ceased to limit calls"
            );
        };
        match change {
            Change::Began {
                kind,
                grounds,
                patience,
            } => tracing::warn!(
                target: "restraint",
                dependency,
                kind = ?kind.name(),
                evidence = %grounds,
                ?patience,
                key = if matches!(grounds, Grounds::Foreseen { .. }) { "admission.limit" } else { key },
                "the overload guard began to limit this kind of call, and any other that suffers"
            ),
            Change::Passed => ceased("no call has had to wait for a while"),
            Change::NotFull => ceased("a limit did not help, so the service is slow and not full"),
        }
        #[cfg(feature = "metrics")]
        self.metrics.set_gauges(levels());
    }

    #[cold]
    #[cfg(feature = "http")]
    pub(crate) fn busy_runtime_changed(
        &self,
        levels: Levels,
        lateness: std::time::Duration,
        patience: std::time::Duration,
    ) {
        let (dependency, key) = (self.name(), "admission.overload_guard");
        if levels.runtime_is_busy {
            tracing::warn!(
                target: "restraint",
                dependency,
                evidence = "requests wait inside the runtime for longer than their deadline",
                ?lateness,
                ?patience,
                key,
                "the overload guard began to shed requests that have a deadline and are not critical"
            );
        } else {
            tracing::info!(
                target: "restraint",
                dependency,
                evidence = "the runtime has kept up for a while",
                key,
                "the overload guard ceased to shed requests"
            );
        }
        #[cfg(feature = "metrics")]
        self.metrics.set_gauges(levels);
    }
}
