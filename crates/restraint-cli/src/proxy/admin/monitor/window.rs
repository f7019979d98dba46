//! The latest requests: a few seconds of them where there are many, and up to a minute where there
//! are few. So a busy route is judged promptly, and a quiet one on more than one request.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

const MIN_SAMPLES: usize = 3;
const ENOUGH_REQUESTS: u64 = 20;
const MAX_AGE: Duration = Duration::from_secs(60);
/// A sample of more requests than this is busy, and the rate is then that of `RATE_SPAN`.
const BUSY_SAMPLE: u64 = 3;
const RATE_SPAN: Duration = Duration::from_millis(2500);
/// Fewer failures than this, or a smaller share, are everyday noise.
const MIN_FAILURES: u64 = 3;
const MIN_FAILED_SHARE: f64 = 0.05;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub(super) total: u64,
    /// It includes the next three.
    pub(super) failed: u64,
    pub(super) shed: u64,
    pub(super) refused_by_circuit: u64,
    pub(super) cut: u64,
    /// Refused at an operator's word, and so not counted as failed.
    pub(super) refused_on_purpose: u64,
}

impl std::ops::Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            total: self.total + other.total,
            failed: self.failed + other.failed,
            shed: self.shed + other.shed,
            refused_by_circuit: self.refused_by_circuit + other.refused_by_circuit,
            cut: self.cut + other.cut,
            refused_on_purpose: self.refused_on_purpose + other.refused_on_purpose,
        }
    }
}

impl Tally {
    /// A stream is counted when it begins and fails when it ends, so `failed` may be the greater.
    pub(super) fn failed_share(&self) -> f64 {
        self.failed as f64 / self.total.max(self.failed).max(1) as f64
    }

    pub(super) fn is_mostly_failed(&self) -> bool {
        self.failed_share() >= 0.5
    }

    /// Such as "7 of the last 20 requests failed."
    pub(super) fn sentence(&self, things: &str) -> String {
        let (failed, total) = (self.failed, self.total.max(self.failed));
        format!("{failed} of the last {total} {things} failed.")
    }
}

/// Holds only the samples in which something happened.
#[derive(Default)]
pub(super) struct Window {
    samples: VecDeque<(Range<Instant>, Tally)>,
    now: Option<Instant>,
}

impl Window {
    pub(super) fn add(&mut self, span: &Range<Instant>, tally: Tally) {
        self.now = Some(span.end);
        if tally.total > 0 || tally.failed > 0 {
            self.samples.push_back((span.clone(), tally));
        }
        while let Some((oldest, tally)) = self.samples.front() {
            let others = self.sum().total - tally.total;
            let is_spare = self.samples.len() > MIN_SAMPLES && others >= ENOUGH_REQUESTS;
            if !is_spare && span.end - oldest.end <= MAX_AGE {
                break;
            }
            self.samples.pop_front();
        }
    }

    pub(super) fn sum(&self) -> Tally {
        (self.samples.iter()).fold(Tally::default(), |sum, (_, tally)| sum + *tally)
    }

    /// When the failures in it began, if they are more than noise.
    pub(super) fn failing_since(&self) -> Option<Instant> {
        let sum = self.sum();
        let (first, _) = self.samples.iter().find(|(_, tally)| tally.failed > 0)?;
        (sum.failed >= MIN_FAILURES && sum.failed_share() >= MIN_FAILED_SHARE)
            .then_some(first.start)
    }

    /// Thin traffic is spread over the whole window. Busy traffic that stops is soon none.
    fn per_second(&self) -> f64 {
        let Some(((first, _), now)) = self.samples.front().zip(self.now) else {
            return 0.0;
        };
        let is_busy = self.samples.iter().any(|(_, it)| it.total > BUSY_SAMPLE);
        let is_counted = |span: &Range<Instant>| !is_busy || now - span.end < RATE_SPAN;
        let mut counted = self
            .samples
            .iter()
            .filter(|(span, _)| is_counted(span))
            .peekable();
        let start = counted.peek().map_or(first.start, |(span, _)| span.start);
        let total: u64 = counted.map(|(_, tally)| tally.total).sum();
        total as f64 / (now - start).as_secs_f64().max(1.0)
    }

    pub(super) fn describe(&self) -> Value {
        let sum = self.sum();
        json!({
            "per_second": self.per_second(),
            "failed_share": (sum.total > 0).then(|| sum.failed_share()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at whose end it is failing, given each second's total and failures.
    fn flagged(seconds: impl IntoIterator<Item = (u64, u64)>) -> Vec<u64> {
        let (start, mut window) = (Instant::now(), Window::default());
        let at = |second| start + Duration::from_secs(second);
        let is_failing = |(second, (total, failed))| {
            let tally = Tally {
                total,
                failed,
                ..Tally::default()
            };
            window.add(&(at(second)..at(second + 1)), tally);
            window.failing_since().map(|_| second)
        };
        (0..).zip(seconds).filter_map(is_failing).collect()
    }

    #[test]
    fn busy_traffic_is_flagged_at_once_and_cleared_within_three_seconds() {
        let traffic = (0..20).map(|second| (1000, if second == 10 { 1000 } else { 20 }));
        assert_eq!(flagged(traffic), [10, 11, 12]);
    }

    #[test]
    fn thin_traffic_is_flagged_at_its_third_failure_and_forgotten_after_a_minute() {
        let traffic = (0..200).map(|second| u64::from([0, 10, 20].contains(&second)));
        let seconds = flagged(traffic.map(|count| (count, count)));
        assert_eq!(seconds, Vec::from_iter(20..=60));
    }
}
