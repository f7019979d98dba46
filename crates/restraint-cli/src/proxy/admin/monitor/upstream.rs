//! Tells from one upstream's samples whether it fails, hangs or has become slow.

use std::ops::Range;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::problem::{Problem, Severity, counted, spoken};
use super::window::{Tally, Window};
use crate::proxy::telemetry::UpstreamSample;

/// An answer is slow if it takes this many times the usual, and this much longer.
const SLOW_FACTOR: u32 = 4;
const SLOW_MARGIN: Duration = Duration::from_millis(500);
/// Answers that it takes to know what is usual.
const MIN_ANSWERS: u64 = 5;
/// The weight of a second's median in the usual time. Slowness becomes usual in some minutes.
const WEIGHT: f64 = 0.05;
const WEIGHT_WHILE_SLOW: f64 = 0.002;
/// Waits are known to the second, so this is met by one of 2 to 3 s.
const MIN_SILENCE: Duration = Duration::from_millis(1500);
/// One or two attempts may well be dropped by a hedge or by their client.
const MIN_ABANDONED: u64 = 3;
/// With no further attempt, what the last ones showed is forgotten after this long.
const MEMORY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct UpstreamWatch {
    window: Window,
    pub(super) last_failure: Option<String>,
    answers: u64,
    usual: Option<Duration>,
    /// That of the latest second with an answer.
    median: Option<Duration>,
    /// Since when every second's median has been slow, and the answers since then.
    slow: Option<(Instant, u64)>,
    /// Since when attempts have been abandoned with no reply between them, and how many.
    abandoned: Option<(Instant, u64)>,
    last_reply: Option<Instant>,
    last_activity: Option<Instant>,
    pub(super) waiting: usize,
    longest_wait: Duration,
}

impl UpstreamWatch {
    pub(super) fn add(&mut self, span: &Range<Instant>, sample: UpstreamSample) {
        let answers = sample.latencies.count();
        let tally = Tally {
            total: answers + sample.failed + sample.abandoned,
            failed: sample.failed,
            ..Tally::default()
        };
        self.window.add(span, tally);
        (self.waiting, self.longest_wait) = (sample.waiting, sample.longest_wait);
        if sample.last_failure.is_some() {
            self.last_failure = sample.last_failure;
        } else if self.window.sum().failed == 0 {
            self.last_failure = None;
        }
        if let Some(median) = sample.latencies.quantile(0.5) {
            self.add_answers(span.start, answers, median);
        }
        if answers + sample.failed > 0 {
            (self.last_reply, self.abandoned) = (Some(span.end), None);
        } else if sample.abandoned > 0 {
            self.abandoned.get_or_insert((span.start, 0)).1 += sample.abandoned;
        }
        if tally.total > 0 || sample.waiting > 0 {
            self.last_activity = Some(span.end);
        } else if self.last_activity.is_some_and(|at| span.end - at > MEMORY) {
            (self.median, self.slow, self.abandoned) = (None, None, None);
        }
    }

    fn add_answers(&mut self, at: Instant, count: u64, median: Duration) {
        let weight = if self.slow_threshold().is_some_and(|slow| median > slow) {
            self.slow.get_or_insert((at, 0)).1 += count;
            WEIGHT_WHILE_SLOW
        } else {
            self.slow = None;
            WEIGHT.max(count as f64 / (self.answers + count) as f64)
        };
        let usual = self.usual.unwrap_or(median);
        self.usual = Some(usual.mul_f64(median.div_duration_f64(usual).powf(weight)));
        self.median = Some(median);
        self.answers += count;
    }

    fn slow_threshold(&self) -> Option<Duration> {
        let usual = self.usual.filter(|_| self.answers >= MIN_ANSWERS)?;
        Some((usual * SLOW_FACTOR).max(usual + SLOW_MARGIN))
    }

    /// A call that rightly waits, such as a long poll, is no silence while others are answered.
    pub(super) fn silent_since(&self, now: Instant) -> Option<Instant> {
        let patience = (self.usual.unwrap_or_default() * SLOW_FACTOR).max(MIN_SILENCE);
        if self.last_reply.is_some_and(|at| now - at < patience) {
            return None;
        }
        let waited = (self.longest_wait >= patience).then(|| now - self.longest_wait);
        let abandoned = self.abandoned.filter(|(_, count)| *count >= MIN_ABANDONED);
        let since = waited.into_iter().chain(abandoned.map(|(at, _)| at)).min();
        since.map(|since| since.max(self.last_reply.unwrap_or(since)))
    }

    /// The attempts that are waiting, or were given up since the last reply.
    pub(super) fn unanswered(&self) -> u64 {
        self.waiting as u64 + self.abandoned.map_or(0, |(_, count)| count)
    }

    pub(super) fn silence(&self, now: Instant, severity: Severity) -> Option<Problem> {
        let since = self.silent_since(now)?;
        let abandoned = self.abandoned.map_or(0, |(_, count)| count);
        let mut detail = format!("No answer for {}:", spoken(now - since));
        detail += &format!(" {} waiting", counted(self.waiting, "attempt"));
        if abandoned > 0 {
            detail += &format!(", and {abandoned} given up");
        }
        if let Some(usual) = self.usual {
            detail += &format!(". It usually answers in {}", spoken(usual));
        }
        Some(Problem::new(
            severity,
            "silent",
            since,
            "Not answering",
            detail + ".",
        ))
    }

    pub(super) fn slowness(&self) -> Option<Problem> {
        let (since, answers) = self.slow?;
        let (median, usual) = (spoken(self.median?), spoken(self.usual?));
        let detail = format!("Answers take {median}, where {usual} is usual.");
        (answers + self.waiting as u64 > 1)
            .then(|| Problem::new(Severity::Warning, "slow", since, "Slow", detail))
    }

    pub(super) fn failures(&self) -> Option<Problem> {
        let since = self.window.failing_since()?;
        let mut detail = self.window.sum().sentence("attempts");
        if let Some(why) = &self.last_failure {
            detail += &format!(" The latest: {why}.");
        }
        let title = "Upstream failing";
        Some(Problem::new(
            Severity::Warning,
            "upstream-failing",
            since,
            title,
            detail,
        ))
    }

    pub(super) fn median_ms(&self) -> Option<f64> {
        self.median.map(|median| median.as_secs_f64() * 1e3)
    }

    pub(super) fn describe(&self) -> Value {
        let mut recent = self.window.describe();
        recent["median_ms"] = self.median_ms().into();
        recent["waiting"] = self.waiting.into();
        recent
    }
}
