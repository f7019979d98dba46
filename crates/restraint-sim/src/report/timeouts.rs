//! Finds the timeouts that are longer than one above them, or shorter than the work below them.

use std::time::Duration;

use restraint::Policy;

use super::text::{millis, time};
use crate::system::{Call, Front, Link, Load, Service, Step, System};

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
        tighten(&mut shortest[load.service], patience(load));
    }
    let mut findings = Vec::new();
    for index in system.callers_first() {
        let service = &system.services[index];
        let mut above = shortest[index].take();
        descend(&mut above, on_requests(service), &mut findings);
        for link in &service.links {
            let mut above = above.clone();
            descend(&mut above, on_calls(system, service, link), &mut findings);
            tighten(&mut shortest[link.to], above);
        }
    }
    findings
}

/// A sentence for each limit that a typical request outlasts, with no fault and no queue.
pub(super) fn shorter_than_their_work(system: &System) -> Vec<String> {
    let (usual, reached) = (usual_millis(system), system.reached());
    let mut findings = Vec::new();
    let mut check = |index: usize, limits: [Option<Limit>; 2]| {
        let shortest = limits.into_iter().flatten().min_by_key(|it| it.length);
        if let Some(limit) = shortest.filter(|it| in_millis(it.length) < usual[index]) {
            findings.push(format!(
                "A timeout is too short even with no fault: {} is {}, but {} usually needs {}.",
                limit.name,
                time(limit.length),
                system.services[index].name,
                millis(usual[index]),
            ));
        }
    };
    for load in &system.loads {
        check(load.service, [patience(load), None]);
    }
    for index in system.callers_first().into_iter().filter(|it| reached[*it]) {
        let service = &system.services[index];
        check(index, on_requests(service));
        for link in service.links.iter().filter(|link| reached[link.to]) {
            check(link.to, on_calls(system, service, link));
        }
    }
    findings.dedup();
    findings
}

/// For each service, its median work and that of the calls that most of its requests make.
fn usual_millis(system: &System) -> Vec<f64> {
    let mut usual = vec![0.0; system.services.len()];
    for index in system.callers_first().into_iter().rev() {
        let service = &system.services[index];
        let one = |call: &Call| match call.share > 0.5 {
            true => usual[service.links[call.link].to],
            false => 0.0,
        };
        let steps = service.steps.iter().map(|step| match step {
            Step::InTurn(call) => one(call) * f64::from(call.count),
            Step::AtOnce(calls) => calls.iter().map(one).fold(0.0, f64::max),
        });
        usual[index] = in_millis(service.latency.median()) + steps.sum::<f64>();
    }
    usual
}

fn in_millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

fn patience(load: &Load) -> Option<Limit> {
    Some(Limit {
        length: load.patience?,
        name: "the users' patience".to_owned(),
    })
}

fn on_requests(service: &Service) -> [Option<Limit>; 2] {
    match &service.front {
        Front::Library(policy, _) => limits(policy, &service.name, ""),
        Front::Proxy(policy, _) => limits(policy, &service.name, " in its proxy"),
        Front::Bare => [None, None],
    }
}

fn on_calls(system: &System, service: &Service, link: &Link) -> [Option<Limit>; 2] {
    let towards = format!(" for {}", system.services[link.to].name);
    limits(&link.policy, &service.name, &towards)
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
