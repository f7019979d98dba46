//! What the guard knows of one kind of call. Times are in seconds.

use super::evidence::{Evidence, MISSING};
use super::{Timing, WELL_AFTER, after};
use crate::Moment;
use crate::kind::Kind;

/// The target latency, as a share of the patience.
const TARGET: f64 = 0.35;
/// A kind whose usual latency is more than this share of the patience needs a higher target.
const TIGHT: f64 = 0.45;
/// The same for an adaptive limit, and its bounds as multiples of the usual latency.
const ADAPTIVE_TARGET: (f64, f64, f64) = (0.2, 3.0, 20.0);
/// One time is clearly longer than another by this factor.
const CLEARLY: f64 = 1.25;
/// How long misses that a limit did not cure are tolerated: in seconds, and at least in patiences.
pub(super) const TOLERANCE: (f64, f64) = (300.0, 200.0);

#[derive(Debug)]
pub(super) struct Record {
    pub(super) evidence: Evidence,
    pub(super) patience: f64,
    /// Its latency with no queue. It can't rise while it is limited, since the limit keeps a queue.
    pub(super) usual: Option<f64>,
    /// Its recent latency under the limit.
    pub(super) latency: f64,
    pub(super) is_limited: bool,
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
            is_limited: false,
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

    /// Notes an answer. Returns whether its caller outwaited those whose calls have missed.
    pub(super) fn note_answer(&mut self, call: &Timing, now: Moment) -> bool {
        if call.took >= self.awaited.0 || now >= self.awaited.1 {
            self.awaited = (call.took, after(now, 2.0 * call.took));
        }
        let outwaited = call.took > CLEARLY * self.patience;
        self.patience = self.patience.max(call.took);
        outwaited
    }

    /// Whether a call was given up on sooner than others are waiting, and being answered.
    pub(super) fn is_hasty(&self, call: &Timing, now: Moment) -> bool {
        now < self.awaited.1 && CLEARLY * call.total < self.awaited.0
    }

    /// Half way from the usual latency to the patience. Anything less is quick.
    pub(super) fn halfway(&self) -> f64 {
        self.patience.midpoint(self.usual.unwrap_or(0.0))
    }

    /// The latency that the limit aims at. It depends on the patience alone where it can, so that
    /// all the clients of one service agree on it.
    pub(super) fn target(&self, is_adaptive: bool) -> f64 {
        let target = match self.usual {
            Some(usual) if usual > TIGHT * self.patience => self.halfway(),
            _ => TARGET * self.patience,
        };
        let (share, lowest, highest) = ADAPTIVE_TARGET;
        match self.usual.filter(|_| is_adaptive) {
            Some(usual) => {
                target.min((share * self.patience).clamp(lowest * usual, highest * usual))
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
