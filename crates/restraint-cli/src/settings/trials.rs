//! Where the proxy does not simply protect: it only observes, or it injects faults.

use restraint::policy::Mode;

use super::faults::FaultShares;
use super::model::Settings;

#[derive(Clone)]
pub(crate) struct Trial {
    pub(crate) dependency: String,
    /// The listener and the route, unless it is the whole dependency.
    pub(crate) route: Option<(String, String)>,
    pub(crate) kind: TrialKind,
}

#[derive(Clone)]
pub(crate) enum TrialKind {
    Observe,
    Faults(FaultShares),
}

impl Settings {
    /// A route that only inherits observe mode is not listed.
    pub(crate) fn trials(&self) -> Vec<Trial> {
        let mut trials = Vec::new();
        for dependency in &self.dependencies {
            if dependency.policy.mode == Mode::Observe {
                trials.push(Trial {
                    dependency: dependency.name.clone(),
                    route: None,
                    kind: TrialKind::Observe,
                });
            }
        }
        for listener in &self.listeners {
            for route in &listener.routes {
                let dependency = &self.dependencies[route.dependency];
                let mut add = |kind| {
                    trials.push(Trial {
                        dependency: dependency.name.clone(),
                        route: Some((listener.keys.listen.to_string(), route.matcher.to_string())),
                        kind,
                    });
                };
                if route.policy.mode == Mode::Observe && dependency.policy.mode != Mode::Observe {
                    add(TrialKind::Observe);
                }
                if !route.faults.is_empty() {
                    add(TrialKind::Faults(route.faults.clone()));
                }
            }
        }
        trials
    }
}
