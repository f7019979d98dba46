//! The admin socket: a health check, metrics, the state as JSON, a page, and an operator's controls.

mod control;
mod metrics;
mod state;

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::header::{ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use restraint::http::ReplayMemory;
use restraint_durable::Store;
use tokio::sync::OnceCell;

use super::backend::Backend;
use super::refusal::problem;
use super::{headers, lock};
use crate::settings::{General, Secret, TOKEN_VARIABLE};

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

type Refused = (StatusCode, String);

pub(super) struct Admin {
    backends: Arc<[Backend]>,
    replay_memory: ReplayMemory,
    status: Arc<Status>,
    token: Option<Secret>,
    is_on_loopback: bool,
    runs: Option<(String, OnceCell<Store>)>,
}

/// What the supervisor has been doing.
#[derive(Default)]
pub(super) struct Status {
    is_draining: AtomicBool,
    reloads: Mutex<Reloads>,
}

#[derive(Clone, Default, serde::Serialize)]
struct Reloads {
    succeeded: u64,
    failed: u64,
    /// Why the latest failed, if it did.
    error: Option<String>,
}

impl Status {
    pub(super) fn start_draining(&self) {
        self.is_draining.store(true, Relaxed);
    }

    pub(super) fn reloaded(&self, error: Option<String>) {
        let mut reloads = lock(&self.reloads);
        reloads.succeeded += u64::from(error.is_none());
        reloads.failed += u64::from(error.is_some());
        reloads.error = error;
    }
}

impl Admin {
    pub(super) fn new(
        general: &General,
        backends: Arc<[Backend]>,
        replay_memory: ReplayMemory,
        status: Arc<Status>,
    ) -> Self {
        let from_environment = || {
            let token = std::env::var(TOKEN_VARIABLE).ok()?.trim().to_owned();
            (!token.is_empty()).then_some(Secret(token))
        };
        Self {
            backends,
            replay_memory,
            status,
            token: general.admin_token.clone().or_else(from_environment),
            is_on_loopback: general.admin.is_some_and(|it| it.0.ip().is_loopback()),
            runs: general.runs.clone().map(|store| (store, OnceCell::new())),
        }
    }

    pub(super) async fn answer(&self, request: Request<Incoming>) -> Response<Bytes> {
        let path = request.uri().path().to_owned();
        let is_control = matches!(&*path, "/breaker" | "/shed");
        let result = self.route(&path, is_control, request).await;
        let mut response = result.unwrap_or_else(|(status, detail)| problem(status, &detail));
        let (status, fixed) = (response.status(), HeaderValue::from_static);
        let headers = response.headers_mut();
        headers.insert(CACHE_CONTROL, fixed("no-store"));
        headers.insert("x-content-type-options", fixed("nosniff"));
        if status == StatusCode::METHOD_NOT_ALLOWED {
            headers.insert(ALLOW, fixed(if is_control { "POST" } else { "GET, HEAD" }));
        } else if status == StatusCode::UNAUTHORIZED {
            headers.insert("www-authenticate", fixed("Bearer"));
        }
        response
    }

    async fn route(
        &self,
        path: &str,
        is_control: bool,
        request: Request<Incoming>,
    ) -> Result<Response<Bytes>, Refused> {
        let is_allowed = match *request.method() {
            Method::POST => is_control,
            Method::GET | Method::HEAD => !is_control,
            _ => false,
        };
        if !is_allowed {
            let detail = "POST to /breaker or /shed, and GET anything else.";
            return Err((StatusCode::METHOD_NOT_ALLOWED, detail.into()));
        }
        if path != "/healthz" && self.is_on_loopback && !names_this_machine(&request) {
            let detail = "Reach the admin socket by its IP address or as localhost.";
            return Err((StatusCode::FORBIDDEN, detail.into()));
        }
        let json = |value: serde_json::Value| typed("application/json", value.to_string());
        match path {
            "/" => Ok(page()),
            "/healthz" if self.status.is_draining.load(Relaxed) => Err((
                StatusCode::SERVICE_UNAVAILABLE,
                "The proxy is stopping.".into(),
            )),
            "/healthz" => Ok(typed("text/plain", "ok\n".into())),
            "/metrics" => Ok(typed(metrics::CONTENT_TYPE, metrics::render(self))),
            "/state" => Ok(json(state::describe(self))),
            "/runs" => state::runs(self).await.map(json),
            _ if is_control => {
                control::apply(self, request).await?;
                Ok(json(state::describe(self)))
            }
            _ => Err((StatusCode::NOT_FOUND, "There is no such page.".into())),
        }
    }
}

/// Any site can point a name of its own at 127.0.0.1, and its pages could then read this one.
fn names_this_machine<B>(request: &Request<B>) -> bool {
    let authority = headers::host(request).map(str::parse::<http::uri::Authority>);
    authority.is_none_or(|authority| {
        authority.is_ok_and(|authority| {
            let host = authority.host().trim_matches(['[', ']']);
            host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok()
        })
    })
}

fn typed(kind: &'static str, body: String) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    (response.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

/// The page holds no name from the settings. Its script fetches them, and shows them as text.
fn page() -> Response<Bytes> {
    let nonce = format!("{:032x}", rand::random::<u128>());
    let parts = format!(
        "<style nonce=\"{nonce}\">{STYLE}</style>\n\
         <script type=\"module\" nonce=\"{nonce}\">{SCRIPT}</script>\n</head>"
    );
    let mut response = typed("text/html; charset=utf-8", PAGE.replace("</head>", &parts));
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; \
         connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; \
         frame-ancestors 'none'"
    );
    let policy = HeaderValue::try_from(policy).ok();
    (response.headers_mut()).extend(policy.map(|policy| (CONTENT_SECURITY_POLICY, policy)));
    response
}
