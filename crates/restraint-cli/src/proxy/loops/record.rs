//! What one dependency's guard has done. It outlasts reloads.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use restraint_core::loops::{Budget, Money, Rule};
use serde::Serialize;
use tokio::time::Instant;

use super::stop::Stop;
use crate::proxy::sync::lock;

const MAX_STOPS_KEPT: usize = 100;
/// Runs with no name can't be told apart, so those that one rule stops within this time are one.
const UNNAMED_SPAN: Duration = Duration::from_secs(10);
/// The rules that can act on a conversation. Their series exist from the start, for alerts' sake.
const DETECTORS: [Rule; 4] = [
    Rule::RepeatedStep,
    Rule::Cycle,
    Rule::NothingNew,
    Rule::NoNewResult,
];

/// Why a request was passed on with its conversation unjudged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unjudged {
    Unreadable,
    TooLarge,
    NoMemory,
    /// The vendor keeps the earlier turns.
    Partial,
}

impl Unjudged {
    const ALL: [Self; 4] = [
        Self::Unreadable,
        Self::TooLarge,
        Self::NoMemory,
        Self::Partial,
    ];

    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Unreadable => "unreadable",
            Self::TooLarge => "too-large",
            Self::NoMemory => "no-memory",
            Self::Partial => "partial",
        }
    }
}

pub(super) struct Record(Mutex<Counts>);

#[derive(Clone, Default, Serialize)]
pub(crate) struct Counts {
    pub(crate) judged: u64,
    /// By reason.
    pub(crate) unjudged: BTreeMap<&'static str, u64>,
    /// By rule.
    pub(crate) warnings: BTreeMap<String, u64>,
    /// Requests that were refused, by rule.
    pub(crate) stops: BTreeMap<String, u64>,
    /// Replies whose usage had to be guessed at.
    pub(crate) estimated: u64,
    pub(crate) forgotten_runs: u64,
    pub(crate) store_errors: u64,
    /// The latest first.
    stopped: VecDeque<Stopped>,
}

#[derive(Clone, Serialize)]
struct Stopped {
    at: String,
    #[serde(skip)]
    when: Instant,
    run: Option<String>,
    rule: Rule,
    step: Option<u64>,
    turns: u64,
    seconds: Option<f64>,
    tokens: Option<u64>,
    money: Option<Money>,
}

impl Record {
    pub(super) fn new() -> Self {
        let zero = |rule: Rule| (rule.to_string(), 0);
        let budgets = Budget::ALL.iter().copied().map(Rule::Budget);
        Self(Mutex::new(Counts {
            unjudged: Unjudged::ALL.map(|why| (why.as_str(), 0)).into(),
            warnings: DETECTORS.map(zero).into(),
            stops: DETECTORS.into_iter().chain(budgets).map(zero).collect(),
            ..Counts::default()
        }))
    }

    pub(super) fn counts(&self) -> Counts {
        lock(&self.0).clone()
    }

    pub(super) fn count(&self, change: impl FnOnce(&mut Counts)) {
        change(&mut lock(&self.0));
    }

    /// Says whether it is news. A run that keeps asking is listed once.
    pub(super) fn add_stop(&self, stop: &Stop) -> bool {
        let counts = &mut *lock(&self.0);
        *counts.stops.entry(stop.rule.to_string()).or_default() += 1;
        let is_same = |old: &Stopped| {
            (&old.run, old.rule) == (&stop.run, stop.rule)
                && (old.run.is_some() || old.when.elapsed() < UNNAMED_SPAN)
        };
        if counts.stopped.iter().any(is_same) {
            return false;
        }
        counts.stopped.push_front(Stopped {
            at: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            when: Instant::now(),
            run: stop.run.clone(),
            rule: stop.rule,
            step: stop.step,
            turns: stop.turns,
            seconds: stop.account.map(|it| it.age().as_secs_f64()),
            tokens: stop.account.map(|it| it.tokens),
            money: stop.account.map(|it| it.money),
        });
        counts.stopped.truncate(MAX_STOPS_KEPT);
        true
    }
}
