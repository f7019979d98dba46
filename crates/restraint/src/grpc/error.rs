//! An [`Error`] as a gRPC status.

use std::error::Error as StdError;
use std::sync::Arc;

use h2::Reason;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response};
use tonic::{Code, Status, TimeoutExpired};

use super::headers::MEDIA_TYPE;
use super::{ReportExt, report, status};
use crate::error::{Origin, TimedOut, explain, find, hide_refusal};
use crate::http::{REPORT, transport};
use crate::{Class, Effect, Error, Report, Stop};

impl Error {
    /// The Trailers-Only response that tells a gRPC caller of this failure: `DEADLINE_EXCEEDED` for
    /// a timeout, and `UNAVAILABLE` for a refusal or when no response came.
    ///
    /// It names neither the dependency nor the cause, which are for your logs. In a tonic handler
    /// `?` gives the same status, and a `ServerLayer` does this for any service that returns one.
    pub fn to_grpc_response<B: Default>(&self) -> Response<B> {
        let mut response = Response::new(B::default());
        let headers = response.headers_mut();
        *headers = self.to_trailers();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
        response.extensions_mut().insert(self.report());
        response
    }

    pub(crate) fn to_trailers(&self) -> HeaderMap {
        // A gRPC client has already chosen, and knew more.
        let chosen = self
            .source()
            .and_then(|source| source.downcast_ref::<Status>())
            .filter(|status| status.metadata().contains_key(REPORT.as_str()));
        self.trailers_with(
            &chosen
                .cloned()
                .unwrap_or_else(|| self.status(self.is_timeout())),
        )
    }

    /// Puts a `Status` between the error and its source, which is where tonic looks for one.
    pub(super) fn for_tonic(self, ran_out_of_time: bool) -> Self {
        let mut status = status::read(&self.trailers_with(&self.status(ran_out_of_time)));
        let (report, origin) = (self.report(), Origin::of(&self.outcome()));
        let (dependency, limit) = (self.dependency().map(Arc::from), self.spent_budget());
        if let Some(source) = self.into_source() {
            status.set_source(hide_refusal(source).into());
        }
        Self::reported(report, origin, dependency, Some(status.into())).with_spent_budget(limit)
    }

    fn trailers_with(&self, status: &Status) -> HeaderMap {
        let mut fields = HeaderMap::new();
        status::write(&mut fields, status);
        status::repair(&mut fields);
        // The handler may have done other work, so only a server layer can vouch for the effect.
        report::stamp(
            &mut fields,
            self.report().with_effect(Effect::Unknown),
            None,
        );
        fields
    }

    fn status(&self, ran_out_of_time: bool) -> Status {
        let stop = self.report().stop();
        let code = match (stop, self.source()) {
            (Some(Stop::Cancelled), _) => Code::Cancelled,
            (Some(Stop::Shed | Stop::Breaker), _) => Code::Unavailable,
            _ if ran_out_of_time => Code::DeadlineExceeded,
            (_, None) => Code::Unavailable,
            (_, Some(cause)) => match declared(cause) {
                Some(status) => return status.clone(),
                None => code_of(cause),
            },
        };
        Status::new(code, format!("The call {}.", explain(stop)))
    }
}

/// So that `?` works in a tonic handler. The error stays the status's source.
impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let mut status = status::read(&error.to_trailers());
        status.set_source(Arc::new(error));
        status
    }
}

/// So that `?` works on a gRPC call in an HTTP handler. The status stays the error's source.
impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let mut report = status.report().unwrap_or_else(|| {
            let class = status::outcome(status.code()).class;
            let stop = match class {
                _ if status.code() == Code::DeadlineExceeded => Stop::Deadline,
                Some(Class::Rejected | Class::Permanent) => Stop::NotRetryable,
                _ => Stop::Exhausted,
            };
            Report::failure(1, stop, class.unwrap_or(Class::Unknown), Effect::Unknown)
        });
        // A report in metadata may be an unguarded server's word, which is no proof.
        if report.effect() == Effect::None && find::<Self>(&status).is_none() {
            report = report.with_effect(Effect::Unknown);
        }
        Self::of_response(report, Some(status.into()))
    }
}

/// A failure that somebody gave a status, as opposed to a transport's that tonic wrapped in one.
pub(crate) fn declared<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a Status> {
    find::<Status>(error)
        .filter(|status| status.code() != Code::Ok && !transport::is_transport_error(error))
}

/// The code of a transport's failure.
pub(crate) fn code_of(error: &(dyn StdError + 'static)) -> Code {
    if find::<TimeoutExpired>(error).is_some() || find::<TimedOut>(error).is_some() {
        return Code::DeadlineExceeded;
    }
    let reset = find::<h2::Error>(error).filter(|error| error.is_reset());
    match reset.and_then(h2::Error::reason) {
        None | Some(Reason::REFUSED_STREAM) => Code::Unavailable,
        Some(Reason::CANCEL) => Code::Cancelled,
        Some(Reason::ENHANCE_YOUR_CALM) => Code::ResourceExhausted,
        Some(Reason::INADEQUATE_SECURITY) => Code::PermissionDenied,
        Some(_) => Code::Internal,
    }
}
