//! Time in which this process did not run. It is no dependency's fault.

use std::convert::Infallible;
use std::sync::Mutex;
use std::time::Duration;

use restraint_core::Moment;

use crate::clock;
use crate::sync::lock;

/// How often the watch wakes, and how late it must be for that to be a freeze.
const TICK: Duration = Duration::from_millis(100);

static WATCH: Mutex<Watch> = Mutex::new(Watch {
    due: Moment::NEVER,
    last_freeze: (Moment::ZERO, Moment::ZERO),
});

struct Watch {
    /// When it should wake next.
    due: Moment,
    last_freeze: (Moment, Moment),
}

impl Watch {
    /// After a freeze, other tasks may run before the watch does.
    fn last_freeze(&self, now: Moment) -> (Moment, Moment) {
        if now > self.due + TICK {
            (self.due - TICK, now)
        } else {
            self.last_freeze
        }
    }
}

/// Notices when the process is frozen, so that breakers do not take it for a slow dependency.
///
/// A paused virtual machine or a blocked runtime makes every call in flight late at once. Spawn this
/// once if that may happen. It wakes ten times a second, and never ends.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// tokio::spawn(restraint::watch_for_freezes());
/// # }
/// ```
pub async fn watch_for_freezes() -> Infallible {
    struct Watching;

    impl Drop for Watching {
        fn drop(&mut self) {
            lock(&WATCH).due = Moment::NEVER;
        }
    }

    let _watching = Watching;
    loop {
        {
            let (mut watch, now) = (lock(&WATCH), clock::now());
            watch.last_freeze = watch.last_freeze(now);
            watch.due = now + TICK;
        }
        tokio::time::sleep(TICK).await;
    }
}

/// How much of the time from `start` until `end` the latest freeze took.
pub(crate) fn between(start: Moment, end: Moment) -> Duration {
    let (from, to) = lock(&WATCH).last_freeze(end);
    to.min(end).since(from.max(start))
}
