//! What a protocol provides to the engine, and what it is told of each attempt.

use std::error::Error as StdError;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use restraint_core::breaker::Claim;
use restraint_core::kind::{Kind, Kinds};
use restraint_core::retry::Owner;
use restraint_core::{Moment, Outcome};
use tracing::Span;

use super::{Engine, Stages};
use crate::policy::Policy;
use crate::{BoxError, BudgetLimit, CallOptions, Context, Report, clock};

/// Anything that can say what kind of call it is. That takes a lookup, so ask only for failures,
/// while a protection is active, and for a sample of successes.
///
/// It is apart from [`Exchange`] so that it needs no bounds, and a call that is dropped can ask.
pub(crate) trait HasKind {
    fn kind(&self, kinds: &Kinds, now: Moment) -> Kind;

    /// See [`Progress::waiting_since`]. The time before was the caller's.
    fn waiting_since(&self) -> Option<Moment> {
        None
    }

    /// What a layer further out already does for the call.
    fn covered(&self) -> Covered {
        Covered::default()
    }
}

/// What a layer leaves to one around it with which it shares state, so that it is done once.
#[derive(Clone, Copy, Default)]
pub(crate) struct Covered {
    pub(crate) permit: bool,
    pub(crate) count: bool,
    pub(crate) give_up: bool,
}

impl HasKind for Kind {
    fn kind(&self, _: &Kinds, _: Moment) -> Kind {
        self.clone()
    }
}

impl HasKind for Option<&CallOptions> {
    fn kind(&self, kinds: &Kinds, now: Moment) -> Kind {
        match self.and_then(CallOptions::operation_name) {
            Some(operation) => kinds.of_operation(operation, now),
            None => kinds.unnamed(),
        }
    }
}

/// One call in some protocol: how to send it again, stamp it, classify it and annotate it.
pub(crate) trait Exchange: HasKind {
    type Response;
    type Error: Into<BoxError>;
    type Future: Future<Output = Result<Self::Response, Self::Error>>;

    /// Whether the user's classifiers decide what is safe to repeat, there being no method to ask.
    const USER_VOUCHES: bool = false;

    /// Whether an attempt timeout runs to the end of the response, as gRPC's `grpc-timeout` does.
    #[cfg(feature = "http")]
    const TIMEOUT_COVERS_BODY: bool = false;

    /// Whether its service is another layer's, with nothing in between that could take time. The
    /// two then share their readings of the clock, and a timer.
    #[inline(always)]
    fn wraps_layer() -> bool {
        false
    }

    /// Runs at a server's first poll, before anything else is asked.
    fn arrive(&mut self, _engine: &Arc<Engine>, _now: Moment) {}

    /// What stands in for the policy's deadline, if the request's route has its own.
    fn route_deadline(&self) -> Option<Option<Duration>> {
        None
    }

    /// Whether the request is to be refused before any stage has seen it.
    fn is_shed(&self) -> bool {
        false
    }

    /// Takes the context that the request itself carries.
    fn context(&mut self) -> Option<Context> {
        None
    }

    fn options(&self) -> Option<&CallOptions>;

    /// What the protocol says about the call, before options and policy have their say.
    fn semantics(&self, _policy: &Policy) -> Semantics {
        Semantics::default()
    }

    fn operation(&self) -> Option<&str> {
        self.options()?.operation_name()
    }

    fn host(&self) -> Option<&str> {
        self.options()?.host.as_deref()
    }

    /// Its reason to pass an open circuit. Asked before each attempt is sent.
    fn claim(&self) -> Claim {
        Claim::None
    }

    /// What the dependency knows the caller by, for pacing. It must never be kept or logged.
    fn credential(&self) -> Option<&[u8]> {
        None
    }

    /// The model that is called, since each has rate limits of its own.
    fn model(&self) -> Option<&str> {
        None
    }

    /// The longest that a hint or pacing may delay the call, if that is less than its time allows.
    fn longest_wait(&self) -> Option<Duration> {
        None
    }

    /// Whether `failure` asks for a longer wait than that, which is then left to the caller.
    fn leaves_wait_to_caller(&self, failure: &Outcome) -> bool {
        let waits = failure.retry_after.zip(self.longest_wait());
        waits.is_some_and(|(asked, longest)| asked > longest)
    }

    fn poll_ready(&mut self, cx: &mut std::task::Context<'_>) -> Poll<Result<(), Self::Error>>;

    /// Starts an attempt. A second is asked for only if the call [is replayable](Self::is_replayable).
    fn send(&mut self, dispatch: &Dispatch<'_>) -> Self::Future;

    fn is_replayable(&self) -> bool;

    /// Asked when an attempt fails or seems to have run out of time.
    fn progress(&self) -> Progress {
        Progress::Waiting
    }

    /// Whether the caller has yet to produce some of the request's body.
    fn awaits_upload(&self) -> bool {
        false
    }

    /// A way to ask for the [progress](Self::progress) of an upload after the call has ended.
    #[cfg(feature = "http")]
    fn watch_upload(&self) -> Option<UploadWatch> {
        None
    }

    /// When the response began, for a protocol whose attempts go on after that.
    fn answered_at(&self) -> Option<Moment> {
        None
    }

    fn judge(&self, engine: &Engine, response: &Self::Response) -> Outcome;

    /// Adds what only the request can tell to the `failure` of attempt number `sent`.
    fn amend(&self, _policy: &Policy, _sent: u32, _failure: &mut Outcome) {}

    /// What the protocol can tell from a transport error.
    fn judge_error(&self, _error: &(dyn StdError + 'static)) -> Option<Outcome> {
        None
    }

    /// Whether the protocol forbids a retry after this error, whichever layer it came from.
    fn forbids_retry(&self, _outcome: &Outcome, _error: &(dyn StdError + 'static)) -> bool {
        false
    }

    /// The last word on an attempt that failed or was cut off, for a protocol that knows its effect
    /// better than any classifier.
    fn overrule(&self, _outcome: &mut Outcome, _error: Option<&(dyn StdError + 'static)>) {}

    /// A failed response as an error, to stand in for it once it has been dropped.
    fn describe(_response: &Self::Response) -> BoxError {
        "the response was classified as a failure".into()
    }

    /// The span of one attempt.
    fn span(&self, _dependency: &str, parent: &Span, resends: u32) -> Span {
        crate::telemetry::attempt_span(parent, resends)
    }

    /// Records a response's status in its attempt's span, and says whether it has one.
    fn record(_span: &Span, _response: &Self::Response, _failed: bool) -> bool {
        false
    }

    /// Whether more of the response is still to come, so that it needs a `BodyGuard`.
    fn is_streaming(_response: &Self::Response) -> bool {
        false
    }

    /// Whether the response is a stream of events, which may last and be silent for any time.
    #[cfg(feature = "http")]
    fn is_open_ended(_response: &Self::Response) -> bool {
        false
    }

    /// Gives a streaming response what it holds until its end.
    #[cfg(feature = "http")]
    fn attach(_response: &mut Self::Response, _guard: super::BodyGuard) {}

    /// Annotates the response that goes to the caller.
    fn annotate(&mut self, _response: &mut Self::Response, _report: Report) {}

    /// Keeps the limit that stopped the retries, for an error that is made from the response later.
    fn note_spent_budget(_response: &mut Self::Response, _limit: BudgetLimit) {}

    /// In observe mode, stands in for [`annotate`](Self::annotate). It changes nothing that is sent.
    fn annotate_quietly(&mut self, _response: &mut Self::Response, _report: Report) {}
}

/// What a request's method and headers say about it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Semantics {
    pub(crate) repeatable: bool,
    pub(crate) streaming: bool,
    /// It streams only if the other side agrees, and then not as a body.
    pub(crate) upgrading: bool,
}

/// How far an unfinished attempt has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(dead_code, reason = "which are made depends on the features")]
pub(crate) enum Progress {
    /// It waits for the response.
    Waiting,
    /// Its upload was last under way at this moment.
    Uploading(Moment),
    /// Its upload waits for more from the caller.
    AwaitingCaller,
    /// The caller's own request body broke off.
    CallerFailed,
    /// The response has begun, though the attempt may still fail and be repeated.
    Answered,
}

#[cfg(feature = "http")]
pub(crate) type UploadWatch = Box<dyn Fn() -> Progress + Send + Sync>;

impl Progress {
    /// For an attempt with an upload, since when it has been the dependency that it waits for.
    pub(crate) fn waiting_since(self) -> Option<Moment> {
        match self {
            Self::Uploading(at) => Some(at),
            Self::AwaitingCaller => Some(clock::now()),
            Self::Waiting | Self::CallerFailed | Self::Answered => None,
        }
    }
}

/// One try at an operation, as given to the closure of [`Dependency::run`](crate::Dependency::run).
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    number: u32,
    limit: Moment,
}

impl Attempt {
    /// Which attempt this is, from 1.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The time until the attempt is given up. Pass it to a driver that has timeouts of its own.
    pub fn remaining(&self) -> Duration {
        self.limit.since(clock::now())
    }
}

/// An attempt about to be sent, with all that the next hop may be told.
#[cfg_attr(
    not(feature = "http"),
    expect(dead_code, reason = "only HTTP has a next hop to tell")
)]
pub(crate) struct Dispatch<'a> {
    pub(crate) attempt: Attempt,
    /// The deadline to send on. It is later than `now`.
    pub(crate) deadline: Moment,
    pub(crate) body_deadline: Moment,
    pub(crate) now: Moment,
    pub(crate) owner: Owner,
    pub(crate) context: &'a Context,
    pub(crate) engine: &'a Engine,
}

impl<'a> Dispatch<'a> {
    /// `seen` is the call's `context` as this attempt sees it, and `sent` counts this attempt.
    #[inline(always)]
    pub(super) fn new<K: Stages>(
        engine: &'a Engine,
        context: &'a Context,
        seen: &Context,
        sent: u32,
        limit: Moment,
        now: Moment,
    ) -> Self {
        let number = if K::RETRY {
            sent
        } else {
            seen.flags.attempt.into()
        };
        Self {
            attempt: Attempt { number, limit },
            deadline: seen.deadline,
            body_deadline: seen.body_deadline,
            now,
            owner: seen.flags.owner,
            context,
            engine,
        }
    }
}
