//! The store that the `runs` setting names, as a place for accounts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use restraint::BoxError;
use restraint_durable::{Store, StoreError};
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout_at};

/// Of all dependencies together. Those that were used longest ago make room.
const MAX_ACCOUNTS: u64 = 1_000_000;
const WRITES_BETWEEN_TIDYING: u64 = 10_000;
/// A call waits no longer than this for each write.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);

/// Why a write was not confirmed.
pub(super) struct Unconfirmed {
    pub(super) error: BoxError,
    /// The store had begun it and will go on, so it must not be made again.
    pub(super) is_under_way: bool,
}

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

    /// Rewrites what is stored under `name`, and returns once that is on disk. A write that has not
    /// begun by the `deadline` is never made.
    pub(super) async fn update<T: Send + 'static>(
        &self,
        name: String,
        deadline: Instant,
        update: impl FnOnce(&str) -> (String, T) + Send + 'static,
    ) -> Result<T, Unconfirmed> {
        // The store runs what is queued even if nobody waits, so it and the deadline race for this.
        let is_claimed = Arc::new(AtomicBool::new(false));
        let claim = Arc::clone(&is_claimed);
        let update_unless_late = move |stored: &str| {
            if claim.swap(true, Relaxed) {
                return (stored.to_owned(), None);
            }
            let (updated, value) = update(stored);
            (updated, Some(value))
        };
        let updating = async {
            let store = self.open().await?;
            if (self.writes.fetch_add(1, Relaxed) + 1).is_multiple_of(WRITES_BETWEEN_TIDYING) {
                store.tidy_notes(MAX_ACCOUNTS).await?;
            }
            store.update_note(name, update_unless_late).await
        };
        match timeout_at(deadline, updating).await {
            Ok(Ok(Some(value))) => Ok(value),
            Ok(Err(error)) => Err(Unconfirmed {
                error: error.into(),
                is_under_way: false,
            }),
            Ok(Ok(None)) | Err(_) => Err(Unconfirmed {
                error: "it did not answer in time".into(),
                is_under_way: is_claimed.swap(true, Relaxed),
            }),
        }
    }
}
