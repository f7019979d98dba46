//! What differs when the request is a gRPC call: the status, and so the report, comes last.

use http::HeaderMap;
use restraint_core::Outcome;
use tonic::{Code, Status};

use super::caller::Caller;
use crate::engine::BodyGuard;
use crate::error::find;
use crate::grpc::error::declared;
use crate::grpc::headers::PREVIOUS_ATTEMPTS;
use crate::grpc::status::{self, STATUS};
use crate::grpc::{report, timeout};
use crate::http::body::{End, Ending, Reply};
use crate::http::fields::digits;
use crate::http::{CallHeader, REPORT, report_header, transport};
use crate::{BoxError, Class, Effect, Error, Report, Stop};

/// Adds gRPC's own headers to what the caller said in ours.
pub(super) fn read(headers: &HeaderMap) -> CallHeader {
    let mut call = CallHeader::from_headers(headers);
    call.timeout = call.timeout.into_iter().chain(timeout::read(headers)).min();
    let previous = headers
        .get(PREVIOUS_ATTEMPTS)
        .and_then(|count| digits(count.as_bytes()));
    // A client that says this in gRPC's way alone has retries of its own, and is using them.
    if call.attempt.is_none()
        && let Some(previous @ 1..) = previous
    {
        call.attempt = Some(previous.saturating_add(1).try_into().unwrap_or(u32::MAX));
        (call.owned, call.yields) = (true, false);
    }
    call
}

/// Judges a reply whose status is already there.
pub(super) fn judge<B>(Reply { head, body }: &Reply<B>) -> Option<Outcome> {
    let fields = Some(&head.headers).filter(|headers| headers.contains_key(STATUS));
    Some(judge_fields(fields.or(body.trailers())?))
}

/// A status that a handler passed on from a call has that call's report with it.
fn judge_fields(fields: &HeaderMap) -> Outcome {
    let mut outcome = status::outcome(status::code(fields).unwrap_or(Code::Unknown));
    if let Some(call) = report::read(fields) {
        outcome.class = outcome.class.map(|own| call.class().unwrap_or(own));
        outcome.absorb(&call);
    }
    outcome
}

impl Caller {
    /// Puts the report beside the status, and in the headers for a caller who acts on those.
    /// It says whether it did: a router or a middleware may have answered in plain HTTP.
    pub(super) fn annotate_grpc<B>(
        &self,
        Reply { head, body }: &mut Reply<B>,
        report: Report,
    ) -> bool {
        if head.headers.contains_key(STATUS) {
            self.stamp_status(&mut head.headers, report);
            return true;
        }
        if !crate::grpc::is_grpc(&head.headers) {
            return false;
        }
        head.headers
            .insert(REPORT, report_header::to_value(report, None));
        self.withhold_report(&mut head.headers);
        if body.is_guarded() {
            body.end_with(self.clone());
        } else if let Some(trailers) = body.trailers_mut() {
            self.stamp_status(trailers, report);
        }
        true
    }

    fn stamp_status(&self, fields: &mut HeaderMap, report: Report) {
        status::repair(fields);
        report::stamp(fields, report, self.nonce);
        // Relayed from a call, it would count another hop's attempts.
        fields.remove(PREVIOUS_ATTEMPTS);
        self.finish(fields, report);
    }
}

impl Ending for Caller {
    fn is_real_failure(&self, trailers: &HeaderMap) -> bool {
        status::is_real_failure(trailers)
    }

    /// Every end is a status. A reset stream would tell the caller nothing.
    fn end(&self, guard: &BodyGuard, end: End) -> Result<HeaderMap, BoxError> {
        let mut trailers = match end {
            End::Trailers(trailers) => trailers,
            End::Interrupted(error) => error.to_trailers(),
            End::Broken(error) => trailers_for(&error),
        };
        let mut outcome = judge_fields(&trailers);
        for calls in [guard.report()].iter().chain(&guard.inner_report()) {
            outcome.absorb(calls);
        }
        let report = match outcome.class {
            None => Report::success(outcome.attempts),
            Some(class) => {
                guard.fail(&outcome);
                let stop = outcome.stop.unwrap_or(match class {
                    Class::Rejected | Class::Permanent => Stop::NotRetryable,
                    _ if guard.context().retries_owned() => Stop::Owned,
                    _ => Stop::Exhausted,
                });
                Report::failure(outcome.attempts, stop, class, Effect::Unknown)
                    .with_final(outcome.is_final)
            }
        };
        self.stamp_status(&mut trailers, report);
        Ok(trailers)
    }
}

fn trailers_for(error: &BoxError) -> HeaderMap {
    if let Some(error) = find::<Error>(&**error) {
        return error.to_trailers();
    }
    let code = if transport::is_transport_error(&**error) {
        Code::Unavailable
    } else {
        Code::Internal
    };
    let broke_off = Status::new(code, "The response broke off.");
    let mut trailers = HeaderMap::new();
    status::write(&mut trailers, declared(&**error).unwrap_or(&broke_off));
    trailers
}
