//! The `[[load]]` and `[[fault]]` tables.

use std::ops::Range;
use std::time::Duration;

use restraint::policy::format;
use restraint_sim::model::{FOREVER, Failure, Fault, Trouble};
use restraint_sim::system::{Load, System};
use serde::Deserialize;

use super::reader::Reader;
use crate::settings::document::{Problem, Table};

const MILLISECOND: Duration = Duration::from_millis(1);
const MAX_RATE: f64 = 1e6;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LoadKeys {
    service: String,
    rate: f64,
    #[serde(default, with = "format::duration")]
    from: Duration,
    #[serde(default, with = "format::optional_duration")]
    until: Option<Duration>,
    #[serde(default, with = "format::optional_duration")]
    patience: Option<Duration>,
    #[serde(default)]
    write: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FaultKeys {
    service: String,
    #[serde(default, with = "format::duration")]
    from: Duration,
    #[serde(default, with = "format::optional_duration")]
    until: Option<Duration>,
    ratio: Option<f64>,
    replicas: Option<u32>,
    status: Option<u16>,
    #[serde(default, with = "format::optional_duration")]
    retry_after: Option<Duration>,
    #[serde(default)]
    after_work: bool,
    #[serde(default, with = "format::optional_duration")]
    delay: Option<Duration>,
    #[serde(default)]
    stall: bool,
    workers: Option<u32>,
    #[serde(default)]
    lose_reply: bool,
    quota: Option<Quota>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `calls` and `per`")]
struct Quota {
    calls: u32,
    #[serde(with = "format::duration")]
    per: Duration,
    #[serde(default)]
    hints: bool,
}

impl<'a> Reader<'a> {
    pub(super) fn load(&self, table: &Table<'a>, duration: Duration) -> Result<Load, Problem> {
        let keys: LoadKeys = self.document.decode(table.clone(), &[])?;
        let during = self.span(table, keys.from, keys.until, duration)?;
        let why = format!("must be above 0 and at most {MAX_RATE} requests a second");
        let is_rate = keys.rate > 0.0 && keys.rate <= MAX_RATE;
        self.ensure(is_rate, table, "rate", &why)?;
        self.check_time(table, "patience", keys.patience, MILLISECOND)?;
        Ok(Load {
            service: self.service_of(table, &keys.service)?,
            rate: keys.rate,
            during: during.start..during.end.min(duration),
            patience: keys.patience,
            is_write: keys.write,
        })
    }

    /// Returns the service that it strikes.
    pub(super) fn add_fault(
        &self,
        table: &Table<'a>,
        system: &mut System,
    ) -> Result<usize, Problem> {
        let keys: FaultKeys = self.document.decode(table.clone(), &[])?;
        let during = self.span(table, keys.from, keys.until, system.duration)?;
        let index = self.service_of(table, &keys.service)?;
        let service = &mut system.services[index];
        let trouble = self.trouble(table, &keys)?;
        self.check_share(table, "ratio", keys.ratio)?;
        let ratio = keys.ratio.unwrap_or(1.0);
        if let Trouble::Workers(left) = trouble {
            let most = service.workers.unwrap_or(u32::MAX);
            let why = "must be at least 1, and no more than the service has; for none, use `stall`";
            self.ensure((1..=most).contains(&left), table, "workers", why)?;
            self.ensure(ratio == 1.0, table, "ratio", "does not go with `workers`")?;
        }
        let replicas = keys.replicas.unwrap_or(service.replicas);
        let why = format!("must be from 1 to the service's {}", service.replicas);
        let fits = (1..=service.replicas).contains(&replicas);
        self.ensure(fits, table, "replicas", &why)?;
        let fault = Fault::new(trouble).during(during).ratio(ratio);
        service.faults.push((fault, replicas));
        Ok(index)
    }

    fn trouble(&self, table: &Table<'a>, keys: &FaultKeys) -> Result<Trouble, Problem> {
        let is_failure = keys.status.is_none_or(|it| (400..600).contains(&it));
        self.ensure(is_failure, table, "status", "must be from 400 to 599")?;
        for (key, is_set) in [
            ("retry_after", keys.retry_after.is_some()),
            ("after_work", keys.after_work),
        ] {
            self.ensure(
                !is_set || keys.status.is_some(),
                table,
                key,
                "needs `status`",
            )?;
        }
        self.check_time(table, "retry_after", keys.retry_after, Duration::ZERO)?;
        self.check_time(table, "delay", keys.delay, Duration::ZERO)?;
        let period = keys.quota.as_ref().map(|quota| quota.per);
        self.check_time(table, "quota.per", period, MILLISECOND)?;

        let status = keys.status.map(|status| {
            let failure = Failure {
                status,
                retry_after: keys.retry_after,
            };
            if keys.after_work {
                Trouble::Fails(failure)
            } else {
                Trouble::Refuses(failure)
            }
        });
        let quota = keys.quota.as_ref().map(|quota| Trouble::Quota {
            calls: quota.calls,
            period: quota.per,
            hints: quota.hints,
        });
        let choices = [
            ("status", status),
            ("delay", keys.delay.map(Trouble::Delay)),
            ("stall", keys.stall.then_some(Trouble::Stall)),
            ("workers", keys.workers.map(Trouble::Workers)),
            ("lose_reply", keys.lose_reply.then_some(Trouble::LosesReply)),
            ("quota", quota),
        ];
        let mut chosen = choices.iter().filter_map(|(key, it)| Some((key, (*it)?)));
        match (chosen.next(), chosen.next()) {
            (Some((_, trouble)), None) => Ok(trouble),
            (Some((first, _)), Some((second, _))) => {
                let why = format!("can't be set beside `{first}`; write a [[fault]] for each");
                Err(self.invalid(table, second, why))
            }
            (None, _) => {
                let keys = choices.map(|(key, _)| format!("`{key}`")).join(", ");
                let why = format!("this fault does nothing; give it one of {keys}");
                Err(self.document.problem(table.span(), why))
            }
        }
    }

    fn service_of(&self, table: &Table<'a>, name: &str) -> Result<usize, Problem> {
        self.find(name)
            .map_err(|why| self.invalid(table, "service", why))
    }

    fn span(
        &self,
        table: &Table<'a>,
        from: Duration,
        until: Option<Duration>,
        duration: Duration,
    ) -> Result<Range<Duration>, Problem> {
        let why = format!("must be before the run ends, at {duration:?}");
        self.ensure(from < duration, table, "from", &why)?;
        self.check_time(table, "until", until, Duration::ZERO)?;
        let until = until.unwrap_or(FOREVER);
        self.ensure(from < until, table, "until", "must be later than `from`")?;
        Ok(from..until)
    }
}
