//! A gRPC call as the engine sees it.

use std::error::Error as StdError;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response, StatusCode, Uri};
use http_body::Body;
use restraint_core::breaker::Claim;
use restraint_core::kind::{Kind, Kinds};
use restraint_core::{Moment, Outcome};
use tonic::{Code, Status};
use tower_service::Service;
use tracing::field::Empty;
use tracing::{Span, info_span};

use super::attempt::{Attempt, AttemptInfo, BrokeOff, status_fields};
use super::ending::ClientEnding;
use super::headers::PREVIOUS_ATTEMPTS;
use super::judge::{Judge, Override};
use super::status::{self, Codes, NAMES, STATUS};
use super::timeout::{self, TIMEOUT};
use crate::context::ambient;
use crate::engine::{BodyGuard, Dispatch, Engine, Exchange, HasKind, Progress, Semantics, Stages};
use crate::http::body::Reply;
use crate::http::claim;
use crate::http::outgoing::Outgoing;
use crate::http::{REPORT, RequestBody};
use crate::sync::lock;
use crate::{BoxError, CallOptions, Class, Effect, Policy, Report, Stop, Verdict, clock};

/// It hands the service `S` requests whose body is an `Up`.
pub(super) struct GrpcExchange<S, K, Up> {
    pub(super) service: S,
    pub(super) request: Outgoing,
    /// A layer that never resends gives the request away.
    pub(super) uri: Uri,
    /// What the method was declared to be, by name or by policy.
    pub(super) semantics: Semantics,
    pub(super) retryable: Option<Codes>,
    pub(super) info: Arc<Mutex<AttemptInfo>>,
    pub(super) types: PhantomData<fn() -> (K, Up)>,
}

impl<S, K, Up> GrpcExchange<S, K, Up> {
    /// The name that the caller gave the call, or else its service and method.
    fn method(&self) -> &str {
        let path = self.uri.path();
        self.request
            .operation()
            .unwrap_or(path.trim_start_matches('/'))
    }

    fn as_judge(&self) -> Judge {
        Judge {
            retryable: self.retryable,
            nonce: self.request.nonce,
            trust_refused_streams: self.request.trust_refused_streams,
        }
    }
}

impl<S, K, Up> HasKind for GrpcExchange<S, K, Up> {
    fn kind(&self, kinds: &Kinds, now: Moment) -> Kind {
        kinds.of_operation(self.method(), now)
    }

    fn waiting_since(&self) -> Option<Moment> {
        self.request.upload.progress().waiting_since()
    }
}

impl<S, K, Up, B> Exchange for GrpcExchange<S, K, Up>
where
    S: Service<Request<Up>, Response = Response<B>, Error: Into<BoxError>>,
    K: Stages,
    Up: From<RequestBody>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
{
    type Response = Reply<B>;
    type Error = BoxError;
    type Future = Attempt<S::Future, B>;

    const TIMEOUT_COVERS_BODY: bool = true;

    /// A timeout that the caller set is a deadline for the whole call.
    fn context(&mut self) -> Option<crate::Context> {
        let context = self.request.take_context();
        let timeout = timeout::read(&self.request.head.headers);
        let headers = &mut self.request.head.headers;
        headers.remove(TIMEOUT);
        if K::RETRY {
            headers.remove(PREVIOUS_ATTEMPTS);
        }
        // One that a layer further out wrote is that layer's deadline, rounded down.
        let is_shorter = |timeout: &_| {
            ambient::inherit()
                .remaining()
                .is_none_or(|left| *timeout < left - left / 100_000)
        };
        match timeout.filter(is_shorter) {
            Some(timeout) => Some(
                context
                    .unwrap_or_else(ambient::inherit)
                    .with_timeout(timeout),
            ),
            None => context,
        }
    }

    fn options(&self) -> Option<&CallOptions> {
        self.request.options.as_deref()
    }

    fn semantics(&self, _: &Policy) -> Semantics {
        self.semantics
    }

    fn operation(&self) -> Option<&str> {
        Some(self.method())
    }

    fn host(&self) -> Option<&str> {
        self.request.host()
    }

    fn claim(&self) -> Claim {
        claim::of(&self.request.head)
    }

    fn credential(&self) -> Option<&[u8]> {
        self.request.credential()
    }

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.service.poll_ready(cx).map_err(Into::into)
    }

    fn send(&mut self, dispatch: &Dispatch<'_>) -> Self::Future {
        let mut request = self.request.next::<K>(dispatch);
        let headers = request.headers_mut();
        let number = if K::RETRY {
            dispatch.attempt.number()
        } else {
            1
        };
        if let Some(timeout) = dispatch.deadline.remaining(dispatch.now) {
            headers.insert(TIMEOUT, timeout::to_value(timeout));
        }
        if number > 1 {
            headers.insert(PREVIOUS_ATTEMPTS, (number - 1).into());
        }
        {
            let mut info = lock(&self.info);
            if let Some(encoding) = &info.encoding {
                headers.insert("grpc-accept-encoding", encoding.clone());
            }
            info.answered_at = None;
            info.limit = dispatch.now + dispatch.attempt.remaining();
            info.sent = number;
            info.context = dispatch.context.clone();
        }
        Attempt::new(
            self.service.call(request.map(Up::from)),
            Arc::clone(&self.info),
        )
    }

    fn is_replayable(&self) -> bool {
        self.request.upload.is_replayable()
    }

    fn progress(&self) -> Progress {
        match self.request.upload.progress() {
            Progress::CallerFailed => Progress::CallerFailed,
            _ if self.answered_at().is_some() => Progress::Answered,
            upload => upload,
        }
    }

    fn answered_at(&self) -> Option<Moment> {
        lock(&self.info).answered_at
    }

    fn judge(&self, engine: &Engine, reply: &Reply<B>) -> Outcome {
        let head = &reply.head;
        let overridden = match head.extensions.get::<Verdict>() {
            Some(verdict) => Some(Override::Transport(*verdict)),
            None => engine.classifiers.response(head).map(Override::Classifier),
        };
        let fields = status_fields(reply).unwrap_or(&head.headers);
        let mut outcome = self.as_judge().fields(engine, fields, overridden);
        if outcome.class.is_some()
            && engine
                .policy
                .no_effect_statuses
                .contains(&head.status.as_u16())
        {
            outcome.effect = Effect::None;
        }
        outcome
    }

    fn judge_error(&self, error: &(dyn StdError + 'static)) -> Option<Outcome> {
        let outcome = self.as_judge().error(error);
        let claims_no_effect = |outcome: Outcome| outcome.unread || outcome.effect == Effect::None;
        if error.is::<BrokeOff>() && outcome.is_none_or(claims_no_effect) {
            return Some(Outcome::failure(Class::Transient));
        }
        outcome
    }

    fn forbids_retry(&self, outcome: &Outcome, error: &(dyn StdError + 'static)) -> bool {
        self.as_judge().is_unlisted(outcome, error)
    }

    fn describe(reply: &Reply<B>) -> BoxError {
        let Some(status) = status_fields(reply).map(status::read) else {
            return "the response was classified as a failure".into();
        };
        // Its metadata spoke of one attempt, and must not pass for the call's.
        Status::new(status.code(), status.message()).into()
    }

    /// By OpenTelemetry's conventions for RPC clients.
    fn span(&self, dependency: &str, parent: &Span, resends: u32) -> Span {
        let uri = &self.uri;
        let method = uri.path().trim_start_matches('/');
        // A tonic channel keeps its address to itself, and the conventions allow a service's name.
        let named = self.options().and_then(|options| options.host.as_deref());
        let address = uri.host().or(named).unwrap_or(dependency);
        info_span!(
            target: "restraint",
            parent: parent,
            "attempt",
            otel.name = method,
            otel.kind = "client",
            otel.status_code = Empty,
            "error.type" = Empty,
            rpc.system.name = "grpc",
            rpc.method = method,
            rpc.status_code = Empty,
            restraint.attempt = i64::from(resends) + 1,
            server.address = address.trim_matches(['[', ']']),
            server.port = uri.port_u16().map(i64::from),
        )
    }

    fn record(span: &Span, reply: &Reply<B>, failed: bool) -> bool {
        let fields = status_fields(reply).or(reply.body.trailers());
        let Some(code) = fields.and_then(status::code) else {
            return false;
        };
        span.record("rpc.status_code", NAMES[code as usize]);
        if failed {
            span.record("error.type", NAMES[code as usize]);
        }
        true
    }

    /// A failure that follows a message is judged when the caller comes to it, however soon it came.
    fn is_streaming(reply: &Reply<B>) -> bool {
        reply.body.has_data() && reply.body.trailers().and_then(status::code) != Some(Code::Ok)
    }

    fn is_open_ended(_: &Reply<B>) -> bool {
        true
    }

    fn attach(reply: &mut Reply<B>, guard: BodyGuard) {
        reply.body.attach(guard);
    }

    /// The report goes beside the status. In the headers, tonic might write it over the final one.
    fn annotate(&mut self, Reply { head, body }: &mut Reply<B>, report: Report) {
        let info = lock(&self.info);
        let ending = ClientEnding {
            judge: self.as_judge(),
            sent: info.sent,
            repeatable: self
                .options()
                .and_then(|options| options.repeatable)
                .unwrap_or(self.semantics.repeatable),
            retries: K::RETRY,
        };
        if K::RETRY {
            head.status = StatusCode::OK;
            head.headers.remove(REPORT);
        }
        head.extensions.insert(report);
        if body.is_guarded() {
            return body.end_with(ending);
        }
        let fields = if head.headers.contains_key(STATUS) {
            Some(&mut head.headers)
        } else {
            body.trailers_mut()
        };
        let Some(fields) = fields else { return };
        // Some servers cancel a call whose time is up.
        let ran_out = report.stop() == Some(Stop::Deadline) && clock::now() >= info.limit;
        if ran_out && status::code(fields) == Some(Code::Cancelled) {
            status::set_code(fields, Code::DeadlineExceeded);
        }
        ending.stamp(fields, report);
    }

    fn annotate_quietly(&mut self, reply: &mut Reply<B>, report: Report) {
        reply.head.extensions.insert(report);
    }
}
