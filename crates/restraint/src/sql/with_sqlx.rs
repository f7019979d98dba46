//! Transactions on an sqlx pool.

use sqlx::{AssertSqlSafe, Executor, PgPool, Postgres, Row};

use super::attempt::{Begun, Standing, Steps};
use super::database::{Database, Transaction};
use crate::layers::Lent;
use crate::{BoxError, Dependency, Error};

impl Dependency {
    /// Guards the transactions on an sqlx pool.
    ///
    /// ```no_run
    /// use restraint::Dependency;
    /// use restraint::sql::Isolation;
    ///
    /// # async fn example(pool: sqlx::PgPool, item: &str) -> Result<(), restraint::BoxError> {
    /// let db = Dependency::builder("db").build()?.sqlx(pool);
    /// db.transaction()
    ///     .isolation(Isolation::Serializable)
    ///     .run(|tx| Box::pin(async move {
    ///         sqlx::query("UPDATE stock SET count = count - 1 WHERE item = $1").bind(item).execute(&mut **tx).await?;
    ///         Ok(())
    ///     }))
    ///     .await?;
    /// # Ok(()) }
    /// ```
    pub fn sqlx(&self, pool: PgPool) -> Database<PgPool> {
        Database {
            dependency: self.clone(),
            connections: pool,
        }
    }
}

impl Database<PgPool> {
    /// The pool. What is sent straight to it is not guarded.
    pub fn pool(&self) -> &PgPool {
        &self.connections
    }
}

impl<'a> Transaction<'a, PgPool> {
    /// Runs `work` in a transaction, and commits if it returns `Ok`.
    ///
    /// It may run many times, so it should do nothing but use the transaction.
    #[expect(clippy::manual_async_fn, reason = "the signature promises `Send`")]
    pub fn run<T, F>(self, work: F) -> impl Future<Output = Result<T, Error>> + Send + 'a
    where
        F: for<'t> Fn(&'t mut sqlx::Transaction<'a, Postgres>) -> Lent<'t, T, BoxError>,
        F: Send + Sync + 'a,
        T: Send + 'a,
    {
        async move {
            let (pool, work, standing) = (self.database.pool(), &work, Standing::new());
            let run_once = |steps| run_once(pool, work, steps);
            self.call(&standing, &run_once).await
        }
    }
}

fn run_once<'a: 's, 's, T, F>(
    pool: &'s PgPool,
    work: &'s F,
    steps: Steps<'s>,
) -> Lent<'s, T, BoxError>
where
    F: for<'t> Fn(&'t mut sqlx::Transaction<'a, Postgres>) -> Lent<'t, T, BoxError> + Sync,
    T: Send + 's,
{
    Box::pin(async move {
        let mut transaction: sqlx::Transaction<'a, Postgres> =
            pool.begin().await.map_err(|error| steps.failed(error))?;
        steps.prepare(&mut transaction).await?;
        let result = work(&mut transaction).await;
        steps.finish(transaction, result).await
    })
}

impl Begun for sqlx::Transaction<'_, Postgres> {
    async fn send(&mut self, sql: String) -> Result<Option<String>, BoxError> {
        let rows = self.fetch_all(AssertSqlSafe(sql)).await?;
        Ok(rows.first().and_then(|row| row.try_get(0).ok()))
    }

    async fn commit(self) -> Result<(), BoxError> {
        Ok(sqlx::Transaction::commit(self).await?)
    }

    async fn roll_back(self) -> bool {
        self.rollback().await.is_ok()
    }
}
