//! A `[service.NAME]` table.

use std::path::PathBuf;
use std::time::Duration;

use restraint::Policy;
use restraint::policy::format;
use restraint_sim::model::Latency;
use restraint_sim::system::{Call, Front, Link, MAX_COUNT, Service, Step};
use serde::Deserialize;
use toml::Spanned;
use toml::de::DeValue;

use super::proxy::Sidecar;
use super::reader::Reader;
use crate::settings::document::{Problem, Table, split_off};

/// The keys of a policy that a server acts on.
const SERVER_KEYS: [&str; 8] = [
    "mode",
    "deadline",
    "admission",
    "max_wait",
    "stall_timeout",
    "stream_stall_timeout",
    "trusted",
    "restraint_headers",
];
/// Those that are most often taken for them.
const CLIENT_KEYS: [&str; 6] = [
    "attempts",
    "attempt_timeout",
    "backoff",
    "budget",
    "breaker",
    "hedge",
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ServiceKeys {
    workers: Option<u32>,
    replicas: Option<u32>,
    retry_allowance: Option<u32>,
    proxy: Option<PathBuf>,
    inbound: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CallKeys {
    service: String,
    count: Option<u32>,
    share: Option<f64>,
    #[serde(default)]
    write: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Distribution {
    #[serde(with = "format::optional_duration")]
    mean: Option<Duration>,
    #[serde(with = "format::optional_duration")]
    median: Option<Duration>,
    #[serde(with = "format::optional_duration")]
    p99: Option<Duration>,
}

#[derive(Deserialize)]
struct LatencyKey<T> {
    latency: T,
}

#[derive(Deserialize)]
struct Time(#[serde(with = "format::duration")] Duration);

impl<'a> Reader<'a> {
    pub(super) fn service(
        &self,
        index: usize,
        mut table: Table<'a>,
        warnings: &mut Vec<Problem>,
    ) -> Result<Service, Problem> {
        let (name, whole) = (&self.names[index], table.clone());
        if let Some(key) = CLIENT_KEYS.iter().find(|key| has(&table, key)) {
            let why = format!(
                "is for the calls that it makes; move it to [service.{name}.dependency.NAME]"
            );
            return Err(self.invalid(&table, key, why));
        }
        let server = split_off(&mut table, &SERVER_KEYS);
        let latency = self.latency(split_off(&mut table, &["latency"]))?;
        let mut links = Vec::new();
        let steps = self.steps(table.get_mut().remove("calls"), &mut links)?;
        let advice = format!("write each as a table like [service.{name}.dependency.NAME]");
        let dependencies = self.take_named(&mut table, "dependency", &advice)?;
        let siblings = [&["latency", "calls", "dependency"], &SERVER_KEYS[..]].concat();
        let keys: ServiceKeys = self.document.decode(table, &siblings)?;
        for (key, count) in [("workers", keys.workers), ("replicas", keys.replicas)] {
            self.ensure(count != Some(0), &whole, key, "must be at least 1")?;
        }

        let mut service = Service {
            name: name.clone(),
            latency,
            workers: keys.workers,
            replicas: keys.replicas.unwrap_or(1),
            front: Front::Library(self.policy(&server)?, keys.retry_allowance),
            links,
            steps,
            faults: Vec::new(),
        };
        let mut written = Vec::new();
        for (callee, table) in &dependencies {
            let problem = |why| self.document.problem(table.span(), why);
            let to = self.find(callee).map_err(problem)?;
            let link = service.links.iter_mut().find(|link| link.to == to);
            let why = || format!("{name} does not call {callee:?}; add it to `calls`");
            link.ok_or_else(|| problem(why()))?.policy = self.policy(table)?;
            written.push((to, table));
        }
        match &keys.proxy {
            Some(file) => {
                let mut server_keys = SERVER_KEYS.into_iter().chain(["retry_allowance"]);
                let sidecar = Sidecar {
                    file,
                    inbound: keys.inbound.as_deref(),
                    table: &whole,
                    server_key: server_keys.find(|key| has(&whole, key)),
                    written: &written,
                };
                warnings.extend(self.attach(&sidecar, &mut service)?);
            }
            None => self.ensure(keys.inbound.is_none(), &whole, "inbound", "needs `proxy`")?,
        }
        Ok(service)
    }

    fn policy(&self, table: &Table<'a>) -> Result<Policy, Problem> {
        let policy: Policy = self.document.decode(table.clone(), &[])?;
        policy.validate().map_err(|invalid| {
            self.document
                .problem_at(table, invalid.key(), invalid.to_string())
        })?;
        Ok(policy)
    }

    /// `table` holds that key alone, if the service has it.
    fn latency(&self, table: Table<'a>) -> Result<Latency, Problem> {
        let check = |key, time, least| self.check_time(&table, key, Some(time), least);
        let Some(value) = table.get_ref().get("latency") else {
            return Ok(Latency::Steady(Duration::ZERO));
        };
        if !value.get_ref().is_table() {
            let LatencyKey {
                latency: Time(time),
            } = self.document.decode(table.clone(), &[])?;
            check("latency", time, Duration::ZERO)?;
            return Ok(Latency::Steady(time));
        }
        let keys: LatencyKey<Distribution> = self.document.decode(table.clone(), &[])?;
        match (keys.latency.mean, keys.latency.median, keys.latency.p99) {
            (Some(mean), None, None) => {
                check("latency.mean", mean, Duration::ZERO)?;
                Ok(Latency::Exponential(mean))
            }
            (None, Some(median), Some(p99)) => {
                check("latency.median", median, Duration::from_micros(1))?;
                check("latency.p99", p99, median)?;
                Ok(Latency::Skewed { median, p99 })
            }
            _ => Err(self.invalid(
                &table,
                "latency",
                "give `mean` alone, or `median` and `p99`",
            )),
        }
    }

    /// A lone call counts as a list of one.
    fn steps(
        &self,
        calls: Option<Spanned<DeValue<'a>>>,
        links: &mut Vec<Link>,
    ) -> Result<Vec<Step>, Problem> {
        let Some(calls) = &calls else {
            return Ok(Vec::new());
        };
        let items = calls.get_ref().as_array();
        let mut steps = Vec::new();
        for item in items.map_or(std::slice::from_ref(calls), |items| items) {
            steps.push(match item.get_ref().as_array() {
                Some(together) => {
                    let calls = together.iter().map(|call| self.call(call, links));
                    Step::AtOnce(calls.collect::<Result<_, _>>()?)
                }
                None => Step::InTurn(self.call(item, links)?),
            });
        }
        Ok(steps)
    }

    /// Adds a link if the call is the first to its service.
    fn call(&self, value: &Spanned<DeValue<'a>>, links: &mut Vec<Link>) -> Result<Call, Problem> {
        let keys = match value.get_ref().as_str() {
            Some(service) => CallKeys {
                service: service.to_owned(),
                count: None,
                share: None,
                write: false,
            },
            None => {
                let advice = "`calls`: write a call as \"stock\" or { service = \"stock\", count = 2 }, \
                              and calls that are made at once as one inner list";
                let table = self.document.table(value.clone(), advice)?;
                let keys: CallKeys = self.document.decode(table.clone(), &[])?;
                self.check_share(&table, "share", keys.share)?;
                let fits = keys
                    .count
                    .is_none_or(|count| (1..=MAX_COUNT).contains(&count));
                let why = format!("must be from 1 to {MAX_COUNT}");
                self.ensure(fits, &table, "count", &why)?;
                keys
            }
        };
        let problem = |why| {
            self.document
                .problem(value.span(), format!("`calls`: {why}"))
        };
        let to = self.find(&keys.service).map_err(problem)?;
        let link = links.iter().position(|link| link.to == to);
        let link = link.unwrap_or_else(|| {
            links.push(Link {
                to,
                policy: Policy::default(),
                listener: None,
            });
            links.len() - 1
        });
        Ok(Call {
            link,
            count: keys.count.unwrap_or(1),
            share: keys.share.unwrap_or(1.0),
            is_write: keys.write,
        })
    }
}

fn has(table: &Table<'_>, key: &str) -> bool {
    table.get_ref().contains_key(key)
}
