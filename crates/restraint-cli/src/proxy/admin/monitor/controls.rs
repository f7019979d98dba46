//! What operators have set on a dependency, so that their refusals are not taken for an outage.

use restraint::{BreakerMode, Priority};
use tokio::time::Instant;

use super::problem::{Problem, Severity};
use crate::proxy::admin::journal::Setting;
use crate::proxy::admin::state;
use crate::proxy::admin::status::Status;
use crate::proxy::upstream::Backend;

/// Which of a dependency's refusals an operator has asked for.
#[derive(Clone, Copy, Default)]
pub(super) struct Intent {
    pub(super) sheds: bool,
    pub(super) opens_every_circuit: bool,
}

impl Intent {
    pub(super) fn of(backend: &Backend) -> Self {
        let modes = breaker_modes(backend);
        Self {
            sheds: shed_below(backend).is_some(),
            opens_every_circuit: !modes.is_empty()
                && modes.iter().all(|(_, it)| *it == BreakerMode::ForcedOpen),
        }
    }
}

fn shed_below(backend: &Backend) -> Option<Priority> {
    let below = state::total_admission(backend)?.shed_below;
    (below > Priority::Sheddable).then_some(below)
}

/// By each upstream's URL.
fn breaker_modes(backend: &Backend) -> Vec<(String, BreakerMode)> {
    let mut modes = Vec::new();
    for status in backend.base.roster.statuses() {
        let breaker = status.snapshot.breaker;
        modes.extend(breaker.map(|breaker| (status.url.to_string(), breaker.mode)));
    }
    modes
}

pub(super) fn problems(backend: &Backend, status: &Status, now: Instant) -> Vec<Problem> {
    let notice = |setting, upstream, kind, title, effect: &str| {
        let change = status.journal.latest(&backend.name, upstream, setting);
        let since = change.as_ref().map_or(now, |change| change.at);
        let credit = change.map_or("Set by an operator.".into(), |change| change.credit());
        Problem::new(
            Severity::Notice,
            kind,
            since,
            title,
            format!("{effect} {credit}"),
        )
    };
    let mut problems = Vec::new();
    if let Some(below) = shed_below(backend) {
        let effect = match below {
            Priority::Critical => "The proxy refuses all but critical work, on purpose.",
            _ => "The proxy refuses sheddable work, on purpose.",
        };
        let title = "An operator is shedding work";
        problems.push(notice(
            Setting::Below(below),
            None,
            "shedding",
            title,
            effect,
        ));
    }
    for (url, mode) in &breaker_modes(backend) {
        let (kind, title, effect) = match mode {
            BreakerMode::ForcedOpen => (
                "forced-open",
                "An operator forced a circuit open",
                "The proxy sends nothing to this upstream, on purpose.",
            ),
            BreakerMode::ForcedClosed => (
                "forced-closed",
                "An operator forced a circuit closed",
                "The proxy keeps sending to this upstream, even if it fails.",
            ),
            _ => continue,
        };
        problems.push(notice(Setting::Mode(*mode), Some(url), kind, title, effect).at(url));
    }
    problems
}
