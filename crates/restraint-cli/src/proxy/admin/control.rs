//! An operator's changes: forcing a breaker, and shedding work of low priority.

use std::time::Duration;

use http::header::{AUTHORIZATION, ORIGIN};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use restraint::{BreakerMode, Priority};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use subtle::ConstantTimeEq;

use super::{Admin, Refused};
use crate::proxy::backend::Backend;
use crate::proxy::headers;
use crate::settings::{Secret, TOKEN_VARIABLE, UpstreamUrl};

const LARGEST_BODY: usize = 16 << 10;
const TIME_FOR_BODY: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Force {
    dependency: String,
    /// Unset, all of them.
    upstream: Option<UpstreamUrl>,
    mode: BreakerMode,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Shed {
    dependency: String,
    below: Priority,
}

pub(super) async fn apply(admin: &Admin, request: Request<Incoming>) -> Result<(), Refused> {
    authorize(admin, &request)?;
    if request.uri().path() == "/shed" {
        let Shed { dependency, below } = read(request).await?;
        let lanes = &find(admin, &dependency)?.lanes;
        if (lanes.iter()).all(|lane| lane.dependency.policy().admission.is_none()) {
            return Err(switched_off("admission"));
        }
        (lanes.iter()).for_each(|lane| lane.dependency.shed_below(below));
        tracing::warn!(dependency, %below, "an operator set what is shed");
        return Ok(());
    }
    let force: Force = read(request).await?;
    let backend = find(admin, &force.dependency)?;
    let is_meant = |url| force.upstream.as_ref().is_none_or(|meant| meant == url);
    let breakers: Vec<_> = (backend.lanes.iter())
        .flat_map(|lane| lane.upstreams.iter().zip(&backend.endpoints))
        .filter(|(_, endpoint)| is_meant(endpoint.url()))
        .map(|(upstream, _)| upstream.breaker())
        .collect();
    if breakers.is_empty() {
        return Err((StatusCode::NOT_FOUND, "There is no such upstream.".into()));
    }
    if breakers.iter().all(|it| it.snapshot().breaker.is_none()) {
        return Err(switched_off("breaker"));
    }
    (breakers.iter()).for_each(|breaker| breaker.set_breaker_mode(force.mode));
    let upstream = force.upstream.map(String::from);
    tracing::warn!(dependency = force.dependency, upstream, mode = %force.mode, "an operator set a breaker");
    Ok(())
}

/// A page on another site can't add `Authorization` without a preflight, which is never granted.
/// Its origin is checked all the same.
fn authorize<B>(admin: &Admin, request: &Request<B>) -> Result<(), Refused> {
    let text = |name| {
        request
            .headers()
            .get(name)
            .map(|it| it.to_str().unwrap_or(""))
    };
    let is_own = |origin: &str| origin.split_once("://").map(|it| it.1) == headers::host(request);
    if !text(ORIGIN.as_str()).is_none_or(is_own)
        || !matches!(text("sec-fetch-site"), None | Some("same-origin" | "none"))
    {
        let detail = "Changes are not taken from another site's page.";
        return Err((StatusCode::FORBIDDEN, detail.into()));
    }
    let Some(Secret(token)) = &admin.token else {
        let detail = format!("Changes are off until `admin_token` or {TOKEN_VARIABLE} is set.");
        return Err((StatusCode::FORBIDDEN, detail));
    };
    let given = text(AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
    let is_right = given.is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case("bearer")
            && bool::from(given.trim().as_bytes().ct_eq(token.as_bytes()))
    });
    let detail = "The admin token is missing or wrong. Send it as a bearer token.";
    (is_right.then_some(())).ok_or_else(|| (StatusCode::UNAUTHORIZED, detail.into()))
}

async fn read<T: DeserializeOwned>(request: Request<Incoming>) -> Result<T, Refused> {
    let bad = |why: &dyn std::fmt::Display| {
        (
            StatusCode::BAD_REQUEST,
            format!("The body is wrong: {why}."),
        )
    };
    let body = Limited::new(request.into_body(), LARGEST_BODY).collect();
    let body = tokio::time::timeout(TIME_FOR_BODY, body).await;
    let body = body.map_err(|why| bad(&why))?.map_err(|why| bad(&why))?;
    serde_json::from_slice(&body.to_bytes()).map_err(|why| bad(&why))
}

fn find<'a>(admin: &'a Admin, name: &str) -> Result<&'a Backend, Refused> {
    let found = admin.backends.iter().find(|backend| backend.name == name);
    found.ok_or_else(|| {
        (
            StatusCode::NOT_FOUND,
            format!("No dependency is named {name:?}."),
        )
    })
}

fn switched_off(key: &str) -> Refused {
    (
        StatusCode::CONFLICT,
        format!("This dependency has `{key} = false`."),
    )
}
