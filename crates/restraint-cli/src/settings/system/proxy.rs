//! A service that takes its policies from a proxy's file.

use std::path::Path;

use restraint_sim::system::{Front, Listener, Service};

use super::reader::{Reader, position};
use crate::settings::document::{Problem, Table};
use crate::settings::load::load;
use crate::settings::model::{Route, Settings};

/// The name that the manual gives to the application's own dependency.
const APPLICATION: &str = "app";

/// What a service's table says of its proxy.
pub(super) struct Sidecar<'s, 'a> {
    pub(super) file: &'s Path,
    /// The dependency that is the service itself.
    pub(super) inbound: Option<&'s str>,
    pub(super) table: &'s Table<'a>,
    /// One of the keys for a server layer, if it has any.
    pub(super) server_key: Option<&'s str>,
    /// The services for which it has a `dependency` table.
    pub(super) written: &'s [(usize, &'s Table<'a>)],
}

impl Reader<'_> {
    /// Sends a service's requests and calls through its proxy. Returns warnings.
    pub(super) fn attach(
        &self,
        sidecar: &Sidecar<'_, '_>,
        service: &mut Service,
    ) -> Result<Vec<Problem>, Problem> {
        let about = |why: String| self.invalid(sidecar.table, "proxy", why);
        let settings = load(&self.folder.join(sidecar.file));
        let settings = settings.map_err(|problem| about(problem.to_string()))?;
        let names: Vec<_> = settings.dependencies.iter().map(|it| &*it.name).collect();
        let (file, known) = (sidecar.file.display(), names.join(", "));
        let find = |name: &str| position(names.iter().copied(), name);

        let mut used = Vec::new();
        for link in &mut service.links {
            let callee = &self.names[link.to];
            let written = sidecar.written.iter().find(|(to, _)| *to == link.to);
            match (find(callee), written) {
                (Some(dependency), None) => {
                    link.policy = settings.dependencies[dependency].policy.clone();
                    link.listener = Some(listener(&settings, dependency));
                    used.push(dependency);
                }
                (Some(_), Some((_, table))) => {
                    let why = format!("{file} has the policy for {callee} too; keep one of them");
                    return Err(self.document.problem(table.span(), why));
                }
                (None, Some(_)) => {}
                (None, None) => {
                    return Err(about(format!(
                        "{file} has no dependency {callee:?}, only {known}; name it so, or \
                         write [service.{}.dependency.{callee}] for calls that pass no proxy",
                        service.name
                    )));
                }
            }
        }

        let inbound = match sidecar.inbound {
            Some(name) => Some(find(name).ok_or_else(|| {
                let why = format!("{file} has no dependency {name:?}, only {known}");
                self.invalid(sidecar.table, "inbound", why)
            })?),
            None => (find(&service.name).or(find(APPLICATION))).filter(|it| !used.contains(it)),
        };
        match (inbound, sidecar.server_key) {
            (Some(dependency), Some(key)) => {
                let name = names[dependency];
                let why = format!("its proxy takes its requests; set this in {file}, for {name}");
                return Err(self.invalid(sidecar.table, key, why));
            }
            (Some(dependency), None) => {
                let policy = settings.dependencies[dependency].policy.clone();
                service.front = Front::Proxy(policy, listener(&settings, dependency));
                used.push(dependency);
            }
            (None, _) if used.is_empty() => {
                return Err(about(format!(
                    "{file} has {known}, and none is this service or one that it calls; \
                     set `inbound` to the one that is this service"
                )));
            }
            (None, Some(_)) => {}
            (None, None) => service.front = Front::Bare,
        }

        let mut warnings = Vec::new();
        for (index, dependency) in settings.dependencies.iter().enumerate() {
            let mut routes = settings.listeners.iter().flat_map(|it| &it.routes);
            let has_keys = |it: &Route| it.policy != dependency.policy || !it.faults.is_empty();
            let name = &dependency.name;
            if !used.contains(&index) {
                warnings.push(about(format!(
                    "{name} in {file} is not simulated; add it to `calls`, or name it in `inbound`"
                )));
            } else if routes.any(|it| it.dependency == index && has_keys(it)) {
                warnings.push(about(format!(
                    "the routes to {name} in {file} have keys of their own, which are not simulated"
                )));
            }
        }
        Ok(warnings)
    }
}

/// The first listener that leads to a dependency, or else the first of all.
fn listener(settings: &Settings, dependency: usize) -> Listener {
    let mut listeners = settings.listeners.iter();
    let found = listeners.find(|it| it.routes.iter().any(|route| route.dependency == dependency));
    let listener = found.unwrap_or(&settings.listeners[0]);
    Listener {
        is_trusted: listener.keys.trusted,
        retry_allowance: listener.retry_allowance(),
    }
}
