//! Measures how late the runtime runs a timer, which is how long requests wait inside it.
//!
//! Each thread that serves requests has a task that sleeps for a tick at a time. So the measure
//! is of that thread's own runtime, however many runtimes share a layer. The task ends when
//! requests stop coming, and an idle server has no timer.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use restraint_core::Moment;
use restraint_core::admission::{Entry, Lateness};
use tokio::runtime::Handle;

use crate::engine::Engine;
use crate::{Context, Priority, clock};

const TICK: Duration = Duration::from_millis(10);
/// A timer is a millisecond or two late on an idle runtime, so it can't judge a shorter patience.
const LEAST_PATIENCE: Duration = Duration::from_millis(40);
/// The task ends after this many ticks in a row with no request.
const IDLE_TICKS: u32 = 20;

/// Times are in nanoseconds.
struct Probe {
    /// When the present tick should end.
    due: AtomicU64,
    previous_lateness: AtomicU64,
    was_read: AtomicBool,
}

thread_local! {
    /// The task owns the probe, so that it goes when the task ends or its runtime does.
    static PROBE: RefCell<Weak<Probe>> = const { RefCell::new(Weak::new()) };
}

/// Says whether a request has waited in the runtime for too long. If not, it takes the wait off
/// the deadline that the request came with. `own` is the server's deadline for it.
pub(super) fn should_shed(
    engine: &Engine,
    context: &mut Context,
    own: Option<Duration>,
    now: Moment,
) -> bool {
    let Some(busy) = engine
        .admission
        .as_ref()
        .and_then(|admission| admission.busy_runtime())
    else {
        return false;
    };
    // With no deadline, nothing tells a caller who has left from one who waits gladly.
    let has_deadline = context.deadline != Moment::NEVER || own.is_some();
    if !has_deadline || context.priority() == Priority::Critical {
        return false;
    }
    let patience = context
        .deadline
        .since(now)
        .min(own.unwrap_or(Duration::MAX));
    if patience < LEAST_PATIENCE {
        return false;
    }
    let lateness = read(now);
    let (entry, has_changed) = busy.judge(lateness, patience, now);
    if has_changed {
        engine.busy_runtime_changed(lateness.current, patience, now);
    }
    match entry {
        Entry::Serve(waited) => {
            context.deadline = context.deadline - waited;
            context.body_deadline = context.body_deadline - waited;
            false
        }
        Entry::Shed => true,
    }
}

fn read(now: Moment) -> Lateness {
    let Some(probe) = PROBE.with_borrow(Weak::upgrade) else {
        start();
        return Lateness::default();
    };
    probe.was_read.store(true, Relaxed);
    Lateness {
        current: now.since(Moment::from_nanos(probe.due.load(Relaxed))),
        previous: Duration::from_nanos(probe.previous_lateness.load(Relaxed)),
    }
}

#[cold]
fn start() {
    let Ok(runtime) = Handle::try_current() else {
        return;
    };
    let probe = Arc::new(Probe {
        // Until its first poll the task may wait behind one handler, while other threads are free.
        due: Moment::NEVER.as_nanos().into(),
        previous_lateness: 0.into(),
        was_read: true.into(),
    });
    PROBE.set(Arc::downgrade(&probe));
    runtime.spawn(measure(probe));
}

async fn measure(probe: Arc<Probe>) {
    let mut idle_ticks = 0;
    while idle_ticks < IDLE_TICKS {
        let due = clock::now() + TICK;
        probe.due.store(due.as_nanos(), Relaxed);
        tokio::time::sleep_until(clock::instant(due)).await;
        let lateness = clock::now().as_nanos().saturating_sub(due.as_nanos());
        probe.previous_lateness.store(lateness, Relaxed);
        idle_ticks = if probe.was_read.swap(false, Relaxed) {
            0
        } else {
            idle_ticks + 1
        };
    }
}
