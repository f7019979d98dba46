//! A GET with four headers and a small response, without the network or the parsing.

use bytes::Bytes;
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::{Empty, Full};
use restraint::{BoxError, Dependency, ServerLayer};
use tower::{Layer, Service};

use super::DEADLINE;
use super::case::{Answer, Case, Mode};

fn handle<B>(mode: Mode) -> impl Fn(Request<B>) -> Answer<Response<Full<Bytes>>> + Clone {
    move |request| {
        std::hint::black_box(request);
        let mut response = Response::new(Full::new(Bytes::from_static(b"hello")));
        response.headers_mut().insert(
            http::header::CONTENT_TYPE,
            HeaderValue::from_static("text/plain"),
        );
        mode.answer(response)
    }
}

fn case<S>(stack: &str, mode: Mode, call_header: Option<&'static str>, service: S) -> Case
where
    S: Service<Request<Empty<Bytes>>, Future: Send> + Clone + Send + Sync + 'static,
{
    let mut template = Request::new(Empty::new());
    *template.uri_mut() = Uri::from_static("http://stock/items/7");
    for (name, value) in [
        ("host", "stock"),
        ("accept", "*/*"),
        ("user-agent", "bench"),
        ("authorization", "Bearer 0123456789"),
    ] {
        template
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    template
        .headers_mut()
        .extend(call_header.map(|value| (restraint::http::CALL, HeaderValue::from_static(value))));
    Case::new(stack, mode, move |count| {
        let (mut service, template) = (service.clone(), template.clone());
        async move {
            let mut succeeded = 0;
            for _ in 0..count {
                succeeded += u64::from(service.call(template.clone()).await.is_ok());
            }
            succeeded
        }
    })
}

pub(super) fn cases(mode: Mode) -> Result<[Case; 4], BoxError> {
    let server = ServerLayer::builder()
        .deadline(DEADLINE)
        .build()?
        .layer(tower::service_fn(handle(mode)));
    let client = Dependency::builder("bench")
        .deadline(DEADLINE)
        .build()?
        .http(tower::service_fn(handle(mode)));
    Ok([
        case("bare", mode, None, tower::service_fn(handle(mode))),
        case("server", mode, None, server.clone()),
        case(
            "server+Restraint-Call",
            mode,
            Some("timeout=1450, attempt=1, nonce=48151623421234"),
            server,
        ),
        case("client", mode, None, client),
    ])
}
