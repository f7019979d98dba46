//! What the settings allow: the hops above a service that may retry.

use restraint::Policy;

use crate::system::{Front, System};

/// The way to a service on which retries multiply the most.
#[derive(Clone)]
pub(super) struct Way {
    /// The hops that retry, with their attempts.
    pub(super) hops: Vec<(String, u32)>,
    /// A hop above, on any way, that even restraint retries.
    pub(super) repeats_as_a_read: Option<String>,
}

/// One for each service.
pub(super) fn ways(system: &System) -> Vec<Way> {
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
    pub(super) fn then(&self, hop: String, policy: &Policy, is_read: bool) -> Self {
        let mut way = self.clone();
        if policy.attempts > 1 {
            if is_read || policy.repeatable {
                way.repeats_as_a_read = Some(hop.clone());
            }
            way.hops.push((hop, policy.attempts));
        }
        way
    }

    pub(super) fn product(&self) -> f64 {
        let attempts = self.hops.iter().map(|(_, attempts)| f64::from(*attempts));
        attempts.product()
    }

    pub(super) fn describe(&self) -> String {
        let describe = |(hop, attempts): &(String, u32)| format!("{attempts} for {hop}");
        let hops: Vec<_> = self.hops.iter().map(describe).collect();
        hops.join(", times ")
    }
}
