//! Other adaptive limits, in tower-resilience's layer.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::time::Instant;
use tower::{ServiceBuilder, ServiceExt};
use tower_resilience::adaptive::{AdaptiveLimiterLayer, ConcurrencyAlgorithm};

use crate::scenarios::harness::{Backend, Client, boxed};

/// Sheds what `algorithm` has no room for. The timeout is inside, so that it learns of those too.
pub(super) fn limited(algorithm: impl ConcurrencyAlgorithm + 'static, backend: Backend) -> Client {
    let latest_nanos = Arc::new(AtomicU64::new(0));
    let layer = AdaptiveLimiterLayer::new(OnTokioClock {
        algorithm,
        latest_nanos: Arc::clone(&latest_nanos),
    });
    // A little before the caller gives up and drops the call.
    let timeout = backend.model.deadline() - Duration::from_millis(1);
    let timed = ServiceBuilder::new()
        .timeout(timeout)
        .service(backend)
        .map_future(move |call| {
            let (started, latest_nanos) = (Instant::now(), Arc::clone(&latest_nanos));
            async move {
                let result = call.await;
                latest_nanos.store(started.elapsed().as_nanos() as u64, Relaxed);
                result
            }
        });
    boxed(
        ServiceBuilder::new()
            .load_shed()
            .layer(layer)
            .service(timed),
    )
}

/// The layer times calls on the system's clock. This hands its algorithm the simulated time
/// instead, which the call stored in the same poll.
struct OnTokioClock<A> {
    algorithm: A,
    latest_nanos: Arc<AtomicU64>,
}

impl<A: ConcurrencyAlgorithm> ConcurrencyAlgorithm for OnTokioClock<A> {
    fn record_success(&self, _: Duration) {
        self.algorithm
            .record_success(Duration::from_nanos(self.latest_nanos.load(Relaxed)));
    }

    fn record_failure(&self) {
        self.algorithm.record_failure();
    }

    fn record_dropped(&self) {
        self.algorithm.record_dropped();
    }

    fn limit(&self) -> usize {
        self.algorithm.limit()
    }

    fn min_limit(&self) -> usize {
        self.algorithm.min_limit()
    }

    fn max_limit(&self) -> usize {
        self.algorithm.max_limit()
    }
}

/// The rule of Netflix's Gradient2, applied to the mean of each round trip's calls: shrink when
/// latency is over 1.5 times its long average, and always add a little.
#[derive(Debug)]
pub(super) struct Gradient2(Mutex<Gradient>);

#[derive(Debug)]
struct Gradient {
    limit: f64,
    long_average: f64,
    windows: f64,
    window: Vec<f64>,
    slowest: f64,
}

impl Default for Gradient2 {
    fn default() -> Self {
        Self(Mutex::new(Gradient {
            limit: 20.0,
            long_average: 0.0,
            windows: 0.0,
            window: Vec::new(),
            slowest: 0.0,
        }))
    }
}

impl Gradient2 {
    fn state(&self) -> MutexGuard<'_, Gradient> {
        self.0.lock().expect("a panic ends the run")
    }
}

impl Gradient {
    fn sample(&mut self, seconds: f64) {
        self.slowest = self.slowest.max(seconds);
        self.window.push(seconds);
        let calls = self.window.len() as f64;
        if calls < self.limit.max(10.0) {
            return;
        }
        let latency = self.window.drain(..).sum::<f64>() / calls;
        self.windows += 1.0;
        let weight = if self.windows <= 10.0 {
            self.windows.recip()
        } else {
            2.0 / 601.0
        };
        self.long_average += (latency - self.long_average) * weight;
        if self.long_average > 2.0 * latency {
            self.long_average *= 0.95;
        }
        let gradient = (1.5 * self.long_average / latency).clamp(0.5, 1.0);
        self.limit += 0.2 * (self.limit * gradient + 4.0 - self.limit);
    }
}

impl ConcurrencyAlgorithm for Gradient2 {
    fn record_success(&self, latency: Duration) {
        self.state().sample(latency.as_secs_f64());
    }

    /// A timeout counts as the slowest answer seen.
    fn record_failure(&self) {
        let mut state = self.state();
        let slowest = state.slowest;
        state.sample(slowest);
    }

    fn record_dropped(&self) {}

    fn limit(&self) -> usize {
        (self.state().limit as usize).clamp(self.min_limit(), self.max_limit())
    }

    fn min_limit(&self) -> usize {
        1
    }

    fn max_limit(&self) -> usize {
        1000
    }
}
