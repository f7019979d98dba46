use std::{fmt, str::FromStr};

use super::InvalidSetting;

const PLACES: usize = 12;
const UNIT: u128 = 10u128.pow(PLACES as u32);

/// An exact amount of one currency, to twelve decimal places.
///
/// It is parsed from decimal text such as `"0.25"`, and stored as such. Arithmetic saturates, so
/// an overflow exhausts a budget and never refills it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Money(u128);

impl Money {
    /// Nothing.
    pub const ZERO: Self = Self(0);

    /// Hundredths of the currency's unit.
    pub const fn from_cents(cents: u64) -> Self {
        Self(cents as u128 * (UNIT / 100))
    }

    /// Millionths of the currency's unit.
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros as u128 * (UNIT / 1_000_000))
    }

    /// The price of `count` items at this price per million, rounded up in the last place.
    #[must_use]
    pub const fn per_million(self, count: u64) -> Self {
        match self.0.checked_mul(count as u128) {
            Some(product) => Self(product.div_ceil(1_000_000)),
            None => Self(u128::MAX),
        }
    }

    /// The sum, or the largest amount there is.
    #[must_use]
    pub const fn saturating_add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    /// The difference, or zero.
    #[must_use]
    pub const fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl FromStr for Money {
    type Err = InvalidSetting;

    fn from_str(text: &str) -> Result<Self, InvalidSetting> {
        let bad = |problem| InvalidSetting::new("money", format!("{text:?} {problem}"));
        let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
        let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit());
        if !is_digits(whole) || !is_digits(fraction) {
            return Err(bad("is not an amount such as 5 or 0.25"));
        }
        let fraction = fraction.trim_end_matches('0');
        if fraction.len() > PLACES {
            return Err(bad("has more than 12 decimal places"));
        }
        let digits = format!("{whole}{fraction:0<PLACES$}");
        digits.parse().map(Self).map_err(|_| bad("is too large"))
    }
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fraction = format!("{:0PLACES$}", self.0 % UNIT);
        write!(
            f,
            "{}.{:0<2}",
            self.0 / UNIT,
            fraction.trim_end_matches('0')
        )
    }
}

impl fmt::Debug for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Money({self})")
    }
}

serde_as_text!(Money);
