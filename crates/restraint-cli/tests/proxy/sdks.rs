//! Official clients with retries of their own, which a proxy with no settings must leave as they are.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use http::{HeaderMap, Response};
use http_body_util::BodyExt;

use crate::foreign::{output, python};
use crate::harness::*;
use crate::upstream::{Upstream, reply};

const JSON: (&str, &str) = ("content-type", "application/json");
const GRPC: (&str, &str) = ("content-type", "application/grpc");
const UNAVAILABLE: u16 = 14;

/// A stand-in that fails a case's first calls, and a default proxy before it.
struct Case {
    name: String,
    recovers: bool,
    upstream: Upstream,
    proxy: Option<Proxy>,
}

impl Case {
    async fn start(client: &'static str, status: u16, recovers: bool, is_proxied: bool) -> Self {
        let has_failed = Arc::new(Mutex::new(false));
        let upstream = Upstream::start(move |request| {
            let failed_before = std::mem::replace(&mut *has_failed.lock().unwrap(), true);
            let failure = (!(recovers && failed_before)).then_some(status);
            async move {
                request.into_body().collect().await.unwrap();
                respond(client, failure)
            }
        });
        let url = format!("http://{}", upstream.address);
        let args = ["--listen", "127.0.0.1:0", "--upstream", &url];
        let proxy = match is_proxied {
            true => Some(Proxy::start_with("", &args).await),
            false => None,
        };
        let times = if recovers { "once" } else { "always" };
        Self {
            name: format!("{client}, {status} {times}"),
            recovers,
            upstream,
            proxy,
        }
    }

    fn address(&self) -> SocketAddr {
        self.proxy
            .as_ref()
            .map_or(self.upstream.address, Proxy::address)
    }
}

fn respond(client: &str, failure: Option<u16>) -> Response<Body> {
    match (client, failure) {
        ("grpcio", Some(code)) => reply(200, &[GRPC, ("grpc-status", &code.to_string())], full("")),
        ("grpcio", None) => {
            let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
            let body = full("\0\0\0\0\x02hi").with_trailers(async { Some(Ok(trailers)) });
            reply(200, &[GRPC], body.boxed_unsync())
        }
        (_, Some(status)) => reply(status, &[JSON], full(r#"{"error": {"message": "busy"}}"#)),
        (_, None) => reply(200, &[JSON], full(r#"{"id": "hi"}"#)),
    }
}

/// Runs each case directly and through the proxy. A client that never succeeds makes `attempts`.
async fn compare(client: &'static str, statuses: &[u16], attempts: usize) {
    let mut cases = Vec::new();
    for &status in statuses {
        for recovers in [true, false] {
            for is_proxied in [false, true] {
                cases.push(Case::start(client, status, recovers, is_proxied).await);
            }
        }
    }
    let addresses = cases.iter().map(|case| case.address().to_string());
    let printed = output(python("sdk_client.py").arg(client).args(addresses)).await;
    assert_eq!(printed.lines().count(), cases.len());

    let mut calls: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (case, result) in cases.iter().zip(printed.lines()) {
        let expected = if case.recovers {
            ("hi", 2)
        } else {
            ("failed", attempts)
        };
        assert_eq!((result, case.upstream.hits()), expected, "{}", case.name);
        calls
            .entry(&case.name)
            .or_default()
            .push(case.upstream.hits());
    }
    for (name, calls) in calls {
        println!("{name}: calls directly and through the proxy: {calls:?}");
    }
}

#[tokio::test]
#[ignore = "needs Python's openai; run by .ci/suites/sdks"]
async fn openai_retries_as_it_does_directly() {
    compare("openai", &[429, 503, 529], 3).await;
}

#[tokio::test]
#[ignore = "needs Python's anthropic; run by .ci/suites/sdks"]
async fn anthropic_retries_as_it_does_directly() {
    compare("anthropic", &[429, 503, 529], 3).await;
}

#[tokio::test]
#[ignore = "needs grpcio; run by .ci/suites/sdks"]
async fn grpcio_retries_as_it_does_directly() {
    compare("grpcio", &[UNAVAILABLE], 4).await;
}
