//! SQLite in WAL mode, synced at every commit, for any number of processes on one machine.

#[cfg(unix)]
mod guest;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{ErrorCode, OpenFlags, ToSql, params_from_iter};
use tokio::time::Instant;

use super::sql::{Access, Backend, Cell, Connection, Param, Result, Row, scalar};
use crate::StoreError;
use crate::StoreErrorKind::{Damaged, Foreign, Full, Location, Missing, Unavailable};

/// `RSTR`, in the header of every store.
const APPLICATION_ID: i64 = 0x5253_5452;
/// How long to wait for another process to finish its transaction.
const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(10);
/// A larger file is not checked whole as it is opened, only as its pages are read.
const CHECKED_BYTES: u64 = 16 << 20;
const EMPTY: &str = "the file is empty, so any runs that it held are lost; restore it from a \
                     backup, or delete it to start a store in which every id is new";

pub(crate) struct Sqlite {
    name: String,
    file: Arc<File>,
    create: bool,
}

/// SQLite goes on writing to a file that has been deleted, which would record nothing.
struct File {
    path: PathBuf,
    identity: OnceLock<(u64, u64)>,
}

struct Database {
    db: rusqlite::Connection,
    file: Arc<File>,
    may_be_empty: bool,
}

impl Sqlite {
    pub(crate) fn new(path: &Path, create: bool) -> Result<Self> {
        // An absolute path is never one of SQLite's special names, such as `:memory:`.
        let absolute = std::path::absolute(path).map_err(|e| StoreError::new(Location, e))?;
        Ok(Self {
            name: path.display().to_string(),
            file: Arc::new(File {
                path: absolute,
                identity: OnceLock::new(),
            }),
            create,
        })
    }

    /// Returns whether the store is being created, by this process or another.
    ///
    /// A marker lies beside the file from before it is made until its tables are committed. So an
    /// empty file with no marker has lost its runs, and must not pass for a new store.
    fn inspect(&self, create: bool) -> Result<bool> {
        let (path, marker) = (&self.file.path, self.file.marker());
        let (kind, detail) = match fs::metadata(path) {
            Ok(found) if !found.is_file() => (Location, "it is not a file".to_owned()),
            // SQLite would take the shortest of these for an empty database.
            Ok(found) if (1..512).contains(&found.len()) => {
                (Foreign, "it is too short to be a database".to_owned())
            }
            Ok(_) if marker.exists() => return Ok(true),
            // SQLite would delete the log of an empty file, which may be all that is left.
            Ok(_) if fs::metadata(path).is_ok_and(|now| now.len() == 0) => (Damaged, EMPTY.into()),
            Ok(_) => return Ok(false),
            Err(error) if error.kind() != ErrorKind::NotFound => (Unavailable, error.to_string()),
            Err(_) if !create => (Missing, "there is no such file".to_owned()),
            Err(_) if path.parent().is_some_and(Path::is_dir) => match fs::File::create(&marker) {
                Ok(_) => return Ok(true),
                Err(error) => (Unavailable, format!("it can't be created: {error}")),
            },
            Err(_) => (Location, "its directory does not exist".to_owned()),
        };
        Err(StoreError::new(kind, detail))
    }
}

impl Backend for Sqlite {
    fn name(&self) -> &str {
        &self.name
    }

    fn connect(&self) -> Result<Box<dyn Connection>> {
        let create = self.create && self.file.identity.get().is_none();
        let may_be_empty = self.inspect(create)?;
        let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        flags.set(OpenFlags::SQLITE_OPEN_CREATE, create);
        let db = rusqlite::Connection::open_with_flags(&self.file.path, flags).map_err(explain)?;
        self.file.confirm()?;
        #[cfg(unix)]
        if db.is_readonly(rusqlite::MAIN_DB).map_err(explain)? {
            return Ok(Box::new(guest::Guest::new(&self.file, may_be_empty)));
        }
        let mut database = Database::new(db, &self.file, may_be_empty)?;
        database.insist("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
        #[cfg(unix)]
        guest::share_side_files(&self.file);
        Ok(Box::new(database))
    }

    fn opened(&self) {
        // If it stays, the next process to open the store removes it.
        let _ = fs::remove_file(self.file.marker());
    }

    fn connections(&self) -> usize {
        1
    }

    fn batch(&self) -> usize {
        256
    }
}

impl File {
    fn marker(&self) -> PathBuf {
        beside(&self.path, "-creating")
    }

    fn confirm(&self) -> Result<()> {
        let found = fs::metadata(&self.path).map(|found| identity(&found));
        if found.is_ok_and(|found| *self.identity.get_or_init(|| found) == found) {
            return Ok(());
        }
        let detail = "its file was deleted or replaced while it was open";
        Err(StoreError::new(Missing, detail))
    }
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

#[cfg(unix)]
fn identity(file: &fs::Metadata) -> (u64, u64) {
    use std::os::unix::fs::MetadataExt;
    (file.dev(), file.ino())
}

/// Elsewhere an open file can't be deleted.
#[cfg(not(unix))]
fn identity(_: &fs::Metadata) -> (u64, u64) {
    (0, 0)
}

impl Database {
    fn new(db: rusqlite::Connection, file: &Arc<File>, may_be_empty: bool) -> Result<Self> {
        db.busy_timeout(PATIENCE).map_err(explain)?;
        // Until the file proves to be ours, even closing it must not write.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)
            .map_err(explain)?;
        Ok(Self {
            db,
            file: Arc::clone(file),
            may_be_empty,
        })
    }

    /// Runs a pragma for which SQLite reports a lock at once, instead of waiting for it.
    fn insist(&mut self, pragma: &str) -> Result<()> {
        let (began, mut paused) = (Instant::now(), Duration::ZERO);
        loop {
            let outcome = self.db.execute_batch(pragma);
            let code = outcome.as_ref().err().and_then(|e| e.sqlite_error_code());
            // The pauses are counted too, because a test's clock may be standing still.
            if code != Some(ErrorCode::DatabaseBusy) || paused.max(began.elapsed()) >= PATIENCE {
                return outcome.map_err(explain);
            }
            std::thread::sleep(PAUSE);
            paused += PAUSE;
        }
    }
}

impl Connection for Database {
    fn begin(&mut self, access: Access) -> Result<()> {
        let sql = match access {
            Access::Read => "BEGIN",
            Access::Write | Access::Migrate => "BEGIN IMMEDIATE",
        };
        self.execute(sql, &[]).map(drop)
    }

    fn commit(&mut self) -> Result<()> {
        self.execute("COMMIT", &[])?;
        self.file.confirm()
    }

    fn rollback(&mut self) -> Result<()> {
        if self.db.is_autocommit() {
            return Ok(());
        }
        self.script("ROLLBACK")
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        self.db.execute_batch(sql).map_err(explain)
    }

    fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<u64> {
        let mut statement = self.db.prepare_cached(sql).map_err(explain)?;
        let changed = statement.execute(params_from_iter(params));
        Ok(changed.map_err(explain)? as u64)
    }

    fn query(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        let mut statement = self.db.prepare_cached(sql).map_err(explain)?;
        let columns = statement.column_count();
        let rows = statement.query_map(params_from_iter(params), |row| {
            let cells = (0..columns).map(|column| row.get_ref(column).map(cell));
            cells.collect::<rusqlite::Result<_>>().map(Row)
        });
        rows.and_then(Iterator::collect).map_err(explain)
    }

    fn schema_version(&mut self) -> Result<i64> {
        let application = scalar(self, "PRAGMA application_id")?;
        match (application, scalar(self, "PRAGMA user_version")?) {
            (APPLICATION_ID, 0) => Err(StoreError::new(Damaged, "it has no schema version")),
            (APPLICATION_ID, version) => Ok(version),
            (0, 0) if scalar(self, "SELECT count(*) FROM sqlite_schema")? == 0 => {
                let emptied = || StoreError::new(Damaged, EMPTY);
                self.may_be_empty.then_some(0).ok_or_else(emptied)
            }
            _ => Err(StoreError::new(Foreign, "it is another program's database")),
        }
    }

    fn set_schema_version(&mut self, version: i64) -> Result<()> {
        self.script(&format!(
            "PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {version}"
        ))
    }

    fn adopt(&mut self) -> Result<()> {
        if fs::metadata(&self.file.path).is_ok_and(|file| file.len() <= CHECKED_BYTES) {
            for finding in self.query("PRAGMA integrity_check(1)", &[])? {
                if finding.text(0)? != "ok" {
                    let finding = finding.text(0)?.replace('\n', " ");
                    return Err(StoreError::new(Damaged, finding));
                }
            }
        }
        self.insist("PRAGMA journal_mode = WAL")?;
        self.db
            .set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)
            .map_err(explain)?;
        Ok(())
    }
}

impl ToSql for Param<'_> {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Int(number) => number.to_sql(to),
            Self::Text(text) => text.to_sql(to),
        }
    }
}

fn cell(value: ValueRef<'_>) -> Cell {
    match value {
        ValueRef::Integer(number) => Cell::Int(number),
        ValueRef::Text(bytes) if let Ok(text) = str::from_utf8(bytes) => Cell::Text(text.into()),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Cell::Bytes(bytes.into()),
        _ => Cell::Other,
    }
}

fn explain(error: rusqlite::Error) -> StoreError {
    let kind = match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase) => Foreign,
        Some(ErrorCode::DatabaseCorrupt) => Damaged,
        Some(ErrorCode::DiskFull) => Full,
        _ if error.to_string().starts_with("no such ") => Damaged,
        _ => Unavailable,
    };
    StoreError::new(kind, error)
}
