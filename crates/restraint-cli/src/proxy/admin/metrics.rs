//! Metrics for Prometheus, taken from snapshots when they are asked for. So a request pays for no
//! recorder, and a dependency that a reload removes leaves no series behind.

use http::StatusCode;
use prometheus::{Counter, Gauge, Opts, Registry, Result, TextEncoder};
use restraint::{BreakerState, Grounds, Stop};

use super::context::Admin;
use super::error::AdminError;
use super::state;
use crate::proxy::log;
use crate::proxy::upstream::Backend;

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
    for backend in admin.backends.iter() {
        scrape.add_dependency(backend)?;
        scrape.add_upstreams(backend)?;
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
        let help = "Log lines that were dropped because their reader was slow";
        self.counter("dropped_log_lines_total", help, &[], log::dropped_lines())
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

        let labels = &[dependency];
        let help = "Attempts dispatched, retries and hedges included";
        self.counter("attempts_total", help, labels, snapshot.attempts)?;
        if let Some(tokens) = snapshot.budget_tokens {
            let help = "Retries that the budget would allow now";
            self.gauge("budget_tokens", help, labels, tokens)?;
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
        for (endpoint, upstream) in &backend.base.upstreams {
            let snapshot = upstream.breaker().snapshot();
            let url = endpoint.url().to_string();
            let labels = &[("dependency", backend.name.as_str()), ("upstream", &url)];
            let help = "Attempts sent to one upstream";
            self.counter("upstream_attempts_total", help, labels, snapshot.attempts)?;
            let help = "Attempts that one upstream answered with success";
            self.counter("upstream_successes_total", help, labels, snapshot.succeeded)?;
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
                let grounds = breaker.refusing.map(|refusing| refusing.grounds);
                for &each in Grounds::ALL {
                    let help = "1 for the evidence on which the circuit refuses calls";
                    let labels = &[labels[0], labels[1], ("evidence", each.as_str())];
                    self.gauge(
                        "breaker_refusing",
                        help,
                        labels,
                        (grounds == Some(each)).into(),
                    )?;
                }
            }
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
