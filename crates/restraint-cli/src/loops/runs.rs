//! The runs that are open, within a bound on memory.
//!
//! Runs may be interleaved and nothing marks the end of one, so each stays open until the input
//! ends or its memory is needed.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::{BuildHasher, RandomState},
};

use restraint_core::loops::LoopPolicy;

use super::{Args, Run, Step};

pub(super) struct Runs<'a> {
    args: &'a Args,
    policy: &'a LoopPolicy,
    by_last_line: BTreeMap<u64, Run>,
    last_lines: HashMap<String, u64>,
    size: usize,
    closed: Closed,
}

impl<'a> Runs<'a> {
    pub(super) fn new(args: &'a Args, policy: &'a LoopPolicy) -> Self {
        Self {
            args,
            policy,
            by_last_line: BTreeMap::new(),
            last_lines: HashMap::new(),
            size: 0,
            closed: Closed::default(),
        }
    }

    pub(super) fn replay(&mut self, step: &Step<'_>, line: u64) -> Result<(), String> {
        let last_line = self.last_lines.get(&step.run);
        let mut run = match last_line.and_then(|last| self.by_last_line.remove(last)) {
            Some(run) => {
                self.size -= run.size(self.args);
                run
            }
            None if self.closed.contains(&step.run) => {
                return Err(format!(
                    "its run was already reported, to stay within {} MiB; \
                     raise --memory, or group the lines by run",
                    self.args.memory,
                ));
            }
            None => Run::new(step.run.clone(), line, self.policy),
        };
        let replayed = run.replay(step, self.policy, self.args);
        self.size += run.size(self.args);
        self.last_lines.insert(step.run.clone(), line);
        self.by_last_line.insert(line, run);
        replayed
    }

    /// Closes the run that was seen longest ago, if the open ones take too much memory.
    pub(super) fn close_to_fit(&mut self) -> Option<Run> {
        if self.size as u64 <= u64::from(self.args.memory) << 20 {
            return None;
        }
        let (_, run) = self.by_last_line.pop_first()?;
        self.size -= run.size(self.args);
        self.last_lines.remove(&run.id);
        self.closed.insert(&run.id);
        Some(run)
    }

    /// The remaining runs, in the order in which they began.
    pub(super) fn close_all(self) -> impl Iterator<Item = Run> {
        drop((self.last_lines, self.closed));
        let mut runs: Vec<Run> = self.by_last_line.into_values().collect();
        runs.sort_unstable_by_key(|run| run.first_line);
        runs.into_iter()
    }
}

/// Hashes of the ids of the latest closed runs, so that one that returns is not judged in halves.
#[derive(Default)]
struct Closed {
    hasher: RandomState,
    newer: HashSet<u64>,
    older: HashSet<u64>,
}

impl Closed {
    /// Each of the two sets then takes 9 MiB.
    const GENERATION: usize = 900_000;

    fn insert(&mut self, id: &str) {
        if self.newer.len() == Self::GENERATION {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(self.hasher.hash_one(id));
    }

    fn contains(&self, id: &str) -> bool {
        let hash = self.hasher.hash_one(id);
        self.newer.contains(&hash) || self.older.contains(&hash)
    }
}
