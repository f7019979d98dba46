//! What PostgreSQL's and the drivers' errors mean.

use std::error::Error as StdError;
use std::io::{self, ErrorKind};

use crate::error::chain;
use crate::{Class, Verdict};

/// The SQLSTATE of a write in a transaction that may only read, as on a standby.
pub(super) const READ_ONLY: &str = "25006";

/// The SQLSTATE of a statement that timed out, or that someone cancelled.
pub(super) const CANCELLED: &str = "57014";

/// The connection broke, perhaps after the server had acted.
pub(super) const LOST: Verdict = Verdict::failure(Class::Transient).only_if_safe();
pub(super) const REJECTED: Verdict = Verdict::failure(Class::Rejected).with_no_effect();
pub(super) const PERMANENT: Verdict = Verdict::failure(Class::Permanent).with_no_effect();

/// Classifies the errors of sqlx and tokio-postgres, for
/// [`classify_any_error`](crate::Builder::classify_any_error).
///
/// A [transaction](super::Database::transaction) needs no classifier. This one is for a
/// [`run`](crate::Dependency::run) that sends a single statement: its proof of no effect does not
/// cover statements that were committed before the one that failed.
///
/// ```
/// let db = restraint::Dependency::builder("db").classify_any_error(restraint::sql::classify).build()?;
/// # Ok::<(), restraint::BoxError>(())
/// ```
pub fn classify(error: &(dyn StdError + 'static)) -> Option<Verdict> {
    match sqlstate(error) {
        Some(code) => Some(of_sqlstate(code)),
        None => chain(error).find_map(of_driver),
    }
}

/// It looks for the server's own error, since anyhow and `#[error(transparent)]` hide the driver's.
pub(super) fn sqlstate<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a str> {
    chain(error).find_map(|cause| {
        #[cfg(feature = "sqlx")]
        if let Some(error) = cause.downcast_ref::<Box<dyn sqlx::error::DatabaseError>>() {
            let error = error.try_downcast_ref::<sqlx::postgres::PgDatabaseError>()?;
            return Some(error.code());
        }
        #[cfg(feature = "tokio-postgres")]
        if let Some(error) = cause.downcast_ref::<tokio_postgres::error::DbError>() {
            return Some(error.code().code());
        }
        None
    })
}

fn of_sqlstate(code: &str) -> Verdict {
    match (code, code.get(..2).unwrap_or_default()) {
        // A serialization failure, a deadlock.
        ("40001" | "40P01", _) => Verdict::CONFLICT,
        // The server itself does not know how the transaction or the statement ended.
        ("08007" | "40003", _) => Class::Ambiguous.into(),
        // Too many connections, or it is starting up.
        ("53300" | "57P03", _) => LOST.with_unreachable(),
        // A lock that was not free, a standby, a lack of memory or disk.
        ("55P03" | READ_ONLY, _) | (_, "53") => LOST.with_no_effect(),
        // A shutdown, a crash, a session that idled or ran for too long, a broken connection.
        ("57P01" | "57P02" | "57P05" | "25P03" | "25P04", _) | (_, "08") => LOST,
        // A cancelled statement, a system error, an internal error.
        (_, "57" | "58" | "XX") => Class::Unknown.into(),
        // The statement, the login or the state of the transaction is wrong.
        (_, "0A" | "25" | "28" | "3D" | "3F" | "42") => PERMANENT,
        // Bad data, a constraint, a raised exception.
        _ => REJECTED,
    }
}

fn of_driver(error: &(dyn StdError + 'static)) -> Option<Verdict> {
    #[cfg(feature = "sqlx")]
    if let Some(error) = error.downcast_ref::<sqlx::Error>() {
        use sqlx::Error as Sqlx;

        return match error {
            Sqlx::Io(cause) => of_io(cause),
            Sqlx::PoolTimedOut => Some(LOST.with_no_effect()),
            Sqlx::PoolClosed | Sqlx::Configuration(_) | Sqlx::Encode(_) => Some(PERMANENT),
            // The statement has run.
            Sqlx::RowNotFound => Some(Class::Rejected.into()),
            Sqlx::ColumnDecode { .. }
            | Sqlx::ColumnIndexOutOfBounds { .. }
            | Sqlx::ColumnNotFound(_)
            | Sqlx::Decode(_)
            | Sqlx::TypeNotFound { .. } => Some(Class::Permanent.into()),
            _ => None,
        };
    }
    #[cfg(feature = "tokio-postgres")]
    if let Some(error) = error.downcast_ref::<tokio_postgres::Error>() {
        return match error.source() {
            _ if error.is_closed() => Some(LOST),
            Some(cause) => of_io(cause.downcast_ref()?),
            // The wrong number of rows, columns or parameters.
            None => Some(Class::Rejected.into()),
        };
    }
    None
}

fn of_io(error: &io::Error) -> Option<Verdict> {
    match error.kind() {
        ErrorKind::ConnectionRefused => Some(LOST.with_unreachable()),
        // The drivers say so of a message that they can't write or parse.
        ErrorKind::InvalidInput | ErrorKind::InvalidData => None,
        _ => Some(LOST),
    }
}
