//! Both PostgreSQL drivers behind one interface, so that each test runs with each.

use deadpool_postgres::{Manager, Pool};
use restraint::sql::{Connector, Database, Isolation, Transaction};
use restraint::{BoxError, Builder, Dependency, Error};
use sqlx::postgres::PgPoolOptions;
use sqlx::{AssertSqlSafe, Executor, PgPool};
use tokio_postgres::{Client, NoTls};

const CONNECTIONS: u32 = 16;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Driver {
    Sqlx,
    TokioPostgres,
}

/// The address of the test server.
pub(crate) fn server() -> String {
    let url = std::env::var("RESTRAINT_TEST_POSTGRES").expect("run by .ci/suites/databases");
    url.split(['@', '/']).nth(3).unwrap().to_owned()
}

fn url(address: &str, options: &str) -> String {
    format!("postgres://restraint@{address}/postgres?sslmode=disable{options}")
}

/// A connection of the test's own.
pub(crate) async fn observer() -> Client {
    let url = url(&server(), "");
    let (client, connection) = tokio_postgres::connect(&url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

/// What the work does with the error of a statement.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum OnError {
    #[default]
    Return,
    WrapInAnyhow,
    Ignore,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Work<'a> {
    pub(crate) statements: &'a [&'a str],
    pub(crate) read_only: bool,
    pub(crate) on_error: OnError,
    /// An error of the application's own, after the statements.
    pub(crate) then_fail: Option<&'static str>,
}

impl<'a> Work<'a> {
    pub(crate) fn of(statements: &'a [&'a str]) -> Self {
        Self {
            statements,
            ..Self::default()
        }
    }

    fn describe<P>(self, database: &Database<P>) -> Transaction<'_, P> {
        let transaction = database.transaction().isolation(Isolation::Serializable);
        if self.read_only {
            transaction.read_only()
        } else {
            transaction
        }
    }

    fn check<T, E>(self, result: Result<T, E>) -> Result<(), BoxError>
    where
        E: std::error::Error + Send + Sync + 'static,
    {
        match (result, self.on_error) {
            (Ok(_), _) | (_, OnError::Ignore) => Ok(()),
            (Err(error), OnError::Return) => Err(error.into()),
            (Err(error), OnError::WrapInAnyhow) => Err(anyhow::Error::from(error).into()),
        }
    }

    fn end(self) -> Result<(), BoxError> {
        self.then_fail.map_or(Ok(()), |error| Err(error.into()))
    }
}

#[derive(Clone)]
pub(crate) enum Db {
    Sqlx(Database<PgPool>),
    TokioPostgres(Database<Connector>, Pool),
}

impl Driver {
    pub(crate) fn open(self, dependency: Builder<Dependency>, address: &str) -> Db {
        self.open_with(dependency, address, "")
    }

    /// `options` is added to the URL's query.
    pub(crate) fn open_with(
        self,
        builder: Builder<Dependency>,
        address: &str,
        options: &str,
    ) -> Db {
        let (dependency, url) = (builder.build().unwrap(), url(address, options));
        match self {
            Self::Sqlx => {
                let pool = PgPoolOptions::new().max_connections(CONNECTIONS);
                Db::Sqlx(dependency.sqlx(pool.connect_lazy(&url).unwrap()))
            }
            Self::TokioPostgres => {
                let pool = Pool::builder(Manager::new(url.parse().unwrap(), NoTls));
                let pool = pool.max_size(CONNECTIONS as usize).build().unwrap();
                let lender = pool.clone();
                let connect = move || {
                    let pool = lender.clone();
                    async move { pool.get().await }
                };
                Db::TokioPostgres(dependency.tokio_postgres(connect, |client| client), pool)
            }
        }
    }
}

impl Db {
    pub(crate) fn dependency(&self) -> &Dependency {
        match self {
            Self::Sqlx(db) => db.dependency(),
            Self::TokioPostgres(db, _) => db.dependency(),
        }
    }

    /// In a serializable transaction.
    pub(crate) async fn run(&self, work: Work<'_>) -> Result<(), Error> {
        match self {
            Self::Sqlx(db) => {
                let running = work.describe(db).run(|tx| {
                    Box::pin(async move {
                        for sql in work.statements {
                            work.check(tx.execute(AssertSqlSafe(*sql)).await)?;
                        }
                        work.end()
                    })
                });
                running.await
            }
            Self::TokioPostgres(db, _) => {
                let running = work.describe(db).run(|tx| {
                    Box::pin(async move {
                        for sql in work.statements {
                            work.check(tx.batch_execute(sql).await)?;
                        }
                        work.end()
                    })
                });
                running.await
            }
        }
    }

    /// Straight to the pool.
    pub(crate) async fn send(&self, sql: &str) -> Result<(), BoxError> {
        match self {
            Self::Sqlx(db) => _ = db.pool().execute(AssertSqlSafe(sql)).await?,
            Self::TokioPostgres(_, pool) => pool.get().await?.batch_execute(sql).await?,
        }
        Ok(())
    }
}
