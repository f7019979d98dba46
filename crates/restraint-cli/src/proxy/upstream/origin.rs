//! A URL in `upstreams`, and its addresses. A name is looked up again from time to time, and soon
//! after a failure to connect.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::destination::Destination;
use super::dial::{ConnectError, Target};
use super::replica::Replica;
use super::resolve::{self, Lookup};
use crate::proxy::sync::lock;
use crate::proxy::telemetry::UpstreamStats;

/// How soon a failure may cause another lookup.
const MIN_LOOKUP_GAP: Duration = Duration::from_millis(250);
/// For a lookup in the background. A resolver waits 5 s for each name server that is down.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Origin {
    pub(super) destination: Arc<Destination>,
    /// Of the attempts that came before any address was known.
    pub(super) stats: UpstreamStats,
    /// `None` for an IP address or a Unix socket.
    lookup: Option<Lookup>,
    /// Empty only until a lookup has succeeded. One that fails leaves them as they were.
    replicas: Mutex<Vec<Arc<Replica>>>,
    /// Moves on whenever the replicas or their health change.
    version: Arc<AtomicU64>,
    /// When the last lookup ended, and why it failed. Held during one, so there is one at a time.
    last_lookup: tokio::sync::Mutex<(Option<Instant>, String)>,
    may_have_moved: AtomicBool,
}

impl Origin {
    /// `old` is the same URL before a reload.
    pub(super) fn start(destination: Destination, old: Option<&Arc<Self>>) -> Arc<Self> {
        if let Some(old) = old.filter(|old| old.destination.is_unchanged_in(&destination)) {
            return Arc::clone(old);
        }
        let url = &destination.url;
        let fixed = match (&url.socket, url.host().parse::<IpAddr>()) {
            (Some(path), _) => Some(Target::Unix(path.clone())),
            (None, Ok(ip)) => Some(Target::Tcp(SocketAddr::new(ip, url.port()))),
            (None, Err(_)) => None,
        };
        let lookup = (fixed.is_none()).then(|| resolve::system(url.host(), url.port()));
        let old = old.map(|old| old.replicas()).unwrap_or_default();
        let targets = match fixed {
            Some(target) => vec![target],
            None => old.iter().map(|old| old.target().clone()).collect(),
        };
        Self::start_with(destination, lookup, targets, &old)
    }

    fn start_with(
        destination: Destination,
        lookup: Option<Lookup>,
        targets: Vec<Target>,
        old: &[Arc<Replica>],
    ) -> Arc<Self> {
        let (destination, version) = (Arc::new(destination), Arc::default());
        let replicas = targets.into_iter().map(|target| {
            let old = old.iter().find(|old| *old.target() == target);
            Replica::start(&destination, target, &version, old.map(Arc::as_ref))
        });
        let origin = Arc::new(Self {
            replicas: Mutex::new(replicas.collect()),
            stats: UpstreamStats::new(&destination.url),
            destination,
            lookup,
            version,
            last_lookup: tokio::sync::Mutex::default(),
            may_have_moved: AtomicBool::new(false),
        });
        if origin.is_name() {
            tokio::spawn(Self::follow(Arc::downgrade(&origin)));
        }
        origin
    }

    pub(super) fn is_name(&self) -> bool {
        self.lookup.is_some()
    }

    pub(super) fn version(&self) -> u64 {
        self.version.load(SeqCst)
    }

    pub(super) fn replicas(&self) -> Vec<Arc<Replica>> {
        lock(&self.replicas).clone()
    }

    /// For a call that comes before any address is known.
    pub(super) async fn resolve(&self) -> Result<Arc<Replica>, ConnectError> {
        let failed = |why: &str| ConnectError::new("dns_error", &self.destination, why);
        let looking_up = self.look_up_if_older_than(MIN_LOOKUP_GAP);
        let failure = timeout(self.destination.transport.connect_timeout, looking_up)
            .await
            .map_err(|_| failed("the lookup timed out"))?;
        let first = lock(&self.replicas).first().cloned();
        first.ok_or_else(|| failed(&failure))
    }

    /// Says that a replica took no connection. Returns whether another address may.
    pub(super) fn pass_over(&self, replica: &Arc<Replica>) -> bool {
        self.may_have_moved.store(true, SeqCst);
        let replicas = lock(&self.replicas);
        if replicas.iter().all(|other| Arc::ptr_eq(other, replica)) {
            return false;
        }
        replica.mark_unreachable();
        replicas.iter().any(|other| other.is_reachable())
    }

    async fn follow(origin: Weak<Self>) {
        while let Some(origin) = origin.upgrade() {
            let refresh = origin.destination.transport.dns_refresh;
            let age = if origin.may_have_moved.load(SeqCst) {
                MIN_LOOKUP_GAP.min(refresh)
            } else {
                refresh
            };
            let _ = timeout(REFRESH_TIMEOUT, origin.look_up_if_older_than(age)).await;
            drop(origin);
            sleep((refresh / 4).clamp(Duration::from_millis(10), Duration::from_secs(1))).await;
        }
    }

    /// Returns why the latest lookup that failed did so.
    async fn look_up_if_older_than(&self, age: Duration) -> String {
        let mut last_lookup = self.last_lookup.lock().await;
        let (ended, failure) = &mut *last_lookup;
        if let Some(lookup) = &self.lookup
            && ended.is_none_or(|ended| ended.elapsed() >= age)
        {
            self.may_have_moved.store(false, SeqCst);
            match lookup().await.map(resolve::targets) {
                Ok(targets) if targets.is_empty() => *failure = "it has no address".into(),
                Ok(targets) => self.move_to(targets),
                Err(why) => *failure = why.to_string(),
            }
            *ended = Some(Instant::now());
        }
        failure.clone()
    }

    /// Addresses that stay keep their connections. The others' close as their requests end.
    fn move_to(&self, targets: Vec<Target>) {
        let mut replicas = lock(&self.replicas);
        if replicas.iter().map(|it| it.target()).eq(&targets) {
            return;
        }
        let moved = targets.into_iter().map(|target| {
            let address = target.to_string();
            match replicas.iter().find(|old| old.address == address) {
                Some(old) if *old.target() == target => Arc::clone(old),
                old => {
                    let old = old.map(Arc::as_ref);
                    Replica::start(&self.destination, target, &self.version, old)
                }
            }
        });
        *replicas = moved.collect();
        self.version.fetch_add(1, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;
    use crate::proxy::upstream::resolve::LookupFuture;
    use crate::settings::Settings;

    type Answer = Arc<Mutex<&'static str>>;

    /// An origin whose name has the addresses in the cell, or fails to resolve if that is empty.
    fn origin(addresses: &'static str) -> (Arc<Origin>, Answer) {
        let answer = Arc::new(Mutex::new(addresses));
        let cell = Arc::clone(&answer);
        let lookup = move || -> LookupFuture {
            let answer = match *lock(&cell) {
                "" => Err(io::Error::other("no such name")),
                text => Ok(text.split(' ').map(|it| it.parse().unwrap()).collect()),
            };
            Box::pin(async { answer })
        };
        (origin_with(Box::new(lookup)), answer)
    }

    fn origin_with(lookup: Lookup) -> Arc<Origin> {
        let urls = vec!["http://stock".parse().unwrap()];
        let settings = Settings::simple("127.0.0.1:0".parse().unwrap(), urls.clone()).unwrap();
        let limits = settings.general.limits;
        let destination = Destination::new(&urls[0], &settings.dependencies[0], &limits);
        Origin::start_with(destination, Some(lookup), Vec::new(), &[])
    }

    async fn addresses_after(origin: &Origin, seconds: u64) -> String {
        sleep(Duration::from_secs(seconds)).await;
        let replicas = origin.replicas();
        let addresses: Vec<_> = replicas.iter().map(|it| it.address.as_str()).collect();
        addresses.join(" ")
    }

    #[tokio::test(start_paused = true)]
    async fn a_name_is_followed_and_an_address_that_stays_keeps_its_connections() {
        let (origin, answer) = origin("127.0.0.3:1 127.0.0.2:1");
        assert_eq!(addresses_after(&origin, 1).await, "127.0.0.2:1 127.0.0.3:1");
        let (staying, version) = (origin.replicas().remove(1), origin.version());
        *lock(&answer) = "127.0.0.2:1 127.0.0.3:1";
        addresses_after(&origin, 11).await;
        assert_eq!(origin.version(), version);

        *lock(&answer) = "127.0.0.3:1";
        assert_eq!(addresses_after(&origin, 2).await, "127.0.0.2:1 127.0.0.3:1");
        assert_eq!(addresses_after(&origin, 10).await, "127.0.0.3:1");
        assert!(Arc::ptr_eq(&staying, &origin.replicas()[0]));

        *lock(&answer) = "127.0.0.4:1";
        assert!(!origin.pass_over(&staying));
        assert_eq!(addresses_after(&origin, 2).await, "127.0.0.4:1");
    }

    #[tokio::test(start_paused = true)]
    async fn a_failed_lookup_keeps_the_last_answer() {
        let (origin, answer) = origin("");
        let error = origin.resolve().await.err().unwrap();
        assert_eq!(error.to_string(), "can't reach http://stock: no such name");
        *lock(&answer) = "127.0.0.2:1";
        sleep(MIN_LOOKUP_GAP).await;
        assert_eq!(origin.resolve().await.unwrap().address, "127.0.0.2:1");
        *lock(&answer) = "";
        assert_eq!(addresses_after(&origin, 60).await, "127.0.0.2:1");
    }

    #[tokio::test(start_paused = true)]
    async fn a_lookup_that_waits_out_a_dead_name_server_still_counts() {
        let origin = origin_with(Box::new(|| -> LookupFuture {
            Box::pin(async {
                sleep(Duration::from_millis(5100)).await;
                Ok(vec!["127.0.0.2:1".parse().unwrap()])
            })
        }));
        assert_eq!(addresses_after(&origin, 6).await, "127.0.0.2:1");
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_with_both_families_counts_once() {
        let (origin, answer) = origin("[::1]:1 127.0.0.1:1");
        assert_eq!(addresses_after(&origin, 1).await, "127.0.0.1:1");
        *lock(&answer) = "[::1]:1";
        assert_eq!(addresses_after(&origin, 11).await, "[::1]:1");
    }
}
