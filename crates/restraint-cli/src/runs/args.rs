use std::ffi::OsString;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Subcommand, value_parser};
use humantime::parse_duration;
use restraint_durable::{Filter, Resolution, Status};
use serde_json::Value;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A SQLite file or a postgres:// URL
    #[arg(long, global = true, value_name = "PATH-OR-URL")]
    #[arg(env = "RESTRAINT_STORE", hide_env_values = true)]
    pub(super) store: Option<OsString>,

    /// Print JSON
    #[arg(long, global = true)]
    pub(super) json: bool,

    /// The name to record with a change [default: your user name]
    #[arg(long, global = true, value_name = "NAME")]
    by: Option<String>,

    #[command(subcommand)]
    pub(super) command: Command,
}

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// List runs, those that need a person first
    List(List),
    /// Show a run's steps, exit, history and changes
    Show { id: String },
    /// Grant more attempts or time, and reopen the run if it gave up
    #[command(group = ArgGroup::new("grant").required(true).multiple(true))]
    Extend {
        id: String,
        /// Further attempts for the step at hand
        #[arg(long, group = "grant", value_name = "N")]
        attempts: Option<u32>,
        /// Further time, such as 10m, from the deadline or from now if that has passed
        #[arg(long, group = "grant", value_name = "DURATION", value_parser = parse_duration)]
        time: Option<Duration>,
    },
    /// Reopen a run that gave up, with the attempts and time that it has left
    Resume { id: String },
    /// Stop a run; a write in doubt is still reconciled, and applied steps are compensated
    Cancel { id: String },
    /// Record what you found, or did, about a run that has ended
    Resolve(Resolve),
    /// Replace a damaged record with a failed run that keeps its text and its id
    SetAside { id: String },
    /// Delete ended runs that need nobody; their ids can then run again
    Prune {
        /// Only runs last written at least this long ago
        #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = parse_duration)]
        older_than: Duration,
        /// List earlier prunes, and delete nothing
        #[arg(long, conflicts_with = "older_than")]
        log: bool,
    },
}

#[derive(Debug, clap::Args)]
pub(super) struct List {
    /// Only runs of this job
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// Only runs with this status
    #[arg(long, value_parser = status())]
    status: Option<Status>,
    /// Only runs that need a person
    #[arg(long)]
    needs_person: bool,
    /// The most runs to list
    #[arg(long, value_name = "N", default_value_t = 1000)]
    #[arg(value_parser = value_parser!(u32).range(1..=10_000))]
    limit: u32,
    /// Runs to skip first
    #[arg(long, value_name = "N", default_value_t = 0)]
    offset: u64,
}

#[derive(Debug, clap::Args)]
#[command(group = ArgGroup::new("finding").required(true))]
pub(super) struct Resolve {
    pub(super) id: String,
    /// The step at which it stopped took effect; the run goes on from there
    #[arg(long, group = "finding")]
    applied: bool,
    /// The write in doubt did not happen and no longer can; it may be sent again
    #[arg(long, group = "finding")]
    absent: bool,
    /// You have dealt with it; it keeps its exit and no longer needs a person
    #[arg(long, group = "finding")]
    handled: bool,
    /// With --applied, what the step would have returned [default: null]
    #[arg(long, value_name = "JSON", conflicts_with_all = ["absent", "handled"])]
    #[arg(allow_negative_numbers = true, value_parser = |text: &str| text.parse::<Value>())]
    result: Option<Value>,
}

fn status() -> impl TypedValueParser<Value = Status> {
    let words = Status::ALL.iter().map(|status| status.as_str());
    PossibleValuesParser::new(words).try_map(|word| word.parse::<Status>())
}

impl Args {
    pub(super) fn operator(&self) -> String {
        let user = |name| std::env::var(name).ok().filter(|user| !user.is_empty());
        let from_environment = || ["SUDO_USER", "USER", "USERNAME"].into_iter().find_map(user);
        let name = self.by.clone().or_else(from_environment);
        name.unwrap_or_else(|| "operator".to_owned())
    }
}

impl List {
    pub(super) fn filter(&self) -> Filter {
        let mut filter = Filter::default().limit(self.limit).offset(self.offset);
        if let Some(job) = &self.job {
            filter = filter.job(job);
        }
        if let Some(status) = self.status {
            filter = filter.status(status);
        }
        if self.needs_person {
            filter = filter.needs_person();
        }
        filter
    }

    /// Where the next page begins, if this one is full.
    pub(super) fn next_offset(&self, listed: usize) -> Option<u64> {
        (listed == self.limit as usize).then(|| self.offset.saturating_add(self.limit.into()))
    }
}

impl Resolve {
    pub(super) fn resolution(&self) -> Resolution {
        if self.applied {
            Resolution::Applied(self.result.clone().unwrap_or_default())
        } else if self.absent {
            Resolution::Absent
        } else {
            Resolution::Handled
        }
    }
}
