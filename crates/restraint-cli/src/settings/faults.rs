//! A route's `faults`: what goes wrong on purpose, and for which share of its attempts.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;
use http::StatusCode;
use restraint::fault::{Fault, Faults};
use restraint::policy::{InvalidPolicy, format};
use serde::{Deserialize, Deserializer, Serialize};

use super::choice::deserialize_choice;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "Written", into = "Written")]
pub(crate) struct FaultShare {
    written: Written,
    fault: Fault,
}

/// Exactly one key besides `share` is set.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Written {
    share: f64,
    status: Option<u16>,
    #[serde(
        default,
        with = "format::optional_duration",
        skip_serializing_if = "Option::is_none"
    )]
    delay: Option<Duration>,
    kind: Option<Kind>,
}

#[derive(Clone, Copy, Debug, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    Refuse,
    Reset,
    Hang,
    LoseReply,
}

impl<'de> Deserialize<'de> for Kind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_choice(deserializer)
    }
}

impl TryFrom<Written> for FaultShare {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        if !(0.0..=1.0).contains(&written.share) {
            return Err("`share` is from 0 to 1; for 10%, write 0.1");
        }
        let fault = match (written.status, written.delay, written.kind) {
            (Some(status), None, None) => match StatusCode::from_u16(status) {
                Ok(it) if it.is_client_error() || it.is_server_error() => Fault::Status(it),
                _ => return Err("`status` must be a failure, from 400 to 599"),
            },
            (None, Some(delay), None) => Fault::Delay(delay),
            (None, None, Some(Kind::Refuse)) => Fault::Refuse,
            (None, None, Some(Kind::Reset)) => Fault::Reset,
            (None, None, Some(Kind::Hang)) => Fault::Hang,
            (None, None, Some(Kind::LoseReply)) => Fault::LoseReply,
            _ => return Err("give each fault exactly one of `status`, `delay` and `kind`"),
        };
        Ok(Self { written, fault })
    }
}

impl From<FaultShare> for Written {
    fn from(fault: FaultShare) -> Self {
        fault.written
    }
}

impl fmt::Display for FaultShare {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}% ", (self.written.share * 100.0) as f32)?;
        match self.fault {
            Fault::Status(status) => write!(f, "get a {}", status.as_u16()),
            Fault::Delay(delay) => write!(f, "are delayed by {delay:?}"),
            Fault::Refuse => f.write_str("are refused"),
            Fault::Reset => f.write_str("are reset"),
            Fault::Hang => f.write_str("hang"),
            _ => f.write_str("lose their reply"),
        }
    }
}

/// A route's faults. It is empty unless some are written.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(transparent)]
pub(crate) struct FaultShares(Vec<FaultShare>);

impl FaultShares {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each process draws its own sequence, or all of a fleet's proxies would fail in step.
    pub(crate) fn plan(&self) -> Result<Faults, InvalidPolicy> {
        let shares = self.0.iter().map(|it| (it.written.share, it.fault));
        Ok(Faults::shares(shares)?.seed(rand::random()))
    }
}

/// Such as "of its attempts, 10% get a 503, 1% hang".
impl fmt::Display for FaultShares {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("of its attempts")?;
        self.0.iter().try_for_each(|fault| write!(f, ", {fault}"))
    }
}
