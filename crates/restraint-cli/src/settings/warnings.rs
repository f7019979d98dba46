//! Settings that are legal but unwise, each with its remedy.

use std::fmt;

use restraint::Policy;
use serde::Serialize;

use super::choice::Direction;
use super::model::{Listener, Secret, Settings};
use super::trials::TrialKind;
use super::variables;

/// Statuses that a handler, or a gateway before it, sends after work has begun.
const STATUSES_AFTER_WORK: [u16; 3] = [500, 502, 504];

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
        let mut warnings = Vec::from_iter(self.unexpanded_token());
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

    fn unexpanded_token(&self) -> Option<Warning> {
        let Secret(token) = self.general.admin_token.as_ref()?;
        let name = token.strip_prefix('$')?.trim_matches(['(', ')']);
        let message = "it looks like a variable's name, but that text itself is the password";
        (variables::is_name(name) && name == name.to_uppercase()).then(|| {
            Warning::new(
                "unexpanded-token",
                "`admin_token`",
                message,
                "write ${NAME}",
            )
        })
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
