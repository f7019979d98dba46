//! One dependency's history, and its problems.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use restraint::{BreakerMode, BreakerState, Evidence, Paced};
use serde::Serialize;
use serde_json::Value;
use tokio::time::Instant;

use super::controls::Intent;
use super::problem::{Problem, Severity};
use super::upstream::UpstreamWatch;
use super::window::{Tally, Window};
use crate::proxy::admin::clock::unix_millis;
use crate::proxy::admin::state;
use crate::proxy::telemetry::{Latencies, RouteCounts, RouteName, RouteStats};
use crate::proxy::upstream::{AddressStatus, Backend, Place, UpstreamStatus};

/// Five minutes.
const MAX_HISTORY: usize = 300;
/// Of a dependency's routes: those that are listed, and those that are reported as failing.
const MAX_ROUTES_SHOWN: usize = 20;
const MAX_FAILING_ROUTES: usize = 5;
const MAX_ADDRESSES_NAMED: usize = 5;

#[derive(Default)]
pub(super) struct DependencyWatch {
    history: VecDeque<Point>,
    window: Window,
    /// Only those that have had a request.
    routes: BTreeMap<RouteName, RouteWatch>,
    upstreams: Vec<(Place, UpstreamWatch)>,
    intent: Intent,
}

#[derive(Default)]
struct RouteWatch {
    counts: RouteCounts,
    window: Window,
}

/// The figures of one sample. The counts are for each second.
#[derive(Serialize)]
struct Point {
    at: u64,
    requests: f32,
    failed: f32,
    refused_on_purpose: f32,
    attempts: f32,
    median_ms: Option<f32>,
    p99_ms: Option<f32>,
    waiting: usize,
}

/// The history is borrowed, since as a `Value` it would take twenty times the memory.
#[derive(Serialize)]
pub(super) struct Description<'a> {
    #[serde(flatten)]
    recent: Value,
    history: Vec<&'a Point>,
}

impl DependencyWatch {
    pub(super) fn sample(
        &mut self,
        backend: &Backend,
        routes: &[Arc<RouteStats>],
        span: &Range<Instant>,
    ) {
        // A control that was changed during the sample was in force for a part of it.
        let before = std::mem::replace(&mut self.intent, Intent::of(backend));
        let intent = Intent {
            sheds: before.sheds || self.intent.sheds,
            opens_every_circuit: before.opens_every_circuit || self.intent.opens_every_circuit,
        };
        let tally = self.sample_routes(routes, intent, span);
        self.window.add(span, tally);
        let (attempts, latencies) = self.sample_upstreams(backend, span);
        if span.is_empty() {
            return;
        }
        let rate = |count: u64| (count as f32 / (span.end - span.start).as_secs_f32()).round();
        let millis = |share| Some(latencies.quantile(share)?.as_secs_f32() * 1e3);
        if self.history.len() == MAX_HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(Point {
            at: unix_millis(span.end),
            requests: rate(tally.total),
            failed: rate(tally.failed),
            refused_on_purpose: rate(tally.refused_on_purpose),
            attempts: rate(attempts),
            median_ms: millis(0.5),
            p99_ms: millis(0.99),
            waiting: self.upstreams.iter().map(|(_, it)| it.waiting).sum(),
        });
    }

    fn sample_routes(
        &mut self,
        routes: &[Arc<RouteStats>],
        intent: Intent,
        span: &Range<Instant>,
    ) -> Tally {
        let mut sum = Tally::default();
        let mut earlier = std::mem::take(&mut self.routes);
        for route in routes.iter().filter(|route| route.durations().is_some()) {
            let known = earlier.remove_entry(&route.name);
            let (name, mut watch) = known.unwrap_or_else(|| (route.name.clone(), <_>::default()));
            let before = std::mem::replace(&mut watch.counts, route.counts());
            let tally = tally_between(before, watch.counts, intent);
            watch.window.add(span, tally);
            sum = sum + tally;
            self.routes.insert(name, watch);
        }
        sum
    }

    /// Returns the attempts that ended, and the times of those that were answered.
    fn sample_upstreams(&mut self, backend: &Backend, span: &Range<Instant>) -> (u64, Latencies) {
        let (mut attempts, mut latencies) = (0, Latencies::default());
        let mut earlier: BTreeMap<_, _> = self.upstreams.drain(..).collect();
        for (place, sample) in backend.base.roster.take_samples(span.end) {
            attempts += sample.latencies.count() + sample.failed + sample.abandoned;
            latencies.merge(&sample.latencies);
            let mut watch = earlier.remove(&place).unwrap_or_default();
            watch.add(span, sample);
            self.upstreams.push((place, watch));
        }
        (attempts, latencies)
    }

    /// Silence comes first, since timeouts and shedding follow from it. Then the broadest do.
    pub(super) fn problems(&self, backend: &Backend, now: Instant) -> Vec<Problem> {
        let failing = self.failures();
        let is_failing = failing.is_some();
        let is_outage = is_failing && self.window.sum().is_mostly_failed();
        let are_all_silent = (self.upstreams.iter()).all(|(_, it)| it.silent_since(now).is_some());
        let silences = self.upstreams.iter().filter_map(|(place, upstream)| {
            let is_critical = is_outage || (are_all_silent && upstream.unanswered() > 1);
            let silence = upstream.silence(now, Severity::critical_if(is_critical))?;
            Some(silence.at_place(place))
        });
        let mut problems = Vec::from_iter(silences.chain(failing));
        if self.routes.len() > 1 {
            problems.extend(self.failing_routes());
        }
        for (place, upstream) in &self.upstreams {
            let is_told_above = is_failing && self.upstreams.len() == 1;
            let failures = upstream.failures().filter(|_| !is_told_above);
            let slowness = (upstream.slowness()).filter(|_| upstream.silent_since(now).is_none());
            let found = failures.into_iter().chain(slowness);
            problems.extend(found.map(|it| it.at_place(place)));
        }
        problems.extend(open_circuits(backend, now));
        problems.extend(limits_at_work(backend, now));
        problems
    }

    fn failures(&self) -> Option<Problem> {
        let (since, sum) = (self.window.failing_since()?, self.window.sum());
        let mut detail = explain(sum);
        let mut upstreams = self.upstreams.iter();
        if let Some(why) = upstreams.find_map(|(_, it)| it.last_failure.as_ref()) {
            detail += &format!(" The latest from an upstream: {why}.");
        }
        let severity = Severity::critical_if(sum.is_mostly_failed());
        Some(Problem::new(severity, "failing", since, "Failing", detail))
    }

    fn failing_routes(&self) -> impl Iterator<Item = Problem> {
        let failing = (self.worst_routes_first().into_iter())
            .filter_map(|(name, watch)| Some((name, watch, watch.window.failing_since()?)));
        failing
            .take(MAX_FAILING_ROUTES)
            .map(|(name, watch, since)| {
                let detail = explain(watch.window.sum());
                Problem::new(
                    Severity::Warning,
                    "route-failing",
                    since,
                    "Route failing",
                    detail,
                )
                .on(&name.route)
            })
    }

    fn worst_routes_first(&self) -> Vec<(&RouteName, &RouteWatch)> {
        let mut routes = Vec::from_iter(&self.routes);
        routes.sort_by_cached_key(|(_, watch)| {
            let sum = watch.window.sum();
            std::cmp::Reverse((sum.failed, sum.total))
        });
        routes
    }

    pub(super) fn describe(&self, name: &str, after: u64) -> Description<'_> {
        let mut routes = self.worst_routes_first();
        routes.truncate(MAX_ROUTES_SHOWN);
        routes.sort_by_key(|(name, _)| *name);
        let routes = routes.into_iter().map(|(name, watch)| {
            let mut recent = watch.window.describe();
            recent["listener"] = name.listener.as_str().into();
            recent["route"] = name.route.as_str().into();
            recent
        });
        let upstreams = self.upstreams.iter().map(|(place, watch)| {
            let mut recent = watch.describe();
            recent["url"] = place.url.as_str().into();
            recent["address"] = place.address.as_deref().into();
            recent
        });
        let mut recent = self.window.describe();
        recent["name"] = name.into();
        recent["routes"] = routes.collect();
        recent["upstreams"] = upstreams.collect();
        Description {
            recent,
            history: self.history.iter().filter(|it| it.at > after).collect(),
        }
    }
}

fn tally_between(before: RouteCounts, now: RouteCounts, intent: Intent) -> Tally {
    let mut tally = Tally {
        total: now.requests.saturating_sub(before.requests),
        failed: now.failed.saturating_sub(before.failed),
        shed: now.shed.saturating_sub(before.shed),
        refused_by_circuit: (now.refused_by_circuit).saturating_sub(before.refused_by_circuit),
        cut: now.cut.saturating_sub(before.cut),
        refused_on_purpose: 0,
    };
    if intent.sheds {
        tally.refused_on_purpose += std::mem::take(&mut tally.shed);
    }
    if intent.opens_every_circuit {
        tally.refused_on_purpose += std::mem::take(&mut tally.refused_by_circuit);
    }
    tally.failed = tally.failed.saturating_sub(tally.refused_on_purpose);
    tally
}

fn explain(sum: Tally) -> String {
    let mut text = sum.sentence("requests");
    for (count, before, after) in [
        (sum.refused_by_circuit, "An open circuit refused", ""),
        (sum.shed, "The proxy shed", ", to stay within a limit"),
        (sum.cut, "The response broke off in", ""),
    ] {
        if count > 0 {
            text += &format!(" {before} {count} of them{after}.");
        }
    }
    text
}

fn open_circuits(backend: &Backend, now: Instant) -> Vec<Problem> {
    let open =
        |title, detail: String| Problem::new(Severity::Warning, "circuit", now, title, detail);
    let mut problems = Vec::new();
    let statuses = backend.base.roster.statuses();
    let addresses_down = count_addresses_down(&statuses);
    for status in statuses {
        let name = status.url.to_string();
        let left_out = addresses_left_out(&status, &addresses_down, now);
        problems.extend(left_out.map(|it| it.at(&name)));
        let breaker = status.snapshot.breaker;
        if breaker
            .as_ref()
            .is_some_and(|it| it.mode != BreakerMode::Automatic)
        {
            continue;
        }
        if let Some(refusing) = breaker.and_then(|breaker| breaker.refusing) {
            let detail = match refusing.evidence {
                Evidence::Failures => {
                    "It refuses the kinds of call that failed, and probes for recovery.".into()
                }
                Evidence::Connections => "Connections failed, so it refuses all but probes.".into(),
                _ => "Attempts failed in a row, so it refuses all but probes.".into(),
            };
            problems.push(open("Circuit open", detail).at(&name));
        }
        let circuits = state::route_circuits(backend, &status.url).into_iter();
        let circuits = circuits.filter(|(_, state)| *state != BreakerState::Closed);
        for (route, _) in circuits.take(MAX_FAILING_ROUTES) {
            let detail = "It refuses this route's calls to this upstream, and probes for recovery.";
            problems.push(
                open("A route's circuit is open", detail.into())
                    .on(&route)
                    .at(&name),
            );
        }
    }
    problems
}

/// A title that counts over all of a dependency's URLs, since that says how much is left.
fn count_addresses_down(statuses: &[UpstreamStatus]) -> String {
    let addresses = || statuses.iter().flat_map(|it| &it.addresses);
    let down = addresses().filter(|it| !it.is_up()).count();
    match addresses().count() {
        1 => "Its only address is down".to_owned(),
        all => format!("{down} of {all} addresses down"),
    }
}

/// An open circuit is told here only if it is not that of the whole upstream.
fn addresses_left_out(status: &UpstreamStatus, title: &str, now: Instant) -> Option<Problem> {
    let is_any_up = status.addresses.iter().any(AddressStatus::is_up);
    let reasons = status
        .addresses
        .iter()
        .filter_map(|it| match it.is_healthy {
            false => Some(format!(
                "{} fails its health check or takes no connections.",
                it.address
            )),
            true if is_any_up && !it.is_up() => {
                Some(format!("{} has an open circuit.", it.address))
            }
            true => None,
        });
    let reasons: Vec<_> = reasons.collect();
    let detail = reasons[..reasons.len().min(MAX_ADDRESSES_NAMED)].join(" ");
    (!reasons.is_empty()).then(|| Problem::new(Severity::Warning, "addresses", now, title, detail))
}

fn limits_at_work(backend: &Backend, now: Instant) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut add = |kind, title, detail: &str| {
        problems.push(Problem::new(Severity::Warning, kind, now, title, detail));
    };
    if let Some(load) = state::total_admission(backend)
        && let Some(limit) = load.guard_limit
    {
        let detail = format!(
            "Calls were missing their deadlines, so the overload guard lets {limit} run at once. \
             Waiting in its queue: {}.",
            load.queued
        );
        add("overloaded", "Overloaded", &detail);
    }
    let snapshot = backend.base.dependency.snapshot();
    if snapshot.paced != Paced::Nobody {
        let detail = "The dependency asks for less traffic, so the proxy spaces out its calls.";
        add("throttled", "Throttled", detail);
    }
    if state::is_fleet_store_up(backend) == Some(false) {
        let detail = "Until it is back, retries come from a small local allowance.";
        add("fleet-store", "The fleet's store is unreachable", detail);
    }
    problems
}
