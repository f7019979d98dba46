//! Finds the timeouts that are longer than one above them.

use std::time::Duration;

use restraint::Policy;

use super::text::time;
use crate::system::{Front, System};

/// A time limit, and whose it is.
#[derive(Clone)]
struct Limit {
    length: Duration,
    name: String,
}

/// A sentence for each.
pub(super) fn longer_than_their_callers(system: &System) -> Vec<String> {
    // For each service, the shortest time that anyone above waits for it.
    let mut shortest: Vec<Option<Limit>> = vec![None; system.services.len()];
    for load in &system.loads {
        let patience = load.patience.map(|length| Limit {
            length,
            name: "the users' patience".to_owned(),
        });
        tighten(&mut shortest[load.service], patience);
    }
    let mut findings = Vec::new();
    for index in system.callers_first() {
        let service = &system.services[index];
        let (name, mut above) = (&service.name, shortest[index].take());
        let own = match &service.front {
            Front::Library(policy, _) => limits(policy, name, ""),
            Front::Proxy(policy, _) => limits(policy, name, " in its proxy"),
            Front::Bare => [None, None],
        };
        descend(&mut above, own, &mut findings);
        for link in &service.links {
            let towards = format!(" for {}", system.services[link.to].name);
            let mut above = above.clone();
            let own = limits(&link.policy, name, &towards);
            descend(&mut above, own, &mut findings);
            tighten(&mut shortest[link.to], above);
        }
    }
    findings
}

/// The outer first.
fn limits(policy: &Policy, service: &str, place: &str) -> [Option<Limit>; 2] {
    let keys = [
        ("deadline", policy.deadline),
        ("attempt timeout", policy.attempt_timeout),
    ];
    keys.map(|(key, length)| {
        Some(Limit {
            length: length?,
            name: format!("{service}'s {key}{place}"),
        })
    })
}

fn descend(above: &mut Option<Limit>, limits: [Option<Limit>; 2], findings: &mut Vec<String>) {
    for limit in limits.into_iter().flatten() {
        if let Some(above) = above.as_ref().filter(|above| above.length < limit.length) {
            findings.push(format!(
                "A timeout is longer than its caller's: {} is {}, but {} is {}. \
                 Unless that is handed down as a deadline, work goes on that nobody waits for.",
                limit.name,
                time(limit.length),
                above.name,
                time(above.length),
            ));
        }
        tighten(above, Some(limit));
    }
}

fn tighten(limit: &mut Option<Limit>, other: Option<Limit>) {
    let both = [limit.take(), other].into_iter().flatten();
    *limit = both.min_by_key(|limit| limit.length);
}
