//! One run of a transaction, from just after `BEGIN`, whichever the driver.

use std::fmt::Write;
use std::sync::Mutex;

use super::database::{Isolation, Mode};
use super::errors::{CANCELLED, LOST, PERMANENT, READ_ONLY, REJECTED, classify, sqlstate};
use crate::error::TimedOut;
use crate::sync::lock;
use crate::{Attempt, BoxError, Class, Verdict};

/// What a driver provides: a transaction that has begun, and that rolls back when it is dropped.
pub(super) trait Begun: Send + Sized {
    /// Sends statements in one round trip, and returns the first value that they give.
    fn send(
        &mut self,
        sql: String,
    ) -> impl Future<Output = Result<Option<String>, BoxError>> + Send;

    fn commit(self) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// Says whether the server answered.
    fn roll_back(self) -> impl Future<Output = bool> + Send;
}

/// What it would mean if the attempt ended now. The engine reads it when the attempt fails, and
/// when it cuts the attempt off.
pub(super) struct Standing(Mutex<Verdict>);

impl Standing {
    pub(super) fn new() -> Self {
        Self(Mutex::new(LOST))
    }

    pub(super) fn get(&self) -> Verdict {
        *lock(&self.0)
    }

    pub(super) fn set(&self, verdict: Verdict) {
        *lock(&self.0) = verdict;
    }
}

/// The steps around the user's work.
#[derive(Clone, Copy)]
pub(super) struct Steps<'a> {
    pub(super) attempt: Attempt,
    pub(super) mode: Mode,
    pub(super) standing: &'a Standing,
}

impl Steps<'_> {
    /// Notes a failure to connect, to begin or to make ready for `COMMIT`.
    pub(super) fn failed(self, error: impl Into<BoxError>) -> BoxError {
        let error = error.into();
        self.standing.set(classify(&*error).unwrap_or(LOST));
        error
    }

    /// Sets the mode and the statement timeout. Nothing here takes the transaction's snapshot.
    pub(super) async fn prepare(self, transaction: &mut impl Begun) -> Result<(), BoxError> {
        // Rounded up, so that the server never stops a query that could still be in time.
        let millis = self.attempt.remaining().as_millis() + 1;
        let millis = millis.min(i32::MAX.unsigned_abs().into());
        let mut sql = format!("SHOW statement_timeout; {}", set_timeout(millis));
        if let Some(isolation) = self.mode.isolation {
            let level = match isolation {
                Isolation::ReadCommitted => "READ COMMITTED",
                Isolation::RepeatableRead => "REPEATABLE READ",
                Isolation::Serializable => "SERIALIZABLE",
            };
            write!(sql, "; SET TRANSACTION ISOLATION LEVEL {level}")?;
        }
        if self.mode.is_read_only {
            sql.push_str("; SET TRANSACTION READ ONLY");
        }
        let shown = self.send(transaction, sql).await?;
        let sessions = shown.as_deref().and_then(parse_millis);
        if let Some(shorter) = sessions.filter(|own| (1..millis).contains(own)) {
            self.send(transaction, set_timeout(shorter)).await?;
        }
        Ok(())
    }

    /// Commits the work, or rolls it back.
    pub(super) async fn finish<T>(
        self,
        mut transaction: impl Begun,
        result: Result<T, BoxError>,
    ) -> Result<T, BoxError> {
        let value = match result {
            Ok(value) => value,
            Err(error) => return Err(self.abandon(transaction, error).await),
        };
        // If the work ignored a failed statement, COMMIT would roll back and report no error. This
        // fails instead. It also finds a connection that is already lost, while that is no doubt.
        self.send(&mut transaction, "SELECT".to_owned()).await?;
        if self.attempt.remaining().is_zero() {
            return Err(TimedOut.into());
        }
        if !self.mode.is_read_only {
            self.standing.set(Class::Ambiguous.into());
        }
        transaction.commit().await.inspect_err(|error| {
            // Only the server's own word proves a rollback.
            let verdict = sqlstate(&**error).and(classify(&**error));
            if let Some(verdict) = verdict.filter(|it| [Verdict::CONFLICT, REJECTED].contains(it)) {
                self.standing.set(verdict);
            }
        })?;
        Ok(value)
    }

    async fn abandon(self, mut transaction: impl Begun, error: BoxError) -> BoxError {
        let verdict = match (sqlstate(&*error), classify(&*error)) {
            (Some(READ_ONLY), _) if self.mode.is_read_only => PERMANENT,
            (Some(READ_ONLY), _) => {
                // The server has become a standby. Any pool replaces a connection that has ended.
                let sql = "ROLLBACK; SELECT pg_terminate_backend(pg_backend_pid())";
                drop(transaction.send(sql.to_owned()).await);
                LOST
            }
            // The server stopped it a moment before the engine would have.
            (Some(CANCELLED), _) if self.attempt.remaining().is_zero() => LOST,
            (_, Some(verdict)) => verdict,
            // It is the work's own error, unless a wrapper hides that the connection was lost.
            (_, None) if transaction.roll_back().await => REJECTED,
            (_, None) => LOST,
        };
        self.standing.set(verdict);
        error
    }

    async fn send(self, to: &mut impl Begun, sql: String) -> Result<Option<String>, BoxError> {
        to.send(sql).await.map_err(|error| self.failed(error))
    }
}

fn set_timeout(millis: u128) -> String {
    format!("SET LOCAL statement_timeout = {millis}")
}

/// Reads a time as `SHOW` gives it, such as `500ms` or `2min`.
fn parse_millis(shown: &str) -> Option<u128> {
    let (number, unit) = shown.split_at(shown.find(char::is_alphabetic)?);
    let unit = match unit {
        "ms" => 1,
        "s" => 1000,
        "min" => 60_000,
        "h" => 3_600_000,
        "d" => 86_400_000,
        _ => return None,
    };
    Some(u128::from(number.parse::<u32>().ok()?) * unit)
}
