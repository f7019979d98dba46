//! What a comparison means, in plain words.

use std::time::Duration;

use super::text::{count, hop, list, main_causes, number, percent, time, times};
use super::ways::{Way, ways};
use super::{losses, timeouts, writes};
use crate::run::{Comparison, HEALTHY, MAX_UNDER_WAY, Mode, Outcome};
use crate::system::{Hop, Service, System};

/// Calls count as multiplied from this factor on.
pub(super) const MULTIPLIED: f64 = 1.1;
/// The most findings of one kind.
const MOST_OF_A_KIND: usize = 4;

pub(super) fn findings(system: &System, comparison: &Comparison) -> Vec<String> {
    let ways = ways(system);
    let kinds = [
        Vec::from_iter(health(system, comparison)),
        timeouts::shorter_than_their_work(system),
        Vec::from_iter(recovery(system, comparison)),
        Vec::from_iter(multiplication(system, comparison, &ways)),
        overloads(system),
        writes::applied_twice(system, comparison, &ways),
        timeouts::longer_than_their_callers(system),
        Vec::from_iter(losses::fewer_succeed(system, comparison)),
        overflows(comparison),
    ];
    let mut findings = Vec::new();
    for mut kind in kinds {
        if let more @ 1.. = kind.len().saturating_sub(MOST_OF_A_KIND) {
            kind.truncate(MOST_OF_A_KIND);
            kind[MOST_OF_A_KIND - 1] += &format!(" The same holds in {more} more places.");
        }
        findings.append(&mut kind);
    }
    findings
}

/// How the system fares while nothing is made to go wrong.
fn health(system: &System, comparison: &Comparison) -> Option<String> {
    let has_trouble = system.trouble_from().is_some();
    let shares = comparison.each(|outcome| match has_trouble {
        true => outcome.succeeded_untroubled,
        false => Some(outcome.succeeded),
    });
    if let [Some(plain), Some(restraint)] = shares
        && plain.min(restraint) < HEALTHY
    {
        let when = if has_trouble {
            "before the trouble begins"
        } else {
            "with no fault"
        };
        let (plain, restraint) = (percent(plain), percent(restraint));
        return Some(format!(
            "Requests fail even {when}: {plain} succeed with plain retries, and {restraint} with \
             restraint."
        ));
    }
    let advice = "Nothing is made to go wrong. Add a [[fault]] to see how the system fares.";
    (!has_trouble && system.calm_from() == Some(Duration::ZERO)).then(|| advice.to_owned())
}

fn recovery(system: &System, comparison: &Comparison) -> Option<String> {
    let Some(from) = comparison.plain.calm_from else {
        return Some("No fault ends while requests come, so recovery is not measured.".to_owned());
    };
    if from.is_zero() {
        return None;
    }
    let [plain, restraint] = comparison.each(|outcome| match outcome.recovery {
        None => "does not recover".to_owned(),
        Some(after) if after.is_zero() => "recovers at once".to_owned(),
        Some(after) => format!("recovers in {}", time(after)),
    });
    let mut faults = system.services.iter().flat_map(|service| &service.faults);
    let another_lasts = faults.any(|(fault, _)| fault.during.end > from);
    let (from, left) = (time(from), time(system.duration - from));
    let end = if another_lasts {
        format!("A fault ends at {from}, with {left} left to run, but another lasts to the end.")
    } else {
        format!("The trouble ends at {from}, with {left} left to run.")
    };
    Some(format!(
        "{end} With plain retries the system {plain}. With restraint it {restraint}."
    ))
}

fn multiplication(system: &System, comparison: &Comparison, ways: &[Way]) -> Option<String> {
    let factors = |service: usize| comparison.each(|it| it.services[service].amplification());
    let worst = |by: &dyn Fn(usize) -> f64| {
        let services = system.callers_first().into_iter().rev();
        let worst = services.max_by(|a, b| by(*a).total_cmp(&by(*b)))?;
        (by(worst) >= MULTIPLIED).then_some(worst)
    };
    let Some(service) = worst(&|service| factors(service).into_iter().fold(0.0, f64::max)) else {
        let service = worst(&|service| ways[service].product())?;
        let (name, way) = (&system.services[service].name, &ways[service]);
        let condition = match system.services[service].faults.is_empty() {
            true => format!("If {name} failed"),
            false => format!("If {name} answered 5xx or timed out for the whole run"),
        };
        return Some(format!(
            "Calls hardly multiply in this run. {condition}, plain retries would multiply its \
             calls by up to {}: {}.",
            number(way.product()),
            way.describe()
        ));
    };
    let name = &system.services[service].name;
    let [plain, restraint] = factors(service).map(times);
    let mut text = format!(
        "Calls multiply most at {name}. Over the run it gets {plain} the calls that it needs with \
         plain retries, and {restraint} with restraint."
    );
    let [plain, restraint] = comparison.each(|outcome| peak(outcome, service));
    if plain >= 1.5 * factors(service)[0] && comparison.plain.requests >= 1000 {
        let (plain, restraint) = (times(plain), times(restraint));
        text += &format!(" At the peak it is {plain} and {restraint}.");
    }
    let worse = match factors(service) {
        [plain, restraint] if plain >= restraint => &comparison.plain,
        _ => &comparison.restraint,
    };
    let hops = match retried_hops(system, worse, service).as_slice() {
        [] => return Some(text),
        [(only, _)] => hop(system, *only),
        several => {
            let describe = |&(it, factor)| format!("{} ({})", hop(system, it), times(factor));
            list(&several.iter().map(describe).collect::<Vec<_>>(), "and")
        }
    };
    Some(format!(
        "{text} The extra calls come from retries of {hops}."
    ))
}

/// The hops whose retries gave a service most of its extra calls, from the top down. Each has its
/// attempts for each call.
fn retried_hops(system: &System, outcome: &Outcome, service: usize) -> Vec<(Hop, f64)> {
    let order = system.callers_first();
    // The calls to `service` that one request to each service leads to.
    let mut reach = vec![0.0; order.len()];
    reach[service] = 1.0;
    let mut causes = Vec::new();
    for (depth, &to) in order.iter().enumerate().rev() {
        for (call, link) in system.services[to].calls() {
            reach[to] += reach[link.to] * call.share * f64::from(call.count);
        }
        for (&from, traffic) in &outcome.services[to].callers {
            let factor = 1.0 + traffic.retries as f64 / traffic.firsts as f64;
            let extra = traffic.retries as f64 * reach[to];
            causes.push(((depth, Hop { from, to }, factor), extra));
        }
    }
    let mut causes = main_causes(causes);
    causes.sort_by_key(|((depth, ..), _)| *depth);
    let hops = causes
        .into_iter()
        .map(|((_, hop, factor), _)| (hop, factor));
    hops.collect()
}

/// The most calls in one step, over the most that were needed in one.
fn peak(outcome: &Outcome, service: usize) -> f64 {
    let service = &outcome.services[service];
    let most = |counts: &[u64]| counts.iter().copied().max().unwrap_or(0);
    most(&service.calls_by_step) as f64 / most(&service.needed_by_step).max(1) as f64
}

/// Services whose own work is more than their workers can do, even with no fault and no retry.
fn overloads(system: &System) -> Vec<String> {
    let mut most = vec![0.0; system.services.len()];
    for at in system.loads.iter().map(|load| load.during.start) {
        let demand = system.demand(|load| load.rate * f64::from(load.during.contains(&at)));
        for (most, demand) in most.iter_mut().zip(demand) {
            *most = demand.max(*most);
        }
    }
    let overload = |(service, demand): (&Service, f64)| {
        let workers = f64::from(service.workers?) * f64::from(service.replicas);
        let capacity = workers / service.latency.mean().as_secs_f64();
        let (name, sent, done) = (&service.name, number(demand), number(capacity));
        (demand > capacity).then(|| {
            format!(
                "Before any retry, {name} is sent {sent} calls a second, and can do at most {done}."
            )
        })
    };
    let services = system.services.iter().zip(most);
    services.filter_map(overload).collect()
}

fn overflows(comparison: &Comparison) -> Vec<String> {
    let mut cautions = Vec::new();
    let overflowed = comparison.each(|outcome| outcome.overflowed);
    for (mode, calls) in Mode::BOTH.into_iter().zip(overflowed) {
        if calls > 0 {
            cautions.push(format!(
                "With {mode}, {} calls were unfinished at once, which is all that the simulator \
                 holds. It refused {} more, so the figures of that run are rough.",
                count(MAX_UNDER_WAY as u64),
                count(calls)
            ));
        }
    }
    cautions
}
