//! The status in a response's trailers, or in the headers of a Trailers-Only response.

use base64::Engine as _;
use base64::alphabet;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use http::{HeaderMap, HeaderName, StatusCode};
use restraint_core::Outcome;
pub(crate) use restraint_core::grpc::CODE_NAMES as NAMES;
use tonic::{Code, Status};

use crate::{Class, Stop};

pub(crate) const STATUS: HeaderName = HeaderName::from_static("grpc-status");
const MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
pub(super) const DETAILS: HeaderName = HeaderName::from_static("grpc-status-details-bin");

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// A set of codes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Codes(u32);

impl Codes {
    pub(super) fn contains(self, code: Code) -> bool {
        self.0 & (1 << code as u32) != 0
    }
}

impl FromIterator<Code> for Codes {
    fn from_iter<I: IntoIterator<Item = Code>>(codes: I) -> Self {
        Self(
            codes
                .into_iter()
                .fold(0, |set, code| set | 1 << code as u32),
        )
    }
}

/// The code among these fields. tonic's way of saying that its timer ran out is read as a timeout.
pub(crate) fn code(fields: &HeaderMap) -> Option<Code> {
    let is_tonic_timeout = || {
        fields
            .get(MESSAGE)
            .is_some_and(|text| text == "Timeout%20expired")
    };
    Some(match Code::from_bytes(fields.get(STATUS)?.as_bytes()) {
        Code::Cancelled if is_tonic_timeout() => Code::DeadlineExceeded,
        code => code,
    })
}

/// Once time is up, a success is too late and a cancellation is only an echo of that. Any other
/// code says more than "deadline exceeded" would.
pub(crate) fn is_real_failure(trailers: &HeaderMap) -> bool {
    !matches!(code(trailers), None | Some(Code::Ok | Code::Cancelled))
}

/// What a code says by default.
pub(crate) fn outcome(code: Code) -> Outcome {
    let class = match code {
        Code::Ok => return Outcome::SUCCESS,
        Code::InvalidArgument
        | Code::NotFound
        | Code::AlreadyExists
        | Code::PermissionDenied
        | Code::Unauthenticated
        | Code::FailedPrecondition
        | Code::OutOfRange
        | Code::Aborted => Class::Rejected,
        Code::Unimplemented | Code::DataLoss => Class::Permanent,
        Code::ResourceExhausted => Class::Throttled,
        Code::Unavailable | Code::DeadlineExceeded => Class::Transient,
        Code::Unknown | Code::Internal | Code::Cancelled => Class::Unknown,
    };
    Outcome {
        stop: (code == Code::DeadlineExceeded).then_some(Stop::Deadline),
        ..Outcome::failure(class)
    }
}

/// The status of a response that has none of its own.
pub(super) fn of_http(status: StatusCode) -> Status {
    let code = match status.as_u16() {
        400 => Code::Internal,
        401 => Code::Unauthenticated,
        403 => Code::PermissionDenied,
        404 => Code::Unimplemented,
        429 | 502..=504 => Code::Unavailable,
        _ => Code::Unknown,
    };
    let http = status.as_u16();
    Status::new(
        code,
        format!("The response, HTTP {http}, had no gRPC status."),
    )
}

/// Makes received fields fit for tonic, which panics on details that are not base64.
pub(crate) fn repair(fields: &mut HeaderMap) {
    if fields
        .get(DETAILS)
        .is_some_and(|details| BASE64.decode(details).is_err())
    {
        fields.remove(DETAILS);
    }
    match code(fields) {
        Some(Code::DeadlineExceeded) => set_code(fields, Code::DeadlineExceeded),
        Some(_) => {}
        None => write(fields, &of_http(StatusCode::OK)),
    }
}

/// The whole status among fields that have been [repaired](repair).
pub(super) fn read(fields: &HeaderMap) -> Status {
    Status::from_header_map(fields).unwrap_or_else(|| of_http(StatusCode::OK))
}

pub(crate) fn write(fields: &mut HeaderMap, status: &Status) {
    if status.add_header(fields).is_err() {
        set_code(fields, status.code());
    }
}

pub(super) fn set_code(fields: &mut HeaderMap, code: Code) {
    fields.insert(STATUS, (code as i32).into());
}
