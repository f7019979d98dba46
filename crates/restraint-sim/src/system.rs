//! What is simulated: services, the calls between them, their users and their faults.

use std::ops::Range;
use std::time::Duration;

use restraint::Policy;

use crate::model::{Fault, Latency, Trouble};

/// The longest run, and the longest time that a file may name.
pub const MAX_DURATION: Duration = Duration::from_hours(24);
/// The most services.
pub const MAX_SERVICES: usize = 500;
/// The most loads, and the most faults.
pub const MAX_ENTRIES: usize = 1000;
/// The most times that one call may be made for a request.
pub const MAX_COUNT: u32 = 10_000;
/// The most calls in a run, if none were retried.
pub const MAX_CALLS: u64 = 100_000_000;
const MAX_REPLICAS: u64 = 10_000;
const MAX_WORKERS: u64 = 1_000_000;
/// Each pair of a calling and a called replica has a breaker.
const MAX_PAIRS: u64 = 50_000;

/// A whole system. Services are named by their place in `services`, and call in no circle.
#[derive(Clone, Debug)]
pub struct System {
    /// How long users send requests for.
    pub duration: Duration,
    /// Decides everything that is left to chance.
    pub seed: u64,
    /// In the order of the file.
    pub services: Vec<Service>,
    /// At least one.
    pub loads: Vec<Load>,
}

/// A service, all of whose replicas are alike.
#[derive(Clone, Debug)]
pub struct Service {
    /// Fit to print.
    pub name: String,
    /// Its own work, which comes before its calls.
    pub latency: Latency,
    /// For each replica. A worker is held until its request's calls have ended.
    pub workers: Option<u32>,
    /// At least 1.
    pub replicas: u32,
    /// What its requests pass on their way in.
    pub front: Front,
    /// The services that it calls, each once.
    pub links: Vec<Link>,
    /// Taken in turn, until one fails.
    pub steps: Vec<Step>,
    /// Each with how many of the replicas it strikes.
    pub faults: Vec<(Fault, u32)>,
}

/// What guards a service's requests.
#[derive(Clone, Debug)]
pub enum Front {
    /// A `ServerLayer`, with this policy, and this retry allowance if not its usual one.
    Library(Policy, Option<u32>),
    /// A proxy's listener, and the policy under which it calls the application.
    Proxy(Policy, Listener),
    /// Nothing, for an application whose proxy carries only its calls.
    Bare,
}

/// A listener of a proxy.
#[derive(Clone, Copy, Debug)]
pub struct Listener {
    /// Whether it believes its callers.
    pub is_trusted: bool,
    /// The retries that one request may spend.
    pub retry_allowance: u32,
}

/// One service's way to another.
#[derive(Clone, Debug)]
pub struct Link {
    /// The service that is called.
    pub to: usize,
    /// The dependency's policy.
    pub policy: Policy,
    /// Set if the calls go through a proxy.
    pub listener: Option<Listener>,
}

/// The way from a caller to a service, with that service's proxy if it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hop {
    /// The service that calls, or none for users.
    pub from: Option<usize>,
    /// The service that is called.
    pub to: usize,
}

/// Calls that end before the next step's begin.
#[derive(Clone, Debug)]
pub enum Step {
    /// One call, whose repeats are made in turn.
    InTurn(Call),
    /// Calls that are all made at once, repeats and all.
    AtOnce(Vec<Call>),
}

/// A call that a service makes for its requests.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// Its place in the service's `links`.
    pub link: usize,
    /// How many times it is made.
    pub count: u32,
    /// The share of requests that make it.
    pub share: f64,
    /// Whether it is a POST and not a GET.
    pub is_write: bool,
}

/// Users who send requests to a service, and never retry.
#[derive(Clone, Debug)]
pub struct Load {
    /// The service that they call.
    pub service: usize,
    /// Requests a second.
    pub rate: f64,
    /// When they send them, within the run.
    pub during: Range<Duration>,
    /// When a user gives up.
    pub patience: Option<Duration>,
    /// Whether their requests are writes.
    pub is_write: bool,
}

impl Step {
    /// Its calls.
    pub fn calls(&self) -> &[Call] {
        match self {
            Self::InTurn(call) => std::slice::from_ref(call),
            Self::AtOnce(calls) => calls,
        }
    }
}

impl Service {
    /// Each of its calls, with the link that it takes.
    pub fn calls(&self) -> impl Iterator<Item = (&Call, &Link)> {
        let calls = self.steps.iter().flat_map(Step::calls);
        calls.map(|call| (call, &self.links[call.link]))
    }

    fn most_workers(&self) -> u32 {
        let left = self.faults.iter().map(|(fault, _)| match fault.trouble {
            Trouble::Workers(left) => left,
            _ => 0,
        });
        self.workers.or(left.max()).unwrap_or(0)
    }
}

impl System {
    /// The services, each before those that it calls. If there is no such order, the error is a
    /// circle of services, each of which calls the next, and the last the first.
    pub fn order(&self) -> Result<Vec<usize>, Vec<usize>> {
        fn visit(
            system: &System,
            service: usize,
            path: &mut Vec<usize>,
            done: &mut Vec<usize>,
        ) -> Result<(), Vec<usize>> {
            if let Some(start) = path.iter().position(|caller| *caller == service) {
                return Err(path.split_off(start));
            }
            if !done.contains(&service) {
                path.push(service);
                for link in system.services[service].links.iter().rev() {
                    visit(system, link.to, path, done)?;
                }
                done.extend(path.pop());
            }
            Ok(())
        }

        let mut done = Vec::new();
        for service in (0..self.services.len()).rev() {
            visit(self, service, &mut Vec::new(), &mut done)?;
        }
        done.reverse();
        Ok(done)
    }

    pub(crate) fn callers_first(&self) -> Vec<usize> {
        self.order().expect("a system has no circle")
    }

    /// The calls that each service gets on average with no retry, if each load sends `requests`.
    pub(crate) fn demand(&self, requests: impl Fn(&Load) -> f64) -> Vec<f64> {
        let mut demand = vec![0.0; self.services.len()];
        for load in &self.loads {
            demand[load.service] += requests(load);
        }
        for caller in self.callers_first() {
            for (call, link) in self.services[caller].calls() {
                demand[link.to] += demand[caller] * call.share * f64::from(call.count);
            }
        }
        demand
    }

    /// For each service, whether any user's request can lead to it.
    pub fn reached(&self) -> Vec<bool> {
        let demand = self.demand(|_| 1.0).into_iter();
        demand.map(|calls| calls > 0.0).collect()
    }

    /// Refuses a system that would take too long or too much memory.
    pub fn check_size(&self) -> Result<(), String> {
        let total = |each: &dyn Fn(&Service) -> u64| {
            let all = |service: &Service| each(service).saturating_mul(service.replicas.into());
            self.services.iter().map(all).fold(0, u64::saturating_add)
        };
        let called = |service: &Service| {
            let replicas = |link: &Link| u64::from(self.services[link.to].replicas);
            service.links.iter().map(replicas).sum()
        };
        let calls = self.demand(|load| {
            load.rate * (load.during.end.saturating_sub(load.during.start)).as_secs_f64()
        });
        let sizes = [
            (total(&|_| 1), MAX_REPLICAS, "replicas", "`replicas`"),
            (
                total(&|service| service.most_workers().into()),
                MAX_WORKERS,
                "workers",
                "`workers`, or leave it out for no limit",
            ),
            (
                total(&called),
                MAX_PAIRS,
                "pairs of a calling and a called replica",
                "`replicas`",
            ),
            (
                calls.iter().sum::<f64>() as u64,
                MAX_CALLS,
                "calls before any retry",
                "`duration`, `rate` or `count`",
            ),
        ];
        match sizes.into_iter().find(|(size, most, ..)| size > most) {
            Some((size, most, what, keys)) => Err(format!(
                "is too large: it has {size} {what}, and the most is {most}; lower {keys}"
            )),
            None => Ok(()),
        }
    }

    /// The start of the first fault or surge, if there is one.
    pub(crate) fn trouble_from(&self) -> Option<Duration> {
        let load_starts = self.loads.iter().map(|load| load.during.start);
        let first = load_starts.clone().min()?;
        let faults = self.services.iter().flat_map(|service| &service.faults);
        let fault_starts = faults.map(|(fault, _)| fault.during.start);
        let surge_starts = load_starts.filter(|start| *start > first);
        fault_starts.chain(surge_starts).min()
    }

    /// The end of the last fault that ends before the requests do. With no fault at all, it is the
    /// end of the last surge, or else the start.
    pub(crate) fn calm_from(&self) -> Option<Duration> {
        let load_ends = self.loads.iter().map(|load| load.during.end);
        let last = load_ends.clone().max()?;
        let faults = self.services.iter().flat_map(|service| &service.faults);
        let mut fault_ends = faults.map(|(fault, _)| fault.during.end).peekable();
        if fault_ends.peek().is_some() {
            return fault_ends.filter(|end| *end < last).max();
        }
        let surge_ends = load_ends.filter(|end| *end < last);
        Some(surge_ends.max().unwrap_or_default())
    }

    /// For each service, whether a request to it can lead to a write.
    pub(crate) fn leads_to_writes(&self) -> Vec<bool> {
        let mut writes = vec![false; self.services.len()];
        for service in self.callers_first().into_iter().rev() {
            let mut calls = self.services[service].calls();
            writes[service] = calls.any(|(call, link)| call.is_write || writes[link.to]);
        }
        writes
    }
}
