//! Services that get more than they can do. Times are in deadlines.

use std::ops::Range;

use rand::RngExt;
use restraint::policy::Limit;

use super::world::{Call, Front, Work, World};
use crate::scenarios::harness::Model;

/// Goodput counts from this long after the overload begins.
const SETTLED: f64 = 20.0;
/// Bursts come this many seconds apart, and last this share of that.
const BURSTS: (f64, f64) = (10.0, 0.3);

/// A way to overload a service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Case {
    Unguarded,
    OneRoute,
    /// Three routes of different costs, and a fourth that needs no slot.
    Mix,
    /// A tenth of the capacity goes to critical work, whose success is the figure.
    Critical,
    NoDeadline,
    /// The limit is right and the deadline is twice the callers' patience.
    LeavingEarly,
    TwentyClients,
    Adaptive,
}

impl Case {
    pub(super) const ALL: [Self; 8] = [
        Self::Unguarded,
        Self::OneRoute,
        Self::Mix,
        Self::Critical,
        Self::NoDeadline,
        Self::LeavingEarly,
        Self::TwentyClients,
        Self::Adaptive,
    ];

    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Unguarded => "`overload_guard = false`",
            Self::OneRoute => "one route",
            Self::Mix => "a mix of routes",
            Self::Critical => "critical work served",
            Self::NoDeadline => "no deadline",
            Self::LeavingEarly => "the right limit, callers leave early",
            Self::TwentyClients => "20 clients",
            Self::Adaptive => "adaptive",
        }
    }

    /// Goodput as a percentage of capacity, over `length` once the overload has settled.
    pub(super) async fn goodput(self, model: Model, load: f64, length: f64, seed: u64) -> f64 {
        let mut world = World::new(model, load, SETTLED + length);
        let mut front = Front::defaults();
        match self {
            Self::Unguarded => front = Front::Unguarded,
            Self::OneRoute => {}
            Self::Mix => {
                let rate = load * world.capacity() / 0.9;
                world.rate = Box::new(move |_| rate);
                world.draw = Box::new(|_, random| match random.random() {
                    ..0.5 => Call::to(0, Work::Slot(0.5)),
                    ..0.8 => Call::to(1, Work::Slot(1.4)),
                    ..0.9 => Call::to(2, Work::Slot(2.3)),
                    _ => Call::to(3, Work::Wait(0.0)),
                });
            }
            Self::Critical => {
                world.draw = Box::new(move |_, random| Call {
                    is_critical: random.random_bool(0.1 / load),
                    ..Call::to(0, Work::Slot(1.0))
                });
            }
            Self::NoDeadline => world.deadline = None,
            Self::LeavingEarly => {
                world.deadline = Some(2.0);
                front = Front::Server(Limit::Fixed(world.model.slots as u32));
            }
            Self::TwentyClients => front = Front::Clients(20),
            Self::Adaptive => front = Front::Server(Limit::Adaptive),
        }
        let fates = world.run(front, seed).await;
        match self {
            Self::Critical => fates.served(|fate| fate.call.is_critical && fate.sent > SETTLED),
            _ => 100.0 * fates.goodput(SETTLED..world.length) / world.capacity(),
        }
    }
}

/// Each call does this `work`, but for a share of `hits` that a cache answers. Returns the
/// goodput in percent of capacity, once the overload has settled.
pub(super) async fn doing(front: Front, work: Work, hits: f64, load: f64, seed: u64) -> f64 {
    let mut world = World::new(super::SIXTEEN, load, SETTLED + 30.0);
    world.draw = Box::new(move |_, random| match random.random_bool(hits) {
        true => Call::to(0, Work::Wait(0.01)),
        false => Call::to(0, work),
    });
    let fates = world.run(front, seed).await;
    100.0 * fates.goodput(SETTLED..world.length) / world.capacity()
}

/// Five times overload in bursts, and half load between them. Returns the goodput in the bursts
/// after the first two, and the calls served between them, both in percent.
pub(super) async fn bursts(front: Front, model: Model, count: u32, seed: u64) -> [f64; 2] {
    let period = BURSTS.0 / model.deadline().as_secs_f64();
    let is_burst = move |at: f64| at % period < BURSTS.1 * period;
    let mut world = World::new(model, 1.0, period * f64::from(count));
    let capacity = world.capacity();
    world.rate = Box::new(move |at| capacity * if is_burst(at) { 5.0 } else { 0.5 });
    let fates = world.run(front, seed).await;
    let starts = (2..count).map(|burst| f64::from(burst) * period);
    let goodput = starts.map(|start| fates.goodput(start..start + BURSTS.1 * period));
    [
        100.0 * goodput.sum::<f64>() / f64::from(count - 2) / capacity,
        fates.served(|fate| fate.sent > 2.0 * period && !is_burst(fate.sent)),
    ]
}

/// Seven slots in eight are lost at 70% load. Returns the goodput in percent of what is left, over
/// `length` once that has settled.
pub(super) async fn after_drop(front: Front, model: Model, length: f64, seed: u64) -> f64 {
    const BEFORE: u32 = 5;
    let settled = f64::from(BEFORE) + SETTLED;
    let model = model.shrinking_at(model.deadline() * BEFORE);
    let world = World::new(model, 0.7, settled + length);
    let fates = world.run(front, seed).await;
    100.0 * fates.goodput(settled..world.length) / (world.capacity() / 8.0)
}

/// At 70% load, calls come to take twice as long. Returns the goodput in percent of what the
/// service can then do, over `length` once that has settled.
pub(super) async fn after_slowdown(front: Front, model: Model, length: f64, seed: u64) -> f64 {
    const BEFORE: f64 = 20.0;
    let mut world = World::new(model, 0.7, BEFORE + SETTLED + length);
    world.draw = Box::new(|at, _| Call::to(0, Work::Slot(if at < BEFORE { 1.0 } else { 2.0 })));
    let fates = world.run(front, seed).await;
    100.0 * fates.goodput(BEFORE + SETTLED..world.length) / (world.capacity() / 2.0)
}

/// A service whose calls take this `share` of their deadline is 70% busy, but for one short burst.
/// Returns the percentage of calls that are served, over `length` once that has settled.
pub(super) async fn after_burst(
    front: Front,
    model: Model,
    share: f64,
    length: f64,
    seed: u64,
) -> f64 {
    const BURST: Range<f64> = 20.0..22.0;
    let cost = share * model.deadline().div_duration_f64(model.time(1));
    let mut world = World::new(model, 1.0, BURST.end + SETTLED + length);
    let capacity = world.capacity() / cost;
    world.draw = Box::new(move |_, _| Call::to(0, Work::Slot(cost)));
    world.rate = Box::new(move |at| capacity * if BURST.contains(&at) { 5.0 } else { 0.7 });
    let fates = world.run(front, seed).await;
    fates.served(|fate| fate.sent > BURST.end + SETTLED)
}
