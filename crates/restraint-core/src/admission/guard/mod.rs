//! The overload guard: a limit that exists only while there is evidence that it saves calls.
//!
//! ```text
//! asleep > a call misses > watching > many miss, none is answered quickly > limiting
//! ```
//!
//! A *miss* is a deadline that passes, or a caller that leaves, well after its kind's usual
//! latency. The callers' *patience* is how long calls have lasted when they miss. Asleep, the
//! guard hears only of misses. Otherwise it hears of every call.
//!
//! | File | Job |
//! |-|-|
//! | [`evidence`] | Whether misses show overload |
//! | [`record`] | What is known of one kind |
//! | [`forecast`] | Whether misses are about to begin, for an adaptive limit |
//! | [`limiter`] | The limit, and whether it helps |
//! | [`batch`] | The calls that it is steered by |
//! | [`scouts`] | The calls that go out while nothing gets through |
//! | [`change`] | What it tells its owner |

mod batch;
mod change;
mod evidence;
mod forecast;
mod limiter;
mod record;
mod scouts;

use std::collections::BTreeMap;
use std::time::Duration;

use batch::Sample;
pub use change::{Change, Grounds};
use evidence::{Evidence, MISSING, Run};
use forecast::Forecast;
use limiter::{Finding, Limiter};
use record::{CLEARLY, Record};

use super::Grant;
use crate::Moment;
use crate::kind::{Kind, KindId, MAX_KINDS};

/// A call can miss only after this multiple of its kind's latency with no queue.
const WELL_AFTER: f64 = 1.5;
/// How long a limit that holds nothing back is kept: in seconds, and at least in patiences.
const MEMORY: (f64, f64) = (120.0, 20.0);
/// The same in patiences, for a limit under which nothing has been answered.
const SHORT_MEMORY: f64 = 3.0;
/// The answers that are watched after each miss, and at most.
const WATCHED: (u32, u32) = (8, 64);

/// How an attempt ended, for the guard to learn from.
#[derive(Clone, Debug)]
pub struct Exit {
    /// Its kind.
    pub kind: Kind,
    /// When it was sent.
    pub started: Moment,
    /// What became of it.
    pub fate: Fate,
}

/// What became of an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The service answered it.
    Answered,
    /// Its deadline passed or its caller left, so time in the queue counted against it.
    Abandoned,
    /// It outlasted a timeout that began when it was sent.
    TimedOut,
    /// It failed, or was never sent, which says nothing about load.
    Other,
}

impl Fate {
    /// Whether it ran out of time, which even a sleeping guard must hear of.
    #[inline]
    pub const fn is_miss(self) -> bool {
        matches!(self, Self::Abandoned | Self::TimedOut)
    }
}

/// An attempt's times, in seconds.
struct Timing {
    arrived: Moment,
    /// Since it arrived.
    total: f64,
    /// Since it was sent.
    took: f64,
}

#[derive(Debug)]
pub(super) struct Guard {
    /// The kinds that have missed lately.
    records: BTreeMap<KindId, Record>,
    /// The evidence of all kinds together, since each may be too rare to have enough.
    pooled: Evidence,
    /// When the last of the misses that still stand will lapse.
    watch_until: Moment,
    /// Answers that are still to be watched, to see them between the misses.
    to_watch: u32,
    forecast: Option<Forecast>,
    limiter: Option<Limiter>,
    /// The patience of the limited kind that was last heard of, in seconds.
    patience: f64,
    /// Calls that count against the limit. They may outlast it.
    in_flight: u32,
    change: Option<Change>,
}

impl Guard {
    pub(super) fn new(is_adaptive: bool) -> Self {
        Self {
            records: BTreeMap::new(),
            pooled: Evidence::default(),
            to_watch: 0,
            watch_until: Moment::ZERO,
            forecast: is_adaptive.then(Forecast::default),
            limiter: None,
            patience: 0.0,
            in_flight: 0,
            change: None,
        }
    }

    /// Whether it must hear of every call.
    pub(super) fn is_alert(&self, now: Moment) -> bool {
        self.forecast.is_some()
            || self.limiter.is_some()
            || self.in_flight > 0
            || self.to_watch > 0
            || now < self.watch_until
    }

    pub(super) fn limit(&self) -> Option<u32> {
        self.limiter.as_ref().map(Limiter::limit)
    }

    pub(super) fn has_change(&self) -> bool {
        self.change.is_some()
    }

    pub(super) fn take_change(&mut self) -> Option<Change> {
        self.change.take()
    }

    /// Notes an arrival. If its kind is limited, returns the last moment at which it may start.
    pub(super) fn arrive(
        &mut self,
        kind: KindId,
        latest_start: Moment,
        now: Moment,
    ) -> Option<Moment> {
        if let Some(forecast) = &mut self.forecast {
            forecast.arrived(latest_start.since(now).as_secs_f64());
        }
        self.expire(now);
        let record = self.records.get(&kind).filter(|it| it.is_limited)?;
        let allowed = latest_start.since(now).as_secs_f64();
        Some(after(now, record.longest_wait(allowed)))
    }

    /// Whether a call of a limited kind may start. `reserve` says how far it may exceed a limit.
    pub(super) fn has_room(&mut self, reserve: impl FnOnce(u32) -> u32, now: Moment) -> bool {
        self.limiter.as_mut().is_none_or(|limiter| {
            let reserve = reserve(limiter.limit());
            limiter.has_room(self.in_flight, reserve, self.patience, now)
        })
    }

    /// When a pause ends that is keeping limited calls from starting.
    pub(super) fn paused_until(&self, now: Moment) -> Option<Moment> {
        let until = self.limiter.as_ref()?.paused_until();
        (until > now).then_some(until)
    }

    /// Notes a call of a limited kind that could not start at once.
    pub(super) fn held_back(&mut self, now: Moment) {
        if let Some(limiter) = &mut self.limiter {
            limiter.held_back(now);
        }
    }

    /// Notes a call that a circuit holds back, and returns when the next scout may go, if one will.
    pub(super) fn meet_open_circuit(&mut self, kind: KindId, now: Moment) -> Option<Moment> {
        self.records.get(&kind).filter(|it| it.is_limited)?;
        let limiter = self.limiter.as_mut()?;
        limiter.held_back(now);
        limiter.is_draining().then(|| limiter.paused_until())
    }

    /// Counts a call of a limited kind as started, and returns how many then are.
    pub(super) fn start(&mut self, now: Moment) -> u32 {
        let Some(limiter) = &mut self.limiter else {
            return 0;
        };
        limiter.started(self.in_flight, self.patience, now);
        self.in_flight += 1;
        self.in_flight
    }

    /// Stops counting a call against the limit.
    pub(super) fn end(&mut self, grant: Grant, now: Moment) {
        if grant.is_limited() {
            // The grant may be that of a guard which a reload has replaced.
            self.in_flight = self.in_flight.saturating_sub(1);
            if let Some(limiter) = &mut self.limiter {
                limiter.ended(self.in_flight, now);
            }
        }
    }

    /// Notes a caller that left the queue after this long.
    pub(super) fn left(&mut self, kind: KindId, waited: Duration) {
        if let Some(record) = self.records.get_mut(&kind) {
            record.callers_leave |= waited.as_secs_f64() > record.patience / 2.0;
        }
    }

    /// Learns from an attempt that was one of `in_flight`, of all kinds.
    pub(super) fn learn(&mut self, grant: Grant, exit: &Exit, in_flight: u32, now: Moment) {
        let arrived = match exit.fate {
            Fate::TimedOut => exit.started,
            _ => exit.started - grant.waited(),
        };
        let call = Timing {
            arrived,
            total: now.since(arrived).as_secs_f64(),
            took: now.since(exit.started).as_secs_f64(),
        };
        let counts = match exit.fate {
            Fate::Answered => {
                self.foresee(&exit.kind, &call, in_flight, now);
                self.answered(&exit.kind, &call, now)
            }
            Fate::Abandoned | Fate::TimedOut => self.missed(&exit.kind, &call, now),
            Fate::Other => false,
        };
        if counts {
            self.steer(grant, exit, &call, now);
        }
        self.expire(now);
    }

    /// Returns whether the limiter should hear of it.
    fn answered(&mut self, kind: &Kind, call: &Timing, now: Moment) -> bool {
        self.to_watch = self.to_watch.saturating_sub(1);
        let Some(record) = self.records.get_mut(&kind.id()) else {
            self.pooled.answered_quickly(call);
            return false;
        };
        let was_suspect = now < record.evidence.lapses();
        record.note_usual(kind);
        let outwaited = record.note_answer(call, now);
        let (is_quick, tolerated) = (call.total <= record.halfway(), record.tolerated(now));
        let is_shortcut = record.is_shortcut(kind, call);
        for evidence in [&mut record.evidence, &mut self.pooled] {
            if is_shortcut {
                evidence.took_shortcut();
            } else if is_quick || outwaited {
                evidence.answered_quickly(call);
            } else {
                evidence.answered_slowly(call, tolerated);
            }
        }
        let is_limited = record.is_limited;
        if was_suspect && now >= record.evidence.lapses() {
            let lapses = self.records.values().map(|it| it.evidence.lapses());
            self.watch_until = lapses.max().unwrap_or_default();
        }
        // Either the callers whose misses woke it were only quicker to leave than the rest, or a
        // stall is over for a kind that a limit is known not to help.
        let is_futile = |limiter: &Limiter| {
            (outwaited && !limiter.is_steering()) || (tolerated > MISSING && limiter.is_draining())
        };
        if is_limited && self.limiter.as_ref().is_some_and(is_futile) {
            self.stand_down(Change::NotFull, now);
        }
        is_limited
    }

    /// Returns whether the limiter should hear of it.
    fn missed(&mut self, kind: &Kind, call: &Timing, now: Moment) -> bool {
        let outlasted = |usual: Duration, factor| call.total > factor * usual.as_secs_f64();
        let is_overtaken = self.pooled.is_overtaken(call);
        if is_overtaken && let Some(forecast) = &mut self.forecast {
            forecast.overtaken(call, now);
        }
        // While others are answered, a new kind may be meant to take this long, as a long poll is.
        let is_late = match (kind.unloaded(), is_overtaken) {
            (Some(usual), true) => outlasted(usual, WELL_AFTER),
            (Some(usual), false) => outlasted(usual, 1.0),
            (None, true) => kind.usual().is_some_and(|it| outlasted(it.typical, 1.0)),
            (None, false) => call.total > 0.0,
        };
        let is_limited = self.records.get(&kind.id()).is_some_and(|it| it.is_limited);
        if !is_late && !is_limited {
            return false;
        }
        let Some(record) = record_for(&mut self.records, kind, call.total, now) else {
            return false;
        };
        self.to_watch = WATCHED.1.min(self.to_watch + WATCHED.0);
        if record.is_hasty(call, now) {
            return false;
        }
        if is_late && !record.evidence.is_overtaken(call) {
            record.patience += (call.total - record.patience) / 4.0;
        }
        record.note_miss(kind, call);
        record.evidence.missed(call, now);
        self.pooled.missed(call, now);
        self.watch_until = self.watch_until.max(record.evidence.lapses());
        let pooled = self.pooled.proof().filter(|_| !is_overtaken);
        if !is_limited && let Some(run) = pooled.or(record.evidence.proof()) {
            self.wake(kind, &run, now);
        }
        is_limited
    }

    fn wake(&mut self, kind: &Kind, run: &Run, now: Moment) {
        let Some(record) = self.records.get_mut(&kind.id()) else {
            return;
        };
        record.limit(run, now);
        if self.limiter.is_none() {
            self.patience = record.patience;
            let limiter = Limiter::after_misses(run, record.is_sudden, record.patience, now);
            self.limiter = Some(limiter);
            let grounds = Grounds::Missed {
                misses: run.misses,
                answers: run.answers,
            };
            self.began(kind, grounds);
        }
    }

    /// Limits a kind whose answers have slowed, if calls that start now will miss.
    fn foresee(&mut self, kind: &Kind, call: &Timing, in_flight: u32, now: Moment) {
        let forecast = self.forecast.as_mut();
        let Some(warning) = forecast.and_then(|it| it.answered(call, in_flight, now)) else {
            return;
        };
        let Some(record) = record_for(&mut self.records, kind, warning.allowed, now) else {
            return;
        };
        // A service that has long been this slow can seem to fall behind by chance.
        let typical = kind.usual().map_or(0.0, |it| it.typical.as_secs_f64());
        let has_slowed = call.took >= WELL_AFTER * record.usual.unwrap_or(0.0)
            && warning.latency >= CLEARLY * typical;
        if record.is_limited || !has_slowed || record.tolerated(now) > MISSING {
            return;
        }
        (record.is_limited, record.latency) = (true, call.took);
        if self.limiter.is_none() {
            self.patience = record.patience;
            let rate = warning.answers_per_second;
            self.limiter = Some(Limiter::at(rate * record.target(true), rate, now));
            self.began(kind, Grounds::Foreseen { in_flight });
        }
    }

    fn began(&mut self, kind: &Kind, grounds: Grounds) {
        if let Some(forecast) = &mut self.forecast {
            forecast.limit_began(matches!(grounds, Grounds::Foreseen { .. }));
        }
        self.change = Some(Change::began(kind, grounds, self.patience));
    }

    fn steer(&mut self, grant: Grant, exit: &Exit, call: &Timing, now: Moment) {
        let (Some(limiter), Some(record)) =
            (&mut self.limiter, self.records.get_mut(&exit.kind.id()))
        else {
            return;
        };
        self.patience = record.patience;
        let target = record.target(self.forecast.is_some()).max(1e-9);
        let sample = Sample {
            started: exit.started,
            in_flight: grant.in_flight(),
            load: call.took / target,
            is_miss: exit.fate.is_miss(),
            patience: record.patience,
            miss_load: record.patience / target,
        };
        if !grant.is_limited() && !record.has_relapsed && limiter.is_belied_by(sample) {
            return self.stand_down(Change::NotFull, now);
        }
        if !sample.is_miss {
            limiter.answered(sample, self.in_flight, now);
            record.note_latency(call.took);
        }
        if !grant.is_limited() {
            let forecast = self.forecast.as_ref().filter(|_| !sample.is_miss);
            if let Some(backlog) = forecast.and_then(Forecast::backlog) {
                limiter.pause_until(after(now, backlog - target / 2.0));
            }
            return;
        }
        // A call that had little time left when it started says nothing of the service.
        if sample.is_miss && sample.load < 1.0 {
            return;
        }
        let forecast = self.forecast.as_mut().filter(|_| !sample.is_miss);
        let is_quick = call.took <= record.halfway();
        if forecast.is_some_and(|it| it.is_refuted_by(is_quick, exit.started, now)) {
            return self.stand_down(Change::NotFull, now);
        }
        match limiter.record(sample, record.evidence.telling_streak(), now) {
            Some(Finding::Stalled) => {
                // A kind that is being answered must not wait for one that has hung.
                for record in self.records.values_mut() {
                    record.is_limited &= record.evidence.is_missing();
                }
            }
            Some(Finding::BackSlower) => self.stand_down(Change::NotFull, now),
            Some(Finding::NotFull(miss_share)) => {
                for record in self.records.values_mut().filter(|it| it.is_limited) {
                    record.tolerate(miss_share, now);
                }
                self.pooled.misled();
                self.stand_down(Change::NotFull, now);
            }
            None => {}
        }
    }

    /// Drops a limit that has held nothing back for long.
    fn expire(&mut self, now: Moment) {
        let Some(limiter) = &self.limiter else {
            return;
        };
        let memory = match limiter.is_steering() {
            true => MEMORY.0.max(MEMORY.1 * self.patience),
            false => SHORT_MEMORY * self.patience,
        };
        if limiter.unneeded_for(now) > memory {
            self.stand_down(Change::Passed, now);
        }
    }

    fn stand_down(&mut self, change: Change, now: Moment) {
        for record in self.records.values_mut() {
            record.release(now);
        }
        self.pooled.clear();
        (self.limiter, self.change) = (None, Some(change));
        (self.watch_until, self.to_watch) = (Moment::ZERO, 0);
    }
}

/// A kind's record, unless there are too many that matter to make room for it.
fn record_for<'a>(
    records: &'a mut BTreeMap<KindId, Record>,
    kind: &Kind,
    patience: f64,
    now: Moment,
) -> Option<&'a mut Record> {
    let is_full = |records: &BTreeMap<_, _>| {
        records.len() >= 2 * MAX_KINDS as usize && !records.contains_key(&kind.id())
    };
    if is_full(records) {
        records.retain(|_, record| record.is_limited || now < record.evidence.lapses());
    }
    if is_full(records) {
        return None;
    }
    let record = records.entry(kind.id()).or_insert(Record::new(patience));
    record.note_usual(kind);
    Some(record)
}

fn after(moment: Moment, seconds: f64) -> Moment {
    moment.after((seconds * 1e9) as u64)
}
