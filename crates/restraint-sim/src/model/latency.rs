use std::f64::consts::{LN_2, TAU};
use std::time::Duration;

use rand::RngExt;
use rand::rngs::SmallRng;

/// How many standard deviations the 99th percentile of a normal distribution is above its mean.
const P99_DEVIATIONS: f64 = 2.326_348;

/// How long a service's own work takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Latency {
    /// Always this long.
    Steady(Duration),
    /// Exponential, with this mean.
    Exponential(Duration),
    /// Log-normal.
    Skewed {
        /// Above zero.
        median: Duration,
        /// No less than the median.
        p99: Duration,
    },
    /// From half to one and a half times this, and one call in a hundred 50 times that.
    LongTail(Duration),
}

impl Latency {
    /// The mean time.
    pub fn mean(self) -> Duration {
        match self {
            Self::Steady(mean) | Self::Exponential(mean) => mean,
            Self::Skewed { median, p99 } => {
                let mean = median.as_secs_f64() * (spread(median, p99).powi(2) / 2.0).exp();
                Duration::try_from_secs_f64(mean).unwrap_or(Duration::MAX)
            }
            Self::LongTail(usual) => usual.mul_f64(0.99 + 0.01 * 50.0),
        }
    }

    /// The time that half of the calls take at most.
    pub(crate) fn median(self) -> Duration {
        match self {
            Self::Steady(median) | Self::Skewed { median, .. } | Self::LongTail(median) => median,
            Self::Exponential(mean) => mean.mul_f64(LN_2),
        }
    }

    /// One call's time, in milliseconds.
    pub(super) fn draw(self, random: &mut SmallRng) -> f64 {
        let uniform: f64 = random.random();
        let (usual, factor) = match self {
            Self::Steady(time) => (time, 1.0),
            Self::Exponential(mean) => (mean, to_exponential(uniform)),
            Self::Skewed { median, p99 } => {
                // The Box-Muller transform.
                let normal = (2.0 * exponential(random)).sqrt() * (TAU * uniform).cos();
                (median, (spread(median, p99) * normal).exp())
            }
            Self::LongTail(usual) if random.random_bool(0.01) => (usual, (0.5 + uniform) * 50.0),
            Self::LongTail(usual) => (usual, 0.5 + uniform),
        };
        usual.as_nanos() as f64 / 1e6 * factor
    }
}

/// The standard deviation of a log-normal time's logarithm.
fn spread(median: Duration, p99: Duration) -> f64 {
    p99.div_duration_f64(median).ln() / P99_DEVIATIONS
}

/// A draw from the exponential distribution with a mean of 1.
pub fn exponential(random: &mut SmallRng) -> f64 {
    to_exponential(random.random())
}

fn to_exponential(uniform: f64) -> f64 {
    -(1.0 - uniform).ln()
}
