//! What a run measured.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::refusals::Refusal;
use crate::system::Hop;

/// A way to run a system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// With ordinary retries and timeouts.
    Plain,
    /// With the real layers.
    Restraint,
}

/// Both runs of one system.
#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    /// With ordinary retries and timeouts.
    pub plain: Outcome,
    /// With the real layers.
    pub restraint: Outcome,
}

/// One run.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    /// The requests that users sent.
    pub requests: u64,
    /// The share of them that was answered well and in time.
    pub succeeded: f64,
    /// Of those, if there were any.
    pub latency: Option<Latencies>,
    /// The share that succeeded of those that ended before any fault or surge, if enough did.
    pub succeeded_untroubled: Option<f64>,
    /// When the trouble ended, if any request was sent after that.
    pub calm_from: Option<Duration>,
    /// From the end of the last fault until 95% succeed and go on doing so, if they ever do.
    pub recovery: Option<Duration>,
    /// In the system's order.
    pub services: Vec<ServiceOutcome>,
    /// The users' requests over time.
    pub timeline: Timeline,
    /// Calls that were refused because the simulator could hold no more.
    pub overflowed: u64,
}

/// In milliseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Latencies {
    /// The mean.
    pub mean: f64,
    /// The median.
    pub p50: f64,
    /// The 99th percentile.
    pub p99: f64,
}

/// One service in one run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServiceOutcome {
    /// The calls that reached it, with those that its server layer then refused.
    pub calls: u64,
    /// The calls that it would get if none failed.
    pub needed: u64,
    /// Its calls, by the service that made them, or none for users.
    pub callers: BTreeMap<Option<usize>, Traffic>,
    /// Writes that it applied more than once, by the hop whose retry did that.
    pub duplicates: BTreeMap<Hop, u64>,
    /// Its calls in each step of the timeline.
    pub calls_by_step: Vec<u64>,
    /// What the requests of each step needed of it.
    pub needed_by_step: Vec<u64>,
}

/// The attempts that reached a service by one hop.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Traffic {
    /// The first of each call.
    pub firsts: u64,
    /// The others.
    pub retries: u64,
}

/// The users' requests, by the step in which they were sent.
#[derive(Clone, Debug, PartialEq)]
pub struct Timeline {
    /// The length of each step. They divide the run evenly.
    pub step: Duration,
    /// How many were sent.
    pub sent: Vec<u64>,
    /// How many of those succeeded.
    pub good: Vec<u64>,
    /// The time that those took together.
    pub took: Vec<Duration>,
    /// How many failed after a protection had stopped one of their calls.
    pub refused: BTreeMap<Refusal, Vec<u64>>,
}

impl Mode {
    /// In the order in which they are shown.
    pub const BOTH: [Self; 2] = [Self::Plain, Self::Restraint];
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Plain => "plain retries",
            Self::Restraint => "restraint",
        })
    }
}

impl Comparison {
    /// One value for each run, in the order of [`Mode::BOTH`].
    pub fn each<'a, T>(&'a self, value: impl FnMut(&'a Outcome) -> T) -> [T; 2] {
        [&self.plain, &self.restraint].map(value)
    }
}

impl Outcome {
    /// Writes that were applied more than once.
    pub fn duplicate_writes(&self) -> u64 {
        self.services
            .iter()
            .map(ServiceOutcome::duplicate_writes)
            .sum()
    }
}

impl ServiceOutcome {
    /// Writes that it applied more than once.
    pub fn duplicate_writes(&self) -> u64 {
        self.duplicates.values().sum()
    }

    /// Its calls over the number that it would get with no retry. It is 1 if it needs none.
    pub fn amplification(&self) -> f64 {
        match self.needed {
            0 => 1.0,
            needed => self.calls as f64 / needed as f64,
        }
    }
}
