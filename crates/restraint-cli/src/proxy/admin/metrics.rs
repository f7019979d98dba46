//! Prometheus's text format, written from snapshots when it is asked for. So a request pays for no
//! recorder, and a dependency that a reload removes leaves no series behind.

use std::fmt::{Display, Write};
use std::sync::atomic::Ordering::Relaxed;

use restraint::{BreakerState, Stop};

use super::{Admin, state};
use crate::proxy::backend::{BUCKETS, Backend};
use crate::proxy::{lock, output};

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The lines of each family, which must stand together.
#[derive(Default)]
struct Families(Vec<(&'static str, String)>);

impl Families {
    /// `name` is the family's without `restraint_`, and its ending tells the type.
    fn add(&mut self, name: &'static str, help: &str, series: &str, value: impl Display) {
        let known = self.0.iter().position(|(known, _)| *known == name);
        let at = known.unwrap_or_else(|| {
            let kind = match name.rsplit('_').next() {
                Some("total") => "counter",
                Some("seconds") => "histogram",
                _ => "gauge",
            };
            let head = format!("# HELP restraint_{name} {help}\n# TYPE restraint_{name} {kind}\n");
            self.0.push((name, head));
            self.0.len() - 1
        });
        let _ = writeln!(self.0[at].1, "restraint_{name}{series} {value}");
    }
}

fn label(key: &str, text: &str) -> String {
    let text = text.replace('\\', r"\\").replace('"', "\\\"");
    format!("{key}=\"{}\"", text.replace('\n', r"\n"))
}

pub(super) fn render(admin: &Admin) -> String {
    let mut all = Families::default();
    for backend in admin.backends.iter() {
        let dependency = label("dependency", &backend.name);
        calls(&mut all, backend, &dependency);
        durations(&mut all, backend, &dependency);
        upstreams(&mut all, backend, &dependency);
    }
    let reloads = lock(&admin.status.reloads).clone();
    for (result, count) in [("success", reloads.succeeded), ("failure", reloads.failed)] {
        let series = format!("{{{}}}", label("result", result));
        all.add("reloads_total", "Reloads of the settings", &series, count);
    }
    let help = "Bytes of request bodies that are kept for retries";
    all.add("replay_bytes", help, "", admin.replay_memory.used());
    let help = "Log lines that were dropped because their reader was slow";
    all.add("dropped_log_lines_total", help, "", output::dropped_lines());
    all.0.into_iter().map(|(_, lines)| lines).collect()
}

fn calls(all: &mut Families, backend: &Backend, dependency: &str) {
    let now = backend.base().dependency.snapshot();
    let stops = Stop::ALL.iter().map(|it| (it.as_str(), now.stopped(*it)));
    for (outcome, count) in [("success", now.succeeded)].into_iter().chain(stops) {
        let series = format!("{{{dependency},{}}}", label("outcome", outcome));
        let help = "Calls, by success or the reason they stopped";
        all.add("calls_total", help, &series, count);
    }
    let series = format!("{{{dependency}}}");
    let help = "Attempts dispatched, retries and hedges included";
    all.add("attempts_total", help, &series, now.attempts);
    if let Some(tokens) = now.budget_tokens {
        let help = "Retries that the budget would allow now";
        all.add("budget_tokens", help, &series, tokens);
    }
    if let Some(load) = state::admission(backend) {
        all.add(
            "in_flight",
            "Calls that hold a permit",
            &series,
            load.in_flight,
        );
        all.add(
            "queued",
            "Calls that wait for a permit",
            &series,
            load.queued,
        );
        let help = "The most calls that may hold a permit";
        all.add("concurrency_limit", help, &series, load.limit);
    }
}

fn durations(all: &mut Families, backend: &Backend, dependency: &str) {
    let help = "Time from a call's start to its response or failure";
    let mut add =
        |series: String, value: f64| all.add("call_duration_seconds", help, &series, value);
    let bounds = BUCKETS.iter().map(|it| (*it as f64 / 1e6).to_string());
    let mut count = 0.0;
    for (bound, more) in bounds.chain(["+Inf".into()]).zip(&backend.traffic.counts) {
        count += more.load(Relaxed) as f64;
        add(format!("_bucket{{{dependency},le=\"{bound}\"}}"), count);
    }
    let seconds = backend.traffic.total_micros.load(Relaxed) as f64 / 1e6;
    add(format!("_sum{{{dependency}}}"), seconds);
    add(format!("_count{{{dependency}}}"), count);
}

fn upstreams(all: &mut Families, backend: &Backend, dependency: &str) {
    for (upstream, endpoint) in backend.base().upstreams.iter().zip(&backend.endpoints) {
        let now = upstream.breaker().snapshot();
        let url = label("upstream", &endpoint.url().to_string());
        let series = format!("{{{dependency},{url}}}");
        let help = "Attempts sent to one upstream";
        all.add("upstream_attempts_total", help, &series, now.attempts);
        let help = "Attempts that one upstream answered with success";
        all.add("upstream_successes_total", help, &series, now.succeeded);
        if let Some(breaker) = now.breaker {
            let state = match breaker.state {
                BreakerState::Closed => 0,
                BreakerState::HalfOpen => 1,
                _ => 2,
            };
            all.add(
                "breaker_state",
                "0 closed, 1 half-open, 2 open",
                &series,
                state,
            );
        }
    }
}
