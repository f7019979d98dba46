//! Warnings and stops, as the client gets them.

use std::fmt::Write as _;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue, Response, StatusCode};
use restraint_core::llm::Api;
use restraint_core::loops::{Money, Rule};

use super::accounts::Account;

/// The response header with the guard's verdict. It quotes nothing, since headers get logged.
pub(crate) const VERDICT: HeaderName = HeaderName::from_static("restraint-loop");

/// Why a run may not go on.
pub(super) struct Stop {
    pub(super) run: Option<String>,
    pub(super) rule: Rule,
    /// Where a detector found it.
    pub(super) step: Option<u64>,
    /// It may quote the conversation, so only the client is shown it.
    pub(super) explanation: String,
    pub(super) turns: u64,
    pub(super) account: Option<Account>,
}

impl Stop {
    pub(super) fn to_response(&self, api: Api) -> Response<Bytes> {
        let Self {
            rule,
            explanation,
            turns,
            ..
        } = self;
        let mut message =
            format!("restraint stopped this run ({rule}). {explanation} Spent: {turns} turns");
        if let Some(account) = self.account {
            let _ = write!(
                message,
                ", {:.1?}, {} tokens",
                account.age(),
                account.tokens
            );
            if account.money > Money::ZERO {
                let _ = write!(message, ", {} in money", account.money);
            }
        }
        let mut response = error(api, "run_stopped", &(message + "."));
        let verdict = verdict("stop", *rule, self.step);
        response.headers_mut().insert(VERDICT, verdict);
        response
    }
}

pub(super) fn verdict(word: &str, rule: Rule, step: Option<u64>) -> HeaderValue {
    let step = step
        .map(|step| format!(", step={step}"))
        .unwrap_or_default();
    let value = format!("verdict={word}, rule={rule}{step}");
    value.try_into().expect("rules' names are ASCII")
}

/// A 400 in the vendor's own shape, which its SDK raises with the message and does not retry.
pub(super) fn error(api: Api, code: &str, message: &str) -> Response<Bytes> {
    let mut response = Response::new(api.error(400, code, message).into());
    *response.status_mut() = StatusCode::BAD_REQUEST;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert("x-should-retry", HeaderValue::from_static("false"));
    response
}
