//! What each run has spent.
//!
//! With a store, the store has the last word, so proxies that share one share each run's budgets.
//! What could not be written there still counts here, and goes with the next write.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use restraint::BoxError;
use restraint_core::loops::{Cost, Money};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::vault::Vault;
use crate::proxy::sync::lock;

/// This is stored, so later releases must go on reading it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Account {
    /// In milliseconds since 1970.
    began: u64,
    pub(super) tokens: u64,
    pub(super) money: Money,
}

/// A cost that takes the place of an earlier one.
#[derive(Clone, Copy, Default)]
pub(super) struct Change {
    pub(super) charge: Cost,
    pub(super) refund: Cost,
}

pub(super) struct Run {
    /// Its name in the store.
    key: String,
    /// Held through a write, so that each change is written once.
    ledger: tokio::sync::Mutex<Ledger>,
    pub(super) is_overspent: AtomicBool,
}

struct Ledger {
    account: Account,
    unsaved: Change,
}

/// The runs of one dependency. They outlast reloads.
#[derive(Default)]
pub(super) struct Accounts(Mutex<Table>);

#[derive(Default)]
struct Table {
    /// Each with the value that `clock` had when it was last asked for.
    runs: HashMap<String, (Arc<Run>, u64)>,
    clock: u64,
}

impl Account {
    /// The time since the run's first request.
    pub(super) fn age(&self) -> Duration {
        Duration::from_millis(now().saturating_sub(self.began))
    }

    pub(super) fn with(self, Change { charge, refund }: Change) -> Self {
        let spent = sum(Cost::new(self.tokens, self.money), charge);
        Self {
            tokens: spent.tokens().saturating_sub(refund.tokens()),
            money: spent.money().saturating_sub(refund.money()),
            ..self
        }
    }
}

fn sum(a: Cost, b: Cost) -> Cost {
    Cost::new(
        a.tokens().saturating_add(b.tokens()),
        a.money().saturating_add(b.money()),
    )
}

fn now() -> u64 {
    let since_1970 = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    since_1970.as_millis().try_into().unwrap_or(u64::MAX)
}

impl Run {
    /// Returns the account with the change made, and why the store does not have it, if so. The
    /// `deadline` also covers the wait for the run's earlier changes, whose own come sooner.
    pub(super) async fn change(
        &self,
        change: Change,
        vault: Option<&Vault>,
        deadline: Instant,
    ) -> (Account, Option<BoxError>) {
        let mut ledger = self.ledger.lock().await;
        ledger.account = ledger.account.with(change);
        ledger.unsaved = Change {
            charge: sum(ledger.unsaved.charge, change.charge),
            refund: sum(ledger.unsaved.refund, change.refund),
        };
        let Ledger { account, unsaved } = *ledger;
        let Some(vault) = vault else {
            return (account, None);
        };
        let saving = vault.update(self.key.clone(), deadline, move |stored| {
            let stored = serde_json::from_str::<Account>(stored);
            let account = stored.map_or(account, |stored| stored.with(unsaved));
            (serde_json::to_string(&account).unwrap_or_default(), account)
        });
        match saving.await {
            Ok(account) => {
                (ledger.account, ledger.unsaved) = (account, Change::default());
                (account, None)
            }
            Err(unconfirmed) => {
                if unconfirmed.is_under_way {
                    ledger.unsaved = Change::default();
                }
                (account, Some(unconfirmed.error))
            }
        }
    }
}

impl Accounts {
    /// The run of this name, and how many others were forgotten to keep within `max_runs`.
    pub(super) fn run(&self, dependency: &str, name: &str, max_runs: usize) -> (Arc<Run>, usize) {
        let table = &mut *lock(&self.0);
        table.clock += 1;
        if let Some((run, last_used)) = table.runs.get_mut(name) {
            *last_used = table.clock;
            return (Arc::clone(run), 0);
        }
        let forgotten = table.make_room(max_runs);
        let run = Arc::new(Run {
            key: format!("{dependency:?} {name}"),
            ledger: tokio::sync::Mutex::new(Ledger {
                account: Account {
                    began: now(),
                    tokens: 0,
                    money: Money::ZERO,
                },
                unsaved: Change::default(),
            }),
            is_overspent: AtomicBool::new(false),
        });
        table
            .runs
            .insert(name.to_owned(), (Arc::clone(&run), table.clock));
        (run, forgotten)
    }
}

impl Table {
    /// Forgets the tenth that has been idle longest. Runs that are overspent have the most to gain
    /// by that, so they go last, unless they fill half of the table.
    fn make_room(&mut self, max_runs: usize) -> usize {
        let before = self.runs.len();
        if before < max_runs {
            return 0;
        }
        let is_overspent = |run: &Run| run.is_overspent.load(Relaxed);
        let spares_them = self
            .runs
            .values()
            .filter(|(run, _)| is_overspent(run))
            .count()
            <= max_runs / 2;
        let rank =
            |(run, last_used): &(Arc<Run>, u64)| (spares_them && is_overspent(run), *last_used);
        let mut ranks: Vec<_> = self.runs.values().map(rank).collect();
        let (_, &mut last_to_go, _) = ranks.select_nth_unstable(before - max_runs + max_runs / 10);
        self.runs.retain(|_, entry| rank(entry) > last_to_go);
        before - self.runs.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn charges_that_the_store_was_too_slow_for_are_made_once() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("runs.db");
        let vault = Vault::new(path.to_str().unwrap().to_owned());
        vault.open().await.unwrap();
        let (run, _) = Accounts::default().run("model", "a", 1);
        let charge = async |patience| {
            let change = Change {
                charge: Cost::new(100, Money::ZERO),
                refund: Cost::default(),
            };
            let (account, error) = run
                .change(change, Some(&vault), Instant::now() + patience)
                .await;
            (account.tokens, error.is_none())
        };

        let other_writer = rusqlite::Connection::open(&path).unwrap();
        other_writer.execute_batch("BEGIN IMMEDIATE").unwrap();
        assert_eq!(charge(Duration::from_millis(20)).await, (100, false));
        assert_eq!(charge(Duration::from_millis(20)).await, (200, false));
        other_writer.execute_batch("COMMIT").unwrap();
        assert_eq!(charge(Duration::from_secs(60)).await, (300, true));
    }
}
