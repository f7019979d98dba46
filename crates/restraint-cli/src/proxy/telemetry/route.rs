//! Counts of the requests that took one route.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use http::StatusCode;
use prometheus::Histogram;

use super::grpc::GrpcCode;
use super::latency::duration_histogram;
use crate::proxy::sync::lock;

/// The first is for a client that left before its response began.
const STATUS_CLASSES: [&str; 6] = ["none", "1xx", "2xx", "3xx", "4xx", "5xx"];

/// The routes that settings or requests still hold. A reload finds its counts again here.
static ROUTES: Mutex<BTreeMap<RouteName, Weak<RouteStats>>> = Mutex::new(BTreeMap::new());

/// `route` and `dependency` are empty for requests that were refused before they had a route.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RouteName {
    pub(crate) dependency: String,
    pub(crate) listener: String,
    pub(crate) route: String,
}

#[derive(Default)]
pub(crate) struct RouteStats {
    pub(crate) name: RouteName,
    statuses: [AtomicU64; STATUS_CLASSES.len()],
    grpc_codes: [AtomicU64; GrpcCode::COUNT],
    pub(super) cut: AtomicU64,
    pub(super) failed: AtomicU64,
    pub(super) shed: AtomicU64,
    pub(super) refused_by_circuit: AtomicU64,
    faults: AtomicU64,
    /// Made by the first request, since most of a long list of routes may never have one.
    durations: OnceLock<Histogram>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct RouteCounts {
    pub(crate) requests: u64,
    /// Those that ended in a 5xx or its like in gRPC, or were cut. The next two are among them.
    pub(crate) failed: u64,
    pub(crate) shed: u64,
    pub(crate) refused_by_circuit: u64,
    pub(crate) cut: u64,
}

impl RouteName {
    pub(crate) fn labels(&self) -> [(&'static str, &str); 3] {
        [
            ("dependency", &self.dependency),
            ("listener", &self.listener),
            ("route", &self.route),
        ]
    }
}

impl RouteStats {
    pub(super) fn named(name: RouteName) -> Arc<Self> {
        let mut routes = lock(&ROUTES);
        if let Some(known) = routes.get(&name).and_then(Weak::upgrade) {
            return known;
        }
        let mut stats = Self::default();
        stats.name = name.clone();
        let stats = Arc::new(stats);
        routes.insert(name, Arc::downgrade(&stats));
        stats
    }

    /// Sorted by name, and so by dependency.
    pub(crate) fn all() -> Vec<Arc<Self>> {
        lock(&ROUTES).values().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn add_response(&self, status: Option<StatusCode>, took: Duration) {
        let class = status.map_or(0, |status| usize::from(status.as_u16() / 100).min(5));
        self.statuses[class].fetch_add(1, Relaxed);
        let durations = self.durations.get_or_init(|| {
            let help = "Time until a request's response began, or its client left";
            duration_histogram("request_duration_seconds", help, &self.name.labels())
        });
        durations.observe(took.as_secs_f64());
    }

    pub(super) fn add_grpc_code(&self, code: GrpcCode) {
        self.grpc_codes[code.index()].fetch_add(1, Relaxed);
    }

    pub(crate) fn add_fault(&self) {
        self.faults.fetch_add(1, Relaxed);
    }

    /// Attempts that were given a fault.
    pub(crate) fn faults(&self) -> u64 {
        self.faults.load(Relaxed)
    }

    pub(crate) fn by_status_class(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let counts = self.statuses.iter().map(|count| count.load(Relaxed));
        STATUS_CLASSES.into_iter().zip(counts)
    }

    pub(crate) fn by_grpc_code(&self) -> impl Iterator<Item = (&'static str, u64)> {
        GrpcCode::all().map(|code| (code.name(), self.grpc_codes[code.index()].load(Relaxed)))
    }

    /// `None` until the route has had a request.
    pub(crate) fn durations(&self) -> Option<&Histogram> {
        self.durations.get()
    }

    pub(crate) fn counts(&self) -> RouteCounts {
        RouteCounts {
            shed: self.shed.load(Relaxed),
            refused_by_circuit: self.refused_by_circuit.load(Relaxed),
            cut: self.cut.load(Relaxed),
            failed: self.failed.load(Relaxed),
            requests: self.by_status_class().map(|(_, count)| count).sum(),
        }
    }
}

impl Drop for RouteStats {
    fn drop(&mut self) {
        let mut routes = lock(&ROUTES);
        // A reload may have made a new one of the same name meanwhile.
        if (routes.get(&self.name)).is_some_and(|known| known.strong_count() == 0) {
            routes.remove(&self.name);
        }
    }
}
