//! The store of durable runs that the settings name: its runs, and how many need a person.

use std::sync::Mutex;
use std::time::Duration;

use restraint_durable::{Filter, Store, StoreError};
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::proxy::sync::lock;
use crate::runs::{json, remedies};

const RUNS_SHOWN: u32 = 100;
/// The most that a store lists at once.
const RUNS_COUNTED: u32 = 10_000;
const STORE_TIMEOUT: Duration = Duration::from_secs(5);
const COUNT_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Runs {
    place: String,
    store: OnceCell<Store>,
    needing_person: Mutex<Option<Result<usize, String>>>,
}

impl Runs {
    pub(super) fn new(place: String) -> Self {
        Self {
            place,
            store: OnceCell::new(),
            needing_person: Mutex::default(),
        }
    }

    pub(super) async fn list(&self) -> Result<Value, String> {
        within_time(async {
            let store = self.store().await?;
            let mut listing = store.scan(Filter::default().limit(RUNS_SHOWN)).await?;
            let mut summaries = Vec::new();
            while let Some(stored) = listing.next().await? {
                let mut summary = json::summary(store, &stored);
                summary["commands"] = remedies::commands(&stored, &self.place);
                summaries.push(summary);
            }
            Ok(summaries.into())
        })
        .await
    }

    /// The latest count, or why there is none. `None` until the store has been asked.
    pub(super) fn needing_person(&self) -> Option<Result<usize, String>> {
        lock(&self.needing_person).clone()
    }

    /// Counts in the background, so that a slow store never holds up a scrape.
    pub(super) async fn keep_counting(&self) {
        loop {
            let filter = Filter::default().needs_person().limit(RUNS_COUNTED);
            let count = async { Ok(self.store().await?.scan(filter).await?.selected()) };
            let count = within_time(count).await;
            *lock(&self.needing_person) = Some(count);
            tokio::time::sleep(COUNT_INTERVAL).await;
        }
    }

    async fn store(&self) -> Result<&Store, StoreError> {
        let open = || Store::open_existing(&self.place);
        self.store.get_or_try_init(open).await
    }
}

async fn within_time<T>(query: impl Future<Output = Result<T, StoreError>>) -> Result<T, String> {
    tokio::time::timeout(STORE_TIMEOUT, query)
        .await
        .map_err(|_| "The store did not answer in time.")?
        .map_err(|why| why.to_string())
}
