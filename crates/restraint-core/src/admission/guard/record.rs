//! What the guard knows of one kind of call. Times are in seconds.

use super::evidence::{Evidence, MISSING, Run};
use super::{Timing, WELL_AFTER, after};
use crate::Moment;
use crate::kind::Kind;

/// The target latency, as a share of the patience.
const TARGET: f64 = 0.35;
/// The target rises to this multiple of the usual latency, but not past half way to the patience.
const ABOVE_USUAL: f64 = 1.4;
/// An adaptive limit's target as a share of the patience, and its bounds as multiples of the usual latency.
const ADAPTIVE_TARGET: (f64, f64, f64) = (0.2, 3.0, 20.0);
/// One time is clearly longer than another by this factor.
pub(super) const CLEARLY: f64 = 1.25;
/// An answer that is quicker than the median by this factor did not do the usual work.
const FAR_QUICKER: f64 = 8.0;
/// A stall within this many patiences of a limit's end shows that the limit had been helping.
const RELAPSE: f64 = 5.0;
/// How long misses that a limit did not cure are tolerated: in seconds, and at least in patiences.
pub(super) const TOLERANCE: (f64, f64) = (300.0, 200.0);

#[derive(Debug)]
pub(super) struct Record {
    pub(super) evidence: Evidence,
    pub(super) patience: f64,
    /// Its latency with no queue. It can't rise while it is limited, since the limit keeps a queue.
    pub(super) usual: Option<f64>,
    /// Its recent latency under the limit, and how far answers differ from that.
    pub(super) latency: f64,
    spread: f64,
    pub(super) is_limited: bool,
    /// When it last ceased to be limited.
    released: Option<Moment>,
    /// Whether its answers stopped soon after that, so that it was wrong to end the limit.
    pub(super) has_relapsed: bool,
    /// Whether its answers stopped at once, as in a stall. Under overload they go on until calls miss.
    pub(super) is_sudden: bool,
    /// Whether its callers have been seen to leave before their deadlines.
    pub(super) callers_leave: bool,
    /// How long a recent caller waited for its answer, and until when that is recent.
    awaited: (f64, Moment),
    /// A share of misses that a limit did not cure, and until when it is put up with.
    tolerated: (f64, Moment),
}

impl Record {
    pub(super) fn new(patience: f64) -> Self {
        Self {
            evidence: Evidence::default(),
            patience,
            usual: None,
            latency: 0.0,
            spread: 0.0,
            is_limited: false,
            released: None,
            has_relapsed: false,
            is_sudden: false,
            callers_leave: false,
            awaited: (0.0, Moment::ZERO),
            tolerated: (MISSING, Moment::ZERO),
        }
    }

    pub(super) fn note_usual(&mut self, kind: &Kind) {
        let usual = kind.unloaded().map(|usual| usual.as_secs_f64());
        if !self.is_limited || usual < self.usual {
            self.usual = usual;
        }
    }

    /// Notes a miss, before its evidence hears of it.
    pub(super) fn note_miss(&mut self, kind: &Kind, call: &Timing) {
        if !self.evidence.is_missing() {
            let midway = after(call.arrived, call.total / 2.0);
            self.is_sudden = self.usual.is_some() && !kind.has_success_since(midway);
        }
    }

    /// Begins to limit it, on the evidence of these misses.
    pub(super) fn limit(&mut self, run: &Run, now: Moment) {
        self.is_limited = true;
        self.latency = match run.answers {
            0 => self.target(false),
            _ => run.latency(),
        };
        let is_recent = |released| now < after(released, RELAPSE * self.patience);
        self.has_relapsed = run.answers == 0 && self.released.is_some_and(is_recent);
        if self.has_relapsed {
            (self.tolerated.1, self.is_sudden) = (Moment::ZERO, false);
        }
    }

    pub(super) fn release(&mut self, now: Moment) {
        if std::mem::take(&mut self.is_limited) {
            (self.released, self.spread) = (Some(now), 0.0);
        }
        self.callers_leave = false;
        self.evidence.clear();
    }

    /// Notes an answer. Returns whether its caller outwaited those whose calls have missed.
    pub(super) fn note_answer(&mut self, call: &Timing, now: Moment) -> bool {
        if call.took >= self.awaited.0 || now >= self.awaited.1 {
            self.awaited = (call.took, after(now, 2.0 * call.took));
        }
        let outwaited = call.took > CLEARLY * self.patience;
        self.patience = self.patience.max(call.took);
        outwaited
    }

    /// Notes an answer while it is limited.
    pub(super) fn note_latency(&mut self, took: f64) {
        self.spread += ((took - self.latency).abs() - self.spread) / 32.0;
        self.latency += (took - self.latency) / 8.0;
    }

    /// Whether a call was given up on sooner than others are waiting, and being answered.
    pub(super) fn is_hasty(&self, call: &Timing, now: Moment) -> bool {
        now < self.awaited.1 && CLEARLY * call.total < self.awaited.0
    }

    /// Whether an answer was far quicker than most while others were slow, as a cache's hit is.
    pub(super) fn is_shortcut(&self, kind: &Kind, call: &Timing) -> bool {
        kind.usual().is_some_and(|usual| {
            FAR_QUICKER * call.took < usual.typical.as_secs_f64()
                && usual.longest.as_secs_f64() > self.halfway()
        })
    }

    /// Half way from the usual latency to the patience. Anything less is quick.
    pub(super) fn halfway(&self) -> f64 {
        self.patience.midpoint(self.usual.unwrap_or(0.0))
    }

    /// The latency that the limit aims at. It depends on the patience alone where it can, so that
    /// all the clients of one service agree on it.
    pub(super) fn target(&self, is_adaptive: bool) -> f64 {
        let above_usual = self.halfway().min(ABOVE_USUAL * self.usual.unwrap_or(0.0));
        let target = above_usual.max(TARGET * self.patience);
        let (share, lowest, highest) = ADAPTIVE_TARGET;
        match self.usual.filter(|_| is_adaptive) {
            Some(usual) => {
                // A large service's first answers are its quickest, and make `usual` far too low.
                let most = (highest * usual).max(lowest * self.spread);
                target.min((share * self.patience).clamp(lowest * usual, most))
            }
            None => target,
        }
    }

    /// How long a call may wait for the limit, if its deadline allows it this long.
    pub(super) fn longest_wait(&self, allowed: f64) -> f64 {
        let time = match self.callers_leave {
            true => self.patience,
            false => self.patience.max(allowed),
        };
        let spare = 1.0 - WELL_AFTER * self.latency / self.patience;
        allowed.min(time * spare.max(0.0625))
    }

    pub(super) fn tolerated(&self, now: Moment) -> f64 {
        let (share, until) = self.tolerated;
        if now < until { share } else { MISSING }
    }

    /// Puts up with this share of misses for a while, since a limit did not cure them.
    pub(super) fn tolerate(&mut self, miss_share: f64, now: Moment) {
        let until = after(now, TOLERANCE.0.max(TOLERANCE.1 * self.patience));
        self.tolerated = (miss_share.midpoint(1.0).min(0.95), until);
        self.evidence.misled();
    }
}
