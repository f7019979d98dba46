//! Callers who keep a steady pace, whatever becomes of their requests.

use std::net::SocketAddr;

use futures_util::future::join_all;
use http_body_util::BodyExt;
use restraint_tests::secs;
use tokio::task::JoinHandle;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::harness::*;

pub(super) struct Traffic {
    stop: DropGuard,
    task: JoinHandle<Outcome>,
}

#[derive(Debug)]
pub(super) struct Outcome {
    pub(super) succeeded: usize,
    /// The status and report of each other answer.
    pub(super) failures: Vec<String>,
}

impl Traffic {
    pub(super) fn start(to: SocketAddr, path: &'static str, per_second: u32) -> Self {
        let stop = CancellationToken::new();
        Self {
            task: tokio::spawn(run(to, path, per_second, stop.clone())),
            stop: stop.drop_guard(),
        }
    }

    /// Stops at once, and then waits for the requests in flight.
    pub(super) fn finish(self) -> impl Future<Output = Outcome> {
        drop(self.stop);
        async { self.task.await.unwrap() }
    }
}

async fn run(to: SocketAddr, path: &str, per_second: u32, stop: CancellationToken) -> Outcome {
    let (client, mut calls) = (client(false), Vec::new());
    let mut ticks = interval(secs(1) / per_second);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    while stop.run_until_cancelled(ticks.tick()).await.is_some() {
        let sending = client.request(request(to, &format!("GET {path}"), &[], full("")));
        calls.push(tokio::spawn(async move {
            let response = timeout(PATIENCE, sending).await.expect("an answer");
            let (head, body) = response.map_err(|why| format!("{why:?}"))?.into_parts();
            let report = header(&head.headers, "restraint-report");
            match body.collect().await {
                Ok(_) if head.status == 200 => Ok(()),
                _ => Err(format!("{} {report}", head.status.as_u16())),
            }
        }));
    }
    let total = calls.len();
    let results = join_all(calls).await.into_iter().map(Result::unwrap);
    let failures = Vec::from_iter(results.filter_map(Result::err));
    Outcome {
        succeeded: total - failures.len(),
        failures,
    }
}
