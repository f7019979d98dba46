//! Services that a limit would not help. Times are in deadlines.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use restraint_sim::model::exponential;

use super::world::{Call, Fate, Front, Work, World};
use crate::scenarios::harness::{Model, Times};

/// When whatever changes does.
const CHANGE: f64 = 20.0;

/// Traffic that meets its deadlines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Timely {
    ColdBursts,
    Slowdown,
    MixedRoutes,
    PollsAndStreams,
}

/// Traffic of which some fails whatever is done. Route 0 has the healthy calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Troubled {
    RandomHangs,
    BrokenRoute,
    HungRoute,
    ImpatientCallers,
    NearlyFull,
    SlowerForGood,
    SlowerAfterStall,
}

/// `rate` calls in each deadline of 5 s, of a service that is 90% busy if they all need a slot.
fn world(rate: f64, length: f64, draw: impl Fn(f64, &mut SmallRng) -> Call + 'static) -> World {
    let model = Model::new((rate / 9.0).ceil() as usize, 500, Times::Exponential);
    World {
        rate: Box::new(move |_| rate),
        draw: Box::new(draw),
        ..World::new(model, 1.0, length)
    }
}

fn wait(route: usize, length: f64) -> Call {
    Call::to(route, Work::Wait(length))
}

impl Timely {
    pub(super) const ALL: [(Self, &str); 4] = [
        (Self::ColdBursts, "bursts of 300 from cold"),
        (Self::Slowdown, "80 or 100 times slower"),
        (Self::MixedRoutes, "a slow route joins"),
        (Self::PollsAndStreams, "long polls and streams"),
    ];

    /// How many calls were refused or delayed.
    pub(super) async fn held(self, front: Front, rate: f64, length: f64, seed: u64) -> usize {
        let mut world = world(rate, length, move |at, random| match self {
            Self::ColdBursts => wait(0, 0.2),
            Self::Slowdown if at < CHANGE => wait(0, 0.002),
            Self::Slowdown => wait(0, if seed.is_multiple_of(2) { 0.16 } else { 0.2 }),
            Self::MixedRoutes if at > CHANGE && random.random() => wait(1, 0.6),
            Self::MixedRoutes => wait(0, 0.001),
            Self::PollsAndStreams => match random.random() {
                ..0.3 => wait(1, random.random_range(0.0..0.95)),
                ..0.6 => Call::to(3, Work::Stream(random.random_range(0.5..0.95))),
                _ => wait(0, 0.002),
            },
        });
        if self == Self::ColdBursts {
            // At most three overlap, which is within the default limit.
            (world.burst, world.rate) = (300, Box::new(|_| 0.2));
        }
        world.run(front, seed).await.held()
    }
}

impl Troubled {
    pub(super) const ALL: [(Self, &str); 7] = [
        (Self::RandomHangs, "30% hang"),
        (Self::BrokenRoute, "a broken route"),
        (Self::HungRoute, "a hung route"),
        (Self::ImpatientCallers, "half are impatient"),
        (Self::NearlyFull, "90% load"),
        (Self::SlowerForGood, "slower for good"),
        (Self::SlowerAfterStall, "slower after a stall"),
    ];

    pub(super) async fn loss(self, front: Front, rate: f64, length: f64, seed: u64) -> f64 {
        let world = world(rate, length, move |at, random| {
            let usual = wait(0, 0.05 * exponential(random));
            match self {
                Self::RandomHangs if random.random_bool(0.3) => Call::to(0, Work::Hang),
                Self::BrokenRoute if at > CHANGE && random.random() => Call::to(1, Work::Fail),
                Self::HungRoute if random.random() => match at > CHANGE {
                    true => Call::to(1, Work::Hang),
                    false => Call { route: 1, ..usual },
                },
                Self::ImpatientCallers if random.random() => Call {
                    patience: random.random_range(0.01..0.1),
                    ..usual
                },
                Self::NearlyFull => Call::to(0, Work::Slot(1.0)),
                Self::SlowerForGood if at > CHANGE => wait(0, random.random_range(0.6..1.2)),
                Self::SlowerAfterStall if at > CHANGE + 3.0 => {
                    wait(0, random.random_range(0.25..0.5))
                }
                Self::SlowerAfterStall if at > CHANGE => Call::to(0, Work::Hang),
                _ => usual,
            }
        });
        loss(&world, front, seed).await
    }
}

/// A service with room to spare. Its healthy route has any speed and spread, may change speed, and
/// may have calls that hang and callers that leave. Its other route may hang, fail or stream.
fn random_system(seed: u64) -> World {
    let mut random = SmallRng::seed_from_u64(seed);
    let mut between = |low: f64, high: f64| low * (high / low).powf(random.random());
    let (rate, before, after) = (
        between(3.0, 120.0),
        between(0.002, 0.3),
        between(0.002, 0.3),
    );
    let mut share = |most: f64| random.random_range(-most..most).max(0.0);
    let (spread, hanging, impatient, other) = (share(1.0), share(0.4), share(0.6), share(0.8));
    let others = [Work::Hang, Work::Fail, Work::Stream(0.9), Work::Wait(0.8)];
    let other_work = others[random.random_range(0..others.len())];
    let mut world = world(rate, 50.0, move |at, random| {
        let mean = if at < 15.0 { before } else { after };
        let time = mean * (1.0 - spread + spread * exponential(random));
        let mut call = Call::to(0, Work::Wait(time));
        if random.random_bool(other) {
            call = Call::to(1, if at < 8.0 { call.work } else { other_work });
        } else if random.random_bool(hanging) {
            call.work = Work::Hang;
        }
        if random.random_bool(impatient) {
            call.patience = random.random_range(0.01..1.0);
        }
        call
    });
    world.deadline = random.random_bool(0.5).then_some(1.0);
    world
}

/// The [`loss`] of a system that is drawn at random.
pub(super) async fn random_loss(front: Front, seed: u64) -> f64 {
    loss(&random_system(seed), front, seed).await
}

/// The points by which fewer healthy calls succeed than with no protection.
async fn loss(world: &World, front: Front, seed: u64) -> f64 {
    let is_healthy = |fate: &Fate| fate.call.route == 0;
    let unprotected = world.run(Front::None, seed).await.served(is_healthy);
    unprotected - world.run(front, seed).await.served(is_healthy)
}
