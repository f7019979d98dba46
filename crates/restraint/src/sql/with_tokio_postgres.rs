//! Transactions on tokio-postgres connections, from any pool.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::{Client, SimpleQueryMessage};

use super::attempt::{Begun, Standing, Steps};
use super::database::{Database, Transaction};
use crate::layers::Lent;
use crate::{BoxError, Dependency, Error};

/// The longest that a connection which was cut off is kept from its pool.
const QUARANTINE: Duration = Duration::from_secs(60);

impl Dependency {
    /// Guards the transactions on tokio-postgres connections.
    ///
    /// Each attempt gets a connection from `connect`, which is usually a pool's `get`. `client`
    /// finds the `Client` in it: for deadpool, bb8 and a bare `Client`, write `|client| client`.
    ///
    /// ```no_run
    /// use restraint::Dependency;
    /// use tokio_postgres::NoTls;
    ///
    /// # async fn example(item: &str) -> Result<(), restraint::BoxError> {
    /// let connect = || async {
    ///     let (client, connection) = tokio_postgres::connect("host=db user=shop", NoTls).await?;
    ///     tokio::spawn(connection);
    ///     Ok::<_, tokio_postgres::Error>(client)
    /// };
    /// let db = Dependency::builder("db").build()?.tokio_postgres(connect, |client| client);
    /// db.transaction()
    ///     .run(|tx| Box::pin(async move {
    ///         Ok(tx.execute("UPDATE stock SET count = count - 1 WHERE item = $1", &[&item]).await?)
    ///     }))
    ///     .await?;
    /// # Ok(()) }
    /// ```
    pub fn tokio_postgres<C, E, Fut>(
        &self,
        connect: impl Fn() -> Fut + Send + Sync + 'static,
        client: fn(&mut C) -> &mut Client,
    ) -> Database<Connector>
    where
        Fut: Future<Output = Result<C, E>> + Send + 'static,
        C: Send + 'static,
        E: Into<BoxError>,
    {
        let connect: Arc<Connect> = Arc::new(move || {
            let connecting = connect();
            Box::pin(async move {
                let connection = connecting.await.map_err(Into::into)?;
                Ok(Box::new((connection, client)) as Box<dyn Connection>)
            })
        });
        Database {
            dependency: self.clone(),
            connections: Connector(connect),
        }
    }
}

type Connect = dyn Fn() -> Lent<'static, Box<dyn Connection>, BoxError> + Send + Sync;

/// Where a [`Database`] gets its tokio-postgres connections.
#[derive(Clone)]
pub struct Connector(Arc<Connect>);

impl std::fmt::Debug for Connector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Connector").finish_non_exhaustive()
    }
}

trait Connection: Send {
    fn client(&mut self) -> &mut Client;
}

impl<C: Send> Connection for (C, fn(&mut C) -> &mut Client) {
    fn client(&mut self) -> &mut Client {
        (self.1)(&mut self.0)
    }
}

/// A connection in use. If its attempt is cut off, it stays out of the pool until it has answered,
/// or the pool would give the retry a connection that is still busy, or has fallen silent.
struct InUse(Option<Box<dyn Connection>>);

impl Drop for InUse {
    fn drop(&mut self) {
        if let Some(mut connection) = self.0.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move {
                let answer = connection.client().batch_execute("");
                _ = tokio::time::timeout(QUARANTINE, answer).await;
            });
        }
    }
}

/// The transaction that one run of the work is lent. It dereferences to tokio-postgres's own.
///
/// Its second lifetime is what lets the work borrow from its caller.
#[derive(Clone, Copy)]
pub struct OpenTransaction<'t, 'a> {
    transaction: &'t tokio_postgres::Transaction<'t>,
    borrowed: PhantomData<&'t &'a ()>,
}

impl<'t> Deref for OpenTransaction<'t, '_> {
    type Target = tokio_postgres::Transaction<'t>;

    fn deref(&self) -> &Self::Target {
        self.transaction
    }
}

impl std::fmt::Debug for OpenTransaction<'_, '_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("OpenTransaction").finish_non_exhaustive()
    }
}

impl<'a> Transaction<'a, Connector> {
    /// Runs `work` in a transaction, and commits if it returns `Ok`.
    ///
    /// It may run many times, so it should do nothing but use the transaction.
    #[expect(clippy::manual_async_fn, reason = "the signature promises `Send`")]
    pub fn run<T, F>(self, work: F) -> impl Future<Output = Result<T, Error>> + Send + 'a
    where
        F: for<'t> Fn(OpenTransaction<'t, 'a>) -> Lent<'t, T, BoxError> + Send + Sync + 'a,
        T: Send + 'a,
    {
        async move {
            let (connector, work, standing) = (&self.database.connections, &work, Standing::new());
            let run_once = |steps| run_once(connector, work, steps);
            self.call(&standing, &run_once).await
        }
    }
}

fn run_once<'a: 's, 's, T, F>(
    connector: &'s Connector,
    work: &'s F,
    steps: Steps<'s>,
) -> Lent<'s, T, BoxError>
where
    F: for<'t> Fn(OpenTransaction<'t, 'a>) -> Lent<'t, T, BoxError> + Sync,
    T: Send + 's,
{
    Box::pin(async move {
        let connection = (connector.0)().await.map_err(|error| steps.failed(error))?;
        let mut in_use = InUse(None);
        let client = in_use.0.insert(connection).client();
        let result = async {
            let begun = client.transaction().await;
            let mut transaction = begun.map_err(|error| steps.failed(error))?;
            steps.prepare(&mut transaction).await?;
            let lent = OpenTransaction {
                transaction: &transaction,
                borrowed: PhantomData,
            };
            let result = work(lent).await;
            steps.finish(transaction, result).await
        }
        .await;
        in_use.0 = None;
        result
    })
}

impl Begun for tokio_postgres::Transaction<'_> {
    async fn send(&mut self, sql: String) -> Result<Option<String>, BoxError> {
        let messages = self.simple_query(&sql).await?;
        Ok(messages.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row.try_get(0).ok()??.to_owned()),
            _ => None,
        }))
    }

    async fn commit(self) -> Result<(), BoxError> {
        Ok(tokio_postgres::Transaction::commit(self).await?)
    }

    async fn roll_back(self) -> bool {
        self.rollback().await.is_ok()
    }
}
