#[cfg(feature = "serde")]
use super::format;
use super::invalid::{InvalidPolicy, at_least_one, ensure};

/// How many calls may be in flight at once. A number converts into a fixed limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// This many.
    Fixed(u32),
    /// As many as keep the service busy without a long queue inside it. It is the overload guard
    /// with no ceiling, a lower target latency, and no wait for calls to miss. Written `"adaptive"`.
    Adaptive,
}

impl From<u32> for Limit {
    fn from(limit: u32) -> Self {
        Self::Fixed(limit)
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Limit {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Fixed(limit) => to.serialize_u32(limit),
            Self::Adaptive => to.serialize_str("adaptive"),
        }
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Limit {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        use serde::de::{Error, Unexpected, Visitor};

        struct NumberOrWord;

        impl Visitor<'_> for NumberOrWord {
            type Value = Limit;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a number of calls, or \"adaptive\"")
            }

            fn visit_u64<E: Error>(self, number: u64) -> Result<Limit, E> {
                let limit = number.try_into().map(Limit::Fixed);
                limit.map_err(|_| E::invalid_value(Unexpected::Unsigned(number), &self))
            }

            fn visit_i64<E: Error>(self, number: i64) -> Result<Limit, E> {
                let limit = number.try_into().map(Limit::Fixed);
                limit.map_err(|_| E::invalid_value(Unexpected::Signed(number), &self))
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Limit, E> {
                match text.trim() {
                    word if word.eq_ignore_ascii_case("adaptive") => Ok(Limit::Adaptive),
                    number => (number.parse().map(Limit::Fixed))
                        .map_err(|_| E::invalid_value(Unexpected::Str(text), &self)),
                }
            }
        }

        from.deserialize_any(NumberOrWord)
    }
}

words! {
    /// When a response gives its permit back.
    pub enum Release {
        /// When its body ends, is dropped, or meets the deadline. The default.
        Body = "body",
        /// As soon as its headers are there.
        Headers = "headers",
    }
}

settings! {
    /// How much work may run, and how much may wait.
    pub struct AdmissionPolicy {
        /// Calls in flight at once, or [`Limit::Adaptive`]. 1,024 by default.
        limit: Limit = Limit::Fixed(1024) => into,
        /// Holds calls back, beneath the limit, while they run out of time in an overloaded
        /// service. On by default, and always with [`Limit::Adaptive`].
        overload_guard: bool = true,
        /// Calls that may wait for their turn. 1,024 by default.
        queue: u32 = 1024,
        /// How far critical work, such as health checks and reconciliation, may exceed the limit
        /// and the rate's burst. Unset by default: a tenth of each, rounded up.
        reserve: Option<u32> = None => into,
        /// How often calls may start. Off by default.
        #[format = "format::switch"]
        rate: Option<RatePolicy> = None => into,
        /// When a response gives its permit back.
        release: Release = Release::Body,
    }
}

settings! {
    /// A limit on how often calls start.
    pub struct RatePolicy {
        /// The steady rate. 100 by default.
        per_second: f64 = 100.0,
        /// Calls that may start together after a quiet spell. 1 by default.
        burst: u32 = 1,
    }
}

impl AdmissionPolicy {
    pub(crate) fn is_adaptive(&self) -> bool {
        self.limit == Limit::Adaptive
    }

    /// How far critical work may go beyond `limit`.
    pub(crate) fn reserve_over(&self, limit: u32) -> u32 {
        self.reserve.unwrap_or(limit.div_ceil(10))
    }

    pub(super) fn validate(&self) -> Result<(), InvalidPolicy> {
        ensure(
            self.limit != Limit::Fixed(0),
            "admission.limit",
            "must be at least 1",
        )?;
        self.rate.iter().try_for_each(|rate| {
            let is_rate = rate.per_second.is_finite() && rate.per_second > 0.0;
            ensure(
                is_rate,
                "admission.rate.per_second",
                "must be a number above 0",
            )?;
            at_least_one("admission.rate.burst", rate.burst)
        })
    }
}
