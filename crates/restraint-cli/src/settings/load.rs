//! From a file to [`Settings`], or to the first thing that is wrong with it.

use std::path::Path;
use std::time::Duration;

use restraint::Policy;
use restraint_fleet::FleetBudget;

use super::document::{Document, Problem, Table, inherit, nearest, read_text, split_off};
use super::{
    ClientTls, Dependency, General, Listener, ListenerKeys, Matcher, Reach, Route, Secret,
    Settings, check_free,
};

const REACH_KEYS: [&str; 7] = [
    "upstreams",
    "protocol",
    "preserve_host",
    "connect_timeout",
    "idle_timeout",
    "dns_refresh",
    "tls",
];
const ROUTE_KEYS: [&str; 4] = ["host", "path", "methods", "dependency"];
/// No timer needs longer, and a date that far ahead can't overflow.
const LONGEST_TIMEOUT: Duration = Duration::from_hours(24 * 365);

/// Reads and checks a settings file, and the certificates that it names.
pub(crate) fn load(path: &Path) -> Result<Settings, Problem> {
    let text = read_text(path).map_err(|error| Problem {
        file: path.display().to_string(),
        line: None,
        message: format!("can't be read: {error}"),
    })?;
    parse(path, &text)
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
    let listener_tables = (loader.document).take_tables(&mut root, "listener", advice)?;
    let dependencies = root.get_mut().remove("dependency");
    let general = loader.general(&root)?;

    let advice = "write each dependency as a table with its name, like [dependency.stock]";
    if let Some(dependencies) = dependencies {
        for (name, table) in loader.document.table(dependencies, advice)?.into_inner() {
            let table = loader.document.table(table, advice)?;
            loader.add_dependency(name.get_ref(), table)?;
        }
    }
    let mut taken: Vec<_> = general.admin.into_iter().collect();
    let mut listeners = Vec::new();
    for table in listener_tables {
        let listener = loader.listener(table.clone())?;
        let address = listener.keys.listen;
        check_free(address, &taken).map_err(|why| loader.wrong(&table, "listen", why))?;
        taken.push(address);
        listeners.push(listener);
    }
    if listeners.is_empty() {
        let message = "has no [[listener]]; add one with `listen` and `dependency`";
        return Err(loader.document.problem(0..0, message));
    }
    Ok(Settings {
        general,
        listeners,
        dependencies: loader.dependencies,
    })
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
    fn wrong(&self, table: &Table<'_>, key: &str, why: impl std::fmt::Display) -> Problem {
        (self.document).problem_at(table, key, format!("`{key}`: {why}"))
    }

    fn check_times(&self, table: &Table<'_>, times: &[(&str, Duration)]) -> Result<(), Problem> {
        let is_wrong = |time: Duration| time.is_zero() || time > LONGEST_TIMEOUT;
        match times.iter().find(|(_, time)| is_wrong(*time)) {
            Some((key, _)) => Err(self.wrong(table, key, "must be above zero and at most a year")),
            None => Ok(()),
        }
    }

    fn general(&self, root: &Table<'a>) -> Result<General, Problem> {
        let mut general: General =
            (self.document).decode(root.clone(), &["listener", "dependency"])?;
        let limits = general.limits;
        let times = [
            ("limits.header_timeout", limits.header_timeout),
            ("limits.idle_timeout", limits.idle_timeout),
            ("limits.stall_timeout", limits.stall_timeout),
            ("limits.tunnel_timeout", limits.tunnel_timeout),
            ("limits.drain_timeout", limits.drain_timeout),
        ];
        self.check_times(root, &times)?;
        if limits.connections == 0 {
            return Err(self.wrong(root, "limits.connections", "must be at least 1"));
        }
        if !(1 << 10..=1 << 20).contains(&limits.header_size) {
            return Err(self.wrong(root, "limits.header_size", "must be from 1KiB to 1MiB"));
        }
        if general.workers.is_some_and(|n| !(1..=1024).contains(&n)) {
            return Err(self.wrong(root, "workers", "must be from 1 to 1024"));
        }
        let mut token_key = "admin_token";
        if let Some(file) = &general.admin_token_file {
            token_key = "admin_token_file";
            if general.admin_token.is_some() {
                return Err(self.wrong(root, token_key, "can't be set beside `admin_token`"));
            }
            let token = read_text(&self.folder.join(file)).map_err(|why| {
                self.wrong(root, token_key, format!("can't read {file:?}: {why}"))
            })?;
            general.admin_token = Some(Secret(token));
        }
        if let Some(Secret(token)) = &mut general.admin_token {
            *token = token.trim().to_owned();
            if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
                let why = "the token must be ASCII letters, digits or punctuation";
                return Err(self.wrong(root, token_key, why));
            }
        }
        if let Some(store) = general.runs.as_mut().filter(|store| !store.contains("://")) {
            *store = self.folder.join(&store).display().to_string();
        }
        Ok(general)
    }

    fn add_dependency(&mut self, name: &str, mut table: Table<'a>) -> Result<(), Problem> {
        let own = split_off(&mut table, &REACH_KEYS);
        let policy = self.policy(&table, &REACH_KEYS)?;
        let reach: Reach = self.document.decode(own.clone(), &[])?;
        if reach.upstreams.is_empty() {
            let why = format!("{name:?} needs at least one, like [\"http://127.0.0.1:9000\"]");
            return Err(self.wrong(&own, "upstreams", why));
        }
        (reach.check_upstreams()).map_err(|why| self.wrong(&own, "upstreams", why))?;
        let times = [
            ("connect_timeout", reach.connect_timeout),
            ("idle_timeout", reach.idle_timeout),
            ("dns_refresh", reach.dns_refresh),
        ];
        self.check_times(&own, &times)?;
        let tls = ClientTls::for_reach(&reach, self.folder);
        self.dependencies.push(Dependency {
            name: name.to_owned(),
            tls: tls.map_err(|why| self.wrong(&own, "tls", why))?,
            reach,
            policy,
        });
        self.policies.push(table);
        Ok(())
    }

    fn policy(&self, table: &Table<'a>, siblings: &[&str]) -> Result<Policy, Problem> {
        let policy: Policy = self.document.decode(table.clone(), siblings)?;
        if table.get_ref().contains_key("replay_memory") {
            let why = "is one total for the whole proxy; move it under [limits]";
            return Err(self.wrong(table, "replay_memory", why));
        }
        policy.validate().map_err(|invalid| {
            (self.document).problem_at(table, invalid.key(), invalid.to_string())
        })?;
        if let Some(budget) = policy.budget.as_ref().filter(|it| it.fleet.is_some()) {
            FleetBudget::check(budget).map_err(|why| {
                (self.document).problem_at(table, "budget.fleet", why.to_string())
            })?;
        }
        Ok(policy)
    }

    fn listener(&self, mut table: Table<'a>) -> Result<Listener, Problem> {
        let advice = "write each route as a [[listener.route]] table";
        let route_tables = self.document.take_tables(&mut table, "route", advice)?;
        let mut keys: ListenerKeys = self.document.decode(table.clone(), &["route"])?;
        let fallback = keys.dependency.as_ref().map(|name| self.find(&table, name));
        let fallback = fallback.transpose()?;
        keys.dependency = fallback.map(|index| self.dependencies[index].name.clone());

        let routes = route_tables.into_iter();
        let routes = routes.map(|route| self.route(route, fallback));
        let mut routes = routes.collect::<Result<Vec<_>, _>>()?;
        routes.extend(fallback.map(|dependency| Route {
            matcher: Matcher::default(),
            dependency,
            policy: self.dependencies[dependency].policy.clone(),
        }));
        if routes.is_empty() {
            let why = "is missing, and the listener has no [[listener.route]] either";
            return Err(self.wrong(&table, "dependency", why));
        }
        let tls = keys.tls.as_ref().map(|files| files.load(self.folder));
        Ok(Listener {
            tls: (tls.transpose()).map_err(|why| self.wrong(&table, "tls", why))?,
            keys,
            routes,
        })
    }

    fn route(&self, mut table: Table<'a>, fallback: Option<usize>) -> Result<Route, Problem> {
        #[derive(serde::Deserialize)]
        struct Target {
            dependency: Option<String>,
        }

        let mut own = split_off(&mut table, &ROUTE_KEYS);
        let target = split_off(&mut own, &["dependency"]);
        let named: Target = self.document.decode(target.clone(), &[])?;
        let mut matcher: Matcher = self.document.decode(own.clone(), &[])?;
        (matcher.normalize()).map_err(|(key, why)| self.wrong(&own, key, why))?;

        let named = named.dependency.map(|name| self.find(&target, &name));
        let dependency = named.transpose()?.or(fallback);
        if let Some(dependency) = dependency {
            inherit(table.get_mut(), self.policies[dependency].get_ref());
        }
        let policy = self.policy(&table, &ROUTE_KEYS)?;
        let why = "is missing from both the route and its listener";
        Ok(Route {
            matcher,
            dependency: dependency.ok_or_else(|| self.wrong(&target, "dependency", why))?,
            policy,
        })
    }

    /// The dependency that `table` names.
    fn find(&self, table: &Table<'_>, name: &str) -> Result<usize, Problem> {
        let names = || self.dependencies.iter().map(|known| known.name.as_str());
        let loosely = |known: &str| known.to_lowercase() == name.trim().to_lowercase();
        let exact = names().position(|known| known == name);
        exact.or_else(|| names().position(loosely)).ok_or_else(|| {
            let advice = match nearest(name, names()) {
                Some(meant) => format!("did you mean {meant:?}?"),
                None => format!("add a [dependency.{}] table", name.escape_debug()),
            };
            self.wrong(
                table,
                "dependency",
                format!("none is named {name:?}; {advice}"),
            )
        })
    }
}
