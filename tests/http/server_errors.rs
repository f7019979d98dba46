//! A server whose handler has run never says or implies that it has not.

use bytes::Bytes;
use h2::Reason;
use http::Request;
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use restraint::{BoxError, Context, Priority};
use tower::{Layer, service_fn};

use super::*;
use crate::http2::{http2, resetting};

/// Serves a handler with hyper, inside a server layer if `is_guarded`.
async fn serve_handler<F, E>(
    is_guarded: bool,
    handler: impl Fn() -> F + Clone + Send + Sync + 'static,
) -> String
where
    F: Future<Output = Result<Response<Body>, E>> + Send + 'static,
    E: Into<BoxError> + Send + 'static,
{
    let bare = service_fn(move |_: Request<Incoming>| handler());
    let guarded = ServerLayer::builder().build().unwrap().layer(bare.clone());
    serve_raw(move |socket| {
        let bare = TowerToHyperService::new(bare.clone());
        let guarded = TowerToHyperService::new(guarded.clone());
        async move {
            let (server, io) = (
                auto::Builder::new(TokioExecutor::new()),
                TokioIo::new(socket),
            );
            if is_guarded {
                server.serve_connection(io, guarded).await
            } else {
                server.serve_connection(io, bare).await
            }
        }
    })
    .await
}

async fn post(url: &str, is_http2: bool) -> Result<Response<Incoming>, BoxError> {
    let client = Client::builder(TokioExecutor::new())
        .http2_only(is_http2)
        .build_http();
    Ok(client
        .request(Request::post(url).body(Empty::<Bytes>::new())?)
        .await?)
}

fn reset_code(error: &(dyn std::error::Error + 'static)) -> Option<Reason> {
    std::iter::successors(Some(error), |error| (*error).source())
        .find_map(|cause| cause.downcast_ref::<h2::Error>()?.reason())
}

#[tokio::test]
async fn a_handlers_error_never_refuses_the_callers_stream() {
    let (refusing, ..) = resetting(Reason::REFUSED_STREAM, |_| true).await;
    let handler = move || {
        let refusing = refusing.clone();
        async move { Ok::<_, BoxError>(post(&refusing, true).await?.map(Body::new)) }
    };
    let unguarded = post(&serve_handler(false, handler.clone()).await, true).await;
    assert_eq!(
        reset_code(&*unguarded.unwrap_err()),
        Some(Reason::REFUSED_STREAM)
    );

    let response = post(&serve_handler(true, handler).await, true)
        .await
        .unwrap();
    assert_eq!(response.status(), 502);
    let report = response.headers()["restraint-report"].to_str().unwrap();
    assert!(report.contains("effect=unknown"), "{report}");
}

/// An application's own error type, whose sources a server layer can't search.
#[derive(Debug)]
struct AppError(Error);

impl std::fmt::Display for AppError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the payment failed")
    }
}

impl std::error::Error for AppError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.0)
    }
}

#[tokio::test]
async fn a_failed_calls_refusal_does_not_show_through_any_error_type() {
    let (refusing, ..) = resetting(Reason::REFUSED_STREAM, |_| true).await;
    let call = move || {
        let refusing = refusing.clone();
        async move {
            http2(Form::Layered, quick())
                .send("POST", &refusing, "pay")
                .await
                .map_err(AppError)
        }
    };
    let AppError(error) = call().await.unwrap_err();
    assert_eq!(
        error.find::<h2::Error>().unwrap().reason(),
        Some(Reason::REFUSED_STREAM)
    );

    let error = post(&serve_handler(true, call).await, true)
        .await
        .unwrap_err();
    assert_eq!(reset_code(&*error), Some(Reason::INTERNAL_ERROR));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_status_is_sent_before_a_body_that_fails_at_once() {
    let handler = async || {
        let broken =
            futures_util::stream::iter([Err::<Bytes, _>(h2::Error::from(Reason::REFUSED_STREAM))]);
        Ok::<_, BoxError>(Response::new(Body::from_stream(broken)))
    };
    post(&serve_handler(false, handler).await, false)
        .await
        .unwrap_err();

    let url = serve_handler(true, handler).await;
    for is_http2 in [false, true] {
        let response = post(&url, is_http2).await.unwrap();
        assert_eq!(response.status(), 200);
        let error = response.collect().await.unwrap_err();
        assert_eq!(
            reset_code(&error),
            is_http2.then_some(Reason::INTERNAL_ERROR)
        );
    }
}

#[tokio::test]
async fn a_path_that_climbs_out_of_a_critical_one_is_not_critical() {
    let is_critical = async || (Context::current().priority() == Priority::Critical).to_string();
    let url = serve(guarded(Router::new().fallback(is_critical))).await;
    for (path, expected) in [
        ("/health/db", "true"),
        ("/health/../pay", "false"),
        ("/health/..%2fpay", "false"),
        ("/health/..;/pay", "false"),
        ("/health/..\\pay", "false"),
    ] {
        let response = post(&format!("{url}{path}"), false).await.unwrap();
        assert_eq!(
            response.collect().await.unwrap().to_bytes(),
            expected,
            "{path}"
        );
    }
}
