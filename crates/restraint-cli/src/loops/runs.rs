//! The runs that are open, within a bound on memory.
//!
//! Runs may be interleaved and nothing marks the end of one, so each stays open until the input
//! ends or its memory is needed.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::{BuildHasher, RandomState},
};

use restraint_core::loops::LoopPolicy;

use super::{args::Args, run::Run};

pub(super) struct Runs<'a> {
    args: &'a Args,
    policy: &'a LoopPolicy,
    /// Counts the times that any run was added to.
    clock: u64,
    by_last_seen: BTreeMap<u64, Run>,
    last_seen: HashMap<String, u64>,
    size: usize,
    closed: Closed,
}

impl<'a> Runs<'a> {
    pub(super) fn new(args: &'a Args, policy: &'a LoopPolicy) -> Self {
        Self {
            args,
            policy,
            clock: 0,
            by_last_seen: BTreeMap::new(),
            last_seen: HashMap::new(),
            size: 0,
            closed: Closed::default(),
        }
    }

    /// Lets `add` add to the run with this id, which begins now if it is new.
    pub(super) fn add_to(
        &mut self,
        id: &str,
        add: impl FnOnce(&mut Run) -> Result<(), String>,
    ) -> Result<(), String> {
        self.clock += 1;
        let last_seen = self.last_seen.get(id);
        let mut run = match last_seen.and_then(|last| self.by_last_seen.remove(last)) {
            Some(run) => {
                self.size -= run.size(self.args);
                run
            }
            None if self.closed.contains(id) => {
                return Err(format!(
                    "its run was already reported, to stay within {} MiB; \
                     raise --memory, or group the lines by run",
                    self.args.memory,
                ));
            }
            None => Run::new(id.to_owned(), self.clock, self.policy, self.args),
        };
        let added = add(&mut run);
        self.size += run.size(self.args);
        self.last_seen.insert(id.to_owned(), self.clock);
        self.by_last_seen.insert(self.clock, run);
        added
    }

    /// Whether a run with this id has been seen.
    pub(super) fn contains(&self, id: &str) -> bool {
        self.last_seen.contains_key(id) || self.closed.contains(id)
    }

    /// Closes the run that was seen longest ago, if the open ones take too much memory.
    pub(super) fn close_to_fit(&mut self) -> Option<Run> {
        if self.size as u64 <= u64::from(self.args.memory) << 20 {
            return None;
        }
        let (_, run) = self.by_last_seen.pop_first()?;
        self.size -= run.size(self.args);
        self.last_seen.remove(&run.id);
        self.closed.insert(&run.id);
        Some(run)
    }

    /// The remaining runs, in the order in which they began.
    pub(super) fn close_all(self) -> impl Iterator<Item = Run> {
        drop((self.last_seen, self.closed));
        let mut runs: Vec<Run> = self.by_last_seen.into_values().collect();
        runs.sort_unstable_by_key(|run| run.order);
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
