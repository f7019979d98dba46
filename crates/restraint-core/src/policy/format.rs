//! How settings are written in files, as modules for `#[serde(with = "...")]`.
#![allow(missing_docs, reason = "serde dictates each module's two functions")]

use std::fmt;
use std::time::Duration;

use serde::de::{self, Deserializer, Visitor};
use serde::{Deserialize, Serialize, Serializer};

/// Text that needs a unit. A bare number is turned into text, so that the error can name the fix.
struct WithUnit(String);

impl<'de> Deserialize<'de> for WithUnit {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Text;

        impl Visitor<'_> for Text {
            type Value = String;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a number and its unit, in quotes")
            }

            fn visit_str<E>(self, text: &str) -> Result<String, E> {
                Ok(text.trim().to_owned())
            }

            fn visit_bool<E>(self, switch: bool) -> Result<String, E> {
                Ok(switch.to_string())
            }

            fn visit_i64<E>(self, number: i64) -> Result<String, E> {
                Ok(number.to_string())
            }

            fn visit_u64<E>(self, number: u64) -> Result<String, E> {
                Ok(number.to_string())
            }

            fn visit_f64<E>(self, number: f64) -> Result<String, E> {
                Ok(number.to_string())
            }
        }

        from.deserialize_any(Text).map(Self)
    }
}

impl WithUnit {
    fn is_off(&self) -> bool {
        ["false", "off"]
            .iter()
            .any(|word| self.0.eq_ignore_ascii_case(word))
    }

    fn require_unit<E: de::Error>(&self, small: &str, large: &str) -> Result<(), E> {
        let text = &self.0;
        if text.starts_with('-') {
            Err(E::custom(format!("{text:?} is negative")))
        } else if text.parse::<f64>().is_ok_and(f64::is_finite) {
            Err(E::custom(format!(
                "{text} has no unit; write \"{text}{small}\" or \"{text}{large}\""
            )))
        } else {
            Ok(())
        }
    }

    fn duration<E: de::Error>(&self) -> Result<Duration, E> {
        self.require_unit("ms", "s")?;
        // Lower case also keeps "5M" from meaning five months.
        humantime::parse_duration(&self.0.to_lowercase()).map_err(|_| {
            E::custom(format!(
                "{:?} is not a time; write one like \"500ms\", \"1.5s\" or \"2m\"",
                self.0
            ))
        })
    }
}

/// A time with its unit, such as `"1.5s"` or `"500 ms"`.
pub mod duration {
    use super::{Deserialize, Deserializer, Duration, Serializer, WithUnit};

    pub fn serialize<S: Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&humantime::format_duration(*time))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        WithUnit::deserialize(from)?.duration()
    }
}

/// A time that may be left out, or be `false` for none.
pub mod optional_duration {
    use super::{Deserialize, Deserializer, Duration, Serialize, Serializer, WithUnit};

    pub fn serialize<S: Serializer>(time: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
        time.map(|time| humantime::format_duration(time).to_string())
            .serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
        Option::<WithUnit>::deserialize(from)?
            .filter(|text| !text.is_off())
            .map(|text| text.duration())
            .transpose()
    }
}

/// A size with its unit, such as `"64KiB"`.
pub mod bytes {
    use super::{Deserialize, Deserializer, Serializer, WithUnit, de};

    pub fn serialize<S: Serializer>(size: &usize, to: S) -> Result<S::Ok, S::Error> {
        let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
        let exact = units
            .into_iter()
            .find(|&(shift, _)| *size > 0 && size.trailing_zeros() >= shift);
        let (shift, unit) = exact.unwrap_or((0, "B"));
        to.collect_str(&format_args!("{}{unit}", size >> shift))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<usize, D::Error> {
        let text = WithUnit::deserialize(from)?;
        if text.0 != "0" {
            text.require_unit("B", "KiB")?;
        }
        let size = text
            .0
            .parse::<bytesize::ByteSize>()
            .ok()
            .and_then(|size| size.as_u64().try_into().ok());
        size.ok_or_else(|| {
            de::Error::custom(format!(
                "{:?} is not a size; write one like \"64KiB\"",
                text.0
            ))
        })
    }
}

/// A time, or a percentile such as `"p95"`, or `"off"`.
pub(super) mod hedge {
    use super::{Deserialize, Deserializer, Serialize, Serializer, WithUnit, de};
    use crate::policy::Hedge;

    pub(crate) fn serialize<S: Serializer>(
        hedge: &Option<Hedge>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        let text = hedge.map(|hedge| match hedge {
            Hedge::After(delay) => humantime::format_duration(delay).to_string(),
            Hedge::Percentile(rank) => format!("p{rank}"),
        });
        text.serialize(to)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Hedge>, D::Error> {
        let text = Option::<WithUnit>::deserialize(from)?.filter(|text| !text.is_off());
        let hedge = text.map(|text| match text.0.strip_prefix(['p', 'P']) {
            None => text.duration().map(Hedge::After),
            Some(rank) => rank.parse().map(Hedge::Percentile).map_err(|_| {
                de::Error::custom(format!(
                    "{:?} is not a percentile; write one like \"p95\"",
                    text.0
                ))
            }),
        });
        hedge.transpose()
    }
}

/// A table that can't be switched off.
pub(super) mod table {
    use super::{Serialize, Serializer};

    pub(crate) fn serialize<T: Serialize, S: Serializer>(
        table: &T,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        table.serialize(to)
    }
}

/// A table, or `true` for its defaults, or `false` to switch it off.
pub mod switch {
    use std::marker::PhantomData;

    use super::{Deserialize, Deserializer, Serialize, Serializer, Visitor, de, fmt};

    pub fn serialize<T: Serialize, S: Serializer>(
        table: &Option<T>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        match table {
            Some(table) => table.serialize(to),
            None => to.serialize_bool(false),
        }
    }

    pub fn deserialize<'de, T, D>(from: D) -> Result<Option<T>, D::Error>
    where
        T: Deserialize<'de> + Default,
        D: Deserializer<'de>,
    {
        struct Switch<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de> + Default> Visitor<'de> for Switch<T> {
            type Value = Option<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a table of settings, or false")
            }

            fn visit_bool<E>(self, on: bool) -> Result<Option<T>, E> {
                Ok(on.then(T::default))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Option<T>, A::Error> {
                T::deserialize(de::value::MapAccessDeserializer::new(map)).map(Some)
            }
        }

        from.deserialize_any(Switch(PhantomData))
    }
}
