//! A handler as the engine sees it: one attempt, whose errors are its own business.

use std::any::Any;
use std::convert::Infallible;
use std::error::Error as StdError;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use restraint_core::kind::{Kind, Kinds};
use restraint_core::{Moment, Outcome};
use tower_service::Service;

use super::caller::Protocol;
use super::inbound::Inbound;
use crate::context::{ambient, nesting};
use crate::engine::{BodyGuard, Covered, Dispatch, Engine, Exchange, HasKind, Semantics};
use crate::error::{find, invites_resend};
use crate::http::body::Reply;
use crate::http::status;
use crate::sync::lock;
use crate::{BoxError, CallOptions, Class, Effect, Error, Policy, Report};

pub(super) type HandlerResult<B, E> = Result<Reply<B>, E>;

pub(super) struct ServerExchange<S, In, E> {
    service: S,
    request: Option<(Parts, In)>,
    pub(super) inbound: Inbound,
    /// An error from `poll_ready`, which is returned as the service's answer.
    readiness_error: Option<E>,
}

impl<S, In, E> ServerExchange<S, In, E> {
    #[inline(always)]
    pub(super) fn new(service: S, request: Request<In>, inbound: Inbound) -> Self {
        Self {
            service,
            request: Some(request.into_parts()),
            inbound,
            readiness_error: None,
        }
    }
}

impl<S, In, E> HasKind for ServerExchange<S, In, E> {
    fn kind(&self, kinds: &Kinds, now: Moment) -> Kind {
        let options = self.inbound.options.as_deref();
        match options.and_then(CallOptions::operation_name) {
            Some(operation) => kinds.of_operation(operation, now),
            None => self.inbound.target.kind(kinds, now),
        }
    }

    fn covered(&self) -> Covered {
        self.inbound.covered
    }
}

impl<S, In, Out, E> Exchange for ServerExchange<S, In, E>
where
    S: Service<Request<In>, Response = Response<Out>, Error = E>,
    E: 'static,
    Out: Body<Data = Bytes> + Unpin,
    Out::Error: Into<BoxError>,
{
    type Response = HandlerResult<Out, E>;
    type Error = Infallible;
    type Future = HandlerFuture<S::Future, E>;

    fn arrive(&mut self, engine: &Arc<Engine>, now: Moment) {
        if let Some((head, _)) = &self.request {
            self.inbound.arrive(head, engine, now);
        }
    }

    fn route_deadline(&self) -> Option<Option<Duration>> {
        self.inbound.route_deadline
    }

    fn context(&mut self) -> Option<crate::Context> {
        self.inbound.context.take()
    }

    fn is_shed(&self) -> bool {
        self.inbound.is_shed
    }

    fn options(&self) -> Option<&CallOptions> {
        self.inbound.options.as_deref()
    }

    fn semantics(&self, _: &Policy) -> Semantics {
        Semantics {
            repeatable: false,
            streaming: self.inbound.streaming,
            upgrading: self.inbound.upgrading,
        }
    }

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.readiness_error = ready!(self.service.poll_ready(cx)).err();
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn send(&mut self, dispatch: &Dispatch<'_>) -> Self::Future {
        let future = match &mut self.request {
            Some((head, _)) if self.readiness_error.is_none() => {
                head.extensions.insert(ambient::share());
                let request = self.request.take();
                request.map(|(head, body)| self.service.call(Request::from_parts(head, body)))
            }
            _ => None,
        };
        // A handler is not a layer, whatever it calls first.
        nesting::forget_layer_called();
        let has_permit = dispatch.engine.admission.is_some() && !self.inbound.covered.permit;
        HandlerFuture {
            future,
            _permit_for_work: PermitForWork {
                context: has_permit.then(|| dispatch.context.clone()),
            },
            readiness_error: self.readiness_error.take(),
            protocol: self.inbound.caller.protocol,
        }
    }

    fn is_replayable(&self) -> bool {
        false
    }

    fn judge(&self, engine: &Engine, handled: &Self::Response) -> Outcome {
        let Ok(reply) = handled else {
            return Outcome::failure(Class::Unknown);
        };
        let head = &reply.head;
        let mut outcome = status::classify(head, &engine.policy.distrust, false);
        #[cfg(feature = "grpc")]
        if self.inbound.caller.protocol == Protocol::Grpc {
            outcome = super::grpc::judge(reply).unwrap_or(outcome);
        }
        // The response is a failed call's own, passed on or made from its error.
        if outcome.class.is_some()
            && let Some(call) = head
                .extensions
                .get::<Report>()
                .filter(|call| !call.is_success())
        {
            outcome.class = call.class();
            outcome.absorb(call);
            if self.inbound.caller.settings.relay && call.effect() == Effect::None {
                outcome.effect = Effect::None;
                outcome.attempts = call.attempts();
            }
        }
        outcome
    }

    fn is_streaming(handled: &Self::Response) -> bool {
        handled
            .as_ref()
            .is_ok_and(|reply| reply.body.is_streaming())
    }

    fn is_open_ended(handled: &Self::Response) -> bool {
        handled.as_ref().is_ok_and(Reply::is_open_ended)
    }

    fn attach(handled: &mut Self::Response, guard: BodyGuard) {
        if let Ok(reply) = handled {
            reply.body.attach_in_server(guard);
        }
    }

    fn annotate(&mut self, handled: &mut Self::Response, report: Report) {
        if let Ok(reply) = handled {
            self.inbound.caller.annotate(reply, report);
        }
    }

    fn annotate_quietly(&mut self, handled: &mut Self::Response, report: Report) {
        if let Ok(reply) = handled {
            self.inbound.caller.withhold_report(&mut reply.head.headers);
        }
        self.inbound.caller.notify_parent(report);
    }
}

/// Goes with the handler, just before the request's permit is given back. If work that the handler
/// began keeps the permit, this leaves it one in its place.
struct PermitForWork {
    /// Present if the request has a permit from this layer, which is the nearest server in it.
    context: Option<crate::Context>,
}

impl Drop for PermitForWork {
    #[inline]
    fn drop(&mut self) {
        if let Some(context) = &self.context
            && let Some(work) = context.unfinished_work()
            && let Some((engine, _)) = context.servers::<Engine>().next()
            && let Some(admission) = &engine.admission
        {
            *lock(&work.permit) = Some(Box::new(admission.spare(engine)));
        }
    }
}

pin_project! {
    pub(super) struct HandlerFuture<F, E> {
        #[pin]
        future: Option<F>,
        // After `future`, so that the handler's own `KeptPermit`s have gone when it is dropped.
        _permit_for_work: PermitForWork,
        readiness_error: Option<E>,
        protocol: Protocol,
    }
}

impl<F, B, E> Future for HandlerFuture<F, E>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
    E: 'static,
{
    type Output = Result<HandlerResult<B, E>, Infallible>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let result = match this.readiness_error.take() {
            Some(error) => Err(error),
            None => {
                let future = this.future.as_pin_mut();
                ready!(future.expect("polled after completion").poll(cx))
            }
        };
        Poll::Ready(Ok(match result {
            Ok(response) => Ok(Reply::new(response, cx)),
            Err(error) => answer_for(&error, *this.protocol).ok_or(error),
        }))
    }
}

/// The response that stands in for a handler's error, if it needs one: a failed call that was
/// passed on with `?`, or an error that hyper would turn into a refusal of the caller's stream.
fn answer_for<B>(error: &dyn Any, protocol: Protocol) -> Option<Reply<B>> {
    let error = as_error(error)?;
    let response = match find::<Error>(error) {
        Some(failed_call) => protocol.response_for(failed_call),
        None if invites_resend(error) => {
            protocol.response_for(&Error::new(Class::Transient, error.to_string()))
        }
        None => return None,
    };
    let (head, body) = response.into_parts();
    Some(Reply { head, body })
}

/// A service's error may be of any type, so only the sources of known types can be searched.
fn as_error(error: &dyn Any) -> Option<&(dyn StdError + 'static)> {
    fn cast<E: StdError + 'static>(error: &dyn Any) -> Option<&(dyn StdError + 'static)> {
        Some(error.downcast_ref::<E>()?)
    }

    if let Some(boxed) = error.downcast_ref::<BoxError>() {
        return Some(&**boxed);
    }
    let transport_errors = [
        cast::<std::io::Error>(error),
        #[cfg(feature = "hyper")]
        cast::<h2::Error>(error),
        #[cfg(feature = "hyper")]
        cast::<hyper::Error>(error),
        #[cfg(feature = "hyper")]
        cast::<hyper_util::client::legacy::Error>(error),
        #[cfg(feature = "reqwest")]
        cast::<reqwest::Error>(error),
        #[cfg(feature = "grpc")]
        cast::<tonic::Status>(error),
    ];
    let mut transport_errors = transport_errors.into_iter().flatten();
    cast::<Error>(error).or_else(|| transport_errors.find(|error| invites_resend(*error)))
}
