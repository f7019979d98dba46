//! What a balancer knows about one upstream.
//!
//! A breaker needs a window of failures to open, and meanwhile a dead upstream looks idle and
//! draws most of the traffic, whose retries would drain the budget. So an upstream whose last
//! attempt failed is a suspect: while others are well it gets only an occasional trial, and one
//! success clears it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::request::Parts;
use restraint_core::Moment;
use restraint_core::breaker::{Claim, Pass};
use tower_layer::Layer;

use crate::http::Client;
use crate::http::llm::Model;
use crate::{BreakerLayer, CallOptions};

/// Attempts that pass a suspect by between its trials. The default budget pays for one in ten.
const TRIAL_EVERY: u32 = 16;
const MIN_TRIAL_GAP: Duration = Duration::from_millis(100);
/// However thin the traffic, a suspect gets a trial after this long.
const MAX_TRIAL_GAP: Duration = Duration::from_secs(5);
/// No hint takes an upstream out of the rotation for longer.
const MAX_PAUSE: Duration = Duration::from_secs(60);

/// One upstream's breaker, load and recent health. Clones share them, so one upstream can serve
/// in several balancers.
#[derive(Clone, Debug)]
pub struct Upstream {
    breaker: BreakerLayer,
    stats: Arc<Stats>,
}

/// An [`Upstream`] with the client that reaches it through its breaker.
#[derive(Clone, Debug)]
pub struct Member<S> {
    pub(super) upstream: Upstream,
    pub(super) client: S,
    is_grpc: bool,
}

#[derive(Debug, Default)]
struct Stats {
    load: AtomicU32,
    is_suspect: AtomicBool,
    passed_over: AtomicU32,
    last_trial: AtomicU64,
    paused_until: AtomicU64,
}

/// How fit an upstream is for the next attempt, the fittest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Availability {
    DueTrial,
    Healthy,
    Suspect,
    /// It asked to be left alone until a time that has not come.
    Paused,
    /// Its breaker would refuse, for this long.
    Open(Duration),
}

/// An unanswered attempt, which counts as load until it is dropped.
pub(super) struct InFlight(Arc<Stats>);

impl Upstream {
    /// An upstream behind this breaker, which should serve no other.
    pub fn new(breaker: BreakerLayer) -> Self {
        Self {
            breaker,
            stats: Arc::default(),
        }
    }

    /// The same upstream behind new breaker settings, as made by [`BreakerLayer::to_builder`].
    #[must_use]
    pub fn with_breaker(&self, breaker: BreakerLayer) -> Self {
        Self {
            breaker,
            stats: Arc::clone(&self.stats),
        }
    }

    /// Its breaker, for snapshots and an operator's controls.
    pub fn breaker(&self) -> &BreakerLayer {
        &self.breaker
    }

    /// Reaches this upstream through an HTTP transport, which must send every request there
    /// whatever its URI says.
    pub fn http<S>(&self, transport: S) -> Member<Client<S, BreakerLayer>> {
        Member {
            upstream: self.clone(),
            client: self.breaker.http_layer().layer(transport),
            is_grpc: false,
        }
    }

    /// As [`http`](Self::http), for gRPC. The transport takes the same requests, so one can serve
    /// both.
    #[cfg(feature = "grpc")]
    pub fn grpc<S>(
        &self,
        transport: S,
    ) -> Member<crate::grpc::Client<S, BreakerLayer, crate::http::RequestBody>> {
        Member {
            upstream: self.clone(),
            client: self.breaker.grpc_layer().with_body().layer(transport),
            is_grpc: true,
        }
    }

    pub(super) fn load(&self) -> u32 {
        self.stats.load.load(Relaxed)
    }

    /// Asked once for each choice, which a suspect counts towards its next trial. `offer` is its
    /// breaker's answer for the call, and `may_retry` says that a failure would not be the end.
    pub(super) fn availability(
        &self,
        offer: Result<Pass, Duration>,
        may_retry: bool,
        now: Moment,
    ) -> Availability {
        let stats = &*self.stats;
        let is_probing = match offer {
            // These get through, but are likely to fail, so any other upstream is better.
            Ok(Pass::HealthCheck) => return Availability::Open(Duration::ZERO),
            Ok(Pass::EarlyProbe) if !may_retry => return Availability::Open(Duration::ZERO),
            Ok(pass) => pass.is_probe(),
            Err(wait) => return Availability::Open(wait),
        };
        if now.as_nanos() < stats.paused_until.load(Relaxed) {
            return Availability::Paused;
        }
        if is_probing {
            return Availability::DueTrial;
        }
        if !stats.is_suspect.load(Relaxed) {
            return Availability::Healthy;
        }
        let gap = now.since(Moment::from_nanos(stats.last_trial.load(Relaxed)));
        let passed_over = stats.passed_over.fetch_add(1, Relaxed);
        if gap >= MAX_TRIAL_GAP || (gap >= MIN_TRIAL_GAP && passed_over >= TRIAL_EVERY) {
            Availability::DueTrial
        } else {
            Availability::Suspect
        }
    }

    /// Whether its last attempt failed.
    pub(super) fn is_suspect(&self) -> bool {
        self.stats.is_suspect.load(Relaxed)
    }

    pub(super) fn note_chosen(&self, now: Moment) {
        if self.stats.is_suspect.load(Relaxed) {
            self.stats.start_trial_gap(now);
        }
    }

    pub(super) fn enter(&self) -> InFlight {
        self.stats.load.fetch_add(1, Relaxed);
        InFlight(Arc::clone(&self.stats))
    }
}

impl<S> Member<S> {
    /// How its breaker would let a request through, or else how long it would refuse it.
    pub(super) fn offer(
        &self,
        head: &Parts,
        claim: impl FnOnce() -> Claim,
        now: Moment,
    ) -> Result<Pass, Duration> {
        let engine = self.upstream.breaker.engine.current();
        let Some(breaker) = &engine.breaker else {
            return Ok(Pass::Closed);
        };
        let describe = || {
            let (path, options) = (head.uri.path(), head.extensions.get::<CallOptions>());
            let classified = engine.classifiers.request(head);
            let named = options
                .or(classified.as_deref())
                .and_then(CallOptions::operation_name);
            let kind = match named.or(self.is_grpc.then(|| path.trim_start_matches('/'))) {
                Some(operation) => engine.kinds.of_operation(operation, now),
                None => {
                    engine
                        .kinds
                        .of_request_to(Model::of(head), head.method.as_str(), path, now)
                }
            };
            (kind, claim())
        };
        breaker.would_admit(describe, now)
    }
}

impl Stats {
    fn start_trial_gap(&self, now: Moment) {
        self.last_trial.store(now.as_nanos(), Relaxed);
        self.passed_over.store(0, Relaxed);
    }
}

impl InFlight {
    pub(super) fn record_success(&self) {
        if self.0.is_suspect.load(Relaxed) {
            self.0.is_suspect.store(false, Relaxed);
        }
    }

    pub(super) fn record_failure(&self, now: Moment) {
        self.0.start_trial_gap(now);
        self.0.is_suspect.store(true, Relaxed);
    }

    pub(super) fn pause(&self, wait: Duration, now: Moment) {
        let until = now + wait.min(MAX_PAUSE);
        self.0.paused_until.store(until.as_nanos(), Relaxed);
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.load.fetch_sub(1, Relaxed);
    }
}
