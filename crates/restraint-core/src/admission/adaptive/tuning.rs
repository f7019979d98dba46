//! The controller's constants. None depends on the service's speed or size.
//! After changing one, run the lab's scenarios.

use std::time::Duration;

pub(in crate::admission) const FIRST_LIMIT: u32 = 16;
pub(super) const MAX_LIMIT: u32 = 100_000;
/// What is left of the limit while no call is answered.
pub(super) const BACKOFF_LIMIT: u32 = 4;
/// Permits on top of every target, which keep a service with few slots fed.
pub(super) const SPARE: f64 = 2.0;

// The limit as a multiple of the knee: normally, while no queue shows, and during a probe.
pub(super) const GAIN: f64 = 1.5;
pub(super) const CLIMBING_GAIN: f64 = 3.0;
pub(super) const PROBE_GAIN: f64 = 0.75;
/// The same for probes of a baseline that may be several times too high.
pub(super) const DEEP_PROBE_GAIN: f64 = 0.5;
/// A probe that reads less than this share of the baseline may have met a queue itself.
pub(super) const STILL_QUEUEING: f64 = 0.8;
/// The least share of the limit that a probe leaves, so that it still gathers answers.
pub(super) const DEEPEST_PROBE: f64 = 0.25;

// Latency as a multiple of the baseline: from where a queue shows, and where it is far too long.
pub(super) const QUEUEING: f64 = 1.2;
pub(super) const SWAMPED: f64 = 4.0;
/// Throughput that grows by this factor in a window shows that the knee is not reached yet.
pub(super) const RISE: f64 = 1.15;
/// Throughput below this share of its recent best puts the baseline in doubt.
pub(super) const SLUMP: f64 = 0.6;

// How exactly latency is measured, normally and during a probe.
pub(super) const ERROR: f64 = 0.15;
pub(super) const PROBE_ERROR: f64 = 0.08;

/// The time between routine probes, as a multiple of the time that the last one took.
pub(super) const PROBE_SPACING: u32 = 30;
/// Windows in a row at the limit that count as overload even if little is refused.
pub(super) const TIGHT_WINDOWS: u32 = 4;
/// Overloaded windows in a row before a probe, which would make a mere burst worse.
pub(super) const WINDOWS_BEFORE_PROBE: u32 = 3;
/// Windows that throughput is averaged over.
pub(super) const SMOOTHING: u32 = 4;
/// A stall is at least this long, and at least this many baselines.
pub(super) const STALL: (Duration, f64) = (Duration::from_secs(1), 10.0);
