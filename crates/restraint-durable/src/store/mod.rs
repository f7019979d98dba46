//! Where runs are kept. Both databases serve the same queries through [`sql::Connection`].

mod buckets;
mod damage;
mod listing;
mod notes;
#[cfg(feature = "postgres")]
mod postgres;
mod queue;
mod runs;
pub(crate) mod schema;
pub(crate) mod sql;
mod sqlite;

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub(crate) use buckets::{Charge, Entry};
pub use damage::{DamagedRun, Stored};
pub use listing::{Filter, Listing};
use queue::Queue;
pub(crate) use runs::Written;
use sql::{Backend, Result};

use crate::time::Clock;
use crate::{StoreError, StoreErrorKind};

/// A database of runs and of the retry budgets that they share.
///
/// Clones share connections and commits, so open a store once in a process.
#[derive(Clone)]
pub struct Store {
    pub(crate) queue: Arc<Queue>,
    pub(crate) clock: Clock,
}

impl Store {
    /// Opens the store at a path (SQLite) or a `postgres://` URL, and creates or migrates it if
    /// need be.
    ///
    /// A file that is empty, newer, damaged or not a store is an error, and is left as it was.
    pub async fn open(location: impl AsRef<OsStr>) -> Result<Self> {
        Self::locate(location.as_ref().to_owned(), true).await
    }

    /// Like [`open`](Self::open), but it is an error if there is no store yet.
    pub async fn open_existing(location: impl AsRef<OsStr>) -> Result<Self> {
        Self::locate(location.as_ref().to_owned(), false).await
    }

    async fn locate(location: OsString, create: bool) -> Result<Self> {
        Self::connect(move || backend(&location, create), create).await
    }

    pub(crate) async fn connect(
        backend: impl FnOnce() -> Result<Box<dyn Backend>> + Send + 'static,
        create: bool,
    ) -> Result<Self> {
        let opening = tokio::task::spawn_blocking(move || {
            let backend = backend()?;
            let opened = backend.connect().and_then(|mut db| {
                schema::migrate(&mut *db, schema::MIGRATIONS, create)?;
                Ok((Clock::starting_at(db.wall_clock()?), db))
            });
            let (clock, db) = opened.map_err(|error| error.at(backend.name()))?;
            backend.opened();
            let queue = Queue::new(backend, db);
            Ok(Self { queue, clock })
        });
        let stopped = |error| Err(StoreError::new(StoreErrorKind::Unavailable, error));
        opening.await.unwrap_or_else(stopped)
    }
}

pub(crate) fn backend(location: &OsStr, create: bool) -> Result<Box<dyn Backend>> {
    let text = location.to_string_lossy();
    let path = match text.split_once("://") {
        None if is_connection_string(&text) => {
            let detail = "it looks like a connection string; give a path or a postgres:// URL";
            return Err(StoreError::new(StoreErrorKind::Location, detail).at("…"));
        }
        None => Path::new(location),
        Some(("sqlite", path)) if !path.contains('?') => Path::new(path),
        #[cfg(feature = "postgres")]
        Some(("postgres" | "postgresql", _)) => {
            return match postgres::Postgres::new(&text) {
                Ok(server) => Ok(Box::new(server)),
                Err(error) => Err(error.at(&postgres::redact(&text))),
            };
        }
        Some((scheme, _)) => {
            let detail = match scheme {
                "postgres" | "postgresql" => "this build lacks the `postgres` feature",
                _ => "a store is a path, or a URL that begins with postgres://",
            };
            let error = StoreError::new(StoreErrorKind::Location, detail);
            return Err(error.at(&format!("{scheme}://…")));
        }
    };
    let file = sqlite::Sqlite::new(path, create).map_err(|error| error.at(&text))?;
    Ok(Box::new(file))
}

/// Taken as a path, one of these would quietly make an empty store, in which every id is new, and
/// put its password in a file name.
fn is_connection_string(text: &str) -> bool {
    const OPENINGS: [&str; 9] = [
        "postgres:",
        "postgresql:",
        "sqlite:",
        "file:",
        "host=",
        "hostaddr=",
        "dbname=",
        "user=",
        "password=",
    ];
    let opens = |word: &str| OPENINGS.iter().any(|opening| word.starts_with(opening));
    text.split_whitespace().any(opens)
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.queue.name()).finish()
    }
}
