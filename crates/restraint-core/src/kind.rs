//! Kinds of call. Evidence about one kind, such as its failures, says little about the others.
//!
//! A call's kind is its operation if it has one. Otherwise, over HTTP, it is its method and its
//! path, with the segments that look like ids folded together. A call to a model's API adds
//! the model.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::time::{nanos, scale};
use crate::{Keyed, Latency, Moment, Slot};

/// Kinds that a layer tells apart. Any more count as one.
pub const MAX_KINDS: u32 = 256;
/// A kind that nobody has asked about for this long makes room for a new one.
const IDLE: Duration = Duration::from_secs(600);
/// The successes that it takes to tell a kind's latency with no queue.
const UNLOADED_SAMPLES: u32 = 16;
/// That latency takes this long to double, so that a growing queue does not pass for it.
const UNLOADED_RISE: Duration = Duration::from_secs(600);
/// The segments of a path that count.
const MAX_SEGMENTS: usize = 6;
/// A longer segment is a token or a title, and not a word of an API.
const MAX_WORD_LEN: usize = 32;

/// The kinds of call that one layer has seen.
#[derive(Debug)]
pub struct Kinds {
    table: Keyed<Record>,
    unnamed: Kind,
    next_id: AtomicU64,
}

/// One kind of call. Clones are cheap, and keep it from being forgotten.
#[derive(Clone, Debug)]
pub struct Kind(Arc<Slot<Record>>);

/// Tells a layer's kinds apart. It is never used again for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KindId(u64);

/// How long a kind's successes take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usual {
    /// The median.
    pub typical: Duration,
    /// The 99th percentile.
    pub longest: Duration,
}

#[derive(Debug)]
struct Record {
    id: KindId,
    name: Box<str>,
    is_public: bool,
    latency: Latency,
    /// The lowest recent median in nanoseconds, or 0, and when it was set.
    unloaded: AtomicU64,
    unloaded_at: AtomicU64,
}

impl Record {
    fn new(id: u64, name: &str, is_public: bool) -> Self {
        Self {
            id: KindId(id),
            name: name.into(),
            is_public,
            latency: Latency::default(),
            unloaded: AtomicU64::new(0),
            unloaded_at: AtomicU64::new(0),
        }
    }
}

impl Default for Kinds {
    fn default() -> Self {
        Self {
            table: Keyed::new(MAX_KINDS, IDLE, Record::new(0, "other", true)),
            unnamed: Kind(Slot::new(Record::new(1, "", true), Moment::ZERO)),
            next_id: AtomicU64::new(2),
        }
    }
}

impl Kinds {
    /// The kind of calls about which nothing is known.
    pub fn unnamed(&self) -> Kind {
        self.unnamed.clone()
    }

    /// The kind of a named operation.
    pub fn of_operation(&self, name: &str, now: Moment) -> Kind {
        self.get(name, true, now)
    }

    /// The kind of an HTTP request that a router has matched with `pattern`.
    pub fn of_route(&self, method: &str, pattern: &str, now: Moment) -> Kind {
        self.get(&[method, pattern].join(" "), true, now)
    }

    /// The kind of an HTTP request that has no name.
    pub fn of_request(&self, method: &str, path: &str, now: Moment) -> Kind {
        self.of_request_to(None, method, path, now)
    }

    /// The same, for a request that may name a `model`.
    pub fn of_request_to(
        &self,
        model: Option<&str>,
        method: &str,
        path: &str,
        now: Moment,
    ) -> Kind {
        let mut name = String::with_capacity(64);
        name.push_str(method);
        name.push(' ');
        for segment in path.split('/').skip(1).take(MAX_SEGMENTS) {
            name.push('/');
            name.push_str(if is_id(segment) { "*" } else { segment });
        }
        name.extend(model.into_iter().flat_map(|model| [" ", model]));
        self.get(&name, false, now)
    }

    fn get(&self, name: &str, is_public: bool, now: Moment) -> Kind {
        let fresh = || Record::new(self.next_id.fetch_add(1, Relaxed), name, is_public);
        Kind(self.table.get(name, now, fresh))
    }
}

impl Kind {
    /// What tells it from the layer's other kinds.
    pub fn id(&self) -> KindId {
        self.0.id
    }

    /// Such as `GET /orders/*`. It is empty for [unnamed](Kinds::unnamed) calls, and `other` for
    /// those that found the table full.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Whether its name may appear in metrics and snapshots. A path may hold a secret.
    pub fn is_public(&self) -> bool {
        self.0.is_public
    }

    /// How long it usually takes, once a success has been recorded.
    pub fn usual(&self) -> Option<Usual> {
        let latency = &self.0.latency;
        latency.p99().map(|longest| Usual {
            typical: latency.median(),
            longest,
        })
    }

    /// Its median with nothing queued inside the service, once there are enough successes to tell.
    /// It follows the median down at once, and up only over minutes.
    pub fn unloaded(&self) -> Option<Duration> {
        let nanos = self.0.unloaded.load(Relaxed);
        (nanos > 0).then(|| Duration::from_nanos(nanos))
    }

    /// Whether a success has been noted after `moment`.
    pub(crate) fn has_success_since(&self, moment: Moment) -> bool {
        self.0.latency.has_answer_since(moment)
    }

    /// Notes a success. A sample of them is enough.
    pub fn record_success(&self, started: Moment, ended: Moment) {
        let record = &self.0;
        record.latency.record(started, ended);
        if record.latency.samples() < UNLOADED_SAMPLES {
            return;
        }
        let set_at = Moment::from_nanos(record.unloaded_at.swap(ended.as_nanos(), Relaxed));
        let rise = 1.0 + ended.since(set_at).div_duration_f64(UNLOADED_RISE);
        let highest = self.unloaded().map_or(Duration::MAX, |it| scale(it, rise));
        let unloaded = record.latency.median().min(highest);
        record.unloaded.store(nanos(unloaded), Relaxed);
    }
}

/// Words of an API, such as `v1` and `oauth2`, have at most one digit and don't start with it.
fn is_id(segment: &str) -> bool {
    segment.len() > MAX_WORD_LEN
        || segment.starts_with(|first: char| first.is_ascii_digit())
        || segment.bytes().filter(u8::is_ascii_digit).count() > 1
        || segment.contains(['@', '%'])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind_of(kinds: &Kinds, method: &str, path: &str) -> Kind {
        kinds.of_request(method, path, Moment::ZERO)
    }

    #[test]
    fn ids_are_folded_and_words_are_not() {
        let kinds = Kinds::default();
        for (path, name) in [
            ("/", "GET /"),
            ("/v1/orders/7", "GET /v1/orders/*"),
            ("/oauth2/token", "GET /oauth2/token"),
            (
                "/u/f47ac10b-58cc-4372-a567-0e02b2c3d479/cart",
                "GET /u/*/cart",
            ),
            ("/customers/cus_N4frFeUfNV2Hib", "GET /customers/*"),
            ("/users/ada@example.org", "GET /users/*"),
            ("/a/b/c/d/e/f/g/h", "GET /a/b/c/d/e/f"),
        ] {
            assert_eq!(kind_of(&kinds, "GET", path).name(), name);
        }
        let id = |method, path| kind_of(&kinds, method, path).id();
        assert_eq!(id("GET", "/orders/1"), id("GET", "/orders/2"));
        assert_ne!(id("GET", "/orders/1"), id("PUT", "/orders/1"));
    }

    #[test]
    fn only_a_name_made_from_a_path_is_private() {
        let kinds = Kinds::default();
        assert!(!kind_of(&kinds, "GET", "/reset/secret").is_public());
        assert!(kinds.of_operation("pay", Moment::ZERO).is_public());
        assert!(
            kinds
                .of_route("GET", "/reset/{token}", Moment::ZERO)
                .is_public()
        );
    }

    #[test]
    fn kinds_past_the_bound_count_as_one_and_displace_none() {
        let kinds = Kinds::default();
        let get = |number: u32| kinds.of_operation(&number.to_string(), Moment::ZERO);
        let first = get(0).id();
        let overflowed = (0..2 * MAX_KINDS).filter(|number| get(*number).name() == "other");
        assert_eq!(overflowed.count(), MAX_KINDS as usize);
        assert_eq!(get(0).id(), first);
    }

    #[test]
    fn each_kind_has_its_own_usual_time() {
        let kinds = Kinds::default();
        let (quick, poll) = (
            kind_of(&kinds, "GET", "/quick"),
            kind_of(&kinds, "GET", "/poll"),
        );
        quick.record_success(Moment::ZERO, Moment::ZERO + Duration::from_millis(5));
        let typical = quick.usual().map(|usual| usual.typical.as_millis());
        assert_eq!((matches!(typical, Some(4..=5)), poll.usual()), (true, None));
    }
}
