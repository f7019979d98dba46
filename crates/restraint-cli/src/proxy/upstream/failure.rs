//! Why a call ended with no response, in the words of `Proxy-Status` (RFC 9209).

use std::io;

use restraint::{Class, Error, Stop};

use super::dial::ConnectError;
use super::endpoint::UnknownCoding;
use crate::proxy::message::refusal::Refusal;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Failure {
    /// The request itself was at fault.
    Client(Refusal),
    /// One of RFC 9209's error types.
    Upstream(&'static str),
}

impl Failure {
    pub(crate) const TIMEOUT: Self = Self::Upstream("http_response_timeout");

    pub(crate) fn of(error: &Error) -> Self {
        let report = error.report();
        if let Some(refusal) = error.find::<Refusal>() {
            return Self::Client(*refusal);
        }
        if report.class() == Some(Class::Rejected) {
            return Self::Client(Refusal::BROKEN_BODY);
        }
        if error.find::<UnknownCoding>().is_some() {
            return Self::Upstream("http_protocol_error");
        }
        match report.stop() {
            Some(Stop::Breaker) => Self::Upstream("destination_unavailable"),
            Some(Stop::Shed) => Self::Upstream("connection_limit_reached"),
            _ if error.is_timeout() => Self::TIMEOUT,
            _ => Self::Upstream(transport_error_type(error)),
        }
    }
}

fn transport_error_type(error: &Error) -> &'static str {
    if let Some(error) = error.find::<ConnectError>() {
        return error.error_type;
    }
    // A rehearsed refusal has dialled nothing.
    if (error.find::<io::Error>()).is_some_and(|it| it.kind() == io::ErrorKind::ConnectionRefused) {
        return "connection_refused";
    }
    match error.find::<hyper::Error>() {
        Some(error) if error.is_parse_too_large() => "http_response_header_section_size",
        Some(error) if error.is_parse() => "http_protocol_error",
        _ => "connection_terminated",
    }
}
