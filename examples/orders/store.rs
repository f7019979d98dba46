//! Orders and stock, in PostgreSQL.

use std::fmt;

use restraint::policy::InvalidPolicy;
use restraint::sql::{Database, Isolation};
use restraint::{BoxError, Dependency, Error};
use sqlx::{PgPool, query, query_scalar};

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS stock (item text PRIMARY KEY, count bigint NOT NULL);
    CREATE TABLE IF NOT EXISTS orders (
        id bigint PRIMARY KEY, item text NOT NULL, quantity bigint NOT NULL, status text NOT NULL
    );
    INSERT INTO stock VALUES ('tea', 1000) ON CONFLICT DO NOTHING";

pub(crate) const PENDING: &str = "pending";
pub(crate) const PAID: &str = "paid";
pub(crate) const CANCELLED: &str = "cancelled";

pub(crate) fn dependency() -> Result<Dependency, InvalidPolicy> {
    Dependency::builder("db").build()
}

#[derive(Debug)]
pub(crate) struct OutOfStock;

impl fmt::Display for OutOfStock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("out of stock")
    }
}

impl std::error::Error for OutOfStock {}

#[derive(Clone)]
pub(crate) struct Store(pub(crate) Database<PgPool>);

impl Store {
    pub(crate) async fn open(db: &Dependency, url: &str) -> Result<Self, BoxError> {
        let pool = PgPool::connect(url).await?;
        sqlx::raw_sql(TABLES).execute(&pool).await?;
        Ok(Self(db.sqlx(pool)))
    }

    /// Records an order as pending, and takes its stock. Says whether the order is new.
    pub(crate) async fn reserve(&self, id: i64, item: &str, quantity: i64) -> Result<bool, Error> {
        const ADD: &str = "INSERT INTO orders VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
        const TAKE: &str = "UPDATE stock SET count = count - $2 WHERE item = $1 AND count >= $2";
        let transaction = self.0.transaction().isolation(Isolation::Serializable);
        let reserving = transaction.operation("reserve").run(|tx| {
            Box::pin(async move {
                let add = query(ADD).bind(id).bind(item).bind(quantity).bind(PENDING);
                if add.execute(&mut **tx).await?.rows_affected() == 0 {
                    return Ok(false);
                }
                let take = query(TAKE).bind(item).bind(quantity);
                match take.execute(&mut **tx).await?.rows_affected() {
                    0 => Err(OutOfStock.into()),
                    _ => Ok(true),
                }
            })
        });
        reserving.await
    }

    /// Ends a pending order. One that is cancelled gives its stock back.
    pub(crate) async fn settle(&self, id: i64, status: &str) -> Result<(), Error> {
        const SET: &str = "UPDATE orders SET status = $2 WHERE id = $1 AND status = $3";
        const GIVE_BACK: &str = "
            UPDATE stock SET count = count + quantity
            FROM orders WHERE id = $1 AND stock.item = orders.item";
        let settling = self.0.transaction().operation("settle").run(|tx| {
            Box::pin(async move {
                let set = query(SET).bind(id).bind(status).bind(PENDING);
                if set.execute(&mut **tx).await?.rows_affected() == 1 && status == CANCELLED {
                    query(GIVE_BACK).bind(id).execute(&mut **tx).await?;
                }
                Ok(())
            })
        });
        settling.await
    }

    pub(crate) async fn status(&self, id: i64) -> Result<Option<String>, Error> {
        let transaction = self.0.transaction().read_only().operation("status");
        let reading = transaction.run(|tx| {
            let read = query_scalar("SELECT status FROM orders WHERE id = $1").bind(id);
            Box::pin(async move { Ok(read.fetch_optional(&mut **tx).await?) })
        });
        reading.await
    }
}
