use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep_until, timeout};

/// Requests that start at a steady rate, whatever becomes of the earlier ones.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    /// How many start each second.
    pub per_second: u32,
    /// When each caller leaves.
    pub patience: Duration,
    /// Requests that start before this are not counted.
    pub warm_up: Duration,
    /// How long it goes on after that.
    pub measured: Duration,
}

impl Load {
    /// Offers the load, and returns how many of the counted requests succeeded each second.
    pub async fn goodput<F: Future<Output = bool> + Send + 'static>(
        self,
        request: impl Fn() -> F,
    ) -> f64 {
        let (start, gap) = (Instant::now(), Duration::from_secs(1) / self.per_second);
        let (mut offset, mut counted) = (Duration::ZERO, Vec::new());
        while offset < self.warm_up + self.measured {
            sleep_until(start + offset).await;
            let call = tokio::spawn(timeout(self.patience, request()));
            if offset >= self.warm_up {
                counted.push(call);
            }
            offset += gap;
        }
        let results = join_all(counted).await;
        let succeeded = results
            .iter()
            .filter(|result| matches!(result, Ok(Ok(true))));
        succeeded.count() as f64 / self.measured.as_secs_f64()
    }
}
