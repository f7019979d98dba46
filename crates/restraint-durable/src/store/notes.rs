//! Short texts under names, in which the proxy keeps what agents' runs have spent.
//!
//! Their table is made on first use and is no part of the schema's version, so that a release which
//! knows nothing of it can go on using the same store.

use super::Store;
use super::sql::{Access, Result, Row};

const TABLE: &str = "
    CREATE TABLE IF NOT EXISTS restraint_notes (
        name    TEXT PRIMARY KEY,
        updated BIGINT NOT NULL,
        note    TEXT NOT NULL
    );
    CREATE INDEX IF NOT EXISTS restraint_notes_updated ON restraint_notes (updated);
";

/// For `restraint proxy` alone. They are not part of the stable API.
#[doc(hidden)]
impl Store {
    /// Makes room for notes, and deletes all but the `keep` that were updated last.
    pub async fn tidy_notes(&self, keep: u64) -> Result<()> {
        let prune = "DELETE FROM restraint_notes WHERE updated < \
                     (SELECT updated FROM restraint_notes ORDER BY updated DESC LIMIT 1 OFFSET $1)";
        let tidying = self.queue.submit(Access::Migrate, move |db| {
            db.script(TABLE)?;
            db.execute(prune, &[keep.into()]).map(drop)
        });
        tidying.await
    }

    /// Rewrites a note, which is empty at first, with no other writer in between.
    pub async fn update_note<T: Send + 'static>(
        &self,
        name: String,
        update: impl FnOnce(&str) -> (String, T) + Send + 'static,
    ) -> Result<T> {
        let now = self.clock.now().as_millis();
        let updating = self.queue.submit(Access::Write, move |db| {
            let lock = "INSERT INTO restraint_notes VALUES ($1, $2, '') \
                        ON CONFLICT (name) DO UPDATE SET updated = excluded.updated RETURNING note";
            let rows = db.query(lock, &[name.as_str().into(), now.into()])?;
            let row = rows.into_iter().next().unwrap_or(Row(Vec::new()));
            let (note, value) = update(&row.remains(0));
            let write = "UPDATE restraint_notes SET note = $1 WHERE name = $2";
            db.execute(write, &[note.as_str().into(), name.as_str().into()])?;
            Ok(value)
        });
        updating.await
    }
}
