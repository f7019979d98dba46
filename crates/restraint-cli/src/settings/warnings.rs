//! Settings that are legal but unwise, each with its remedy.

use std::fmt;

use restraint::Policy;
use restraint::policy::Hedge;
use serde::Serialize;

use super::advice::closest_word;
use super::choice::Direction;
use super::matcher::Matcher;
use super::model::{Listener, Settings};
use super::trials::TrialKind;

/// Statuses that a handler, or a gateway before it, sends after work has begun.
const STATUSES_AFTER_WORK: [u16; 3] = [500, 502, 504];
/// HTTP's and WebDAV's methods, and the one that clears a cache.
const KNOWN_METHODS: &str = "get head post put patch delete options trace connect query \
    propfind proppatch mkcol mkcalendar copy move lock unlock report search link unlink purge";

#[derive(Debug, Serialize)]
pub(crate) struct Warning {
    /// A name for scripts, which stays the same when the words change.
    pub(crate) code: &'static str,
    pub(crate) place: String,
    pub(crate) message: String,
    pub(crate) remedy: String,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}; {}", self.place, self.message, self.remedy)
    }
}

impl Warning {
    fn new(
        code: &'static str,
        place: &str,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self {
            code,
            place: place.to_owned(),
            message: message.into(),
            remedy: remedy.into(),
        }
    }
}

impl Settings {
    pub(crate) fn warnings(&self) -> Vec<Warning> {
        let mut warnings = Vec::from_iter(self.of_variables());
        warnings.extend(self.of_ports());
        for (index, dependency) in self.dependencies.iter().enumerate() {
            let place = format!("dependency {:?}", dependency.name);
            let mut routes = self.listeners.iter().flat_map(|it| &it.routes);
            if !routes.any(|route| route.dependency == index) {
                let message = "no listener or route sends to it";
                let remedy = "name it in one's `dependency`, or remove it";
                warnings.push(Warning::new("unused-dependency", &place, message, remedy));
            }
            warnings.extend(of_policy(&dependency.policy, &place));
        }
        for listener in &self.listeners {
            warnings.extend(self.of_routes(listener));
            warnings.extend(self.of_loop(listener));
        }
        warnings.extend(self.of_pairing());
        warnings.extend(self.of_trials().filter(|it| it.code == "faults"));
        warnings
    }

    /// What must be said plainly, but is a step of a sound rollout and no mistake.
    pub(crate) fn notes(&self) -> Vec<Warning> {
        self.of_trials().filter(|it| it.code == "observe").collect()
    }

    fn of_trials(&self) -> impl Iterator<Item = Warning> {
        self.trials().into_iter().map(|trial| {
            let place = match trial.route {
                Some((listener, route)) => format!("route {route:?} of listener {listener}"),
                None => format!("dependency {:?}", trial.dependency),
            };
            match trial.kind {
                TrialKind::Observe => {
                    let message =
                        "it is only observed, so nothing is retried, refused or timed out";
                    Warning::new("observe", &place, message, "remove `mode` to protect it")
                }
                TrialKind::Faults(faults) => {
                    let message = format!("faults are injected: {faults}");
                    Warning::new(
                        "faults",
                        &place,
                        message,
                        "remove `faults` after the rehearsal",
                    )
                }
            }
        })
    }

    fn of_variables(&self) -> impl Iterator<Item = Warning> {
        self.unexpanded.iter().map(|place| {
            let message =
                "it seems to name a variable without braces, which is taken as plain text";
            Warning::new("unexpanded-variable", place, message, "write ${NAME}")
        })
    }

    fn of_ports(&self) -> Vec<Warning> {
        let admin = (self.general.admin.iter()).map(|address| ("`admin`".to_owned(), address));
        let listeners = self.listeners.iter().map(|it| (name(it), &it.keys.listen));
        let sockets: Vec<_> = admin.chain(listeners).collect();
        let mut warnings = Vec::new();
        for (index, (place, address)) in sockets.iter().enumerate() {
            let mut earlier = sockets[..index].iter();
            if let Some((other, _)) = earlier.find(|(_, other)| other.overlaps(address)) {
                let message = format!(
                    "{other} has the same port, and one of the two takes it on every interface, \
                     so the proxy may fail to start"
                );
                let remedy = "give one of them another port";
                warnings.push(Warning::new("port-clash", place, message, remedy));
            }
        }
        warnings
    }

    fn of_loop(&self, listener: &Listener) -> Option<Warning> {
        let dependencies = (listener.routes.iter()).map(|it| &self.dependencies[it.dependency]);
        let mut urls = dependencies.flat_map(|it| &it.transport.upstreams);
        let url = urls.find(|url| url.leads_to(&listener.keys.listen))?;
        let message = format!("its upstream {url} is itself, so requests go round in a circle");
        let remedy = "give `upstreams` the address of the server behind the proxy";
        let place = name(listener);
        Some(Warning::new("upstream-loop", &place, message, remedy))
    }

    fn of_routes(&self, listener: &Listener) -> Vec<Warning> {
        let mut warnings = Vec::new();
        let written = listener.routes.len() - usize::from(listener.keys.dependency.is_some());
        for (index, route) in listener.routes[..written].iter().enumerate() {
            let place = format!(
                "route {:?} of {}",
                route.matcher.to_string(),
                name(listener)
            );
            warnings.extend(of_matcher(&route.matcher, &place));
            // What a route only inherits has been said of its dependency.
            let inherited = of_policy(&self.dependencies[route.dependency].policy, "");
            let is_own = |own: &Warning| inherited.iter().all(|it| it.message != own.message);
            warnings.extend(of_policy(&route.policy, &place).into_iter().filter(is_own));

            let mut earlier = listener.routes[..index].iter().map(|it| &it.matcher);
            if let Some(wider) = earlier.find(|earlier| earlier.covers(&route.matcher)) {
                let message = format!(
                    "{:?} comes first and takes all its requests",
                    wider.to_string()
                );
                let remedy = "move it above that route";
                warnings.push(Warning::new("unreachable-route", &place, message, remedy));
            }
        }
        warnings
    }

    /// Listeners are paired if they say so, or if one leads to this machine, and another can be
    /// reached only from it and leads elsewhere.
    fn of_pairing(&self) -> Vec<Warning> {
        let leads_here = |listener: &Listener| {
            let dependencies = listener
                .routes
                .iter()
                .map(|it| &self.dependencies[it.dependency]);
            (dependencies.flat_map(|it| &it.transport.upstreams)).all(|url| url.is_local())
        };
        let is_outbound = |listener: &&Listener| match listener.keys.direction {
            Direction::Auto => {
                listener.keys.listen.is_local() && (listener.keys.trusted || !leads_here(listener))
            }
            direction => direction == Direction::Outbound,
        };
        let (outbound, mut inbound): (Vec<_>, Vec<_>) =
            self.listeners.iter().partition(is_outbound);
        inbound.retain(|it| it.keys.direction == Direction::Inbound || leads_here(it));
        if inbound.is_empty() || outbound.is_empty() {
            return Vec::new();
        }
        let untrusted = |place: &str, role: &str| {
            let message = format!(
                "it seems to {role}, but is not trusted, so the application's calls inherit no \
                 deadline and their retries multiply"
            );
            Warning::new(
                "untrusted-pair",
                place,
                message,
                "add `trusted = true` to it",
            )
        };
        let mut warnings = Vec::new();
        for listener in outbound.iter().filter(|it| !it.keys.trusted) {
            warnings.push(untrusted(&name(listener), "carry your application's calls"));
        }
        for (index, dependency) in self.dependencies.iter().enumerate() {
            let routes = inbound.iter().flat_map(|it| &it.routes);
            let trust = routes
                .filter(|it| it.dependency == index)
                .map(|it| it.policy.trusted);
            if trust.max() == Some(false) {
                let place = format!("dependency {:?}", dependency.name);
                warnings.push(untrusted(&place, "be your application"));
            }
        }
        warnings
    }
}

fn name(listener: &Listener) -> String {
    format!("listener {}", listener.keys.listen)
}

fn of_matcher(matcher: &Matcher, place: &str) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let segments: Vec<_> = matcher.path.iter().flat_map(|it| it.split('/')).collect();
    let is_pattern = |segment: &&str| segment.starts_with(':') || segment.contains(['{', '<', '[']);
    if let Some(index) = segments.iter().position(is_pattern) {
        let pattern = segments[index];
        let message = format!("`path` has no patterns, so {pattern:?} matches only that very text");
        let root = format!("/{}", segments[1..index].join("/"));
        let remedy = format!("write {root:?}, which covers everything beneath it");
        warnings.push(Warning::new("path-pattern", place, message, remedy));
    }
    let known = || KNOWN_METHODS.split(' ');
    for method in &matcher.methods {
        if !known().any(|it| it.eq_ignore_ascii_case(method)) {
            let message = format!("{method:?} is not a known method, so it may match no request");
            let remedy = match closest_word(method, known()) {
                Some(meant) => format!("write {:?}, if that was meant", meant.to_uppercase()),
                None => "correct it, or remove `methods` to match them all".to_owned(),
            };
            warnings.push(Warning::new("unknown-method", place, message, remedy));
        }
    }
    warnings
}

fn of_policy(policy: &Policy, place: &str) -> Vec<Warning> {
    let mut warnings = Vec::new();
    if let Some((each, whole)) = policy.attempt_timeout.zip(policy.deadline)
        && each >= whole
    {
        let message = format!(
            "`attempt_timeout` ({each:?}) is not below `deadline` ({whole:?}), so an attempt that \
             hangs is never retried"
        );
        let remedy = format!("lower it, to {:?} say, or remove it", whole / 2);
        warnings.push(Warning::new("attempt-timeout", place, message, remedy));
    }
    if let Some((Hedge::After(delay), whole)) = policy.hedge.as_ref().zip(policy.deadline)
        && *delay >= whole
    {
        let message = format!(
            "`hedge` ({delay:?}) is not below `deadline` ({whole:?}), so nothing is ever hedged"
        );
        let remedy = "lower it, or remove it";
        warnings.push(Warning::new("late-hedge", place, message, remedy));
    }
    let base = policy.backoff.base;
    if let Some(whole) = policy.deadline
        && policy.attempts > 1
        && base.min(policy.backoff.cap) > whole
    {
        let message = format!(
            "`backoff.base` ({base:?}) is above `deadline` ({whole:?}), so a retry may find no \
             time to start"
        );
        let remedy = format!("lower it, to {:?} say, or set `attempts = 1`", whole / 10);
        warnings.push(Warning::new("long-backoff", place, message, remedy));
    }
    for status in STATUSES_AFTER_WORK {
        if policy.no_effect_statuses.contains(&status) {
            let message = format!(
                "`no_effect_statuses` has {status}, which can come after a write, so that write \
                 would be sent again"
            );
            let remedy =
                "remove it, and use `idempotency_keys` or `repeatable` if resending is safe";
            warnings.push(Warning::new("unsafe-status", place, message, remedy));
        }
    }
    warnings
}
