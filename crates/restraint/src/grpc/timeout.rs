//! `grpc-timeout`: at most eight digits, and a unit.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::http::fields::digits;

pub(super) const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

const MAX_DIGITS: usize = 8;
const MAX_COUNT: u128 = 99_999_999;
const UNITS: [(u8, Duration); 6] = [
    (b'n', Duration::from_nanos(1)),
    (b'u', Duration::from_micros(1)),
    (b'm', Duration::from_millis(1)),
    (b'S', Duration::from_secs(1)),
    (b'M', Duration::from_secs(60)),
    (b'H', Duration::from_secs(3600)),
];

/// A malformed value counts as absent. Zero has already expired.
pub(crate) fn read(headers: &HeaderMap) -> Option<Duration> {
    let (letter, number) = headers.get(TIMEOUT)?.as_bytes().split_last()?;
    let (_, unit) = UNITS.iter().find(|(known, _)| known == letter)?;
    let count = digits(number).filter(|_| number.len() <= MAX_DIGITS)?;
    unit.checked_mul(count.try_into().ok()?)
}

/// Rounds down, in the finest unit that fits, so that no hop is given more time than there is.
pub(super) fn to_value(timeout: Duration) -> HeaderValue {
    let (count, letter) = UNITS
        .iter()
        .map(|(letter, unit)| (timeout.as_nanos() / unit.as_nanos(), *letter))
        .find(|(count, _)| *count <= MAX_COUNT)
        .unwrap_or((MAX_COUNT, b'H'));
    HeaderValue::try_from(format!("{count}{}", char::from(letter)))
        .expect("only digits and a letter are written")
}
