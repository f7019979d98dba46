//! What a comparison means, in plain words.

use restraint::Policy;

use super::text::{count, number, percent, time, times};
use super::timeouts;
use crate::run::{Comparison, MAX_UNDER_WAY, Mode, Outcome};
use crate::system::{Front, Service, System};

/// Calls count as multiplied from this factor on.
pub(super) const MULTIPLIED: f64 = 1.1;
/// A difference in the share that succeeds that is worth a word.
const NOTABLE: f64 = 0.01;
/// The most findings of one kind.
const MOST_OF_A_KIND: usize = 4;

/// The way to a service on which retries multiply the most.
#[derive(Clone)]
struct Way {
    /// The hops that retry, with their attempts.
    hops: Vec<(String, u32)>,
    /// A hop above, on any way, that even restraint retries.
    repeats_as_a_read: Option<String>,
}

pub(super) fn findings(system: &System, comparison: &Comparison) -> Vec<String> {
    let ways = ways(system);
    let kinds = [
        Vec::from_iter(recovery(system, comparison)),
        Vec::from_iter(multiplication(system, comparison, &ways)),
        overloads(system),
        writes(system, comparison, &ways),
        timeouts::longer_than_their_callers(system),
        cautions(comparison),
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

fn recovery(system: &System, comparison: &Comparison) -> Option<String> {
    let Some(from) = system.calm_from() else {
        return Some("No fault ends while requests come, so recovery is not measured.".to_owned());
    };
    if from.is_zero() {
        let is_untried = system.services.iter().all(|it| it.faults.is_empty());
        let advice = "Nothing is made to go wrong. Add a [[fault]] to see how the system fares.";
        return is_untried.then(|| advice.to_owned());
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
        return Some(format!(
            "Calls hardly multiply in this run. If {name} failed, plain retries would multiply \
             its calls by up to {}: {}.",
            number(way.product()),
            way.describe()
        ));
    };
    let (name, way) = (&system.services[service].name, &ways[service]);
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
    if way.hops.len() > 1 {
        text += &format!(" The attempts on the way are {}.", way.describe());
    }
    Some(text)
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

fn writes(system: &System, comparison: &Comparison, ways: &[Way]) -> Vec<String> {
    let mut findings = Vec::new();
    for (index, service) in system.services.iter().enumerate() {
        let mut risks = Vec::new();
        for (caller, way) in system.services.iter().zip(ways) {
            let writes = caller.calls().filter(|(call, _)| call.is_write);
            for (_, link) in writes.filter(|(_, link)| link.to == index) {
                let hop = format!("{} → {}", caller.name, service.name);
                risks.extend(risk(&caller.name, hop, &link.policy, way));
            }
        }
        let applied = comparison.each(|outcome| outcome.services[index].duplicate_writes);
        let measured = match applied.map(count) {
            _ if applied == [0, 0] && risks.is_empty() => continue,
            _ if applied == [0, 0] => "None was in this run.".to_owned(),
            [plain, restraint] => {
                format!(
                    "That happened to {plain} with plain retries, and to {restraint} with restraint."
                )
            }
        };
        risks.truncate(1);
        risks.push(measured);
        let (name, rest) = (&service.name, risks.join(" "));
        findings.push((
            applied,
            format!("A write to {name} can be applied twice. {rest}"),
        ));
    }
    findings.sort_by_key(|([plain, restraint], _)| std::cmp::Reverse((*restraint, *plain)));
    findings.into_iter().map(|(_, text)| text).collect()
}

/// Why a write that `caller` makes may be repeated, if it may.
fn risk(caller: &str, hop: String, policy: &Policy, way: &Way) -> Option<String> {
    if policy.idempotency_keys {
        None
    } else if policy.repeatable && policy.attempts > 1 {
        Some(format!(
            "Even restraint resends it, since {hop} is `repeatable`."
        ))
    } else if let Some(read) = &way.repeats_as_a_read {
        Some(format!(
            "Even restraint may repeat it, since {read} leads to it and counts as safe to repeat."
        ))
    } else if policy.attempts > 1 {
        Some(format!(
            "Plain retries in {caller} resend it when its answer is late or lost."
        ))
    } else {
        let (above, _) = way.hops.last()?;
        Some(format!(
            "Plain retries of {above} make {caller} send it again."
        ))
    }
}

fn cautions(comparison: &Comparison) -> Vec<String> {
    let mut cautions = Vec::new();
    let [plain, restraint] = comparison.each(|outcome| outcome.succeeded);
    if plain - restraint >= NOTABLE {
        cautions.push(format!(
            "Fewer requests succeed with restraint: {} against {}. It gives up calls that plain \
             retries go on with. If the services can bear those, loosen its budget, breaker or limits.",
            percent(restraint),
            percent(plain)
        ));
    }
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

fn ways(system: &System) -> Vec<Way> {
    let start = Way {
        hops: Vec::new(),
        repeats_as_a_read: None,
    };
    let mut ways = vec![start; system.services.len()];
    let mut gets_reads = vec![false; system.services.len()];
    for load in &system.loads {
        gets_reads[load.service] |= !load.is_write;
    }
    for index in system.callers_first() {
        let service = &system.services[index];
        if let Front::Proxy(policy, _) = &service.front {
            let hop = format!("the proxy → {}", service.name);
            ways[index] = ways[index].then(hop, policy, gets_reads[index]);
        }
        for (call, link) in service.calls() {
            gets_reads[link.to] |= !call.is_write;
            let hop = format!("{} → {}", service.name, system.services[link.to].name);
            let way = ways[index].then(hop, &link.policy, !call.is_write);
            let known = &mut ways[link.to];
            if way.product() > known.product() {
                known.hops = way.hops;
            }
            known.repeats_as_a_read = known.repeats_as_a_read.take().or(way.repeats_as_a_read);
        }
    }
    ways
}

impl Way {
    fn then(&self, hop: String, policy: &Policy, is_read: bool) -> Self {
        let mut way = self.clone();
        if policy.attempts > 1 {
            if is_read || policy.repeatable {
                way.repeats_as_a_read = Some(hop.clone());
            }
            way.hops.push((hop, policy.attempts));
        }
        way
    }

    fn product(&self) -> f64 {
        let attempts = self.hops.iter().map(|(_, attempts)| f64::from(*attempts));
        attempts.product()
    }

    fn describe(&self) -> String {
        let describe = |(hop, attempts): &(String, u32)| format!("{attempts} for {hop}");
        let hops: Vec<_> = self.hops.iter().map(describe).collect();
        hops.join(", times ")
    }
}
