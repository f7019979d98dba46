//! The requests of one load, and what becomes of them.

use std::sync::Arc;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::time::timeout;

use super::message::{Endpoint, Id, Request, Ticket, is_success};
use super::tally::Tally;
use super::world::{World, has_too_many_calls};
use super::writes::Writes;
use crate::model::{Arrivals, FOREVER};
use crate::system::{Front, Hop, MAX_SERVICES, System};

/// Sends the `number`th load, each request to a replica chosen at random.
pub(super) async fn send(world: Arc<World>, number: usize, replicas: Vec<Endpoint>) {
    let (system, load) = (&world.system, &world.system.loads[number]);
    // The first parts are the services' seeds.
    let seed = Id(system.seed).part(MAX_SERVICES + number);
    let mut random = SmallRng::seed_from_u64(seed.0);
    let mut arrivals = Arrivals::new(world.clock, load.during.clone());
    let may_write = load.is_write || world.leads_to_writes[load.service];
    let front = &system.services[load.service].front;
    let takes_keys = matches!(front, Front::Proxy(policy, _) if policy.idempotency_keys);
    let hop = Hop {
        from: None,
        to: load.service,
    };
    while let Some(sent) = arrivals.next(load.rate, &mut random).await {
        let id = Id(random.random());
        let replica = replicas[random.random_range(0..replicas.len())].clone();
        world.tally().request(sent);
        count_needed(system, load.service, id, sent, &mut world.tally());
        if !world.overflows() {
            let ticket = Ticket {
                is_write: load.is_write,
                has_key: load.is_write && takes_keys,
                writes: may_write.then(|| Writes::new(hop)),
                ..Ticket::new(&world, None, id, hop, sent)
            };
            let patience = load.patience.unwrap_or(FOREVER);
            tokio::spawn(wait(Arc::clone(&world), replica, ticket, patience));
        }
        // However many come in one millisecond, those that can end at once do.
        tokio::task::consume_budget().await;
    }
}

async fn wait(world: Arc<World>, replica: Endpoint, ticket: Ticket, patience: Duration) {
    let ticket = Arc::new(ticket);
    let reply = replica.send(Request::new(Arc::clone(&ticket)));
    // The timer may be up to a millisecond ahead of the exact time, which is what decides.
    let reply = timeout(patience + Duration::from_millis(1), reply).await;
    let took = ticket.time(world.clock.now()) - ticket.sent;
    if reply.as_ref().is_ok_and(is_success) && took <= patience {
        world.tally().success(ticket.sent, took);
    } else {
        let refusal = ticket.refusal.get().copied();
        world.tally().failure(ticket.sent, took, refusal);
    }
}

/// Counts the calls that a request needs if none fails.
fn count_needed(system: &System, service: usize, id: Id, sent: Duration, tally: &mut Tally) {
    tally.need(service, sent);
    for (number, (call, link)) in system.services[service].calls().enumerate() {
        for id in id.calls(number, call.count, call.share) {
            if has_too_many_calls(tally) {
                return;
            }
            count_needed(system, link.to, id, sent, tally);
        }
    }
}
