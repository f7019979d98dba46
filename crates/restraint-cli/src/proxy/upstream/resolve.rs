//! An upstream's addresses, looked up again from time to time and after a failure to connect.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

use crate::proxy::lock;

/// How soon a failure may cause another lookup.
const SHORTEST_GAP: Duration = Duration::from_millis(250);
const LONGEST_REFRESH: Duration = Duration::from_secs(5);

type Answer = Pin<Box<dyn Future<Output = io::Result<Vec<SocketAddr>>> + Send>>;
type Lookup = Box<dyn Fn() -> Answer + Send + Sync>;

pub(super) fn system(host: &str, port: u16) -> Lookup {
    let host = host.to_owned();
    Box::new(move || {
        let target = (host.clone(), port);
        Box::pin(async { Ok(tokio::net::lookup_host(target).await?.collect()) })
    })
}

pub(super) struct Resolver {
    lookup: Lookup,
    refresh: Duration,
    known: Mutex<Known>,
    /// Held during a lookup, so that there is one at a time.
    asking: tokio::sync::Mutex<()>,
    /// Moves on whenever the addresses change.
    epoch: AtomicU32,
    turn: AtomicUsize,
}

#[derive(Default)]
struct Known {
    /// Sorted. A failed lookup leaves them as they were.
    addresses: Vec<SocketAddr>,
    asked: Option<Instant>,
    failure: String,
    is_doubted: bool,
}

impl Resolver {
    pub(super) fn new(lookup: Lookup, refresh: Duration) -> Self {
        Self {
            lookup,
            refresh,
            known: Mutex::default(),
            asking: tokio::sync::Mutex::default(),
            epoch: 0.into(),
            turn: 0.into(),
        }
    }

    pub(super) fn epoch(&self) -> u32 {
        self.epoch.load(Relaxed)
    }

    /// The addresses, each in turn the first, and their epoch. Only with none does a call wait.
    pub(super) async fn addresses(&self) -> io::Result<(Vec<SocketAddr>, u32)> {
        if lock(&self.known).addresses.is_empty() {
            self.ask_unless_newer_than(SHORTEST_GAP).await;
        }
        let known = lock(&self.known);
        let mut addresses = known.addresses.clone();
        let first = self.turn.fetch_add(1, Relaxed).checked_rem(addresses.len());
        addresses.rotate_left(first.ok_or_else(|| io::Error::other(known.failure.clone()))?);
        Ok((addresses, self.epoch()))
    }

    /// Says that no address took a connection, so they may have moved.
    pub(super) fn doubt(&self) {
        lock(&self.known).is_doubted = true;
    }

    pub(super) async fn refresh_if_due(&self) {
        let age = match &*lock(&self.known) {
            known if known.addresses.is_empty() => return,
            known if known.is_doubted => SHORTEST_GAP,
            _ => self.refresh,
        };
        let _ = tokio::time::timeout(LONGEST_REFRESH, self.ask_unless_newer_than(age)).await;
    }

    async fn ask_unless_newer_than(&self, age: Duration) {
        let _asking = self.asking.lock().await;
        if (lock(&self.known).asked).is_some_and(|asked| asked.elapsed() < age) {
            return;
        }
        let answer = (self.lookup)().await;
        let mut known = lock(&self.known);
        (known.asked, known.is_doubted) = (Some(Instant::now()), false);
        match answer {
            Ok(addresses) if addresses.is_empty() => known.failure = "it has no address".into(),
            Ok(mut addresses) => {
                addresses.sort_unstable();
                addresses.dedup();
                if addresses != known.addresses {
                    known.addresses = addresses;
                    self.epoch.fetch_add(1, Relaxed);
                }
            }
            Err(why) => known.failure = why.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::time::sleep;

    use super::*;

    /// A resolver whose answer is the port in the cell, or a failure for 0.
    fn resolver() -> (Resolver, Arc<AtomicU32>) {
        let port = Arc::new(AtomicU32::new(1));
        let cell = Arc::clone(&port);
        let lookup = move || -> Answer {
            let answer = match cell.load(Relaxed) {
                0 => Err(io::Error::other("no such name")),
                port => Ok(vec![([127, 0, 0, 1], port as u16).into()]),
            };
            Box::pin(async { answer })
        };
        (
            Resolver::new(Box::new(lookup), Duration::from_secs(10)),
            port,
        )
    }

    async fn after(resolver: &Resolver, seconds: u64) -> (u16, u32) {
        sleep(Duration::from_secs(seconds)).await;
        resolver.refresh_if_due().await;
        let (addresses, epoch) = resolver.addresses().await.unwrap();
        (addresses[0].port(), epoch)
    }

    #[tokio::test(start_paused = true)]
    async fn a_name_that_moves_is_followed_and_starts_an_epoch() {
        let (resolver, port) = resolver();
        assert_eq!(after(&resolver, 0).await, (1, 1));
        assert_eq!(after(&resolver, 11).await, (1, 1));
        port.store(2, Relaxed);
        assert_eq!(after(&resolver, 1).await, (1, 1));
        assert_eq!(after(&resolver, 10).await, (2, 2));
        port.store(3, Relaxed);
        resolver.doubt();
        assert_eq!(after(&resolver, 1).await, (3, 3));
    }

    #[tokio::test(start_paused = true)]
    async fn a_failed_lookup_keeps_the_last_answer() {
        let (resolver, port) = resolver();
        port.store(0, Relaxed);
        let error = resolver.addresses().await.unwrap_err();
        assert_eq!(error.to_string(), "no such name");
        port.store(1, Relaxed);
        assert_eq!(after(&resolver, 1).await, (1, 1));
        port.store(0, Relaxed);
        assert_eq!(after(&resolver, 60).await, (1, 1));
    }
}
