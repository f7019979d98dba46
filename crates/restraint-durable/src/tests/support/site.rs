use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use tempfile::TempDir;
use tokio::sync::watch;

use crate::store::backend;
use crate::store::sql::{Access, Backend, Connection, Param, Result, Row};
use crate::time::{Clock, since_epoch};
use crate::{Store, StoreError, StoreErrorKind};

/// Where a test keeps its store. Each opening stands for a process.
pub(crate) struct Site {
    pub(crate) location: String,
    /// The wall clock, which unlike the real one follows the paused clock.
    clock: Clock,
    directory: Option<TempDir>,
}

impl Site {
    pub(crate) fn sqlite() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("runs.db");
        Self::at(path.to_str().unwrap().to_owned(), Some(directory))
    }

    /// A schema of its own on the suite's server.
    pub(crate) async fn postgres() -> Self {
        let server = Self::at(Self::server(), None);
        let schema = format!("test_{}", rand::random::<u64>());
        server.sql(&format!("CREATE SCHEMA {schema}")).await;
        let options = format!("options=-csearch_path%3D{schema}&application_name={schema}");
        Self::at(format!("{}?{options}", server.location), None)
    }

    pub(crate) fn server() -> String {
        std::env::var("RESTRAINT_TEST_POSTGRES").expect("RESTRAINT_TEST_POSTGRES should be set")
    }

    pub(crate) fn at(location: String, directory: Option<TempDir>) -> Self {
        Self {
            location,
            clock: Clock::starting_at(since_epoch(SystemTime::now())),
            directory,
        }
    }

    pub(crate) fn is_sqlite(&self) -> bool {
        self.directory.is_some()
    }

    /// An empty site of the same kind.
    pub(crate) async fn another(&self) -> Self {
        match self.is_sqlite() {
            true => Self::sqlite(),
            false => Self::postgres().await,
        }
    }

    pub(crate) async fn open(&self) -> Store {
        let mut store = Store::open(&self.location).await.unwrap();
        store.clock = self.clock;
        store
    }

    /// Opens it in a process that started after the wall clock had stepped by this many hours.
    pub(crate) async fn open_stepped(&self, hours: i64) -> Store {
        let now = self.clock.now().as_millis() + hours * 3_600_000;
        let mut store = self.open().await;
        store.clock = Clock::starting_at(Duration::from_millis(now.unsigned_abs()));
        store
    }

    /// Opens it in a process that dies when `wire` trips.
    pub(crate) async fn open_wired(&self, wire: &Tripwire) -> Store {
        drop(self.open().await);
        let (location, wire) = (self.location.clone(), wire.clone());
        let wired = move || Ok(Box::new(Wired(backend(location.as_ref(), false)?, wire)) as _);
        let mut store = Store::connect(wired, false).await.unwrap();
        store.clock = self.clock;
        store
    }

    pub(crate) async fn connect<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut dyn Connection) -> T + Send + 'static,
    ) -> T {
        let backend = backend(self.location.as_ref(), true).unwrap();
        let work = move || work(&mut *backend.connect().unwrap());
        tokio::task::spawn_blocking(work).await.unwrap()
    }

    pub(crate) async fn sql(&self, sql: &str) {
        let sql = sql.to_owned();
        self.connect(move |db| db.script(&sql).unwrap()).await;
    }
}

/// Counts the points before and after each commit and each effect, and kills at one of them.
#[derive(Clone)]
pub(crate) struct Tripwire {
    points_left: Arc<AtomicUsize>,
    dead: watch::Sender<bool>,
}

impl Tripwire {
    pub(crate) fn after(points: usize) -> Self {
        Self {
            points_left: Arc::new(points.into()),
            dead: watch::Sender::new(false),
        }
    }

    pub(crate) fn unset() -> Self {
        Self::after(usize::MAX)
    }

    pub(crate) fn trip(&self) {
        self.dead.send_replace(true);
    }

    pub(crate) fn survives(&self) -> bool {
        if self.points_left.fetch_sub(1, SeqCst) == 0 {
            self.trip();
        }
        !*self.dead.borrow()
    }

    /// Returns `None` if the process died first.
    pub(crate) async fn watch<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut dead = self.dead.subscribe();
        tokio::select! {
            biased;
            _ = dead.wait_for(|dead| *dead) => None,
            value = work => Some(value).filter(|_| !*self.dead.borrow()),
        }
    }

    fn pass(&self) -> Result<()> {
        let killed = || StoreError::new(StoreErrorKind::Unavailable, "killed");
        self.survives().then_some(()).ok_or_else(killed)
    }
}

struct Wired(Box<dyn Backend>, Tripwire);

impl Backend for Wired {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn connect(&self) -> Result<Box<dyn Connection>> {
        Ok(Box::new(WiredConnection {
            db: self.0.connect()?,
            wire: self.1.clone(),
            access: Access::Read,
        }))
    }

    fn connections(&self) -> usize {
        self.0.connections()
    }

    fn batch(&self) -> usize {
        self.0.batch()
    }
}

struct WiredConnection {
    db: Box<dyn Connection>,
    wire: Tripwire,
    access: Access,
}

macro_rules! unchanged {
    ($($method:ident($($argument:ident: $type:ty),*) -> $value:ty;)+) => {$(
        fn $method(&mut self, $($argument: $type),*) -> Result<$value> {
            self.db.$method($($argument),*)
        }
    )+};
}

impl Connection for WiredConnection {
    fn begin(&mut self, access: Access) -> Result<()> {
        self.access = access;
        self.db.begin(access)
    }

    fn commit(&mut self) -> Result<()> {
        if self.access == Access::Read {
            return self.db.commit();
        }
        self.wire.pass()?;
        self.db.commit()?;
        self.wire.pass()
    }

    unchanged! {
        rollback() -> ();
        script(sql: &str) -> ();
        execute(sql: &str, params: &[Param<'_>]) -> u64;
        query(sql: &str, params: &[Param<'_>]) -> Vec<Row>;
        schema_version() -> i64;
        set_schema_version(version: i64) -> ();
        adopt() -> ();
        wall_clock() -> Duration;
    }
}
