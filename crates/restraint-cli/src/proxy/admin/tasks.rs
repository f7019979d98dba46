//! What the admin socket does between requests.

use std::sync::Arc;

use tokio::time::{Instant, sleep_until};

use super::context::Admin;
use super::monitor::MONITOR;
use crate::proxy::sync::lock;

/// Runs until it is dropped.
pub(crate) async fn keep_watch(admin: Arc<Admin>) {
    let sample = async {
        loop {
            let due = lock(&MONITOR).next_sample();
            sleep_until(due).await;
            lock(&MONITOR).sample(&admin, Instant::now());
        }
    };
    match &admin.runs {
        Some(runs) => drop(tokio::join!(sample, runs.keep_counting())),
        None => sample.await,
    }
}
