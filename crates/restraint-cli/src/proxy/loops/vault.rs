//! The store that the `runs` setting names, as a place for accounts.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use restraint::BoxError;
use restraint_durable::{Store, StoreError};
use tokio::sync::OnceCell;

/// Of all dependencies together. Those that were used longest ago make room.
const MAX_ACCOUNTS: u64 = 1_000_000;
const WRITES_BETWEEN_TIDYING: u64 = 10_000;
/// A call waits no longer than this for each write.
const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Vault {
    pub(super) place: String,
    store: OnceCell<Store>,
    writes: AtomicU64,
}

impl Vault {
    pub(super) fn new(place: String) -> Self {
        Self {
            place,
            store: OnceCell::new(),
            writes: AtomicU64::new(0),
        }
    }

    /// Opens the store, or creates it, unless that has been done.
    pub(super) async fn open(&self) -> Result<&Store, StoreError> {
        let open = async || {
            let store = Store::open(&self.place).await?;
            store.tidy_notes(MAX_ACCOUNTS).await.map(|()| store)
        };
        self.store.get_or_try_init(open).await
    }

    /// Rewrites what is stored under `name`, and returns once that is on disk.
    pub(super) async fn update<T: Send + 'static>(
        &self,
        name: String,
        update: impl FnOnce(&str) -> (String, T) + Send + 'static,
    ) -> Result<T, BoxError> {
        let updating = async {
            let store = self.open().await?;
            if (self.writes.fetch_add(1, Relaxed) + 1).is_multiple_of(WRITES_BETWEEN_TIDYING) {
                store.tidy_notes(MAX_ACCOUNTS).await?;
            }
            store.update_note(name, update).await
        };
        let updated = tokio::time::timeout(TIMEOUT, updating).await;
        Ok(updated.map_err(|_| "it did not answer in time")??)
    }
}
