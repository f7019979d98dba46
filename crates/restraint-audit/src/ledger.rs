//! One route's record of what the upstream did with each write, and what its caller was told.

use std::collections::HashSet;
use std::fmt;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::fault::{self, Fault};
use crate::route::Wire;

/// The most writes that a route makes beyond its share, in order to meet every fault and succeed.
const OVERTIME: u64 = 5_000;

/// Successes that each route must have. Not a share, since on a busy machine most writes time out.
const SUCCESSES: u64 = 20;

/// One connection in this many meets a fault before it is read.
const CONNECTIONS_PER_FAULT: usize = 8;

pub(crate) struct Ledger(Mutex<Books>);

struct Books {
    wire: Wire,
    share: u64,
    random: StdRng,
    deck: Vec<Option<Fault>>,
    connections: usize,
    unmet: HashSet<Fault>,
    successes: u64,
    /// By their numbers.
    writes: Vec<Write>,
}

#[derive(Default)]
struct Write {
    /// What it met each time that it arrived.
    arrivals: Vec<Option<Fault>>,
    applied: u32,
    /// Its reports, as the `Restraint-Report` header spells them.
    told: String,
}

/// What is to become of a request.
#[derive(Clone, Copy)]
pub(crate) struct Fate {
    pub(crate) fault: Option<Fault>,
    /// The handler acts on the head alone, and does not wait for the body.
    pub(crate) eager: bool,
}

impl Ledger {
    pub(crate) fn new(wire: Wire, seed: u64, share: u64) -> Self {
        let faults = Fault::of_requests(wire).into_iter();
        Self(Mutex::new(Books {
            wire,
            share,
            random: StdRng::seed_from_u64(seed),
            deck: Vec::new(),
            connections: 0,
            unmet: faults.chain(Fault::OF_CONNECTIONS).collect(),
            successes: 0,
            writes: Vec::new(),
        }))
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Numbers for more writes, until the route has made its share and been put to the test.
    pub(crate) fn next_batch(&self, size: u64) -> Option<Range<u64>> {
        let mut books = self.books();
        let made = books.writes.len() as u64;
        let is_tested = books.unmet.is_empty() && books.successes >= SUCCESSES;
        let overtime = if is_tested { 0 } else { OVERTIME };
        let end = (books.share + overtime).min(made + size);
        (made < end).then(|| {
            books.writes.resize_with(end as usize, Write::default);
            made..end
        })
    }

    pub(crate) fn connected(&self) -> Option<Fault> {
        let mut books = self.books();
        books.connections += 1;
        let turn = books.connections / CONNECTIONS_PER_FAULT % Fault::OF_CONNECTIONS.len();
        let is_due = books.connections.is_multiple_of(CONNECTIONS_PER_FAULT);
        is_due.then_some(Fault::OF_CONNECTIONS[turn])
    }

    pub(crate) fn arrived(&self, write: u64) -> Fate {
        let books = &mut *self.books();
        if books.deck.is_empty() {
            let mut faults = Fault::of_requests(books.wire);
            // A fault is lost if its connection ends while it waits for the request's body.
            if faults.iter().any(|fault| books.unmet.contains(fault)) {
                faults.retain(|fault| books.unmet.contains(fault));
            }
            books.deck = fault::shuffled_deck(faults, &mut books.random);
        }
        let fault = books.deck.pop().flatten();
        books.writes[write as usize].arrivals.push(fault);
        let eager = books.random.random();
        Fate { fault, eager }
    }

    pub(crate) fn met(&self, fault: Fault) {
        self.books().unmet.remove(&fault);
    }

    pub(crate) fn apply(&self, write: u64) {
        self.books().writes[write as usize].applied += 1;
    }

    pub(crate) fn told(&self, write: u64, report: String) {
        let mut books = self.books();
        books.successes += u64::from(report.contains("effect=applied"));
        books.writes[write as usize].told = report;
    }

    pub(crate) fn findings(&self) -> Findings {
        let (books, mut found) = (self.books(), Findings::default());
        for (number, write) in books.writes.iter().enumerate() {
            let none = write.told.contains("effect=none");
            let applied = write.told.contains("effect=applied");
            found.writes += 1;
            found.arrived += u64::from(!write.arrivals.is_empty());
            found.faults += write.arrivals.iter().flatten().count() as u64;
            found.resent += u64::from(write.arrivals.len() > 1);
            found.told_applied += u64::from(applied);
            found.told_none += u64::from(none);
            found.twice += u64::from(write.applied > 1);
            let is_false = if write.applied == 0 { applied } else { none };
            if write.applied > 1 || is_false {
                found.violations.push(format!(
                    "write {number} was applied {} times, met {:?} and was reported as {:?}",
                    write.applied, write.arrivals, write.told
                ));
            }
        }
        if !books.unmet.is_empty() {
            found.gaps.push(format!("never met: {:?}", books.unmet));
        }
        if books.successes < SUCCESSES {
            found
                .gaps
                .push(format!("only {} writes succeeded", books.successes));
        }
        found
    }
}

#[derive(Default)]
pub(crate) struct Findings {
    writes: u64,
    arrived: u64,
    faults: u64,
    resent: u64,
    told_applied: u64,
    told_none: u64,
    twice: u64,
    pub(crate) violations: Vec<String>,
    /// Reasons why the lack of a violation would prove little.
    pub(crate) gaps: Vec<String>,
}

impl Findings {
    pub(crate) const HEADING: &str =
        "   writes  arrived   faults   resent =applied    =none    twice violations";

    pub(crate) fn add(&mut self, other: Self) {
        self.writes += other.writes;
        self.arrived += other.arrived;
        self.faults += other.faults;
        self.resent += other.resent;
        self.told_applied += other.told_applied;
        self.told_none += other.told_none;
        self.twice += other.twice;
        self.violations.extend(other.violations);
        self.gaps.extend(other.gaps);
    }

    pub(crate) fn verdict(&self) -> Result<(), &'static str> {
        if !self.violations.is_empty() {
            Err("FAILED: a write was applied twice, or its report was false")
        } else if !self.gaps.is_empty() {
            Err("FAILED: a route was not put to the test")
        } else if self.resent == 0 || self.told_none == 0 {
            Err("FAILED: proof of no effect was not put to the test")
        } else {
            Ok(())
        }
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sent = [self.writes, self.arrived, self.faults, self.resent];
        for count in sent
            .iter()
            .chain(&[self.told_applied, self.told_none, self.twice])
        {
            write!(f, "{count:>9}")?;
        }
        write!(f, "{:>11}", self.violations.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WIRE: Wire = Wire {
        http2: false,
        tls: false,
    };

    #[test]
    fn a_second_application_or_a_false_effect_is_a_violation() {
        let rows = [
            ("none", [0, 1, 1]),
            ("unknown", [0, 0, 1]),
            ("applied", [1, 0, 1]),
        ];
        for (effect, expected) in rows {
            let found = [0, 1, 2].map(|times| {
                let ledger = Ledger::new(WIRE, 1, 1);
                ledger.next_batch(1);
                (0..times).for_each(|_| ledger.apply(0));
                ledger.told(0, format!("attempts=1, effect={effect}"));
                ledger.findings().violations.len()
            });
            assert_eq!(found, expected, "{effect}");
        }
    }

    #[test]
    fn refusing_every_write_does_not_pass() {
        let ledger = Ledger::new(WIRE, 1, 100);
        while let Some(batch) = ledger.next_batch(16) {
            batch.for_each(|write| ledger.told(write, "attempts=0, effect=none".to_owned()));
        }
        let found = ledger.findings();
        assert_eq!((found.violations.len(), found.gaps.len()), (0, 2));
        assert!(found.verdict().is_err());
    }
}
