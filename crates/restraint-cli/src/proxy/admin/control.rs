//! An operator's changes: forcing a breaker, and shedding work of low priority.

use std::fmt::Display;
use std::time::Duration;

use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use restraint::{BreakerMode, Priority};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use subtle::ConstantTimeEq;
use tokio::time::Instant;

use super::context::Admin;
use super::error::AdminError;
use super::journal::{Change, Setting};
use super::state;
use crate::proxy::http2::ReceivedBody;
use crate::proxy::message::fields;
use crate::proxy::upstream::{Backend, UpstreamStatus};
use crate::settings::{Secret, TOKEN_VARIABLE, UpstreamUrl};

const MAX_BODY_SIZE: usize = 16 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_NOTE_LEN: usize = 200;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BreakerChange {
    dependency: String,
    /// Unset, all of them.
    upstream: Option<UpstreamUrl>,
    mode: BreakerMode,
    by: Option<String>,
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SheddingChange {
    dependency: String,
    below: Priority,
    by: Option<String>,
    reason: Option<String>,
}

pub(super) async fn set_shedding(
    admin: &Admin,
    request: Request<ReceivedBody>,
) -> Result<(), AdminError> {
    authorize(admin, &request)?;
    let SheddingChange {
        dependency,
        below,
        by,
        reason,
    } = read_json(request).await?;
    let (by, reason) = (note("by", by)?, note("reason", reason)?);
    let backend = find_backend(admin, &dependency)?;
    if backend
        .stacks()
        .all(|stack| stack.dependency.policy().admission.is_none())
    {
        return Err(switched_off("admission"));
    }
    if below != Priority::Sheddable {
        check_enforced(backend)?;
    }
    for stack in backend.stacks() {
        stack.dependency.shed_below(below);
    }
    tracing::warn!(dependency, %below, by, reason, "an operator set what is shed");
    admin.status.journal.add(Change {
        at: Instant::now(),
        dependency,
        upstream: None,
        setting: Setting::Below(below),
        by,
        reason,
    });
    Ok(())
}

pub(super) async fn set_breaker_mode(
    admin: &Admin,
    request: Request<ReceivedBody>,
) -> Result<(), AdminError> {
    authorize(admin, &request)?;
    let BreakerChange {
        dependency,
        upstream,
        mode,
        by,
        reason,
    } = read_json(request).await?;
    let (by, reason) = (note("by", by)?, note("reason", reason)?);
    let backend = find_backend(admin, &dependency)?;
    let is_named = |status: &UpstreamStatus| upstream.as_ref().is_none_or(|url| *url == status.url);
    if !backend.base.roster.statuses().iter().any(is_named) {
        return Err(AdminError::new(
            StatusCode::NOT_FOUND,
            "There is no such upstream.",
        ));
    }
    if !backend.stacks().any(|stack| stack.roster.has_breakers()) {
        return Err(switched_off("breaker"));
    }
    if mode == BreakerMode::ForcedOpen {
        check_enforced(backend)?;
    }
    for stack in backend.stacks() {
        stack.roster.set_breaker_mode(upstream.as_ref(), mode);
    }
    let upstream = upstream.map(String::from);
    tracing::warn!(dependency, upstream, %mode, by, reason, "an operator set a breaker");
    admin.status.journal.add(Change {
        at: Instant::now(),
        dependency,
        upstream,
        setting: Setting::Mode(mode),
        by,
        reason,
    });
    Ok(())
}

/// What an operator says of a change. A blank is the same as nothing.
fn note(key: &str, text: Option<String>) -> Result<Option<String>, AdminError> {
    match text.as_deref().map(str::trim) {
        None | Some("") => Ok(None),
        Some(text) if text.chars().count() <= MAX_NOTE_LEN => Ok(Some(text.to_owned())),
        Some(_) => Err(bad_body(format!(
            "`{key}` has over {MAX_NOTE_LEN} characters"
        ))),
    }
}

fn authorize<B>(admin: &Admin, request: &Request<B>) -> Result<(), AdminError> {
    if is_from_another_site(request) {
        let detail = "Changes are not taken from another site's page.";
        return Err(AdminError::new(StatusCode::FORBIDDEN, detail));
    }
    let Some(Secret(token)) = &admin.token else {
        let detail = format!("Changes are off until `admin_token` or {TOKEN_VARIABLE} is set.");
        return Err(AdminError::new(StatusCode::FORBIDDEN, detail));
    };
    match bearer_token(request) {
        Some(given) if given.as_bytes().ct_eq(token.as_bytes()).into() => Ok(()),
        _ => {
            let detail = "The admin token is missing or wrong. Send it as a bearer token.";
            Err(AdminError::new(StatusCode::UNAUTHORIZED, detail))
        }
    }
}

/// A page on another site can't add `Authorization` without a preflight, which is never granted.
/// Its origin is checked all the same.
fn is_from_another_site<B>(request: &Request<B>) -> bool {
    if let Some(origin) = header(request, "origin") {
        let origin_host = origin.split_once("://").map(|(_, host)| host);
        if origin_host != fields::host(request) {
            return true;
        }
    }
    !matches!(
        header(request, "sec-fetch-site"),
        None | Some("same-origin" | "none")
    )
}

fn bearer_token<B>(request: &Request<B>) -> Option<&str> {
    let (scheme, token) = header(request, "authorization")?.split_once(' ')?;
    scheme
        .eq_ignore_ascii_case("bearer")
        .then_some(token.trim())
}

/// A value that is not text is read as empty, so that it still counts as present.
fn header<'a, B>(request: &'a Request<B>, name: &str) -> Option<&'a str> {
    Some(request.headers().get(name)?.to_str().unwrap_or_default())
}

async fn read_json<T: DeserializeOwned>(request: Request<ReceivedBody>) -> Result<T, AdminError> {
    let reading = Limited::new(request.into_body(), MAX_BODY_SIZE).collect();
    let body = tokio::time::timeout(BODY_TIMEOUT, reading)
        .await
        .map_err(bad_body)?
        .map_err(bad_body)?;
    serde_json::from_slice(&body.to_bytes()).map_err(bad_body)
}

fn bad_body(why: impl Display) -> AdminError {
    AdminError::new(
        StatusCode::BAD_REQUEST,
        format!("The body is wrong: {why}."),
    )
}

fn find_backend<'a>(admin: &'a Admin, name: &str) -> Result<&'a Backend, AdminError> {
    let backend = admin.backends.iter().find(|backend| backend.name == name);
    backend.ok_or_else(|| {
        AdminError::new(
            StatusCode::NOT_FOUND,
            format!("No dependency is named {name:?}."),
        )
    })
}

/// An operator must not be told that work is being refused when it is not.
fn check_enforced(backend: &Backend) -> Result<(), AdminError> {
    if state::is_only_observed(backend) {
        let detail = "This dependency has `mode = \"observe\"`, so it refuses nothing.";
        return Err(AdminError::new(StatusCode::CONFLICT, detail));
    }
    Ok(())
}

fn switched_off(key: &str) -> AdminError {
    AdminError::new(
        StatusCode::CONFLICT,
        format!("This dependency has `{key} = false`."),
    )
}
