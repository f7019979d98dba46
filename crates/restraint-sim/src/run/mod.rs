//! Runs a system twice, with plain retries and with restraint, under the same requests.
//!
//! Each replica is a `process`, behind the `plain` retries or the real `layers`. All of those are
//! `Endpoint`s, which `wiring` joins up and `users` send requests to.

mod layers;
mod message;
mod outcome;
mod plain;
mod process;
mod refusals;
mod tally;
mod users;
mod wiring;
mod world;
mod writes;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

pub use outcome::{Comparison, Latencies, Mode, Outcome, ServiceOutcome, Timeline, Traffic};
pub use refusals::{Protection, Refusal};
use restraint::BoxError;
pub(crate) use tally::HEALTHY;
use tokio::time::sleep;
pub use world::MAX_UNDER_WAY;
use world::World;

use crate::system::System;

/// How often progress is told, on the real clock.
const PROGRESS_EVERY: Duration = Duration::from_millis(200);
/// How often a run looks whether it is over, on its own clock.
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// After the last request, a run waits at least this long for unfinished work.
const LEAST_GRACE: Duration = Duration::from_mins(1);

/// Runs the system both ways, each on a thread of its own. `progress` is told now and then what
/// share is done.
pub fn compare(system: &System, mut progress: impl FnMut(f64)) -> Result<Comparison, BoxError> {
    let done = [const { AtomicU64::new(0) }; 2];
    thread::scope(|scope| {
        let (running, ended) = mpsc::channel::<()>();
        let [plain, restraint] = Mode::BOTH.map(|mode| {
            let (running, done) = (running.clone(), &done[mode as usize]);
            scope.spawn(move || {
                let _running = running;
                let mut runtime = tokio::runtime::Builder::new_current_thread();
                let runtime = runtime.enable_time().start_paused(true).build()?;
                runtime.block_on(run(system, mode, done))
            })
        });
        drop(running);
        while ended.recv_timeout(PROGRESS_EVERY) == Err(mpsc::RecvTimeoutError::Timeout) {
            let slower = done[0].load(Relaxed).min(done[1].load(Relaxed));
            progress(Duration::from_millis(slower).div_duration_f64(system.duration));
        }
        let [plain, restraint] = [plain, restraint].map(|run| {
            run.join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        Ok(Comparison {
            plain: plain?,
            restraint: restraint?,
        })
    })
}

/// `done` is kept at the milliseconds of the system's duration that have passed.
async fn run(system: &System, mode: Mode, done: &AtomicU64) -> Result<Outcome, BoxError> {
    let world = Arc::new(World::new(system));
    let services = wiring::connect(&world, mode)?;
    for (number, load) in system.loads.iter().enumerate() {
        let replicas = services[load.service].clone();
        tokio::spawn(users::send(Arc::clone(&world), number, replicas));
    }
    let patiences = system.loads.iter().filter_map(|load| load.patience);
    let grace = patiences.fold(LEAST_GRACE.max(system.duration), Duration::max);
    loop {
        sleep(LOOK_EVERY).await;
        world.check_calls(mode)?;
        let now = world.clock.now();
        done.store(now.min(system.duration).as_millis() as u64, Relaxed);
        if now >= system.duration && (world.is_idle() || now > system.duration + grace) {
            return Ok(world.tally().outcome());
        }
    }
}
