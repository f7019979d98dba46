//! A report, and the advice that goes with it, as gRPC metadata.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use tonic::metadata::MetadataMap;
use tonic::{Response, Status};
use tonic_types::{ErrorDetails, StatusExt};

use super::status::{self, DETAILS};
use crate::error::find;
use crate::http::REPORT;
use crate::http::fields::digits;
use crate::http::report_header::{self, ReportHeader};
use crate::{Error, Report};

const PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");

/// Reads the [`Report`] of a gRPC call.
///
/// There is always one if the call went through a [`Client`](super::Client). Otherwise it is the
/// server's, if that has a `ServerLayer`, and its effect is the server's word and not a proof.
///
/// ```
/// use restraint::Effect;
/// use restraint::grpc::ReportExt;
///
/// fn needs_reconciling(status: &tonic::Status) -> bool {
///     status.report().is_none_or(|report| report.effect() != Effect::None)
/// }
/// ```
pub trait ReportExt: sealed::Sealed {
    /// How many attempts were made, why they stopped, and whether the effect may have happened.
    ///
    /// The `Response` of a stream tells of the call so far. Its trailers, or the `Status` that ends
    /// it, tell of the whole.
    fn report(&self) -> Option<Report>;
}

impl ReportExt for Status {
    fn report(&self) -> Option<Report> {
        if let Some(error) = find::<Error>(self) {
            return Some(error.report());
        }
        // tonic may write the headers of a response that began well over its trailers.
        let report = self
            .metadata()
            .report()
            .filter(|report| !report.is_success())?;
        Some(report.with_retry_after(report.retry_after().max(retry_info(self))))
    }
}

impl<T> ReportExt for Response<T> {
    fn report(&self) -> Option<Report> {
        self.metadata()
            .report()
            .or_else(|| self.extensions().get().copied())
    }
}

impl<T> ReportExt for Result<Response<T>, Status> {
    fn report(&self) -> Option<Report> {
        self.as_ref().map_or_else(Status::report, Response::report)
    }
}

impl ReportExt for MetadataMap {
    fn report(&self) -> Option<Report> {
        let fields = self.as_ref();
        let wait = match pushback(fields) {
            Some(Pushback::After(wait)) => Some(wait),
            _ => None,
        };
        Some(read(fields)?.with_retry_after(wait))
    }
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for tonic::Status {}
    impl Sealed for tonic::metadata::MetadataMap {}
    impl<T> Sealed for tonic::Response<T> {}
    impl<T> Sealed for Result<tonic::Response<T>, tonic::Status> {}
}

pub(crate) fn read(fields: &HeaderMap) -> Option<Report> {
    ReportHeader::from_headers(fields).map(ReportHeader::to_report)
}

/// Writes a report beside a status, with the advice that other gRPC clients obey.
pub(crate) fn stamp(fields: &mut HeaderMap, report: Report, nonce: Option<u64>) {
    fields.insert(REPORT, report_header::to_value(report, nonce));
    if let Some(wait) = report.retry_after() {
        fields.insert(PUSHBACK, millis(wait).into());
        if !fields.contains_key(DETAILS) {
            let bare = status::read(fields);
            status::write(fields, &with_retry_info(&bare, wait));
        }
    }
    if report.is_final() {
        fields.insert(PUSHBACK, HeaderValue::from_static("-1"));
    }
}

fn with_retry_info(status: &Status, wait: Duration) -> Status {
    let details = ErrorDetails::with_retry_info(Some(wait));
    Status::with_error_details(status.code(), status.message(), details)
}

/// Rounded up, because a hint is never shortened.
fn millis(wait: Duration) -> i32 {
    wait.as_nanos()
        .div_ceil(1_000_000)
        .try_into()
        .unwrap_or(i32::MAX)
}

/// A server's word on the next attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pushback {
    After(Duration),
    Never,
}

/// Unlike an HTTP hint, one that is malformed or repeated means "never".
pub(super) fn pushback(fields: &HeaderMap) -> Option<Pushback> {
    let mut lines = fields.get_all(PUSHBACK).into_iter();
    let wait = digits(lines.next()?.as_bytes()).filter(|_| lines.next().is_none());
    Some(wait.map_or(Pushback::Never, |wait| {
        Pushback::After(Duration::from_millis(wait))
    }))
}

pub(super) fn retry_info(status: &Status) -> Option<Duration> {
    status.get_details_retry_info()?.retry_delay
}
