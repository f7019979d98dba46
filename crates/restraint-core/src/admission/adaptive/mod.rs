//! A concurrency limit that finds itself.
//!
//! By Little's law a service is kept busy by `throughput × baseline` calls, where the baseline is
//! its latency with nothing queued inside it. Call that number the knee. The limit follows half
//! as much again. Throughput can't exceed capacity, so the limit can't run away, and it falls when
//! capacity does.
//!
//! The baseline can't be seen at that limit, and latency alone does not tell a slower service
//! from a fuller one. So it is raised only by a probe: a short spell at three quarters of the
//! knee. If the baseline was right or too low, the probe reads the true one. If it was too high,
//! the probe reads a quarter less. Errors therefore shrink, and never add up.

mod tuning;
mod window;

pub(super) use tuning::FIRST_LIMIT;
use tuning::*;
use window::Window;

use super::Usage;
use crate::{Health, Moment};

/// The state behind [`Limit::Adaptive`](crate::policy::Limit::Adaptive). Times are in seconds.
#[derive(Debug)]
pub(super) struct Adaptive {
    limit: u32,
    /// It errs on the high side, since a limit a little too high costs least.
    baseline: Option<f64>,
    /// Whether the baseline may include a long queue, and so be several times too high.
    is_suspect: bool,
    /// How long the last work that found no permit could wait.
    patience: f64,
    window: Window,
    overload: Overload,
    tight_windows: u32,
    probe: Option<Probe>,
    next_probe: Moment,
    /// The throughput of the last window, unless a probe or an outage came after it.
    last_throughput: Option<f64>,
    /// Since when work has found no permit, with none coming back.
    blocked_since: Option<Moment>,
}

#[derive(Debug)]
struct Probe {
    began: Moment,
    /// The throughput before it.
    throughput: f64,
    /// Permits that must come back before the service has felt the lower limit.
    settling: u32,
}

/// The present run of overloaded windows.
#[derive(Debug, Default)]
struct Overload {
    windows: u32,
    throughput: f64,
    best_throughput: f64,
}

impl Overload {
    /// Averages the window in, and says whether its throughput is too low to be chance.
    fn add(&mut self, window: &Window) -> bool {
        let throughput = window.throughput();
        let slumped = throughput * (1.0 + 3.0 * window.error()) < self.best_throughput * SLUMP;
        self.windows = SMOOTHING.min(self.windows + 1);
        let weight = if slumped { 1 } else { self.windows };
        self.throughput += (throughput - self.throughput) / f64::from(weight);
        self.best_throughput = self.best_throughput.max(self.throughput);
        slumped
    }
}

impl Adaptive {
    pub(super) fn new() -> Self {
        Self {
            limit: FIRST_LIMIT,
            baseline: None,
            is_suspect: false,
            patience: f64::INFINITY,
            window: Window::default(),
            overload: Overload::default(),
            tight_windows: 0,
            probe: None,
            next_probe: Moment::ZERO,
            last_throughput: None,
            blocked_since: None,
        }
    }

    pub(super) fn limit(&self) -> u32 {
        self.limit
    }

    /// Notes work that was turned away, or that gave up waiting.
    pub(super) fn refused(&mut self) {
        self.window.refused = self.window.refused.saturating_add(1);
    }

    /// Notes work that found no permit. If none has come back for long, they are held by calls
    /// that outlast all those measured so far, and only a higher limit brings new measurements.
    pub(super) fn blocked(&mut self, latest_start: Moment, now: Moment) {
        self.patience = latest_start.since(now).as_secs_f64();
        let waited = now.since(*self.blocked_since.get_or_insert(now));
        if waited >= STALL.0 && waited.as_secs_f64() >= STALL.1 * self.baseline.unwrap_or(0.0) {
            self.blocked_since = Some(now);
            let step = self.baseline.map_or(self.limit, |_| 1);
            self.set_limit((self.limit + step).into());
        }
    }

    /// Learns from a returned permit, which was one of `in_flight`.
    pub(super) fn record(&mut self, usage: Usage, in_flight: u32, now: Moment) {
        self.blocked_since = None;
        if usage.health == Health::Untested {
            return;
        }
        if let Some(probe) = self.probe.as_mut().filter(|probe| probe.settling > 0) {
            probe.settling -= 1;
            self.window = Window::after(in_flight, now);
            return;
        }
        self.window.add(usage, in_flight, self.limit, now);
        // A probe that reads far above the baseline has its answer, and need not be exact.
        let is_close = |baseline| self.probe.is_some() && self.window.latency() < 2.0 * baseline;
        let error = if self.baseline.is_some_and(is_close) {
            PROBE_ERROR
        } else {
            ERROR
        };
        if !self.window.is_complete(error) {
            return;
        }
        let window = std::mem::replace(&mut self.window, Window::after(in_flight, now));
        let probe_next = match self.probe.take() {
            _ if window.answers() == 0 => return self.back_off(&window, in_flight),
            Some(probe) => self.end_probe(&probe, &window, now),
            None => self.steer(&window, now),
        };
        if let Some(throughput) = probe_next {
            self.begin_probe(throughput, &window, in_flight.saturating_sub(1), now);
        }
    }

    /// Moves the limit after an ordinary window, or returns the throughput to base a probe on.
    fn steer(&mut self, window: &Window, now: Moment) -> Option<f64> {
        let overloaded = self.is_overloaded(window);
        let (latency, bound) = (window.latency(), window.latency_bound());
        let is_first = self.baseline.is_none();
        let baseline = match self.baseline {
            Some(baseline) if bound * margin(window) >= baseline => baseline,
            _ => {
                self.next_probe = now;
                *self.baseline.insert(bound)
            }
        };
        let knee = self.knee(window.throughput(), window);
        let last = self.last_throughput.replace(window.throughput());
        let is_rising = last.is_some_and(|last| window.throughput() > last * RISE);
        let roomy = knee * CLIMBING_GAIN + SPARE;
        // Only at first: if the service is merely slower, each cut would call for another.
        if latency > baseline * SWAMPED && self.overload.windows < 2 {
            self.next_probe = now;
            self.set_limit(roomy.max(FIRST_LIMIT.into()).min(self.limit.into()));
        }
        if latency < baseline * QUEUEING || !overloaded {
            let is_safe = window.had_slack() || self.may_climb();
            if !is_safe && (is_first || self.is_suspect) {
                self.is_suspect = true;
                return Some(window.throughput());
            }
            let climbs =
                is_safe && bound < baseline * QUEUEING && (window.had_slack() || is_rising);
            let target = if climbs { roomy } else { knee * GAIN + SPARE };
            self.overload = Overload::default();
            self.set_limit(target.max(self.limit.into()));
            return None;
        }
        if self.overload.add(window) {
            self.next_probe = now;
        }
        // While the baseline is in doubt the limit holds, or a slower service would be throttled.
        let throughput = self.overload.throughput;
        if now < self.next_probe {
            self.set_limit(self.knee(throughput, window) * GAIN + SPARE);
            return None;
        }
        (self.overload.windows >= WINDOWS_BEFORE_PROBE).then_some(throughput)
    }

    fn begin_probe(&mut self, throughput: f64, window: &Window, settling: u32, now: Moment) {
        let limit = f64::from(self.limit);
        let gain = if self.is_suspect {
            DEEP_PROBE_GAIN
        } else {
            PROBE_GAIN
        };
        let probed = self.knee(throughput, window) * gain;
        self.set_limit(probed.max(limit * DEEPEST_PROBE).min(limit));
        self.probe = Some(Probe {
            began: now,
            throughput,
            settling,
        });
    }

    /// Takes the probe's latency as the baseline. Returns a throughput if another must follow.
    fn end_probe(&mut self, probe: &Probe, window: &Window, now: Moment) -> Option<f64> {
        let bound = window.latency_bound();
        let before = self.baseline.replace(bound).unwrap_or(bound);
        let mut throughput = window.throughput();
        // A rise may be a queue that has not drained, so it is built on slowly and checked soon.
        if bound <= before * margin(window) {
            throughput = throughput.max(probe.throughput);
            if window.latency() < before * STILL_QUEUEING && self.limit > 1 {
                return Some(throughput);
            }
            self.next_probe = now + now.since(probe.began).saturating_mul(PROBE_SPACING);
            self.is_suspect = false;
        }
        self.overload = Overload::default();
        self.tight_windows = 0;
        self.last_throughput = None;
        self.set_limit(self.knee(throughput, window) * GAIN + SPARE);
        None
    }

    /// With no answers there is no latency to go by. Slow failures are calls that met their
    /// deadlines, behind abandoned work that only a much lower limit lets the service clear.
    fn back_off(&mut self, window: &Window, in_flight: u32) {
        if window.failure_latency() > self.baseline.unwrap_or(0.0) / 2.0 {
            self.limit = self.limit.min(in_flight) / 4;
            self.is_suspect |= !self.may_climb();
        }
        self.last_throughput = None;
        self.overload = Overload::default();
        self.limit = self.limit.max(BACKOFF_LIMIT);
    }

    fn is_overloaded(&mut self, window: &Window) -> bool {
        let is_tight = window.refused > 0 || !window.had_slack();
        self.tight_windows = if is_tight {
            TIGHT_WINDOWS.min(self.tight_windows + 1)
        } else {
            0
        };
        let times_out = window.answers() < window.calls() / 2
            && window.failure_latency() > self.baseline.unwrap_or(0.0) * GAIN;
        times_out || self.tight_windows == TIGHT_WINDOWS || window.refused > window.calls() / 10
    }

    /// A climb past the knee multiplies latency, which must stay inside callers' deadlines.
    fn may_climb(&self) -> bool {
        self.baseline.unwrap_or(0.0) * CLIMBING_GAIN < self.patience
    }

    fn knee(&self, throughput: f64, window: &Window) -> f64 {
        throughput * (self.baseline.unwrap_or(0.0) + window.body_time())
    }

    fn set_limit(&mut self, limit: f64) {
        self.limit = (limit.round() as u32).clamp(1, MAX_LIMIT);
    }
}

/// The factor by which a window's latency must differ from the baseline to be more than chance.
fn margin(window: &Window) -> f64 {
    QUEUEING + 2.0 * window.error()
}
