//! Says plainly where the proxy only observes, and where it injects faults.

use restraint::Intervention;
use tokio::time::Instant;

use super::problem::{Problem, Severity};
use crate::proxy::admin::state;
use crate::proxy::upstream::Backend;
use crate::settings::{Trial, TrialKind};

const MAX_ROUTES_NAMED: usize = 5;

pub(super) fn problems(backend: &Backend, trials: &[Trial], now: Instant) -> Vec<Problem> {
    let (mut problems, mut observed) = (Vec::new(), Vec::new());
    for trial in trials.iter().filter(|it| it.dependency == backend.name) {
        let route = trial.route.as_ref().map(|(_, route)| route.as_str());
        match &trial.kind {
            TrialKind::Observe => observed.push(route),
            TrialKind::Faults(faults) => {
                let detail = format!("This is a rehearsal: {faults}.");
                let problem =
                    Problem::new(Severity::Notice, "faults", now, "Injecting faults", detail);
                problems.push(problem.on(route.unwrap_or_default()));
            }
        }
    }
    if !observed.is_empty() {
        let detail = format!(
            "{} sent once, and not retried, refused or timed out. {}",
            subject(&observed),
            interventions(backend)
        );
        problems.push(Problem::new(
            Severity::Notice,
            "observing",
            now,
            "Only observing",
            detail,
        ));
    }
    problems
}

/// Corrects what is said of a protection, for a dependency on which none acts.
pub(super) fn qualify(problem: &mut Problem) {
    if [
        "circuit",
        "overloaded",
        "throttled",
        "shedding",
        "forced-open",
    ]
    .contains(&problem.kind)
    {
        problem.detail = format!(
            "It is only observed, so no call is held back. Otherwise: {}",
            problem.detail
        );
    }
}

fn subject(routes: &[Option<&str>]) -> String {
    let named: Vec<&str> = routes
        .iter()
        .flatten()
        .copied()
        .take(MAX_ROUTES_NAMED)
        .collect();
    match routes.len() - named.len() {
        _ if named.is_empty() => "Requests are".to_owned(),
        0 => format!("Requests on {} are", named.join(", ")),
        more => format!("Requests on {} and {more} more are", named.join(", ")),
    }
}

fn interventions(backend: &Backend) -> String {
    let counts = state::would_have(backend).into_iter();
    let phrases: Vec<String> = (counts.filter(|(_, count)| *count > 0))
        .map(|(intervention, count)| match intervention {
            Intervention::Retry => format!("retried {count}"),
            Intervention::Budget => format!("had no budget to retry {count}"),
            Intervention::Delay => format!("delayed {count}"),
            Intervention::Breaker => format!("refused {count} at an open circuit"),
            Intervention::Shed => format!("shed {count}"),
            _ => format!("timed out {count}"),
        })
        .collect();
    if phrases.is_empty() {
        return "So far the policy would have done nothing.".to_owned();
    }
    format!("So far the policy would have {}.", phrases.join(", "))
}
