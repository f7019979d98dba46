use serde::{Deserialize, Serialize};

use super::InvalidSetting;

/// The side that a [`Hysteresis`] is on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Level {
    /// The readings last settled at or below the lower bound, or have not yet left the start.
    Low,
    /// The readings last settled at or above the upper bound.
    High,
}

/// A switch with a dead band, so that a reading that hovers around one line can't make a
/// controller flap.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hysteresis<T> {
    low: T,
    high: T,
    confirmations: u32,
    level: Level,
    streak: u32,
}

impl<T: PartialOrd> Hysteresis<T> {
    /// A switch that starts low, goes high at `high` or above, and back at `low` or below.
    ///
    /// # Errors
    ///
    /// `low` is not below `high`.
    pub fn new(low: T, high: T) -> Result<Self, InvalidSetting> {
        if low < high {
            Ok(Self {
                low,
                high,
                confirmations: 1,
                level: Level::Low,
                streak: 0,
            })
        } else {
            Err(InvalidSetting::new(
                "hysteresis",
                "the lower bound must be below the upper one",
            ))
        }
    }

    /// Switches only after this many readings in a row beyond the bound. The default is 1.
    #[must_use]
    pub fn confirmations(mut self, readings: u32) -> Self {
        self.confirmations = readings;
        self
    }

    /// Starts at `level`.
    #[must_use]
    pub fn starting_at(mut self, level: Level) -> Self {
        self.level = level;
        self
    }

    /// Takes a reading and returns the level. One that can't be compared, such as NaN, counts as
    /// inside the band.
    pub fn observe(&mut self, reading: T) -> Level {
        let (beyond, other) = match self.level {
            Level::Low => (reading >= self.high, Level::High),
            Level::High => (reading <= self.low, Level::Low),
        };
        self.streak = if beyond {
            self.streak.saturating_add(1)
        } else {
            0
        };
        if beyond && self.streak >= self.confirmations {
            (self.level, self.streak) = (other, 0);
        }
        self.level
    }

    /// The current level.
    pub fn level(&self) -> Level {
        self.level
    }
}
