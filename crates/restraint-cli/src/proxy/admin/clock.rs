//! Dates for the admin socket. They follow the steady clock, so history stays in order when the
//! system's clock is set.

use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serializer;
use tokio::time::Instant;

static ORIGIN: LazyLock<(Instant, SystemTime)> =
    LazyLock::new(|| (Instant::now(), SystemTime::now()));

pub(super) fn unix_millis(at: Instant) -> u64 {
    let (instant, date) = *ORIGIN;
    // One of the two is zero.
    let date = date + (at - instant) - (instant - at);
    let since_epoch = date.duration_since(UNIX_EPOCH).unwrap_or_default();
    since_epoch.as_millis() as u64
}

pub(super) fn serialize<S: Serializer>(at: &Instant, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u64(unix_millis(*at))
}
