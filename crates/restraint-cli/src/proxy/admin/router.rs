//! From a request to the admin socket to its response.

use std::net::IpAddr;

use bytes::Bytes;
use http::header::{
    ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, WWW_AUTHENTICATE,
    X_CONTENT_TYPE_OPTIONS,
};
use http::uri::Authority;
use http::{HeaderValue, Method, Request, Response, StatusCode};

use super::context::Admin;
use super::error::AdminError;
use super::monitor::MONITOR;
use super::{control, metrics, page, state};
use crate::proxy::http2::ReceivedBody;
use crate::proxy::message::fields;
use crate::proxy::message::refusal::problem;
use crate::proxy::sync::lock;

pub(crate) async fn answer(admin: &Admin, request: Request<ReceivedBody>) -> Response<Bytes> {
    let allowed_methods = if is_control(request.uri().path()) {
        "POST"
    } else {
        "GET, HEAD"
    };
    let mut response = match route(admin, request).await {
        Ok(response) => response,
        Err(error) => problem(error.status, &error.detail),
    };
    let status = response.status();
    let headers = response.headers_mut();
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if status == StatusCode::METHOD_NOT_ALLOWED {
        headers.insert(ALLOW, HeaderValue::from_static(allowed_methods));
    } else if status == StatusCode::UNAUTHORIZED {
        headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

fn is_control(path: &str) -> bool {
    matches!(path, "/breaker" | "/shed")
}

async fn route(
    admin: &Admin,
    request: Request<ReceivedBody>,
) -> Result<Response<Bytes>, AdminError> {
    let path = request.uri().path();
    let is_allowed = match *request.method() {
        Method::POST => is_control(path),
        Method::GET | Method::HEAD => !is_control(path),
        _ => false,
    };
    if !is_allowed {
        let detail = "POST to /breaker or /shed, and GET anything else.";
        return Err(AdminError::new(StatusCode::METHOD_NOT_ALLOWED, detail));
    }
    let is_probe = matches!(path, "/healthz" | "/readyz");
    if !is_probe && admin.is_on_loopback && !names_this_machine(&request) {
        let detail = "Reach the admin socket by its IP address or as localhost.";
        return Err(AdminError::new(StatusCode::FORBIDDEN, detail));
    }
    match path {
        "/" => Ok(page_response()),
        "/healthz" => probe(admin.status.is_draining()),
        "/readyz" => probe(admin.status.is_stopping()),
        "/recent" => recent(admin, request.uri().query()),
        "/metrics" => Ok(response(metrics::CONTENT_TYPE, metrics::render(admin)?)),
        "/state" => Ok(json_response(&state::describe(admin))),
        "/runs" => runs(admin).await,
        "/breaker" => {
            control::set_breaker_mode(admin, request).await?;
            Ok(json_response(&state::describe(admin)))
        }
        "/shed" => {
            control::set_shedding(admin, request).await?;
            Ok(json_response(&state::describe(admin)))
        }
        _ => Err(AdminError::new(
            StatusCode::NOT_FOUND,
            "There is no such page.",
        )),
    }
}

fn probe(is_stopping: bool) -> Result<Response<Bytes>, AdminError> {
    if is_stopping {
        let detail = "The proxy is stopping.";
        return Err(AdminError::new(StatusCode::SERVICE_UNAVAILABLE, detail));
    }
    Ok(response("text/plain", "ok\n".into()))
}

fn recent(admin: &Admin, query: Option<&str>) -> Result<Response<Bytes>, AdminError> {
    let mut pairs = query.unwrap_or_default().split('&');
    let after = pairs.find_map(|pair| pair.strip_prefix("after="));
    let after = after.map_or(Ok(0), str::parse).map_err(|_| {
        let detail = "`after` is a whole number of milliseconds since 1970.";
        AdminError::new(StatusCode::BAD_REQUEST, detail)
    })?;
    let recent = lock(&MONITOR).to_json(after, &admin.status.journal.all());
    Ok(response("application/json", recent))
}

async fn runs(admin: &Admin) -> Result<Response<Bytes>, AdminError> {
    let Some(runs) = &admin.runs else {
        let detail = "Set `runs` to the store of durable runs.";
        return Err(AdminError::new(StatusCode::NOT_FOUND, detail));
    };
    match runs.list().await {
        Ok(list) => Ok(json_response(&list)),
        Err(why) => Err(AdminError::new(StatusCode::SERVICE_UNAVAILABLE, why)),
    }
}

/// Any site can point a name of its own at 127.0.0.1, and its pages could then read this one.
fn names_this_machine<B>(request: &Request<B>) -> bool {
    let Some(host) = fields::host(request) else {
        return true;
    };
    let Ok(authority) = host.parse::<Authority>() else {
        return false;
    };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
}

fn response(content_type: &'static str, body: String) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    let content_type = HeaderValue::from_static(content_type);
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}

fn json_response(value: &serde_json::Value) -> Response<Bytes> {
    response("application/json", value.to_string())
}

fn page_response() -> Response<Bytes> {
    let page = page::render();
    let mut response = response("text/html; charset=utf-8", page.html);
    let policy =
        HeaderValue::try_from(page.content_security_policy).expect("it is printable ASCII");
    response
        .headers_mut()
        .insert(CONTENT_SECURITY_POLICY, policy);
    response
}
