//! Looks at the proxy once a second, and keeps what an operator will want to know later: some
//! minutes of figures, what is wrong, and since when.
//!
//! To report a new kind of problem, add it to the list in [`process`] or in [`dependency`]. The
//! page shows any problem, whatever its kind.

mod controls;
mod dependency;
mod problem;
mod process;
mod trials;
mod upstream;
mod window;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

use self::dependency::{DependencyWatch, Description};
use self::problem::{Board, Problem};
use super::clock::unix_millis;
use super::context::Admin;
use super::journal::Change;
use super::state;
use crate::proxy::telemetry::RouteStats;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

/// It outlasts reloads.
pub(super) static MONITOR: LazyLock<Mutex<Monitor>> = LazyLock::new(Mutex::default);

#[derive(Default)]
pub(super) struct Monitor {
    dependencies: BTreeMap<String, DependencyWatch>,
    board: Board,
    last_sample: Option<Instant>,
}

#[derive(Serialize)]
struct Recent<'a> {
    now: u64,
    sampled: Option<u64>,
    problems: &'a [Problem],
    ended: &'a VecDeque<Problem>,
    changes: &'a VecDeque<Change>,
    dependencies: Vec<Description<'a>>,
}

impl Monitor {
    /// A reload does not change the rhythm.
    pub(super) fn next_sample(&self) -> Instant {
        (self.last_sample).map_or_else(Instant::now, |last| last + SAMPLE_INTERVAL)
    }

    pub(super) fn sample(&mut self, admin: &Admin, now: Instant) {
        let began = self.last_sample.replace(now);
        let span = began.unwrap_or(now)..now;
        let mut found = process::problems(admin, now);
        let all_routes = RouteStats::all();
        let mut earlier = std::mem::take(&mut self.dependencies);
        for backend in admin.backends.iter() {
            let mut watch = earlier.remove(&backend.name).unwrap_or_default();
            watch.sample(backend, routes_of(&all_routes, &backend.name), &span);
            let mut problems = watch.problems(backend, now);
            problems.extend(controls::problems(backend, &admin.status, now));
            problems.extend(trials::problems(backend, &admin.trials, now));
            if state::is_only_observed(backend) {
                problems.iter_mut().for_each(trials::qualify);
            }
            found.extend(problems.into_iter().map(|it| it.of(&backend.name)));
            self.dependencies.insert(backend.name.clone(), watch);
        }
        self.board.update(found, now);
    }

    /// The history is only that since `after`, in milliseconds since 1970.
    pub(super) fn to_json(&self, after: u64, changes: &VecDeque<Change>) -> String {
        let recent = Recent {
            now: unix_millis(Instant::now()),
            sampled: self.last_sample.map(unix_millis),
            problems: self.board.current(),
            ended: self.board.ended(),
            changes,
            dependencies: (self.dependencies.iter())
                .map(|(name, watch)| watch.describe(name, after))
                .collect(),
        };
        serde_json::to_string(&recent).expect("every key is text")
    }
}

/// `all` is sorted by dependency.
fn routes_of<'a>(all: &'a [Arc<RouteStats>], dependency: &str) -> &'a [Arc<RouteStats>] {
    let start = all.partition_point(|route| route.name.dependency.as_str() < dependency);
    let end = all.partition_point(|route| route.name.dependency.as_str() <= dependency);
    &all[start..end]
}
