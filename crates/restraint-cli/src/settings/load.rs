//! From a file to [`Settings`], or to the first thing that is wrong with it.

use std::path::Path;
use std::time::Duration;

use restraint::Policy;
use restraint_fleet::FleetBudget;
use serde::de::DeserializeOwned;

use super::advice::closest_word;
use super::document::{Document, Problem, Table, WHOLE_FILE, inherit, split_off};
use super::faults::FaultShares;
use super::layout::{self, ROUTE_KEYS, TRANSPORT_KEYS};
use super::loops::{Loops, LoopsKey};
use super::matcher::Matcher;
use super::model::{
    Collector, Dependency, General, Limits, Listener, ListenerKeys, Route, Secret, Settings,
    Transport, check_free,
};
use super::sources::{read_document, read_text};
use super::tls::ClientTls;

/// The policy's time limits that `false` lifts.
pub(crate) const OPTIONAL_TIMES: [&str; 4] = [
    "deadline",
    "attempt_timeout",
    "stall_timeout",
    "stream_stall_timeout",
];
/// No timer needs longer, and a date that far ahead can't overflow.
const MAX_TIMEOUT: Duration = Duration::from_hours(24 * 365);

/// Reads and checks a settings file, and the certificates that it names.
pub(crate) fn load(path: &Path) -> Result<Settings, Problem> {
    parse(path, &read_document(path)?)
}

pub(super) fn parse(path: &Path, text: &str) -> Result<Settings, Problem> {
    let mut loader = Loader {
        document: Document::parse(path.display().to_string(), text)?,
        folder: path.parent().unwrap_or(path),
        dependencies: Vec::new(),
        policies: Vec::new(),
    };
    let mut root = loader.document.root.clone();
    let advice = "write each listener as a [[listener]] table";
    let listener_tables = loader.document.take_tables(&mut root, "listener", advice)?;
    let dependencies = root.get_mut().remove("dependency");
    let general = loader.general(&root)?;
    let collector = (general.traces.as_ref())
        .map(|traces| Collector::load(traces, loader.folder))
        .transpose()
        .map_err(|(key, why)| loader.invalid(&root, key, why))?;

    let advice = "write each dependency as a table with its name, like [dependency.stock]";
    if let Some(dependencies) = dependencies {
        for (name, table) in loader.document.table(dependencies, advice)?.into_inner() {
            let table = loader.document.table(table, advice)?;
            loader.add_dependency(name.get_ref(), table)?;
        }
    }
    let mut taken: Vec<_> = general.admin.iter().cloned().collect();
    let mut listeners = Vec::new();
    for table in listener_tables {
        let listener = loader.listener(table.clone())?;
        let address = listener.keys.listen.clone();
        check_free(&address, &taken).map_err(|why| loader.invalid(&table, "listen", why))?;
        taken.push(address);
        listeners.push(listener);
    }
    if listeners.is_empty() {
        let message = "has no [[listener]]; add one with `listen` and `dependency`";
        return Err(loader.document.problem(WHOLE_FILE, message));
    }
    let mut settings = Settings {
        general,
        listeners,
        dependencies: loader.dependencies,
        collector,
        unexpanded: loader.document.unexpanded,
    };
    limit_stalls(&mut settings);
    Ok(settings)
}

/// Holds a silent response to `limits.stall_timeout`, wherever a policy has none of its own.
/// The default is not applied, because it would cut off a quiet watch or log tail that is healthy.
fn limit_stalls(settings: &mut Settings) {
    if settings.general.limits.stall_timeout == Limits::default().stall_timeout {
        return;
    }
    let dependencies = settings.dependencies.iter_mut().map(|it| &mut it.policy);
    let routes = settings.listeners.iter_mut().flat_map(|it| &mut it.routes);
    for policy in dependencies.chain(routes.map(|route| &mut route.policy)) {
        policy
            .stall_timeout
            .get_or_insert(settings.general.limits.stall_timeout);
    }
}

struct Loader<'a> {
    document: Document<'a>,
    /// What relative paths start from.
    folder: &'a Path,
    dependencies: Vec<Dependency>,
    /// Each dependency's policy as it was written, for routes to inherit.
    policies: Vec<Table<'a>>,
}

impl<'a> Loader<'a> {
    fn invalid(&self, table: &Table<'_>, key: &str, why: impl std::fmt::Display) -> Problem {
        self.document
            .problem_at(table, key, format!("`{key}`: {why}"))
    }

    fn decode<T: DeserializeOwned>(
        &self,
        table: &Table<'_>,
        siblings: &[&str],
    ) -> Result<T, Problem> {
        (self.document).decode_with(table.clone(), &layout::keys(siblings))
    }

    fn check_times(&self, table: &Table<'_>, times: &[(&str, Duration)]) -> Result<(), Problem> {
        let is_invalid = |time: Duration| time.is_zero() || time > MAX_TIMEOUT;
        match times.iter().find(|(_, time)| is_invalid(*time)) {
            Some((key, _)) => {
                Err(self.invalid(table, key, "must be above zero and at most a year"))
            }
            None => Ok(()),
        }
    }

    fn general(&self, root: &Table<'a>) -> Result<General, Problem> {
        let mut general: General = self.decode(root, &["listener", "dependency"])?;
        let limits = general.limits;
        let times = [
            ("limits.header_timeout", limits.header_timeout),
            ("limits.idle_timeout", limits.idle_timeout),
            ("limits.stall_timeout", limits.stall_timeout),
            ("limits.tunnel_timeout", limits.tunnel_timeout),
            ("limits.drain_timeout", limits.drain_timeout),
        ];
        self.check_times(root, &times)?;
        if limits.drain_delay > MAX_TIMEOUT {
            return Err(self.invalid(root, "limits.drain_delay", "must be at most a year"));
        }
        if limits.connections == 0 {
            return Err(self.invalid(root, "limits.connections", "must be at least 1"));
        }
        if !(1 << 10..=1 << 20).contains(&limits.header_size) {
            return Err(self.invalid(root, "limits.header_size", "must be from 1KiB to 1MiB"));
        }
        if general
            .workers
            .is_some_and(|workers| !(1..=1024).contains(&workers))
        {
            return Err(self.invalid(root, "workers", "must be from 1 to 1024"));
        }
        self.load_admin_token(root, &mut general)?;
        (general.admin.iter_mut())
            .try_for_each(|address| address.anchor(self.folder))
            .map_err(|why| self.invalid(root, "admin", why))?;
        if let Some(store) = &mut general.runs
            && !store.contains("://")
        {
            *store = self.folder.join(&store).display().to_string();
        }
        Ok(general)
    }

    fn load_admin_token(&self, root: &Table<'a>, general: &mut General) -> Result<(), Problem> {
        let mut token_key = "admin_token";
        if let Some(file) = &general.admin_token_file {
            token_key = "admin_token_file";
            if general.admin_token.is_some() {
                return Err(self.invalid(root, token_key, "can't be set beside `admin_token`"));
            }
            let token = read_text(&self.folder.join(file)).map_err(|why| {
                self.invalid(root, token_key, format!("can't read {file:?}: {why}"))
            })?;
            general.admin_token = Some(Secret(token));
        }
        if let Some(Secret(token)) = &mut general.admin_token {
            *token = token.trim().to_owned();
            if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
                let why = "the token must be ASCII letters, digits or punctuation";
                return Err(self.invalid(root, token_key, why));
            }
        }
        Ok(())
    }

    fn add_dependency(&mut self, name: &str, mut table: Table<'a>) -> Result<(), Problem> {
        let own = split_off(&mut table, &TRANSPORT_KEYS);
        let loops = self.loops(split_off(&mut table, &["loops"]))?;
        let policy = self.policy(&table, &[&TRANSPORT_KEYS[..], &["loops"]].concat())?;
        let mut transport: Transport = self.document.decode(own.clone(), &[])?;
        if transport.upstreams.is_empty() {
            let why = format!("{name:?} needs at least one, like [\"http://127.0.0.1:9000\"]");
            return Err(self.invalid(&own, "upstreams", why));
        }
        (transport.upstreams.iter_mut())
            .try_for_each(|url| url.anchor(self.folder))
            .and_then(|()| transport.check_upstreams())
            .map_err(|why| self.invalid(&own, "upstreams", why))?;
        let times = [
            ("connect_timeout", transport.connect_timeout),
            ("idle_timeout", transport.idle_timeout),
            ("dns_refresh", transport.dns_refresh),
            ("ping_timeout", transport.ping_timeout),
        ];
        self.check_times(&own, &times)?;
        if let Some(check) = &mut transport.health_check {
            let times = [
                ("health_check.interval", check.interval),
                ("health_check.timeout", check.timeout),
            ];
            self.check_times(&own, &times)?;
            (check.normalize()).map_err(|(key, why)| self.invalid(&own, key, why))?;
        }
        let tls = ClientTls::load(&transport.upstreams, transport.tls.as_ref(), self.folder);
        self.dependencies.push(Dependency {
            name: name.to_owned(),
            loops,
            tls: tls.map_err(|why| self.invalid(&own, "tls", why))?,
            transport,
            policy,
        });
        self.policies.push(table);
        Ok(())
    }

    fn loops(&self, table: Table<'a>) -> Result<Option<Loops>, Problem> {
        let LoopsKey { loops } = self.document.decode(table.clone(), &[])?;
        let checked = loops.map(Loops::new).transpose();
        checked.map_err(|(key, why)| self.invalid(&table, &key, why))
    }

    fn policy(&self, table: &Table<'a>, siblings: &[&str]) -> Result<Policy, Problem> {
        let policy: Policy = self.decode(table, siblings)?;
        if table.get_ref().contains_key("replay_memory") {
            let why = "is one total for the whole proxy; move it under [limits]";
            return Err(self.invalid(table, "replay_memory", why));
        }
        policy.validate().map_err(|invalid| {
            let mut message = invalid.to_string();
            if OPTIONAL_TIMES.contains(&invalid.key()) {
                message += &format!("; for no limit, write {} = false", invalid.key());
            }
            self.document.problem_at(table, invalid.key(), message)
        })?;
        if let Some(budget) = policy
            .budget
            .as_ref()
            .filter(|budget| budget.fleet.is_some())
        {
            FleetBudget::check(budget).map_err(|why| {
                self.document
                    .problem_at(table, "budget.fleet", why.to_string())
            })?;
        }
        Ok(policy)
    }

    fn listener(&self, mut table: Table<'a>) -> Result<Listener, Problem> {
        let advice = "write each route as a [[listener.route]] table";
        let route_tables = self.document.take_tables(&mut table, "route", advice)?;
        let mut keys: ListenerKeys = self.decode(&table, &["route"])?;
        (keys.listen.anchor(self.folder)).map_err(|why| self.invalid(&table, "listen", why))?;
        let fallback = match &keys.dependency {
            Some(name) => Some(self.find_dependency(&table, name)?),
            None => None,
        };
        keys.dependency = fallback.map(|index| self.dependencies[index].name.clone());

        let mut routes = Vec::new();
        for route_table in route_tables {
            routes.push(self.route(route_table, fallback)?);
        }
        if let Some(dependency) = fallback {
            routes.push(Route {
                matcher: Matcher::default(),
                dependency,
                policy: self.dependencies[dependency].policy.clone(),
                faults: FaultShares::default(),
            });
        }
        if routes.is_empty() {
            let why = "is missing, and the listener has no [[listener.route]] either";
            return Err(self.invalid(&table, "dependency", why));
        }
        let tls = keys.tls.as_ref().map(|files| files.load(self.folder));
        Ok(Listener {
            tls: tls
                .transpose()
                .map_err(|why| self.invalid(&table, "tls", why))?,
            keys,
            routes,
        })
    }

    fn route(&self, mut table: Table<'a>, fallback: Option<usize>) -> Result<Route, Problem> {
        #[derive(serde::Deserialize)]
        struct Target {
            dependency: Option<String>,
            #[serde(default)]
            faults: FaultShares,
        }

        let mut own = split_off(&mut table, &ROUTE_KEYS);
        let target = split_off(&mut own, &["dependency", "faults"]);
        let named: Target = self.document.decode(target.clone(), &[])?;
        (named.faults.plan()).map_err(|why| self.invalid(&target, "faults", why))?;
        let mut matcher: Matcher = self.document.decode(own.clone(), &[])?;
        matcher
            .normalize()
            .map_err(|(key, why)| self.invalid(&own, key, why))?;

        let dependency = match &named.dependency {
            Some(name) => Some(self.find_dependency(&target, name)?),
            None => fallback,
        };
        if let Some(dependency) = dependency {
            inherit(table.get_mut(), self.policies[dependency].get_ref());
        }
        let policy = self.policy(&table, &ROUTE_KEYS)?;
        let why = "is missing from both the route and its listener";
        Ok(Route {
            matcher,
            dependency: dependency.ok_or_else(|| self.invalid(&target, "dependency", why))?,
            policy,
            faults: named.faults,
        })
    }

    /// The dependency that `table` names.
    fn find_dependency(&self, table: &Table<'_>, name: &str) -> Result<usize, Problem> {
        let names = || self.dependencies.iter().map(|known| known.name.as_str());
        let loosely = |known: &str| known.to_lowercase() == name.trim().to_lowercase();
        let exact = names().position(|known| known == name);
        exact.or_else(|| names().position(loosely)).ok_or_else(|| {
            let advice = match closest_word(name, names()) {
                Some(meant) => format!("did you mean {meant:?}?"),
                None => format!("add a [dependency.{}] table", name.escape_debug()),
            };
            self.invalid(
                table,
                "dependency",
                format!("none is named {name:?}; {advice}"),
            )
        })
    }
}
