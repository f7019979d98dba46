//! tokio's clock as the core's [`Moment`]s, so that pausing it pauses everything.

use std::sync::LazyLock;
use std::time::Duration;

use restraint_core::Moment;
use tokio::time::Instant;

/// Set well in the past, because another runtime's paused clock may lag the first one that is read.
static ORIGIN: LazyLock<Instant> = LazyLock::new(|| {
    let now = Instant::now();
    let mut leads = (0..=24).rev().map(|shift| Duration::from_secs(1 << shift));
    leads.find_map(|lead| now.checked_sub(lead)).unwrap_or(now)
});

#[inline(always)]
pub(crate) fn now() -> Moment {
    // Unlike a deadline, the present is never centuries away, so this can't overflow.
    let elapsed = Instant::now()
        .into_std()
        .saturating_duration_since(ORIGIN.into_std());
    Moment::from_nanos(
        elapsed
            .as_secs()
            .wrapping_mul(1_000_000_000)
            .wrapping_add(elapsed.subsec_nanos().into()),
    )
}

#[inline]
pub(crate) fn moment(instant: Instant) -> Moment {
    Moment::ZERO + instant.saturating_duration_since(*ORIGIN)
}

#[inline]
pub(crate) fn instant(moment: Moment) -> Instant {
    *ORIGIN + moment.since(Moment::ZERO)
}
