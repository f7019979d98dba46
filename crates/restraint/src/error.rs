use std::cell::Cell;
use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

use restraint_core::{Blame, Health, Outcome};

use crate::{BudgetLimit, Class, Effect, Report, Stop, Verdict};

/// How many of an error's sources are searched, in case they form a cycle.
const MAX_CHAIN_LEN: usize = 32;

/// Any error that can cross threads.
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// A call that failed, whatever the layers and their order.
///
/// Act on its [`report`](Self::report). The last real failure, if there was one, is its
/// [`source`](StdError::source). For a refused HTTP/2 stream the source is only a description, since
/// a hyper server that found the refusal there would repeat it to its own caller.
/// [`find`](Self::find) and [`into_source`](Self::into_source) still reach the real error.
#[derive(Debug)]
pub struct Error {
    report: Report,
    origin: Origin,
    dependency: Option<Arc<str>>,
    source: Option<BoxError>,
    body: Option<Box<Excerpt>>,
}

/// The start of a failed response's body. It is boxed twice to keep an [`Error`] small.
struct Excerpt(Box<str>);

/// Errors get logged with `{:?}`, and a body may hold private data.
impl fmt::Debug for Excerpt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes>", self.0.len())
    }
}

/// What an enclosing layer needs to know beyond the report.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin {
    /// Whether an operation classified its own failure. Otherwise a layer gave up, and the rest is
    /// how its last attempt ended.
    is_declared: bool,
    health: Health,
    blame: Blame,
    safe_to_repeat: bool,
    unread: bool,
    conflict: bool,
    spent_budget: Option<BudgetLimit>,
}

impl Origin {
    pub(crate) const REFUSAL: Self = Self::of(&Outcome {
        health: Health::Untested,
        ..Outcome::SUCCESS
    });

    pub(crate) const fn of(outcome: &Outcome) -> Self {
        Self {
            is_declared: false,
            health: outcome.health,
            blame: outcome.blame,
            safe_to_repeat: outcome.safe_to_repeat,
            unread: outcome.unread,
            conflict: outcome.conflict,
            spent_budget: None,
        }
    }
}

impl Error {
    /// A failure with its classification, for an operation to return in place of a classifier.
    ///
    /// Calling it [transient](Class::Transient) or [throttled](Class::Throttled) says that the
    /// operation is safe to repeat, unless the verdict is [`only_if_safe`](Verdict::only_if_safe).
    /// [`Verdict::SUCCESS`] is read as [`Class::Rejected`].
    ///
    /// ```
    /// use restraint::{Class, Error};
    ///
    /// let error = Error::new(Class::Transient, "the replica is restarting");
    /// assert_eq!(error.report().class(), Some(Class::Transient));
    /// ```
    pub fn new(verdict: impl Into<Verdict>, source: impl Into<BoxError>) -> Self {
        let verdict = verdict.into();
        let class = verdict.class().unwrap_or(Class::Rejected);
        let effect = if verdict.is_no_effect() {
            Effect::None
        } else {
            Effect::Unknown
        };
        let stop = match class {
            _ if verdict.is_pushback() => Stop::Pushback,
            Class::Rejected | Class::Permanent => Stop::NotRetryable,
            Class::Ambiguous => Stop::Ambiguous,
            _ => Stop::Exhausted,
        };
        let report = Report::failure(1, stop, class, effect)
            .with_final(matches!(stop, Stop::Pushback | Stop::Ambiguous))
            .with_retry_after(verdict.retry_after());
        let origin = Origin {
            is_declared: true,
            ..Origin::of(&Outcome::vouched(verdict))
        };
        Self::reported(report, origin, None, Some(source.into()))
    }

    #[inline]
    pub(crate) fn reported(
        report: Report,
        origin: Origin,
        dependency: Option<Arc<str>>,
        source: Option<BoxError>,
    ) -> Self {
        Self {
            report,
            origin,
            dependency,
            source: source.map(hide_refusal),
            body: None,
        }
    }

    /// A failure that came as a response, or while one was being read.
    #[cfg(any(feature = "grpc", feature = "reqwest"))]
    pub(crate) fn of_response(report: Report, source: Option<BoxError>) -> Self {
        let outcome = Outcome::failure(report.class().unwrap_or(Class::Unknown));
        Self::reported(report, Origin::of(&outcome), None, source)
    }

    #[cfg(feature = "reqwest")]
    pub(crate) fn with_dependency(self, dependency: Option<Arc<str>>) -> Self {
        Self { dependency, ..self }
    }

    #[cfg(feature = "reqwest")]
    pub(crate) fn with_body(self, bytes: Vec<u8>) -> Self {
        let excerpt = || Box::new(Excerpt(String::from_utf8_lossy(&bytes).into()));
        Self {
            body: (!bytes.is_empty()).then(excerpt),
            ..self
        }
    }

    pub(crate) fn with_spent_budget(mut self, limit: Option<BudgetLimit>) -> Self {
        self.origin.spent_budget = limit;
        self
    }

    /// How many attempts were made, why they stopped, and whether the effect may have happened.
    pub fn report(&self) -> Report {
        self.report
    }

    /// Which limit is meant by [`Stop::Budget`]. It is `None` if that was at a lower hop.
    pub fn spent_budget(&self) -> Option<BudgetLimit> {
        self.origin.spent_budget
    }

    /// The name of the dependency that was called.
    pub fn dependency(&self) -> Option<&str> {
        self.dependency.as_deref()
    }

    /// Up to the first KiB of the body, as text, if this error was made from a failed response.
    ///
    /// It may hold private data, so the error's `Display`, `Debug` and HTTP response leave it out.
    pub fn body(&self) -> Option<&str> {
        self.body.as_deref().map(|excerpt| &*excerpt.0)
    }

    /// Whether the call ran out of time, or its last attempt did.
    pub fn is_timeout(&self) -> bool {
        self.report.stop() == Some(Stop::Deadline) || self.find::<TimedOut>().is_some()
    }

    /// The first error of type `E` in the chain of sources.
    pub fn find<E: StdError + 'static>(&self) -> Option<&E> {
        find(self.source()?)
    }

    /// The last real failure, if there was one.
    pub fn into_source(self) -> Option<BoxError> {
        self.source.map(|source| match source.downcast::<Opaque>() {
            Ok(opaque) => opaque.0,
            Err(source) => source,
        })
    }

    /// The attempt that this error ended, as an enclosing layer should count it.
    pub(crate) fn outcome(&self) -> Outcome {
        let (report, origin) = (self.report, self.origin);
        Outcome {
            class: Some(report.class().unwrap_or(Class::Unknown)),
            effect: report.effect(),
            retry_after: report.retry_after(),
            stop: report.stop(),
            is_final: report.is_final(),
            attempts: report.attempts(),
            health: origin.health,
            blame: origin.blame,
            safe_to_repeat: origin.safe_to_repeat,
            unread: origin.unread,
            conflict: origin.conflict,
        }
    }

    pub(crate) fn is_declared(&self) -> bool {
        self.origin.is_declared
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.dependency {
            Some(name) => write!(f, "the call to {name:?} ")?,
            None => f.write_str("the call ")?,
        }
        f.write_str(explain(self.report.stop()))?;
        if let Some(limit) = self.spent_budget() {
            write!(f, " at the {limit} limit, which `{}` sets", limit.setting())?;
        }
        write!(f, " ({})", self.report)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        ASKED_FOR_SOURCE.set(Some((self.report, self.origin)));
        self.source.as_deref().map(|source| source as _)
    }
}

thread_local! {
    /// The last [`Error`] whose `source` was called.
    static ASKED_FOR_SOURCE: Cell<Option<(Report, Origin)>> = const { Cell::new(None) };
}

/// A copy, with no name or source, of the first [`Error`] in a chain.
///
/// No downcast finds one that is inside `anyhow::Error` or `#[error(transparent)]`. But those pass
/// on the call of `source`, and so it can make itself known.
pub(crate) fn find_ours(error: &(dyn StdError + 'static)) -> Option<Error> {
    let (report, origin) = chain(error).find_map(|cause| {
        ASKED_FOR_SOURCE.set(None);
        cause.source();
        ASKED_FOR_SOURCE.take()
    })?;
    Some(Error::reported(report, origin, None, None))
}

/// Completes "the call ...".
pub(crate) fn explain(stop: Option<Stop>) -> &'static str {
    match stop {
        Some(Stop::Exhausted) => "failed and has no attempts left",
        Some(Stop::Budget) => "failed and the retry budget is spent",
        Some(Stop::Breaker) => "was stopped by an open circuit breaker",
        Some(Stop::Pushback) => "failed and was told not to retry in the time left",
        Some(Stop::Deadline) => "ran out of time",
        Some(Stop::Cancelled) => "was cancelled",
        Some(Stop::Shed) => "was shed to limit load",
        Some(Stop::Owned) => "failed and a caller owns its retries",
        Some(Stop::NotRetryable) => "failed in a way that a retry can't mend",
        Some(Stop::NotReplayable) => "failed and can't be sent again",
        Some(Stop::Ambiguous) => "failed but may have taken effect",
        _ => "failed",
    }
}

/// The source of an error whose last attempt went unanswered.
#[derive(Debug)]
pub(crate) struct TimedOut;

impl fmt::Display for TimedOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the attempt timed out")
    }
}

impl StdError for TimedOut {}

/// An error whose sources are hidden from everything but [`chain`].
///
/// When a service or a body fails, hyper's server resets the stream with the code of any
/// `h2::Error` among the sources. That passes off another server's word as this one's.
#[derive(Debug)]
pub(crate) struct Opaque(pub(crate) BoxError);

impl fmt::Display for Opaque {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)?;
        for cause in visible_chain(&*self.0).skip(1) {
            write!(f, ": {cause}")?;
        }
        Ok(())
    }
}

impl StdError for Opaque {}

/// Keeps a server that passes this error on from telling its caller to send the request again.
pub(crate) fn hide_refusal(error: BoxError) -> BoxError {
    if invites_resend(&*error) {
        Box::new(Opaque(error))
    } else {
        error
    }
}

/// Whether hyper would turn this error into a reset after which clients resend even a write.
#[cfg(feature = "hyper")]
pub(crate) fn invites_resend(error: &(dyn StdError + 'static)) -> bool {
    use h2::Reason;

    visible_chain(error)
        .filter_map(|cause| cause.downcast_ref::<h2::Error>()?.reason())
        .any(|reason| matches!(reason, Reason::REFUSED_STREAM | Reason::HTTP_1_1_REQUIRED))
}

#[cfg(not(feature = "hyper"))]
pub(crate) fn invites_resend(_: &(dyn StdError + 'static)) -> bool {
    false
}

/// An error and its sources as other crates see them.
fn visible_chain<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source()).take(MAX_CHAIN_LEN)
}

/// An error and all its sources.
pub(crate) fn chain<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |error| wrapped_by(*error)).take(MAX_CHAIN_LEN)
}

fn wrapped_by<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a (dyn StdError + 'static)> {
    if let Some(io) = error.downcast_ref::<std::io::Error>() {
        // Its `source` skips the error that it wraps.
        return io.get_ref().map(|inner| inner as _);
    }
    match error.downcast_ref::<Opaque>() {
        Some(Opaque(inner)) => Some(&**inner),
        None => error.source(),
    }
}

pub(crate) fn find<'a, E: StdError + 'static>(
    error: &'a (dyn StdError + 'static),
) -> Option<&'a E> {
    chain(error).find_map(|cause| cause.downcast_ref())
}
