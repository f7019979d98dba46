//! An upstream's addresses, looked up again from time to time and after a failure to connect.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

use crate::proxy::sync::lock;

/// How soon a failure may cause another lookup.
const MIN_LOOKUP_GAP: Duration = Duration::from_millis(250);
const REFRESH_TIMEOUT: Duration = Duration::from_secs(5);

type LookupFuture = Pin<Box<dyn Future<Output = io::Result<Vec<SocketAddr>>> + Send>>;
type Lookup = Box<dyn Fn() -> LookupFuture + Send + Sync>;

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
    cache: Mutex<Cache>,
    /// Held during a lookup, so that there is one at a time.
    lookup_lock: tokio::sync::Mutex<()>,
    /// Moves on whenever the addresses change.
    epoch: AtomicU32,
    turn: AtomicUsize,
}

#[derive(Default)]
struct Cache {
    /// Sorted. A failed lookup leaves them as they were.
    addresses: Vec<SocketAddr>,
    looked_up_at: Option<Instant>,
    failure: String,
    is_stale: bool,
}

impl Resolver {
    pub(super) fn new(lookup: Lookup, refresh: Duration) -> Self {
        Self {
            lookup,
            refresh,
            cache: Mutex::default(),
            lookup_lock: tokio::sync::Mutex::default(),
            epoch: Default::default(),
            turn: Default::default(),
        }
    }

    pub(super) fn epoch(&self) -> u32 {
        self.epoch.load(Relaxed)
    }

    /// The addresses, each in turn the first, and their epoch. Only with none does a call wait.
    pub(super) async fn addresses(&self) -> io::Result<(Vec<SocketAddr>, u32)> {
        if lock(&self.cache).addresses.is_empty() {
            self.look_up_if_older_than(MIN_LOOKUP_GAP).await;
        }
        let cache = lock(&self.cache);
        let mut addresses = cache.addresses.clone();
        if addresses.is_empty() {
            return Err(io::Error::other(cache.failure.clone()));
        }
        let first = self.turn.fetch_add(1, Relaxed) % addresses.len();
        addresses.rotate_left(first);
        Ok((addresses, self.epoch()))
    }

    /// Says that no address took a connection, so they may have moved.
    pub(super) fn mark_stale(&self) {
        lock(&self.cache).is_stale = true;
    }

    pub(super) async fn refresh_if_due(&self) {
        let age = match &*lock(&self.cache) {
            cache if cache.addresses.is_empty() => return,
            cache if cache.is_stale => MIN_LOOKUP_GAP,
            _ => self.refresh,
        };
        let _ = tokio::time::timeout(REFRESH_TIMEOUT, self.look_up_if_older_than(age)).await;
    }

    async fn look_up_if_older_than(&self, age: Duration) {
        let _guard = self.lookup_lock.lock().await;
        let last_lookup = lock(&self.cache).looked_up_at;
        if last_lookup.is_some_and(|time| time.elapsed() < age) {
            return;
        }
        let answer = (self.lookup)().await;
        let mut cache = lock(&self.cache);
        cache.looked_up_at = Some(Instant::now());
        cache.is_stale = false;
        match answer {
            Ok(addresses) if addresses.is_empty() => cache.failure = "it has no address".into(),
            Ok(mut addresses) => {
                addresses.sort_unstable();
                addresses.dedup();
                if addresses != cache.addresses {
                    cache.addresses = addresses;
                    self.epoch.fetch_add(1, Relaxed);
                }
            }
            Err(why) => cache.failure = why.to_string(),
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
        let lookup = move || -> LookupFuture {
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
        resolver.mark_stale();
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
