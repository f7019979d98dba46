//! What a server reads in a request, and in the answer that its handler relays.
//!
//! The input is a byte of choices, then the request's headers and the upstream's headers and
//! trailers, with an empty line between each two.
#![no_main]

use std::time::Duration;

use http::{HeaderMap, Request, StatusCode};
use http_body_util::BodyExt;
use restraint::http::{CALL, CallHeader};
use restraint::{Dependency, ServerLayer};
use restraint_fuzz::{Body, Upstream, block_on, headers, split};
use tokio::time::Instant;
use tower::{Layer, ServiceExt};

const DEADLINE: Duration = Duration::from_secs(10);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let [choices, messages @ ..] = input {
        block_on(serve(*choices, messages));
    }
});

async fn serve(choices: u8, messages: &[u8]) {
    let [has_deadline, trusted, relay, fails] = [1, 2, 4, 8].map(|bit| choices & bit != 0);
    let (asked, answered) = split(messages);
    let (head, trailers) = split(answered);
    let mut upstream = Upstream {
        headers: headers(head),
        trailers: headers(trailers),
        ..Upstream::default()
    };
    if fails {
        upstream.status = StatusCode::SERVICE_UNAVAILABLE;
    }
    let mut request = Request::new(Body::default());
    *request.headers_mut() = headers(asked);
    let call = CallHeader::from_headers(request.headers());
    check_round_trip(call.clone());

    let mut server = ServerLayer::builder().trusted(trusted).relay(relay);
    if has_deadline {
        server = server.deadline(DEADLINE);
    }
    let server = server.build().expect("the settings are valid");
    let dependency = Dependency::builder("fuzz").trusted(trusted).build();
    let dependency = dependency.expect("the settings are valid");

    let started = Instant::now();
    if restraint::grpc::is_grpc(request.headers()) {
        let handler = dependency.grpc(upstream.service());
        if let Ok(response) = server.layer(handler).oneshot(request).await {
            let _ = response.into_body().collect().await;
        }
    } else {
        let handler = dependency.http(upstream.service());
        if let Ok(response) = server.layer(handler).oneshot(request).await {
            let _ = response.into_body().collect().await;
        }
    }
    assert!(!call.owned || upstream.calls() <= 1);
    assert!(!has_deadline || started.elapsed() <= DEADLINE);
    assert!(call.timeout.is_none_or(|most| started.elapsed() <= most));
}

fn check_round_trip(mut call: CallHeader) {
    let written = HeaderMap::from_iter([(CALL, call.to_value())]);
    call.timeout = call.timeout.map(|time| time.max(Duration::from_millis(1)));
    assert_eq!(CallHeader::from_headers(&written), call);
}
