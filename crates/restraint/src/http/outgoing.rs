//! A request on its way out: kept for the next attempt, and stamped for each.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{Extensions, Request};
use http_body::Body;

use super::replay::Upload;
use super::{CALL, CallHeader, RequestBody};
use crate::engine::{Dispatch, Engine, HasRetry, Stages};
use crate::{Attempt, BoxError, Builder, CallOptions, Context, Priority};

/// The headers in which APIs take a caller's key. Callers who have none are limited by address.
const CREDENTIALS: [&str; 5] = [
    "x-api-key",
    "api-key",
    "x-goog-api-key",
    "authorization",
    "x-forwarded-for",
];

/// To pass from one layer to the next takes less than this, and is no reason to write a header again.
const NO_WAIT: Duration = Duration::from_micros(100);

pub(crate) struct Outgoing {
    pub(crate) head: Parts,
    pub(crate) upload: Upload,
    pub(crate) options: Option<Box<CallOptions>>,
    /// What the newest attempt carried.
    pub(crate) nonce: Option<u64>,
    pub(crate) trust_refused_streams: bool,
    is_unstamped: bool,
}

/// Carries that setting to the layer next to the transport, which is the one that sees a refusal.
#[derive(Clone, Copy)]
struct TrustRefusedStreams;

/// Keeps the layers further in from writing `Restraint-Call` either.
#[derive(Clone, Copy)]
struct Unstamped;

impl<K: HasRetry> Builder<K> {
    /// Says that the dependency resets an HTTP/2 stream with `REFUSED_STREAM` only if it has not
    /// processed the request, so that even a write may be sent again.
    ///
    /// Off by default, since HAProxy also refuses a stream that it has forwarded.
    pub fn trust_refused_streams(mut self, trust: bool) -> Self {
        self.config.policy.trust_refused_streams = trust;
        self
    }

    /// Lets `hook` change the head of each attempt over HTTP or gRPC, such as to sign it or to add
    /// a tracing header. It runs in the attempt's span, once restraint's own headers are in place.
    ///
    /// Each attempt starts from the caller's request, and hooks run in the order they were added.
    /// Whether the call is repeatable has been decided by then.
    ///
    /// ```
    /// let stock = restraint::Dependency::builder("stock")
    ///     .before_attempt(|head, attempt| _ = head.headers.insert("x-attempt", attempt.number().into()))
    ///     .build()?;
    /// # Ok::<(), restraint::BoxError>(())
    /// ```
    pub fn before_attempt(
        mut self,
        hook: impl Fn(&mut Parts, Attempt) + Send + Sync + 'static,
    ) -> Self {
        self.config.attempt_hooks.push(Arc::new(hook));
        self
    }
}

impl Outgoing {
    #[inline]
    pub(crate) fn new<K: Stages, B>(request: Request<B>, engine: &Engine) -> Self
    where
        B: Body<Data = Bytes> + Send + 'static,
        B::Error: Into<BoxError>,
    {
        let (mut head, body) = request.into_parts();
        if engine.policy.trust_refused_streams {
            head.extensions.insert(TrustRefusedStreams);
        }
        if !engine.policy.restraint_headers {
            head.extensions.insert(Unstamped);
        }
        let options = head.extensions.get::<CallOptions>().cloned().map(Box::new);
        Self {
            options: options.or_else(|| engine.classifiers.request(&head)),
            upload: Upload::new(
                body,
                K::RETRY.then_some(engine.policy.replay_limit),
                &engine.replay_memory,
            ),
            nonce: None,
            is_unstamped: head.extensions.get::<Unstamped>().is_some(),
            trust_refused_streams: head.extensions.get::<TrustRefusedStreams>().is_some(),
            head,
        }
    }

    /// Layers further in get the context through the ambient frame, narrowed to the attempt.
    pub(crate) fn take_context(&mut self) -> Option<Context> {
        let context = self.head.extensions.remove()?;
        if self.head.extensions.is_empty() {
            // An emptied map would still be allocated again for each attempt.
            self.head.extensions = Extensions::new();
        }
        Some(context)
    }

    pub(crate) fn operation(&self) -> Option<&str> {
        self.options.as_deref()?.operation_name()
    }

    pub(crate) fn host(&self) -> Option<&str> {
        let named = self
            .options
            .as_ref()
            .and_then(|options| options.host.as_deref());
        let authority = || self.head.uri.authority()?.as_str().rsplit('@').next();
        named
            .or_else(authority)
            .or_else(|| self.head.headers.get(http::header::HOST)?.to_str().ok())
    }

    pub(crate) fn credential(&self) -> Option<&[u8]> {
        let headers = &self.head.headers;
        let value = CREDENTIALS.iter().find_map(|name| headers.get(*name))?;
        Some(value.as_bytes())
    }

    /// The request of the attempt being dispatched.
    #[inline]
    pub(crate) fn next<K: Stages>(&mut self, dispatch: &Dispatch<'_>) -> Request<RequestBody> {
        let mut head = if K::RETRY {
            let mut head = self.head.clone();
            // A copy has no room for another header, and the caller's own map usually has.
            std::mem::swap(&mut head.headers, &mut self.head.headers);
            head
        } else {
            let (mut kept, ()) = Request::new(()).into_parts();
            if K::BREAKER || K::ADMISSION {
                // They say what kind of call it was.
                kept.method = self.head.method.clone();
                kept.uri = self.head.uri.clone();
            }
            std::mem::replace(&mut self.head, kept)
        };
        let timeout = dispatch.deadline.remaining(dispatch.now);
        let total = (dispatch.deadline < dispatch.body_deadline).then(|| {
            dispatch
                .body_deadline
                .remaining(dispatch.now)
                .unwrap_or(Duration::MAX)
        });
        if self.is_unstamped {
            // It may have been copied from the request that is being served.
            head.headers.remove(CALL);
        } else if K::LEADS {
            let trusted = Some(dispatch.context).filter(|_| dispatch.engine.policy.trusted);
            // A structured field's integers have at most 15 digits.
            self.nonce = Some(rand::random::<u64>() >> 16);
            let call = CallHeader {
                timeout,
                total,
                attempt: Some(dispatch.attempt.number()),
                nonce: self.nonce,
                owned: dispatch.owner.is_above(),
                yields: dispatch.owner.yields(),
                priority: trusted
                    .map(Context::priority)
                    .filter(|priority| *priority != Priority::Normal),
                tenant: trusted.and_then(Context::tenant).map(str::to_owned),
                id: None,
            };
            head.headers.insert(CALL, call.to_value());
        } else if let Some(left) = timeout
            && let Some(stamp) = head.headers.get(CALL)
            && CallHeader::timeout_of(stamp).is_none_or(|said| said > left.saturating_add(NO_WAIT))
        {
            // The request has waited here since a layer further out stamped it.
            let call = CallHeader {
                timeout,
                total,
                ..CallHeader::from_headers(&head.headers)
            };
            head.headers.insert(CALL, call.to_value());
        }
        #[cfg(feature = "opentelemetry")]
        if K::RETRY && crate::telemetry::may_want_spans() {
            super::propagation::inject(&mut head.headers);
        }
        if K::RETRY {
            for hook in &dispatch.engine.attempt_hooks {
                hook(&mut head, dispatch.attempt);
            }
        }
        Request::from_parts(
            head,
            self.upload.next(dispatch.engine.policy.hedge.is_some()),
        )
    }
}
