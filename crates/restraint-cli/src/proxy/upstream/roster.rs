//! The upstreams of one policy: a breaker for each address, and balancers over those that should
//! get requests. It catches up with its origins whenever it is used.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};

use arc_swap::ArcSwapOption;
use http::Request;
use restraint::balance::{Balancer, Upstream};
use restraint::http::{Client, RequestBody};
use restraint::policy::{AdmissionPolicy, BreakerKey, Limit, Mode};
use restraint::{BreakerLayer, BreakerMode, BreakerState, Dependency, Policy, Snapshot};
use tokio::time::Instant;
use tower_service::Service;

use super::endpoint::Endpoint;
use super::origin::Origin;
use super::replica::Replica;
use crate::proxy::sync::lock;
use crate::proxy::telemetry::{CircuitStats, UpstreamSample};
use crate::settings::UpstreamUrl;

/// Addresses that have left DNS, but whose last attempts may still have to be counted.
const MAX_DEPARTED: usize = 16;

pub(super) type GrpcClient<S, K> = restraint::grpc::Client<S, K, RequestBody>;
pub(super) type HttpMember = Client<Endpoint, BreakerLayer>;
pub(super) type GrpcMember = GrpcClient<Endpoint, BreakerLayer>;

pub(crate) struct Roster {
    policy: Policy,
    /// Set if the limit is meant to match what the upstreams can work on.
    limit: Option<Dependency>,
    origins: Vec<Arc<Origin>>,
    /// For a route's roster, its dependency's, whose circuits and counts it shares.
    base: Option<Arc<Roster>>,
    /// One for each origin.
    groups: Mutex<Vec<Group>>,
    balancers: ArcSwapOption<Balancers>,
}

/// The addresses of one URL.
#[derive(Clone, Default)]
struct Group {
    /// One with no replica stands in for a name that has not been resolved.
    members: Vec<Member>,
    /// What an operator has set, which holds for later addresses too.
    mode: BreakerMode,
    departed: VecDeque<Upstream>,
    /// The counts of those that departed before them, so that the URL's never fall.
    earlier: Counts,
    circuits: Arc<CircuitStats>,
}

#[derive(Clone)]
struct Member {
    replica: Option<Arc<Replica>>,
    upstream: Upstream,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    calls: u64,
    succeeded: u64,
    attempts: u64,
}

struct Balancers {
    version: u64,
    http: Balancer<HttpMember>,
    grpc: Balancer<GrpcMember>,
}

/// One URL in `upstreams`, at one moment.
pub(crate) struct UpstreamStatus {
    pub(crate) url: UpstreamUrl,
    /// That of its fittest address, but with the `calls`, `succeeded` and `attempts` of all.
    pub(crate) snapshot: Snapshot,
    pub(crate) addresses: Vec<AddressStatus>,
    pub(crate) circuits: Arc<CircuitStats>,
}

/// A URL in `upstreams`, and one of its addresses if it has a name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub(crate) url: String,
    pub(crate) address: Option<String>,
}

pub(crate) struct AddressStatus {
    pub(crate) address: String,
    /// False while it fails its health checks, or is passed over for taking no connections.
    pub(crate) is_healthy: bool,
    pub(crate) snapshot: Snapshot,
}

impl AddressStatus {
    pub(crate) fn is_up(&self) -> bool {
        let breaker = self.snapshot.breaker.as_ref();
        self.is_healthy && breaker.is_none_or(|breaker| breaker.state == BreakerState::Closed)
    }
}

impl Roster {
    /// It keeps the circuits of `old`. The policy must be valid.
    pub(super) fn new(
        dependency: &Dependency,
        policy: &Policy,
        origins: Vec<Arc<Origin>>,
        base: Option<&Arc<Self>>,
        old: Option<&Self>,
    ) -> Arc<Self> {
        let mut policy = policy.clone();
        // The host is the upstream. A request's `Host` is its caller's to choose.
        if let Some(breaker) = &mut policy.breaker
            && breaker.per == BreakerKey::Host
        {
            breaker.per = BreakerKey::Dependency;
        }
        let has_own_limit = policy.admission.as_ref().is_some_and(|admission| {
            admission.limit != AdmissionPolicy::default().limit
                && admission.limit != Limit::Adaptive
        });
        let groups = origins.iter().map(|origin| {
            let url = &origin.destination.url;
            let old_group =
                old.and_then(|old| Some(old.current_groups()[old.position(url)?].clone()));
            let mut group = old_group.unwrap_or_default();
            for member in &mut group.members {
                member.upstream = continued(&member.upstream, &policy);
            }
            group
        });
        Arc::new(Self {
            groups: Mutex::new(groups.collect()),
            limit: has_own_limit.then(|| dependency.clone()),
            policy,
            origins,
            base: base.cloned(),
            balancers: ArcSwapOption::empty(),
        })
    }

    pub(super) fn origins(&self) -> &[Arc<Origin>] {
        &self.origins
    }

    pub(crate) fn statuses(&self) -> Vec<UpstreamStatus> {
        let groups = self.current_groups();
        let pairs = self.origins.iter().zip(groups.iter());
        pairs.map(|(origin, group)| group.status(origin)).collect()
    }

    pub(crate) fn status_of(&self, url: &UpstreamUrl) -> Option<UpstreamStatus> {
        let index = self.position(url)?;
        Some(self.current_groups()[index].status(&self.origins[index]))
    }

    /// What has become of the attempts at each address since this was last called.
    pub(crate) fn take_samples(&self, now: Instant) -> Vec<(Place, UpstreamSample)> {
        let mut samples = Vec::new();
        for origin in &self.origins {
            let place = |address: Option<&String>| Place {
                url: origin.destination.url.to_string(),
                address: address.filter(|_| origin.is_name()).cloned(),
            };
            let (replicas, unresolved) = (origin.replicas(), origin.stats.take_sample(now));
            if replicas.is_empty() || unresolved.waiting > 0 {
                samples.push((place(None), unresolved));
            }
            for replica in replicas {
                samples.push((
                    place(Some(&replica.address)),
                    replica.stats.take_sample(now),
                ));
            }
        }
        samples
    }

    pub(crate) fn has_breakers(&self) -> bool {
        self.policy.breaker.is_some()
    }

    pub(crate) fn has_circuit_for_each_route(&self) -> bool {
        (self.policy.breaker.as_ref()).is_some_and(|it| it.per == BreakerKey::Operation)
    }

    /// Sets the breakers of every address of `url`, or of all URLs.
    pub(crate) fn set_breaker_mode(&self, url: Option<&UpstreamUrl>, mode: BreakerMode) {
        let mut groups = self.current_groups();
        for (origin, group) in self.origins.iter().zip(groups.iter_mut()) {
            if self.has_breakers() && url.is_none_or(|url| *url == origin.destination.url) {
                group.mode = mode;
                for member in &group.members {
                    member.upstream.breaker().set_breaker_mode(mode);
                }
            }
        }
    }

    pub(super) fn http(self: &Arc<Self>) -> Balanced<HttpMember> {
        Balanced::new(self, |balancers| &balancers.http)
    }

    pub(super) fn grpc(self: &Arc<Self>) -> Balanced<GrpcMember> {
        Balanced::new(self, |balancers| &balancers.grpc)
    }

    fn position(&self, url: &UpstreamUrl) -> Option<usize> {
        (self.origins.iter()).position(|origin| origin.destination.url == *url)
    }

    fn version(&self) -> u64 {
        self.origins.iter().map(|origin| origin.version()).sum()
    }

    /// The groups, with a member for each address that there is now.
    fn current_groups(&self) -> MutexGuard<'_, Vec<Group>> {
        let base_groups = self.base.as_ref().map(|base| base.current_groups());
        let mut groups = lock(&self.groups);
        for (index, (origin, group)) in self.origins.iter().zip(groups.iter_mut()).enumerate() {
            let base_group = base_groups.as_ref().map(|groups| &groups[index]);
            let mut replicas: Vec<_> = match base_group {
                Some(base) => base.members.iter().map(|it| it.replica.clone()).collect(),
                None => origin.replicas().into_iter().map(Some).collect(),
            };
            if replicas.is_empty() {
                replicas.push(None);
            }
            let circuits = Arc::clone(&base_group.unwrap_or(group).circuits);
            group.move_to(replicas, |address| {
                match base_group.and_then(|base| base.find(address)) {
                    Some(shared) => continued(shared, &self.policy),
                    None => self.new_upstream(origin, address, &circuits),
                }
            });
        }
        groups
    }

    fn new_upstream(
        &self,
        origin: &Origin,
        address: Option<&str>,
        circuits: &Arc<CircuitStats>,
    ) -> Upstream {
        let destination = &origin.destination;
        let mut name = format!("{} at {}", destination.dependency, destination.url);
        if let Some(address) = address.filter(|_| origin.is_name()) {
            name = format!("{name} ({address})");
        }
        let builder = circuits.watch(BreakerLayer::builder().name(name));
        let breaker = builder.policy(self.policy.clone()).build();
        Upstream::new(breaker.expect("the policy is valid"))
    }

    /// Balancers that are at least as new as `version`.
    fn balancers(&self, version: u64) -> Arc<Balancers> {
        if let Some(current) = self
            .balancers
            .load_full()
            .filter(|it| it.version >= version)
        {
            return current;
        }
        let groups = self.current_groups();
        // Where all fail a test, it says nothing about which to choose.
        let mut chosen = Vec::new();
        for (origin, group) in self.origins.iter().zip(groups.iter()) {
            let mut members: Vec<_> = group.members.iter().map(|it| (origin, it)).collect();
            retain_if_any(&mut members, |(_, it)| it.is(Replica::is_reachable));
            chosen.extend(members);
        }
        // A check is older news than a connection that failed, so passing one is not enough.
        let has_reserve = retain_if_any(&mut chosen, |(_, it)| it.is(Replica::is_healthy));
        // Where calls are only observed, no retry or breaker steers around a dead URL.
        let reachable = chosen.iter().filter(|(_, it)| it.is(Replica::is_reachable));
        let has_stand_in =
            has_reserve || (self.policy.mode == Mode::Observe && reachable.count() > 1);

        let (mut http, mut grpc) = (Vec::new(), Vec::new());
        for (origin, member) in chosen {
            let (replica, limit) = (member.replica.clone(), self.limit.clone());
            let endpoint = Endpoint::new(origin, replica, limit, has_stand_in);
            http.push(member.upstream.http(endpoint.clone()));
            grpc.push(member.upstream.grpc(endpoint));
        }
        let balancers = Arc::new(Balancers {
            version,
            http: Balancer::new(http),
            grpc: Balancer::new(grpc),
        });
        self.balancers.store(Some(Arc::clone(&balancers)));
        balancers
    }
}

/// Returns whether any was left out.
fn retain_if_any<T>(items: &mut Vec<T>, is_fit: impl Fn(&T) -> bool) -> bool {
    // Each is asked once, since the answers may change.
    let unfit: Vec<_> = items.extract_if(.., |item| !is_fit(item)).collect();
    if items.is_empty() {
        *items = unfit;
        return false;
    }
    !unfit.is_empty()
}

/// The same upstream, with its circuit and counts, under another policy.
fn continued(old: &Upstream, policy: &Policy) -> Upstream {
    let breaker = old.breaker().to_builder().policy(policy.clone()).build();
    old.with_breaker(breaker.expect("the policy is valid"))
}

fn address_of(replica: Option<&Arc<Replica>>) -> Option<&str> {
    replica.map(|replica| replica.address.as_str())
}

impl Member {
    fn address(&self) -> Option<&str> {
        address_of(self.replica.as_ref())
    }

    fn is(&self, test: fn(&Replica) -> bool) -> bool {
        self.replica.as_deref().is_none_or(test)
    }
}

impl Group {
    fn find(&self, address: Option<&str>) -> Option<&Upstream> {
        let member = self.members.iter().find(|it| it.address() == address);
        member.map(|member| &member.upstream)
    }

    fn move_to(
        &mut self,
        replicas: Vec<Option<Arc<Replica>>>,
        new_upstream: impl Fn(Option<&str>) -> Upstream,
    ) {
        let mut old = std::mem::take(&mut self.members);
        for replica in replicas {
            let address = address_of(replica.as_ref());
            let upstream = match old.iter().position(|it| it.address() == address) {
                Some(index) => old.remove(index).upstream,
                None => {
                    let upstream = new_upstream(address);
                    if self.mode != BreakerMode::default() {
                        upstream.breaker().set_breaker_mode(self.mode);
                    }
                    upstream
                }
            };
            self.members.push(Member { replica, upstream });
        }
        self.departed.extend(old.into_iter().map(|it| it.upstream));
        let excess = self.departed.len().saturating_sub(MAX_DEPARTED);
        for forgotten in self.departed.drain(..excess) {
            self.earlier.add(&forgotten.breaker().snapshot());
        }
    }

    fn status(&self, origin: &Origin) -> UpstreamStatus {
        let mut counts = self.earlier;
        for departed in &self.departed {
            counts.add(&departed.breaker().snapshot());
        }
        let mut addresses = Vec::new();
        for member in &self.members {
            let snapshot = member.upstream.breaker().snapshot();
            counts.add(&snapshot);
            addresses.push(AddressStatus {
                address: member.address().unwrap_or_default().to_owned(),
                is_healthy: member.is(Replica::is_healthy),
                snapshot,
            });
        }
        let fittest = addresses.iter().min_by_key(|address| {
            let state = address.snapshot.breaker.as_ref().map(|it| it.state);
            let is = |wanted| state == Some(wanted);
            let is_sick = !address.is_healthy;
            (is_sick, is(BreakerState::Open), is(BreakerState::HalfOpen))
        });
        let mut snapshot = fittest.expect("a group has a member").snapshot.clone();
        snapshot.calls = counts.calls;
        snapshot.succeeded = counts.succeeded;
        snapshot.attempts = counts.attempts;
        addresses.retain(|it| !it.address.is_empty());
        UpstreamStatus {
            url: origin.destination.url.clone(),
            snapshot,
            addresses,
            circuits: Arc::clone(&self.circuits),
        }
    }
}

impl Counts {
    fn add(&mut self, snapshot: &Snapshot) {
        self.calls += snapshot.calls;
        self.succeeded += snapshot.succeeded;
        self.attempts += snapshot.attempts;
    }
}

/// Gives each attempt to the roster's newest balancer, so that a retry finds a new address.
pub(crate) struct Balanced<S> {
    roster: Arc<Roster>,
    select: fn(&Balancers) -> &Balancer<S>,
    /// The balancer of the call's last attempt, which remembers what it has tried, and its version.
    used: Option<(u64, Balancer<S>)>,
}

impl<S> Balanced<S> {
    fn new(roster: &Arc<Roster>, select: fn(&Balancers) -> &Balancer<S>) -> Self {
        Self {
            roster: Arc::clone(roster),
            select,
            used: None,
        }
    }
}

impl<S> Clone for Balanced<S> {
    fn clone(&self) -> Self {
        Self::new(&self.roster, self.select)
    }
}

impl<S, B> Service<Request<B>> for Balanced<S>
where
    Balancer<S>: Service<Request<B>>,
{
    type Response = <Balancer<S> as Service<Request<B>>>::Response;
    type Error = <Balancer<S> as Service<Request<B>>>::Error;
    type Future = <Balancer<S> as Service<Request<B>>>::Future;

    /// A balancer is always ready.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let version = self.roster.version();
        self.used.take_if(|(used, _)| *used != version);
        let (_, balancer) = self.used.get_or_insert_with(|| {
            let balancers = self.roster.balancers(version);
            (version, (self.select)(&balancers).clone())
        });
        balancer.call(request)
    }
}
