//! The counts of a run. Their size does not depend on the number of requests.

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;

use super::outcome::{Latencies, Outcome, ServiceOutcome, Timeline};
use super::refusals::Refusal;
use crate::system::{Hop, System};

/// A timeline has a step for each second of a run, within these bounds.
const STEPS: (u64, u64) = (20, 240);
/// The share of requests that succeed in a system that has recovered.
pub(crate) const HEALTHY: f64 = 0.95;
/// That share is judged over at least this many requests, so that chance failures do not count.
const LEAST_JUDGED: u64 = 100;
/// The time before the trouble is judged if it had this many.
const LEAST_UNTROUBLED: u64 = 20;

pub(super) struct Tally {
    timeline: Timeline,
    services: Vec<ServiceOutcome>,
    /// The calls made and the calls needed, over all services.
    totals: (u64, u64),
    /// In microseconds.
    latencies: Histogram<u64>,
    trouble_from: Duration,
    /// The requests that ended before then.
    untroubled: Requests,
    calm_from: Option<Duration>,
    /// For each second from then on.
    calm: Vec<Requests>,
    overflowed: u64,
}

#[derive(Clone, Copy, Default)]
struct Requests {
    sent: u64,
    good: u64,
}

impl Tally {
    pub(super) fn new(system: &System) -> Self {
        let steps = system.duration.as_secs().clamp(STEPS.0, STEPS.1) as usize;
        let service = ServiceOutcome {
            calls_by_step: vec![0; steps],
            needed_by_step: vec![0; steps],
            ..ServiceOutcome::default()
        };
        Self {
            timeline: Timeline {
                step: system.duration / steps as u32,
                sent: vec![0; steps],
                good: vec![0; steps],
                took: vec![Duration::ZERO; steps],
                refused: BTreeMap::new(),
            },
            services: vec![service; system.services.len()],
            totals: (0, 0),
            latencies: Histogram::new(3).expect("three digits are allowed"),
            trouble_from: system.trouble_from().unwrap_or(Duration::MAX),
            untroubled: Requests::default(),
            calm_from: system.calm_from(),
            calm: Vec::new(),
            overflowed: 0,
        }
    }

    pub(super) fn request(&mut self, sent: Duration) {
        let step = self.step_of_request(sent);
        self.timeline.sent[step] += 1;
        if let Some(second) = self.calm_second(sent) {
            second.sent += 1;
        }
    }

    pub(super) fn success(&mut self, sent: Duration, took: Duration) {
        let step = self.step_of_request(sent);
        self.timeline.good[step] += 1;
        self.timeline.took[step] += took;
        let recorded = self.latencies.record(took.as_micros() as u64);
        recorded.expect("the histogram grows to fit");
        if let Some(second) = self.calm_second(sent) {
            second.good += 1;
        }
        if sent + took < self.trouble_from {
            self.untroubled.sent += 1;
            self.untroubled.good += 1;
        }
    }

    pub(super) fn failure(&mut self, sent: Duration, took: Duration, refusal: Option<Refusal>) {
        let (step, steps) = (self.step_of_request(sent), self.timeline.sent.len());
        if let Some(refusal) = refusal {
            let refused = self.timeline.refused.entry(refusal);
            refused.or_insert_with(|| vec![0; steps])[step] += 1;
        }
        self.untroubled.sent += u64::from(sent + took < self.trouble_from);
    }

    /// A request that was sent at this time needs a call to this service.
    pub(super) fn need(&mut self, service: usize, sent: Duration) {
        let step = self.step_of_request(sent);
        self.totals.1 += 1;
        self.services[service].needed += 1;
        self.services[service].needed_by_step[step] += 1;
    }

    pub(super) fn call(&mut self, hop: Hop, is_retry: bool, now: Duration) {
        let step = self.step(now);
        let service = &mut self.services[hop.to];
        self.totals.0 += 1;
        service.calls += 1;
        if let Some(calls) = service.calls_by_step.get_mut(step) {
            *calls += 1;
        }
        let traffic = service.callers.entry(hop.from).or_default();
        traffic.firsts += u64::from(!is_retry);
        traffic.retries += u64::from(is_retry);
    }

    pub(super) fn duplicate(&mut self, service: usize, retried: Hop) {
        let duplicates = &mut self.services[service].duplicates;
        *duplicates.entry(retried).or_default() += 1;
    }

    /// A refused call takes time to simulate too, so it counts towards the most that a run makes.
    pub(super) fn overflow(&mut self) {
        self.totals.0 += 1;
        self.overflowed += 1;
    }

    /// The calls made or the calls needed, whichever are more.
    pub(super) fn most_calls(&self) -> u64 {
        self.totals.0.max(self.totals.1)
    }

    pub(super) fn outcome(&self) -> Outcome {
        let (requests, good) = (self.timeline.sent.iter().sum(), self.latencies.len());
        let percentile = |rank| {
            let micros = self.latencies.value_at_percentile(rank);
            three_digits(self.latencies.median_equivalent(micros)) as f64 / 1e3
        };
        let took: Duration = self.timeline.took.iter().sum();
        let early = self.untroubled;
        Outcome {
            requests,
            succeeded: good as f64 / requests.max(1) as f64,
            latency: (good > 0).then(|| Latencies {
                mean: (took.as_nanos() as f64 / 1e3 / good as f64).round() / 1e3,
                p50: percentile(50.0),
                p99: percentile(99.0),
            }),
            succeeded_untroubled: (early.sent >= LEAST_UNTROUBLED)
                .then(|| early.good as f64 / early.sent as f64),
            calm_from: self.calm_from.filter(|_| !self.calm.is_empty()),
            recovery: recovery(&self.calm),
            services: self.services.clone(),
            timeline: self.timeline.clone(),
            overflowed: self.overflowed,
        }
    }

    fn step(&self, time: Duration) -> usize {
        time.div_duration_f64(self.timeline.step) as usize
    }

    /// Rounding may leave the run a few nanoseconds longer than its steps.
    fn step_of_request(&self, sent: Duration) -> usize {
        self.step(sent).min(self.timeline.sent.len() - 1)
    }

    fn calm_second(&mut self, sent: Duration) -> Option<&mut Requests> {
        let second = sent.checked_sub(self.calm_from?)?.as_secs() as usize;
        if self.calm.len() <= second {
            self.calm.resize(second + 1, Requests::default());
        }
        self.calm.get_mut(second)
    }
}

/// Rounds to the digits that the histogram keeps.
fn three_digits(number: u64) -> u64 {
    let unit = 10_u64.pow(number.max(1).ilog10().saturating_sub(2));
    (number + unit / 2) / unit * unit
}

/// The time until the end of the last unhealthy second.
fn recovery(seconds: &[Requests]) -> Option<Duration> {
    let is_short = |sent: u64, good: u64| (good as f64) < HEALTHY * sent as f64;
    let is_unhealthy = |index: &usize| {
        let Requests { mut sent, mut good } = seconds[*index];
        if !is_short(sent, good) {
            return false;
        }
        let (before, after) = (seconds[..*index].iter().rev(), &seconds[index + 1..]);
        for other in after.iter().chain(before) {
            if sent >= LEAST_JUDGED {
                break;
            }
            (sent, good) = (sent + other.sent, good + other.good);
        }
        is_short(sent, good)
    };
    let last = (0..seconds.len()).rfind(is_unhealthy);
    let unhealthy = last.map_or(0, |last| last + 1);
    // The very last requests have none to compete with, so they alone prove nothing.
    let has_lasted = seconds.len() - unhealthy > seconds.len() / 10;
    has_lasted.then(|| Duration::from_secs(unhealthy as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds_to_recover(sent: u64, good: &[u64]) -> Option<u64> {
        let seconds: Vec<_> = good.iter().map(|&good| Requests { sent, good }).collect();
        recovery(&seconds).map(|time| time.as_secs())
    }

    #[test]
    fn a_system_has_recovered_only_after_its_last_relapse() {
        assert_eq!(seconds_to_recover(100, &[100, 96, 100]), Some(0));
        assert_eq!(seconds_to_recover(100, &[0, 100, 90, 100, 100]), Some(3));
        assert_eq!(seconds_to_recover(100, &[0, 100, 100, 90]), None);
        assert_eq!(seconds_to_recover(100, &[]), None);
    }

    #[test]
    fn one_failure_in_thin_traffic_is_no_relapse() {
        let mut good = [10; 30];
        (good[0], good[1], good[15], good[29]) = (0, 2, 9, 9);
        assert_eq!(seconds_to_recover(10, &good), Some(2));
    }
}
