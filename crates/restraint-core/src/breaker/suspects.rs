//! Which calls a circuit's failures are about.
//!
//! The record starts when failures become common, so it is ready by the time the circuit opens.

use std::collections::BTreeMap;

use super::{Evidence, Mark};
use crate::Moment;
use crate::kind::{Kind, KindId, MAX_KINDS};
use crate::policy::BreakerPolicy;

/// Kinds on record in one circuit. Any more stay untried.
const MAX_RECORDS: usize = 2 * MAX_KINDS as usize;
/// Failures in a row that blame a kind, or the upstream.
pub(super) const RUN: u32 = 3;
/// The same for a kind that has come back from a failure before, and so may only be flaky.
const RUN_IF_FLAKY: u32 = 10;

/// What an open circuit makes of a kind of call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// It has succeeded here, and passes freely.
    Cleared,
    /// Too little is known, so it passes as a trial.
    Untried,
    Blamed,
}

#[derive(Debug, Default)]
pub(super) struct Suspects {
    records: BTreeMap<KindId, Record>,
    lost: LostConnections,
    /// `consecutive_failures` opened the circuit, and that is for every call.
    is_sweeping: bool,
}

#[derive(Debug)]
struct Record {
    kind: Kind,
    successes: u32,
    failures: u32,
    run: u32,
    is_blamed: bool,
    probed_at: Moment,
}

/// Attempts in a row that never connected or were reset.
#[derive(Debug, Default)]
struct LostConnections {
    count: u32,
    last_kind: Option<KindId>,
    /// No single kind can have caused them.
    are_general: bool,
}

impl Suspects {
    /// Enters an attempt. While the circuit `is_open`, that may blame its kind at once.
    pub(super) fn note(&mut self, kind: &Kind, mark: Mark, is_open: bool, policy: &BreakerPolicy) {
        if mark == Mark::Neither {
            return;
        }
        self.lost.note(kind.id(), mark);
        let Some(record) = self.record_for(kind) else {
            return;
        };
        if mark.is_failure() {
            record.failures = record.failures.saturating_add(1);
            record.run = record.run.saturating_add(1);
            record.is_blamed |= is_open && record.is_failing(policy.min_calls, policy);
        } else {
            record.successes = record.successes.saturating_add(1);
            record.run = 0;
        }
    }

    fn record_for(&mut self, kind: &Kind) -> Option<&mut Record> {
        let id = kind.id();
        if self.records.len() >= MAX_RECORDS && !self.records.contains_key(&id) {
            // The rest are untried, which they stay when forgotten.
            self.records
                .retain(|_, record| record.is_blamed || record.successes > 0);
            if self.records.len() >= MAX_RECORDS {
                return None;
            }
        }
        Some(self.records.entry(id).or_insert_with(|| Record {
            kind: kind.clone(),
            successes: 0,
            failures: 0,
            run: 0,
            is_blamed: false,
            probed_at: Moment::ZERO,
        }))
    }

    /// Blames the kinds whose failures have just opened the circuit, or with `is_sweeping` all.
    pub(super) fn accuse(&mut self, is_sweeping: bool, policy: &BreakerPolicy) {
        self.is_sweeping = is_sweeping;
        let failures = |record: &Record| u64::from(record.failures);
        let total: u64 = self.records.values().map(failures).sum();
        for record in self.records.values_mut() {
            record.is_blamed = failures(record) * 2 > total || record.is_failing(RUN, policy);
        }
    }

    pub(super) fn standing(&self, kind: KindId) -> Standing {
        match self.records.get(&kind) {
            _ if self.evidence() != Evidence::Failures => Standing::Blamed,
            Some(record) if record.is_blamed => Standing::Blamed,
            Some(record) if record.successes > 0 => Standing::Cleared,
            _ => Standing::Untried,
        }
    }

    pub(super) fn evidence(&self) -> Evidence {
        if self.is_sweeping {
            Evidence::ConsecutiveFailures
        } else if self.lost.count >= RUN && self.lost.are_general {
            Evidence::Connections
        } else {
            Evidence::Failures
        }
    }

    pub(super) fn blamed(&self) -> impl Iterator<Item = &Kind> {
        let blamed = self.records.values().filter(|record| record.is_blamed);
        blamed.map(|record| &record.kind)
    }

    /// When a kind that is refused for failures of its own last went out as a probe.
    pub(super) fn probed_at(&self, kind: KindId) -> Option<Moment> {
        let record = self.records.get(&kind)?;
        (record.is_blamed && self.evidence() == Evidence::Failures).then_some(record.probed_at)
    }

    pub(super) fn note_probe(&mut self, kind: KindId, now: Moment) {
        if let Some(record) = self.records.get_mut(&kind) {
            record.probed_at = now;
        }
    }
}

impl Record {
    /// Its share of failures counts once it has had `enough` calls.
    fn is_failing(&self, enough: u32, policy: &BreakerPolicy) -> bool {
        let is_flaky = self.failures > self.run;
        let calls = self.successes.saturating_add(self.failures);
        self.run >= if is_flaky { RUN_IF_FLAKY } else { RUN }
            || (calls >= enough
                && self.failures >= RUN
                && f64::from(self.failures) >= policy.failure_ratio * f64::from(calls))
    }
}

impl LostConnections {
    fn note(&mut self, kind: KindId, mark: Mark) {
        if !matches!(mark, Mark::Reset | Mark::Unreachable) {
            *self = Self::default();
            return;
        }
        self.are_general |=
            mark == Mark::Unreachable || self.last_kind.is_some_and(|it| it != kind);
        self.count = self.count.saturating_add(1);
        self.last_kind = Some(kind);
    }
}
