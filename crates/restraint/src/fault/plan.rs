//! Which fault each request gets.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::Verdict;
use crate::policy::InvalidPolicy;
use crate::sync::lock;

/// Lets shares such as 0.33, 0.56 and 0.11 add up to 1.
const ROUNDING: f64 = 1e-9;

/// One way for an attempt to go wrong. Only a delay and a lost reply let the service see the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The connection is refused, which proves that the attempt had no effect.
    Refuse,
    /// The connection is reset. The service has not seen the request, but the caller can't know that.
    Reset,
    /// The attempt fails with an error that is classified in this way.
    Error(Verdict),
    /// The response has this status and no body. Outside [HTTP](Faults::http_layer) it is an
    /// unclassified error.
    #[cfg(feature = "http")]
    Status(::http::StatusCode),
    /// The request reaches the service this much later.
    Delay(Duration),
    /// No answer ever comes.
    Hang,
    /// The service handles the request, and the connection is reset before its reply arrives.
    LoseReply,
}

/// Decides which [`Fault`] each request gets. Clones share one sequence.
///
/// It is a layer for any service. HTTP and gRPC clients take its `http_layer`, and any other
/// operation [`run`](Self::run).
#[derive(Clone, Debug)]
pub struct Faults(Arc<Mutex<Plan>>);

#[derive(Debug)]
struct Plan {
    script: VecDeque<Option<Fault>>,
    shares: Vec<(f64, Fault)>,
    random: SmallRng,
    injected: u64,
}

impl Faults {
    /// Gives these faults to the first requests, in order, and none to the rest.
    /// A `None` in the script lets a request pass.
    pub fn script(script: impl IntoIterator<Item: Into<Option<Fault>>>) -> Self {
        Self::new(script.into_iter().map(Into::into).collect(), Vec::new())
    }

    /// Gives each fault to its share of the requests, at random. A request gets at most one, so the
    /// shares may add up to at most 1.
    ///
    /// The sequence is the same in each run. [`seed`](Self::seed) chooses another.
    pub fn shares(shares: impl IntoIterator<Item = (f64, Fault)>) -> Result<Self, InvalidPolicy> {
        let shares: Vec<_> = shares.into_iter().collect();
        if !shares.iter().all(|(share, _)| (0.0..=1.0).contains(share)) {
            return Err(InvalidPolicy::new("share", "must be from 0 to 1"));
        }
        if shares.iter().map(|(share, _)| share).sum::<f64>() > 1.0 + ROUNDING {
            return Err(InvalidPolicy::new(
                "share",
                "must add up to at most 1 over all the faults",
            ));
        }
        Ok(Self::new(VecDeque::new(), shares))
    }

    fn new(script: VecDeque<Option<Fault>>, shares: Vec<(f64, Fault)>) -> Self {
        Self(Arc::new(Mutex::new(Plan {
            script,
            shares,
            random: SmallRng::seed_from_u64(0),
            injected: 0,
        })))
    }

    /// Seeds the choice by share.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        lock(&self.0).random = SmallRng::seed_from_u64(seed);
        self
    }

    /// Decides the fault of the next request, for a caller that acts on it by itself.
    pub fn draw(&self) -> Option<Fault> {
        let mut plan = lock(&self.0);
        let fault = plan.script.pop_front().unwrap_or_else(|| plan.by_share());
        plan.injected += u64::from(fault.is_some());
        fault
    }

    /// How many requests have been given a fault.
    pub fn injected(&self) -> u64 {
        lock(&self.0).injected
    }
}

impl Plan {
    fn by_share(&mut self) -> Option<Fault> {
        let mut point: f64 = self.random.random();
        self.shares.iter().find_map(|&(share, fault)| {
            point -= share;
            (point < 0.0).then_some(fault)
        })
    }
}
