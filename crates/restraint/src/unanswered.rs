//! The attempts that a dependency is still serving, in the order in which they were sent.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use restraint_core::Moment;

use crate::sync::lock;

/// When each was sent, by its number.
#[derive(Default)]
pub(crate) struct Unanswered(Mutex<BTreeMap<u64, Moment>>);

/// One attempt's place among them, which it leaves when this is dropped.
pub(crate) struct Place {
    among: Arc<Unanswered>,
    number: u64,
    sent: Moment,
}

impl Unanswered {
    pub(crate) fn join(self: Arc<Self>, sent: Moment) -> Place {
        let mut numbers = lock(&self.0);
        let number = numbers.last_key_value().map_or(0, |(last, _)| last + 1);
        numbers.insert(number, sent);
        drop(numbers);
        Place {
            among: self,
            number,
            sent,
        }
    }
}

impl Place {
    /// Whether at least `count` attempts that were sent earlier, by no more than `lead`, are still there.
    pub(crate) fn is_behind(&self, count: usize, lead: Duration) -> bool {
        let attempts = lock(&self.among.0);
        let nearest = attempts.range(..self.number).rev().take(count);
        let recent = nearest.filter(|(_, sent)| self.sent.since(**sent) <= lead);
        recent.count() == count
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        lock(&self.among.0).remove(&self.number);
    }
}
