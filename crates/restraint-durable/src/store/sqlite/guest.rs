//! Opening another user's store without locking its owner out.
//!
//! Even to read a closed store, SQLite makes a log and its index beside it. They belong to the
//! reader, who can't remove them, and the owner can't write while they are there.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, lchown};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::OpenFlags;
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;

use super::{Database, File, PATIENCE, PAUSE, beside, explain};
use crate::StoreError;
use crate::StoreErrorKind::Unavailable;
use crate::store::sql::{Access, Connection, Param, Result, Row};

/// The connection of a user who may only read. It makes no file, and holds none between reads.
pub(super) struct Guest {
    file: Arc<File>,
    may_be_empty: bool,
    visit: Option<Visit>,
}

/// One transaction.
struct Visit {
    database: Database,
    /// Its lock keeps the last writer from removing the log, which SQLite would then make anew.
    held: fs::File,
    /// When a store that had no log was last written. SQLite takes no locks to read such a one.
    closed_at: Option<SystemTime>,
}

impl Guest {
    pub(super) fn new(file: &Arc<File>, may_be_empty: bool) -> Self {
        Self {
            file: Arc::clone(file),
            may_be_empty,
            visit: None,
        }
    }

    fn arrive(&self) -> Result<Visit> {
        self.file.confirm()?;
        let path = fs::canonicalize(&self.file.path).map_err(unavailable)?;
        let held = fs::File::open(&path).map_err(unavailable)?;
        lock(&held)?;
        let written = last_written(&held)?;
        let has_log = fs::metadata(beside(&path, "-wal")).is_ok_and(|log| log.len() > 0);
        let option = if has_log { "readonly_shm" } else { "immutable" };
        let name = percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC);
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        let db = rusqlite::Connection::open_with_flags(format!("file:{name}?{option}=1"), flags);
        Ok(Visit {
            database: Database::new(db.map_err(explain)?, &self.file, self.may_be_empty)?,
            held,
            closed_at: (!has_log).then_some(written),
        })
    }

    fn database(&mut self) -> Result<&mut Database> {
        let visit = self.visit.as_mut().ok_or_else(read_only)?;
        Ok(&mut visit.database)
    }
}

impl Connection for Guest {
    fn begin(&mut self, access: Access) -> Result<()> {
        self.visit = None;
        if access != Access::Read {
            return Err(read_only());
        }
        self.visit.insert(self.arrive()?).database.begin(access)
    }

    fn commit(&mut self) -> Result<()> {
        let visit = self.visit.take().ok_or_else(read_only)?;
        match visit.closed_at {
            Some(written) if written != last_written(&visit.held)? => {
                Err(unavailable("it changed while it was read; try again"))
            }
            _ => Ok(()),
        }
    }

    fn rollback(&mut self) -> Result<()> {
        self.visit = None;
        Ok(())
    }

    fn script(&mut self, _: &str) -> Result<()> {
        Err(read_only())
    }

    fn execute(&mut self, _: &str, _: &[Param<'_>]) -> Result<u64> {
        Err(read_only())
    }

    fn query(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        self.database()?.query(sql, params)
    }

    fn schema_version(&mut self) -> Result<i64> {
        self.database()?.schema_version()
    }

    fn set_schema_version(&mut self, _: i64) -> Result<()> {
        Err(read_only())
    }
}

/// A user who may write through the file's group makes the log in a group of their own.
pub(super) fn share_side_files(file: &File) {
    let (Ok(path), Ok(store)) = (fs::canonicalize(&file.path), fs::metadata(&file.path)) else {
        return;
    };
    for suffix in ["-wal", "-shm"] {
        // It fails for another user's files, which that user has seen to.
        let _ = lchown(beside(&path, suffix), None, Some(store.gid()));
    }
}

fn lock(file: &fs::File) -> Result<()> {
    let mut paused = Duration::ZERO;
    loop {
        match fcntl_lock(file, FlockOperation::NonBlockingLockShared) {
            Err(Errno::AGAIN | Errno::ACCESS) if paused < PATIENCE => std::thread::sleep(PAUSE),
            outcome => return outcome.map_err(|why| unavailable(format!("it is locked: {why}"))),
        }
        paused += PAUSE;
    }
}

fn last_written(file: &fs::File) -> Result<SystemTime> {
    let written = file.metadata().and_then(|file| file.modified());
    written.map_err(unavailable)
}

fn read_only() -> StoreError {
    unavailable("this user may read its file, but not write to it")
}

fn unavailable(why: impl std::fmt::Display) -> StoreError {
    StoreError::new(Unavailable, why)
}
