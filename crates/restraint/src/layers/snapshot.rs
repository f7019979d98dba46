use std::time::Duration;

use restraint_core::breaker::Refusing;

use crate::engine::Engine;
use crate::policy::Mode;
use crate::{BreakerMode, BreakerState, Evidence, Intervention, Paced, Priority, Stop, clock};

/// The counts and state of a layer or stack at one moment. Counts run from when it was built.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Snapshot {
    /// Its name.
    pub name: String,
    /// Whether it acts on its policy.
    pub mode: Mode,
    /// Calls that have ended.
    pub calls: u64,
    /// Those that succeeded.
    pub succeeded: u64,
    /// Attempts that they dispatched. Divided by `calls`, it is the amplification.
    pub attempts: u64,
    /// The time of a typical recent attempt, once one has been answered.
    pub median: Option<Duration>,
    /// The time within which 99% of recent attempts were answered, once one has been.
    pub p99: Option<Duration>,
    /// Retries that the budget would allow now, if there is a budget.
    pub budget_tokens: Option<f64>,
    /// The widest gap that pacing keeps between a caller's attempts. Zero unless the dependency is
    /// throttling.
    pub pacing_gap: Duration,
    /// Whose calls pacing holds back.
    pub paced: Paced,
    /// Callers that the dependency has throttled lately.
    pub throttled_callers: usize,
    /// The breaker, if there is one.
    pub breaker: Option<BreakerSnapshot>,
    /// The admission limits, if there are any.
    pub admission: Option<AdmissionSnapshot>,
    stopped: [u64; Stop::ALL.len()],
    interventions: [u64; Intervention::ALL.len()],
}

/// The state of a circuit breaker.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BreakerSnapshot {
    /// The state of the circuit for calls that have none of their own.
    pub state: BreakerState,
    /// Whether an operator has forced it.
    pub mode: BreakerMode,
    /// The state of each host's or operation's circuit, sorted by key.
    pub keys: Vec<(String, BreakerState)>,
    /// What the circuit of `state` refuses, unless it is closed or an operator has forced it.
    pub refusing: Option<RefusingSnapshot>,
}

/// Which calls an open circuit refuses, and why.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RefusingSnapshot {
    /// The evidence. Unless it is [`Evidence::Failures`], every kind of call is refused.
    pub evidence: Evidence,
    /// How many kinds of call are blamed.
    pub kinds: usize,
    /// The names of those that are operations. The others are paths, which may hold secrets.
    pub operations: Vec<String>,
}

impl RefusingSnapshot {
    fn of(refusing: Refusing) -> Self {
        let named = refusing
            .kinds
            .iter()
            .filter(|kind| kind.is_public() && !kind.name().is_empty());
        Self {
            evidence: refusing.evidence,
            kinds: refusing.kinds.len(),
            operations: named.map(|kind| kind.name().to_owned()).collect(),
        }
    }
}

/// The state of the admission limits.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AdmissionSnapshot {
    /// Calls that hold a permit.
    pub in_flight: u32,
    /// Calls that wait for one.
    pub queued: u32,
    /// The concurrency limit.
    pub limit: u32,
    /// The overload guard's limit on the kinds of call that suffer, while it has one.
    pub guard_limit: Option<u32>,
    /// Whether a server is shedding requests because its runtime is too busy to start them in time.
    pub runtime_is_busy: bool,
    /// Work below this priority is shed whatever the load.
    pub shed_below: Priority,
}

impl Snapshot {
    pub(crate) fn of(engine: &Engine) -> Self {
        let now = clock::now();
        let telemetry = &engine.telemetry;
        let (succeeded, stopped) = (telemetry.succeeded(), telemetry.stopped());
        let levels = engine.levels(now);
        let breaker = engine.breaker.as_ref().zip(levels.breaker);
        let admission = engine.admission.as_ref().zip(levels.load);
        let pacing = engine
            .pacing
            .as_ref()
            .map(|it| it.pacing())
            .unwrap_or_default();
        let p99 = engine.latency.p99();
        Self {
            name: engine.name().to_owned(),
            mode: engine.policy.mode,
            calls: succeeded + stopped.iter().sum::<u64>(),
            succeeded,
            attempts: succeeded + telemetry.other_attempts(),
            median: p99.map(|_| engine.latency.median()),
            p99,
            budget_tokens: levels.tokens,
            pacing_gap: pacing.gap,
            paced: pacing.paced,
            throttled_callers: pacing.throttled_callers,
            breaker: breaker.map(|(breaker, state)| BreakerSnapshot {
                state,
                mode: breaker.mode(),
                keys: breaker.keys(now),
                refusing: breaker.refusing().map(RefusingSnapshot::of),
            }),
            admission: admission.map(|(admission, load)| AdmissionSnapshot {
                in_flight: load.in_flight,
                queued: load.queued,
                limit: load.limit,
                guard_limit: load.guard_limit,
                runtime_is_busy: levels.runtime_is_busy,
                shed_below: admission.lowest_priority(),
            }),
            stopped,
            interventions: telemetry.interventions(),
        }
    }

    /// How often it would have done this, while it was in [observe mode](Mode::Observe).
    pub fn would_have(&self, intervention: Intervention) -> u64 {
        self.interventions[intervention as usize]
    }

    /// Calls that failed and stopped for this reason. A dropped call counts as cancelled.
    pub fn stopped(&self, reason: Stop) -> u64 {
        self.stopped[reason as usize]
    }
}
