use std::error::Error;
use std::fmt;
use std::sync::Arc;

use crate::{Exit, Run};

/// What is wrong with a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// The path or URL can't name a store.
    Location,
    /// There is no store there, or there no longer is.
    Missing,
    /// It holds something other than runs.
    Foreign,
    /// A later release of restraint wrote it.
    Newer,
    /// Its contents make no sense.
    Damaged,
    /// The disk is full.
    Full,
    /// It can't be reached, is locked, or refused the request.
    Unavailable,
}

/// A store could not be read or written. Nothing is dispatched without a record.
#[derive(Clone, Debug)]
pub struct StoreError {
    kind: StoreErrorKind,
    store: Arc<str>,
    detail: Arc<str>,
}

impl StoreError {
    pub(crate) fn new(kind: StoreErrorKind, detail: impl fmt::Display) -> Self {
        Self {
            kind,
            store: Arc::default(),
            detail: detail.to_string().into(),
        }
    }

    pub(crate) fn at(mut self, store: &str) -> Self {
        self.store = store.into();
        self
    }

    /// The failures of several hosts, in the order that they were tried.
    #[cfg(feature = "postgres")]
    pub(crate) fn join(failures: &[Self]) -> Self {
        let mut kinds = failures.iter().map(Self::kind);
        let telling = kinds.find(|kind| *kind != StoreErrorKind::Unavailable);
        let mut details: Vec<_> = failures.iter().map(|it| &*it.detail).collect();
        details.dedup();
        let kind = telling.unwrap_or(StoreErrorKind::Unavailable);
        Self::new(kind, details.join("; then "))
    }

    /// What is wrong.
    pub fn kind(&self) -> StoreErrorKind {
        self.kind
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let problem = match self.kind {
            StoreErrorKind::Location => "can't be opened",
            StoreErrorKind::Missing => "is missing",
            StoreErrorKind::Foreign => "is not a restraint store",
            StoreErrorKind::Newer => "needs a newer release of restraint",
            StoreErrorKind::Damaged => "is damaged",
            StoreErrorKind::Full => "is out of disk space",
            StoreErrorKind::Unavailable => "is unavailable",
        };
        write!(f, "the store {:?} {problem}: {}", self.store, self.detail)
    }
}

impl Error for StoreError {}

/// Why a run gave no result, or why a change to one was refused.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum RunError {
    /// The run ended without success. Its [`exit`](Run::exit) has the evidence.
    Ended(Box<Run>),
    /// The store failed. The run is as it was last recorded, and can be taken up again.
    Store(StoreError),
    /// No run has this id.
    NotFound(String),
    /// The id belongs to another input or job, or the run's state forbids the change.
    Conflict(String),
    /// An id, input, result or setting can't be used.
    Invalid(String),
}

impl RunError {
    /// How the run ended, if that is what this error reports.
    pub fn exit(&self) -> Option<&Exit> {
        match self {
            Self::Ended(run) => run.exit.as_ref(),
            _ => None,
        }
    }
}

impl From<StoreError> for RunError {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl fmt::Display for RunError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ended(run) => match &run.exit {
                Some(exit) => write!(f, "run {:?} {exit}", run.id),
                None => write!(f, "run {:?} is {}", run.id, run.status),
            },
            Self::Store(error) => error.fmt(f),
            Self::NotFound(id) => write!(f, "there is no run {id:?}"),
            Self::Conflict(problem) | Self::Invalid(problem) => f.write_str(problem),
        }
    }
}

impl Error for RunError {}

/// An error and its sources on one line: at most 8, in case the chain is a cycle.
pub(crate) fn describe(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    let causes: Vec<String> = causes.take(8).map(ToString::to_string).collect();
    without_secrets(&causes.join(": "))
}

/// HTTP clients quote the URL in their errors, and its query or user often holds a key.
fn without_secrets(text: &str) -> String {
    let mend = |word: &str| {
        let Some((scheme, rest)) = word.split_once("://") else {
            return word.to_owned();
        };
        let url = rest.trim_end_matches(|c: char| c.is_whitespace() || ")\"':,".contains(c));
        let (place, query) = url.split_once('?').map_or((url, ""), |(at, _)| (at, "?…"));
        let host_end = place.find('/').unwrap_or(place.len());
        let host = place[..host_end].rfind('@').map_or(0, |at| at + 1);
        format!("{scheme}://{}{query}{}", &place[host..], &rest[url.len()..])
    };
    text.split_inclusive(char::is_whitespace)
        .map(mend)
        .collect()
}
