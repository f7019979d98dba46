//! What is wrong, in words for an operator, and since when.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

use crate::proxy::admin::clock;
use crate::proxy::upstream::Place;

/// Problems that are remembered after they have ended.
const MAX_ENDED: usize = 30;
/// A problem that is back within this time never ended.
const RELAPSE: Duration = Duration::from_secs(10);

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Severity {
    /// Most of a dependency's requests suffer.
    Critical,
    Warning,
    /// Somebody meant it.
    Notice,
}

#[derive(Debug, Serialize)]
pub(super) struct Problem {
    severity: Severity,
    pub(super) kind: &'static str,
    dependency: Option<String>,
    upstream: Option<String>,
    address: Option<String>,
    route: Option<String>,
    title: String,
    pub(super) detail: String,
    #[serde(serialize_with = "clock::serialize")]
    since: Instant,
    #[serde(serialize_with = "clock::serialize")]
    last_seen: Instant,
}

impl Severity {
    pub(super) fn critical_if(is_critical: bool) -> Self {
        if is_critical {
            Self::Critical
        } else {
            Self::Warning
        }
    }
}

impl Problem {
    /// `since` is the earliest that the evidence at hand shows. The board may know of earlier.
    pub(super) fn new(
        severity: Severity,
        kind: &'static str,
        since: Instant,
        title: impl Into<String>,
        detail: impl Into<String>,
    ) -> Self {
        Self {
            severity,
            kind,
            dependency: None,
            upstream: None,
            address: None,
            route: None,
            title: title.into(),
            detail: detail.into(),
            since,
            last_seen: since,
        }
    }

    pub(super) fn of(mut self, dependency: &str) -> Self {
        self.dependency = Some(dependency.to_owned());
        self
    }

    pub(super) fn at(mut self, upstream: &str) -> Self {
        self.upstream = Some(upstream.to_owned());
        self
    }

    pub(super) fn at_place(mut self, place: &Place) -> Self {
        self.address.clone_from(&place.address);
        self.at(&place.url)
    }

    pub(super) fn on(mut self, route: &str) -> Self {
        self.route = Some(route.to_owned());
        self
    }

    fn key(&self) -> (&'static str, [Option<String>; 4]) {
        let place = [&self.dependency, &self.upstream, &self.address, &self.route];
        (self.kind, place.map(Clone::clone))
    }
}

#[derive(Default)]
pub(super) struct Board {
    current: Vec<Problem>,
    /// The latest first.
    ended: VecDeque<Problem>,
}

impl Board {
    pub(super) fn update(&mut self, mut found: Vec<Problem>, now: Instant) {
        let mut earlier: HashMap<_, _> = (self.current.drain(..))
            .map(|problem| (problem.key(), problem))
            .collect();
        for problem in &mut found {
            let key = problem.key();
            let known = earlier.remove(&key).or_else(|| {
                let is_back = |old: &Problem| now - old.last_seen <= RELAPSE && old.key() == key;
                self.ended.remove(self.ended.iter().position(is_back)?)
            });
            problem.since = known.map_or(problem.since, |known| known.since);
            problem.last_seen = now;
        }
        // The sort is stable, and each dependency's problems come in the order to be read.
        found.sort_by_key(|problem| problem.severity);
        self.current = found;

        // An operator's changes have a list of their own.
        let over = earlier.into_values();
        let mut over: Vec<_> = over.filter(|it| it.severity != Severity::Notice).collect();
        over.sort_by_key(|problem| (std::cmp::Reverse(problem.severity), problem.since));
        over.into_iter().for_each(|it| self.ended.push_front(it));
        self.ended.truncate(MAX_ENDED);
    }

    pub(super) fn current(&self) -> &[Problem] {
        &self.current
    }

    pub(super) fn ended(&self) -> &VecDeque<Problem> {
        &self.ended
    }
}

/// A time as a person would say it, such as "1.2 ms" or "45 s".
pub(super) fn spoken(time: Duration) -> String {
    let (number, unit) = match time.as_secs_f64() {
        seconds if seconds < 0.9995 => (seconds * 1e3, "ms"),
        seconds => (seconds, "s"),
    };
    let digits = if number < 9.95 { 10.0 } else { 1.0 };
    format!("{} {unit}", (number * digits).round() / digits)
}

/// A count with its noun, such as "1 run" or "2 runs".
pub(super) fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_problem_keeps_its_start_through_a_lull_but_not_through_a_recovery() {
        let (start, mut board) = (Instant::now(), Board::default());
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut see = |seconds, is_failing: bool| {
            let problem = Problem::new(Severity::Critical, "failing", at(seconds), "", "");
            board.update(Vec::from_iter(is_failing.then_some(problem)), at(seconds));
            (board.current.first().map(|it| it.since), board.ended.len())
        };
        assert_eq!(see(0, true), (Some(at(0)), 0));
        assert_eq!(see(1, true), (Some(at(0)), 0));
        assert_eq!(see(2, false), (None, 1));
        assert_eq!(see(8, true), (Some(at(0)), 0));
        assert_eq!(see(9, false), (None, 1));
        assert_eq!(see(40, true), (Some(at(40)), 1));
    }
}
