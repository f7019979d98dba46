//! The tables, and how a store of any earlier version comes to have them.

use super::sql::{Access, Connection, Result};
use crate::{StoreError, StoreErrorKind};

/// Entry `n` takes a store from version `n` to `n + 1`. A released entry never changes.
pub(crate) const MIGRATIONS: &[&str] = &["
    CREATE TABLE restraint_runs (
        id         TEXT PRIMARY KEY,
        job        TEXT NOT NULL,
        status     TEXT NOT NULL,
        nonce      BIGINT NOT NULL,
        generation BIGINT NOT NULL,
        version    BIGINT NOT NULL,
        urgency    BIGINT NOT NULL,
        due        BIGINT,
        updated    BIGINT NOT NULL,
        record     TEXT NOT NULL
    );
    CREATE INDEX restraint_runs_due ON restraint_runs (job, due) WHERE due IS NOT NULL;
    CREATE INDEX restraint_runs_listed ON restraint_runs (urgency, updated);
    CREATE TABLE restraint_buckets (
        name        TEXT PRIMARY KEY,
        millionths  BIGINT NOT NULL,
        refilled_at BIGINT NOT NULL
    );
    CREATE TABLE restraint_prunes (
        pruned_at BIGINT NOT NULL,
        operator  TEXT NOT NULL,
        what      TEXT NOT NULL
    );
"];

/// Brings the store up to date in one transaction. One that can't be used is only read.
pub(crate) fn migrate(db: &mut dyn Connection, migrations: &[&str], create: bool) -> Result<()> {
    let found = within(db, Access::Read, |db| applied(db, migrations))?;
    if found == 0 && !create {
        let detail = "no run has ever been stored there";
        return Err(StoreError::new(StoreErrorKind::Missing, detail));
    }
    db.adopt()?;
    if found == migrations.len() {
        return Ok(());
    }
    within(db, Access::Migrate, |db| {
        // Another process may have got here first.
        let found = applied(db, migrations)?;
        for migration in &migrations[found..] {
            db.script(migration)?;
        }
        db.set_schema_version(migrations.len() as i64)
    })
}

/// Fails if the store has been emptied, or migrated by a later release, since it was opened.
pub(super) fn confirm(db: &mut dyn Connection) -> Result<()> {
    if applied(db, MIGRATIONS)? == MIGRATIONS.len() {
        return Ok(());
    }
    let detail = "its tables were removed or replaced while it was open";
    Err(StoreError::new(StoreErrorKind::Missing, detail))
}

fn applied(db: &mut dyn Connection, migrations: &[&str]) -> Result<usize> {
    let (version, known) = (db.schema_version()?, migrations.len());
    let detail = || format!("its schema is version {version}, and this release reads 1 to {known}");
    match usize::try_from(version) {
        Ok(version) if version <= known => Ok(version),
        Ok(_) => Err(StoreError::new(StoreErrorKind::Newer, detail())),
        Err(_) => Err(StoreError::new(StoreErrorKind::Damaged, detail())),
    }
}

fn within<T>(
    db: &mut dyn Connection,
    access: Access,
    work: impl FnOnce(&mut dyn Connection) -> Result<T>,
) -> Result<T> {
    db.begin(access)?;
    let outcome = work(db).and_then(|value| db.commit().map(|()| value));
    if outcome.is_err() {
        let _ = db.rollback();
    }
    outcome
}
