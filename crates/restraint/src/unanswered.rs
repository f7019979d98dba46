//! The attempts that a dependency is still serving, in the order in which they were sent.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use crate::sync::lock;

#[derive(Default)]
pub(crate) struct Unanswered(Mutex<BTreeSet<u64>>);

/// One attempt's place among them, which it leaves when this is dropped.
pub(crate) struct Place {
    among: Arc<Unanswered>,
    number: u64,
}

impl Unanswered {
    pub(crate) fn join(self: Arc<Self>) -> Place {
        let mut numbers = lock(&self.0);
        let number = numbers.last().map_or(0, |last| last + 1);
        numbers.insert(number);
        drop(numbers);
        Place {
            among: self,
            number,
        }
    }
}

impl Place {
    /// Whether at least `count` attempts that were sent earlier are still there.
    pub(crate) fn is_behind(&self, count: usize) -> bool {
        lock(&self.among.0).range(..self.number).take(count).count() == count
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        lock(&self.among.0).remove(&self.number);
    }
}
