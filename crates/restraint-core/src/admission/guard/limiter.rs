//! The limit that the kinds that suffer share.
//!
//! Each call notes how many were in flight when it started. By Little's law, a full service's
//! latency is in proportion to that count. So the limit that meets a target latency is the count
//! divided by the *load*, which is the latency as a multiple of the target. That holds when many
//! clients of one service all apply it at once, and needs no wait for a change to take effect.

use super::after;
use super::batch::{Batch, Reading, Sample};
use super::evidence::Run;
use super::scouts::Scouts;
use crate::Moment;

/// The most that one batch multiplies the limit by, and divides it by.
const GROWTH: f64 = 3.0;
const CUT: f64 = 2.0;
/// The least that it does either by. A limit that never rests keeps showing what it changes.
const STEP: f64 = 1.15;
/// The lowest limit. Below 1, calls go out one at a time with pauses between them.
const FLOOR: f64 = 0.0625;
/// A batch has as many calls as the limit, within these bounds. It doubles near the target.
const BATCH: (u32, u32) = (4, 32);
/// The first limit, as a share of the calls in flight that were being answered.
const FIRST_CUT: f64 = 0.6;
/// Misses in a row that show that nothing gets through.
const STALLED: u32 = 3;
/// Stalls in a row that show that calls miss whatever the limit.
const RELAPSES: u32 = 3;
/// A trial has at least this many calls, and must lower their latency by this factor.
const TRIAL: (u32, f64) = (8, 1.3);
/// It counts the calls that end between these times, in patiences. Earlier ones shared the service
/// with calls from before it. To choose them by their starts would favour the quick ones.
const TRIAL_SPAN: (f64, f64) = (1.5, 2.5);
/// A cut by the first factor that lowers the load by less than the second has changed nothing.
const FUTILE: (f64, f64) = (3.0, 1.25);
/// How far the target is put above a latency that does not depend on the limit: at least, and
/// if the patience leaves room.
const HEADROOM: (f64, f64) = (1.25, 2.0);

#[derive(Debug)]
pub(super) struct Limiter {
    limit: f64,
    phase: Phase,
    batch: Batch,
    /// Where the present series of cuts began, to see whether the load follows them.
    before_cuts: Option<Reading>,
    /// The load that the service has whatever the limit, if that is above the target.
    inherent: Option<Reading>,
    /// Whether it has yet to reach its target, and so grows quickly.
    is_climbing: bool,
    misses_in_a_row: u32,
    /// Stalls since a batch last had no miss.
    stalls: u32,
    last_answer: Moment,
    last_exit: Moment,
    /// The end of the pause that a limit below 1 keeps, or that lets a backlog clear.
    next_start: Moment,
    /// When a call last had to wait.
    last_bound: Moment,
    scouts: Scouts,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// The first cut, which shows whether a limit helps.
    Trial {
        began: Moment,
        before: Run,
    },
    /// Nothing gets through: the service is clearing work that nobody waits for.
    Draining {
        began: Moment,
    },
    Steering,
}

/// What a sample has shown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Finding {
    Stalled,
    /// A stall is over, and the service is slower than it was.
    BackSlower,
    /// This share of calls misses whatever the limit.
    NotFull(f64),
}

impl Limiter {
    /// A limit that is known to be about right.
    pub(super) fn at(limit: f64, calls_per_second: f64, now: Moment) -> Self {
        Self {
            limit: limit.max(1.0),
            phase: Phase::Steering,
            batch: Batch::default(),
            before_cuts: None,
            inherent: None,
            is_climbing: true,
            misses_in_a_row: 0,
            stalls: 0,
            last_answer: now,
            last_exit: now,
            next_start: now,
            last_bound: now,
            scouts: Scouts::new(calls_per_second, false),
        }
    }

    /// The first limit for calls that have missed. `is_sudden` says that answers stopped at once.
    pub(super) fn after_misses(run: &Run, is_sudden: bool, patience: f64, now: Moment) -> Self {
        let limit = FIRST_CUT * run.useful_concurrency();
        let mut limiter = Self::at(limit, run.calls_per_second(), now);
        limiter.phase = Phase::Trial {
            began: now,
            before: *run,
        };
        if run.answers == 0 {
            limiter.scouts = Scouts::new(run.calls_per_second(), is_sudden);
            limiter.drain(patience, now);
        }
        limiter
    }

    pub(super) fn limit(&self) -> u32 {
        (self.limit as u32).max(1)
    }

    pub(super) fn is_draining(&self) -> bool {
        matches!(self.phase, Phase::Draining { .. })
    }

    pub(super) fn is_steering(&self) -> bool {
        matches!(self.phase, Phase::Steering)
    }

    /// Whether the answer to a call from before the limit shows that the misses were chance. It
    /// started well after they did, so a queue would have held it longer still.
    pub(super) fn is_belied_by(&self, call: Sample) -> bool {
        let is_recent = |began| after(call.started, call.patience / 2.0) > began;
        !call.is_miss && matches!(self.phase, Phase::Draining { began } if is_recent(began))
    }

    /// Seconds since a call last had to wait.
    pub(super) fn unneeded_for(&self, now: Moment) -> f64 {
        now.since(self.last_bound).as_secs_f64()
    }

    /// Whether a call may join `in_flight` others. It may exceed the limit by `reserve`.
    pub(super) fn has_room(
        &mut self,
        in_flight: u32,
        reserve: u32,
        patience: f64,
        now: Moment,
    ) -> bool {
        if self.is_draining() {
            return now >= self.scouts.next() || in_flight < reserve;
        }
        // Calls that outlast every patience hold the limit, and only more calls bring news.
        if in_flight >= self.limit() && now > after(self.last_exit, 2.0 * patience) {
            (self.limit, self.last_exit) = (2.0 * f64::from(in_flight), now);
        }
        let limit = if now < self.next_start {
            0
        } else {
            self.limit()
        };
        in_flight < limit.saturating_add(reserve)
    }

    /// The end of the pause in which it lets no call start. It may be in the past.
    pub(super) fn paused_until(&self) -> Moment {
        match self.phase {
            Phase::Draining { .. } => self.scouts.next(),
            _ => self.next_start,
        }
    }

    /// Lets no call start before `end`.
    pub(super) fn pause_until(&mut self, end: Moment) {
        self.next_start = end;
    }

    /// Notes a call that has to wait.
    pub(super) fn held_back(&mut self, now: Moment) {
        self.last_bound = now;
    }

    /// Notes a call that joins `in_flight` others.
    pub(super) fn started(&mut self, in_flight: u32, patience: f64, now: Moment) {
        if in_flight == 0 {
            self.last_exit = now;
        }
        if self.is_draining() && now >= self.scouts.next() {
            self.scouts.sent(patience, now);
        }
    }

    /// Notes a call that has ended, however it did, and left `in_flight` others.
    pub(super) fn ended(&mut self, in_flight: u32, now: Moment) {
        self.last_exit = now;
        if in_flight == 0 {
            self.scouts.all_ended(now);
        }
    }

    /// Notes an answer to a call of a limited kind, which may be older than the limit.
    pub(super) fn answered(&mut self, call: Sample, in_flight: u32, now: Moment) {
        (self.misses_in_a_row, self.last_answer) = (0, now);
        if let Phase::Draining { began } = self.phase
            && (call.started >= began || call.load < 1.0)
        {
            let room = call.load.recip().clamp(1.0, GROWTH);
            (self.phase, self.limit) = (Phase::Steering, f64::from(in_flight) + room);
        }
    }

    /// `telling_streak` is how many misses in a row are more than chance.
    pub(super) fn record(
        &mut self,
        call: Sample,
        telling_streak: u32,
        now: Moment,
    ) -> Option<Finding> {
        if !call.is_miss && self.scouts.is_back_slower(call.load) {
            return Some(Finding::BackSlower);
        }
        if self.is_draining() {
            return None;
        }
        let took = now.since(call.started).as_secs_f64();
        self.next_start = after(now, took * (self.limit.recip() - 1.0).max(0.0));
        self.misses_in_a_row += u32::from(call.is_miss);
        let stalled = if self.is_steering() {
            STALLED
        } else {
            telling_streak
        };
        if self.misses_in_a_row >= stalled && now > after(self.last_answer, call.patience / 2.0) {
            if self.stalls >= RELAPSES {
                return Some(Finding::NotFull(1.0));
            }
            self.drain(call.patience, now);
            return Some(Finding::Stalled);
        }
        if let Phase::Trial { began, .. } = self.phase
            && now < after(began, TRIAL_SPAN.0 * call.patience)
        {
            return None;
        }
        self.batch.add(call);
        if self.batch.calls() < self.batch_size() {
            return None;
        }
        let reading = self.batch.read(now);
        if let Phase::Trial { began, before } = self.phase {
            // With no answers it may yet be a stall.
            if now < after(began, TRIAL_SPAN.1 * call.patience)
                || self.batch.calls() < TRIAL.0
                || self.misses_in_a_row >= self.batch.calls() / 2
            {
                return None;
            }
            let latency = reading.load / call.miss_load * call.patience;
            let miss_share = before.miss_share();
            if reading.miss_share > miss_share / 2.0 || latency * TRIAL.1 > before.latency() {
                return Some(Finding::NotFull(miss_share.max(reading.miss_share)));
            }
            self.phase = Phase::Steering;
        }
        let has_misses = std::mem::take(&mut self.batch).misses > 0;
        self.stalls *= u32::from(has_misses);
        // A limit that holds nothing back is not lowered for latency alone.
        let is_bound = reading.began <= after(self.last_bound, call.patience);
        self.steer(reading, call, is_bound || has_misses);
        None
    }

    fn batch_size(&self) -> u32 {
        let rounds = if self.is_climbing { 1 } else { 2 };
        (rounds * self.limit().min(BATCH.1)).max(BATCH.0)
    }

    fn steer(&mut self, mut reading: Reading, call: Sample, may_cut: bool) {
        // Calls are whole, but small steps must add up.
        reading.in_flight = match self.limit < 1.0 {
            true => self.limit,
            false => reading.in_flight + self.limit.fract(),
        };
        self.inherent.take_if(|inherent| {
            if reading.load >= inherent.load / 4.0 {
                inherent.ended = reading.ended;
            }
            // After the limit has grown the quickest calls end first, so quick ones must last.
            let has_sped_up = reading.ended > after(inherent.ended, call.patience / 2.0);
            has_sped_up || reading.miss_share > inherent.miss_share + 0.25
        });
        let target = self.inherent.map_or(1.0, |Reading { load, .. }| {
            let halfway = load.midpoint(call.miss_load);
            halfway.min(load * HEADROOM.1).max(load * HEADROOM.0)
        });
        let load = reading.load / target;
        if load < 1.0 {
            self.before_cuts = None;
            self.limit = self
                .limit
                .max(reading.in_flight * self.growth(load, call.miss_load / reading.load));
        } else if may_cut {
            self.cut(reading, load);
        }
    }

    /// `room` is the factor by which latency could grow before calls missed.
    fn growth(&self, load: f64, room: f64) -> f64 {
        let factor = match self.is_climbing {
            true if self.inherent.is_some() => (0.7 * room).clamp(1.5, CUT),
            true => load.recip(),
            // One batch may be quick by chance, and a limit that is too high costs most.
            false => load.recip().sqrt().max(load.recip() / 2.0),
        };
        factor.clamp(STEP, GROWTH)
    }

    fn cut(&mut self, reading: Reading, load: f64) {
        self.is_climbing = false;
        self.before_cuts
            .take_if(|before| reading.load * FUTILE.1 < before.load);
        let before = *self.before_cuts.get_or_insert(reading);
        // Calls that started before the first cut can't show what it did.
        let so_far = match reading.began >= before.ended {
            true => before.in_flight / reading.in_flight,
            false => 1.0,
        };
        let is_steady = so_far >= STEP.sqrt() && reading.is_as_steady_as(&before);
        if so_far >= FUTILE.0 || is_steady || self.limit <= FLOOR {
            (self.inherent, self.before_cuts) = (Some(reading), None);
            (self.limit, self.is_climbing) = (before.in_flight.max(1.0), true);
            return;
        }
        // Cuts that don't help get deeper, to find out soon whether any will.
        let ideal = reading.in_flight / load.max(so_far).clamp(STEP, CUT);
        self.limit = self.limit.min(ideal).max(FLOOR);
    }

    fn drain(&mut self, patience: f64, now: Moment) {
        self.scouts.wait(patience, now);
        *self = Self {
            phase: Phase::Draining { began: now },
            scouts: self.scouts,
            stalls: self.stalls + 1,
            ..Self::at(1.0, 1.0, now)
        };
    }
}
