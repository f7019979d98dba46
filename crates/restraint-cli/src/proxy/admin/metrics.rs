//! Metrics for Prometheus, taken from snapshots when they are asked for. So a request pays for no
//! recorder, and a dependency that a reload removes leaves no series behind.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use http::StatusCode;
use prometheus::{Counter, Gauge, Opts, Registry, Result, TextEncoder};
use restraint::{BreakerState, Evidence, Stop};

use super::context::Admin;
use super::error::AdminError;
use super::state;
use crate::proxy::log;
use crate::proxy::telemetry::{RouteName, RouteStats, SPANS};
use crate::proxy::upstream::Backend;
use crate::settings::{Trial, TrialKind};

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

type Labels<'a> = &'a [(&'a str, &'a str)];

/// The series of one request for `/metrics`.
struct Scrape {
    registry: Registry,
}

pub(super) fn render(admin: &Admin) -> std::result::Result<String, AdminError> {
    encode(admin).map_err(|why| AdminError::new(StatusCode::INTERNAL_SERVER_ERROR, why.to_string()))
}

fn encode(admin: &Admin) -> Result<String> {
    let scrape = Scrape {
        registry: Registry::new_custom(Some("restraint".into()), None)?,
    };
    scrape.add_process(admin)?;
    scrape.add_trials(&admin.trials)?;
    for backend in admin.backends.iter() {
        scrape.add_dependency(backend)?;
        scrape.add_upstreams(backend)?;
        scrape.add_loops(backend)?;
    }
    for route in RouteStats::all() {
        scrape.add_route(&route)?;
    }
    TextEncoder::new().encode_to_string(&scrape.registry.gather())
}

impl Scrape {
    fn add_process(&self, admin: &Admin) -> Result<()> {
        let reloads = admin.status.reloads();
        for (result, count) in [("success", reloads.succeeded), ("failure", reloads.failed)] {
            self.counter(
                "reloads_total",
                "Reloads of the settings",
                &[("result", result)],
                count,
            )?;
        }
        let help = "Bytes of request bodies that are kept for retries";
        self.gauge("replay_bytes", help, &[], admin.replay_memory.used() as f64)?;
        for (result, count) in [("exported", &SPANS.exported), ("dropped", &SPANS.dropped)] {
            let help = "Spans, by whether the collector took them";
            self.counter(
                "spans_total",
                help,
                &[("result", result)],
                count.load(Relaxed),
            )?;
        }
        if let Some(count) = admin.runs.as_ref().and_then(|runs| runs.needing_person()) {
            let help = "1 while the store of durable runs can be read";
            self.gauge("runs_store_up", help, &[], count.is_ok().into())?;
            if let Ok(count) = count {
                let help = "Durable runs that need a person, up to 10,000";
                self.gauge("runs_needing_person", help, &[], count as f64)?;
            }
        }
        let help = "1 if the latest reload failed, so that older settings are in force";
        self.gauge(
            "last_reload_failed",
            help,
            &[],
            reloads.error.is_some().into(),
        )?;
        let help = "Log lines that were dropped because their reader was slow";
        self.counter("dropped_log_lines_total", help, &[], log::dropped_lines())
    }

    fn add_trials(&self, trials: &[Trial]) -> Result<()> {
        // A route may have been written twice.
        let mut series = BTreeSet::new();
        for trial in trials {
            let metric = match trial.kind {
                TrialKind::Observe => ("observing", "1 where the policy is only observed"),
                TrialKind::Faults(_) => ("injecting_faults", "1 where faults are injected"),
            };
            series.insert((
                metric,
                &trial.dependency,
                trial.route.clone().unwrap_or_default(),
            ));
        }
        for ((name, help), dependency, (listener, route)) in series {
            let route = RouteName {
                dependency: dependency.clone(),
                listener,
                route,
            };
            self.gauge(name, help, &route.labels(), 1.0)?;
        }
        Ok(())
    }

    /// A route has series from its first request on, and those of gRPC from its first gRPC call.
    fn add_route(&self, route: &RouteStats) -> Result<()> {
        let Some(durations) = route.durations() else {
            return Ok(());
        };
        let labels = route.name.labels();
        let with = |more| [labels[0], labels[1], labels[2], more];
        for (class, count) in route.by_status_class() {
            let help = "Requests, by the class of their status";
            self.counter("requests_total", help, &with(("status", class)), count)?;
        }
        if route.by_grpc_code().any(|(_, count)| count > 0) {
            for (code, count) in route.by_grpc_code() {
                let help = "gRPC calls, by the code that they ended with";
                self.counter("grpc_responses_total", help, &with(("code", code)), count)?;
            }
        }
        let counts = route.counts();
        let help = "Requests that ended in a 5xx or its like in gRPC, or were cut";
        self.counter("failed_requests_total", help, &labels, counts.failed)?;
        let help = "Responses whose body broke off after it had begun";
        self.counter("cut_streams_total", help, &labels, counts.cut)?;
        if route.faults() > 0 {
            let help = "Attempts that were given a fault on purpose";
            self.counter("injected_faults_total", help, &labels, route.faults())?;
        }
        self.registry.register(Box::new(durations.clone()))
    }

    fn add_dependency(&self, backend: &Backend) -> Result<()> {
        let snapshot = backend.base.dependency.snapshot();
        let dependency = ("dependency", backend.name.as_str());
        let help = "Calls, by success or the reason they stopped";
        self.counter(
            "calls_total",
            help,
            &[dependency, ("outcome", "success")],
            snapshot.succeeded,
        )?;
        for &stop in Stop::ALL {
            let labels = &[dependency, ("outcome", stop.as_str())];
            self.counter("calls_total", help, labels, snapshot.stopped(stop))?;
        }

        for (intervention, count) in state::would_have(backend) {
            let help = "What the policy would have done, where it is only observed";
            let labels = &[dependency, ("intervention", intervention.as_str())];
            self.counter("observed_total", help, labels, count)?;
        }

        let labels = &[dependency];
        let help = "Attempts dispatched, retries and hedges included";
        self.counter("attempts_total", help, labels, snapshot.attempts)?;
        if let Some(tokens) = snapshot.budget_tokens {
            let help = "Retries that the budget would allow now";
            self.gauge("budget_tokens", help, labels, tokens)?;
        }
        if let Some(is_up) = state::is_fleet_store_up(backend) {
            let help = "1 while the store of the fleet's retry budget answers";
            self.gauge("fleet_store_up", help, labels, is_up.into())?;
        }
        let help = "0 nobody is paced, 1 the throttled callers, 2 all callers";
        self.gauge("pacing_state", help, labels, (snapshot.paced as u8).into())?;
        if let Some(admission) = state::total_admission(backend) {
            let help = "Calls that hold a permit";
            self.gauge("in_flight", help, labels, admission.in_flight as f64)?;
            let help = "Calls that wait for a permit";
            self.gauge("queued", help, labels, admission.queued as f64)?;
            let help = "The most calls that may hold a permit";
            self.gauge("concurrency_limit", help, labels, admission.limit as f64)?;
            let help =
                "The overload guard's limit on the calls that suffer, or 0 while it has none";
            let guard_limit = admission.guard_limit.unwrap_or(0);
            self.gauge("guard_limit", help, labels, guard_limit.into())?;
        }
        self.registry
            .register(Box::new(backend.call_durations.clone()))
    }

    fn add_upstreams(&self, backend: &Backend) -> Result<()> {
        for status in backend.base.roster.statuses() {
            let (url, snapshot) = (status.url.to_string(), status.snapshot);
            let labels = &[("dependency", backend.name.as_str()), ("upstream", &url)];
            let help = "Attempts sent to one upstream";
            self.counter("upstream_attempts_total", help, labels, snapshot.attempts)?;
            let help = "Attempts that one upstream answered with success";
            self.counter("upstream_successes_total", help, labels, snapshot.succeeded)?;
            for (state, count) in status.circuits.transitions() {
                let help = "Times that one of an upstream's circuits opened or closed";
                let labels = &[labels[0], labels[1], ("state", state.as_str())];
                self.counter("breaker_transitions_total", help, labels, count)?;
            }
            for status in &status.addresses {
                let help = "1 for each address that is healthy and whose circuit is closed";
                let labels = &[labels[0], labels[1], ("address", &status.address)];
                self.gauge("address_up", help, labels, status.is_up().into())?;
            }
            if let Some(breaker) = snapshot.breaker {
                let state = match breaker.state {
                    BreakerState::Closed => 0.0,
                    BreakerState::HalfOpen => 1.0,
                    _ => 2.0,
                };
                self.gauge(
                    "breaker_state",
                    "0 closed, 1 half-open, 2 open",
                    labels,
                    state,
                )?;
                let evidence = breaker.refusing.map(|refusing| refusing.evidence);
                for &each in Evidence::ALL {
                    let help = "1 for the evidence on which the circuit refuses calls";
                    let labels = &[labels[0], labels[1], ("evidence", each.as_str())];
                    self.gauge(
                        "breaker_refusing",
                        help,
                        labels,
                        (evidence == Some(each)).into(),
                    )?;
                }
            }
        }
        Ok(())
    }

    fn add_loops(&self, backend: &Backend) -> Result<()> {
        let Some(counts) = backend.loops.as_ref().map(|guard| guard.counts()) else {
            return Ok(());
        };
        let dependency = ("dependency", backend.name.as_str());
        for (name, help, by_rule) in [
            (
                "loop_stops_total",
                "Requests that the loop guard stopped",
                &counts.stops,
            ),
            (
                "loop_warnings_total",
                "Responses with a loop warning",
                &counts.warnings,
            ),
        ] {
            for (rule, count) in by_rule {
                self.counter(name, help, &[dependency, ("rule", rule)], *count)?;
            }
        }
        for (reason, count) in counts.unjudged {
            let help = "Requests that were passed on with their conversation unjudged";
            self.counter(
                "loop_unjudged_total",
                help,
                &[dependency, ("reason", reason)],
                count,
            )?;
        }
        for (name, help, count) in [
            (
                "loop_judged_total",
                "Conversations that were judged",
                counts.judged,
            ),
            (
                "loop_estimated_total",
                "Replies that gave no usage",
                counts.estimated,
            ),
            (
                "loop_forgotten_runs_total",
                "Runs that made room for others",
                counts.forgotten_runs,
            ),
            (
                "loop_store_errors_total",
                "Costs that could not be stored",
                counts.store_errors,
            ),
        ] {
            self.counter(name, help, &[dependency], count)?;
        }
        Ok(())
    }

    fn counter(&self, name: &str, help: &str, labels: Labels<'_>, value: u64) -> Result<()> {
        let counter = Counter::with_opts(options(name, help, labels))?;
        counter.inc_by(value as f64);
        self.registry.register(Box::new(counter))
    }

    fn gauge(&self, name: &str, help: &str, labels: Labels<'_>, value: f64) -> Result<()> {
        let gauge = Gauge::with_opts(options(name, help, labels))?;
        gauge.set(value);
        self.registry.register(Box::new(gauge))
    }
}

fn options(name: &str, help: &str, labels: Labels<'_>) -> Opts {
    let mut options = Opts::new(name, help);
    for &(key, value) in labels {
        options = options.const_label(key, value);
    }
    options
}
