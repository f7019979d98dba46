//! A classifier for the errors of the `redis` crate.

use std::error::Error as StdError;

use redis::{ErrorKind, RedisError, ServerError};

use crate::error::find;
use crate::{Class, Verdict};

/// Whether the command ran is not known.
const IN_DOUBT: Verdict = Verdict::failure(Class::Transient).only_if_safe();

/// Classifies the errors of Redis and Valkey, for
/// [`classify_any_error`](crate::Builder::classify_any_error).
///
/// A command that the server turned away is retried. After a lost connection or a timeout, one is
/// retried only if its call is [repeatable](crate::future::Run::repeatable). Give each call one
/// command, pipeline or `MULTI`, since the proof of no effect does not cover those before it.
///
/// ```
/// let cache = restraint::Dependency::builder("cache").classify_any_error(restraint::redis::classify).build()?;
/// # Ok::<(), restraint::BoxError>(())
/// ```
pub fn classify(error: &(dyn StdError + 'static)) -> Option<Verdict> {
    // Only a single command's error has this source, which anyhow leaves in sight.
    if let Some(refusal) = find::<ServerError>(error) {
        return Some(of_code(refusal.code(), IN_DOUBT.with_no_effect()));
    }
    let error = find::<RedisError>(error)?;
    Some(match error.kind() {
        // Not a refused connection either: a cluster client may have sent the command elsewhere first.
        ErrorKind::Io | ErrorKind::Parse | ErrorKind::ClusterConnectionNotFound => IN_DOUBT,
        ErrorKind::MasterNameNotFoundBySentinel | ErrorKind::NoValidReplicasFoundBySentinel => {
            IN_DOUBT.with_unreachable()
        }
        // The other commands of a pipeline may have run.
        ErrorKind::Server(_) | ErrorKind::Extension => {
            of_code(error.code().unwrap_or_default(), IN_DOUBT)
        }
        _ => Class::Permanent.into(),
    })
}

fn of_code(code: &str, turned_away: Verdict) -> Verdict {
    match code {
        "TRYAGAIN" | "LOADING" | "MASTERDOWN" | "CLUSTERDOWN" | "BUSY" => turned_away,
        // A script can meet these after it has written.
        "READONLY" | "OOM" | "NOREPLICAS" | "MISCONF" => IN_DOUBT,
        "NOAUTH" | "WRONGPASS" | "NOPERM" => Class::Permanent.into(),
        _ => Class::Rejected.into(),
    }
}
