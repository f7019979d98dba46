//! What a client reads in a response: reports, retry hints, gRPC statuses and their details.
//!
//! The input is a byte of choices, then headers, trailers and raw status details, with an empty
//! line between each two.
#![no_main]

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use http::{HeaderValue, Method, Request, StatusCode};
use http_body_util::BodyExt;
use restraint::Dependency;
use restraint::grpc::ReportExt;
use restraint_fuzz::{Body, METHOD, Upstream, block_on, grpc_request, headers, split};
use tokio::time::Instant;
use tower::ServiceExt;

const ATTEMPTS: u32 = 3;
const DEADLINE: Duration = Duration::from_secs(10);
const STATUSES: [u16; 8] = [200, 302, 403, 409, 429, 500, 503, 504];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let [choices, response @ ..] = input {
        block_on(call(*choices, response));
    }
});

async fn call(choices: u8, response: &[u8]) {
    let upstream = upstream(STATUSES[usize::from(choices % 8)], response);
    let [is_grpc, is_repeatable, has_deadline] = [8, 16, 32].map(|bit| choices & bit != 0);
    let mut builder = Dependency::builder("fuzz").attempts(ATTEMPTS);
    if has_deadline {
        builder = builder.deadline(DEADLINE);
    }
    let dependency = builder.build().expect("the settings are valid");

    let started = Instant::now();
    if is_grpc {
        let client = dependency.grpc(upstream.service());
        let client = client.repeatable(is_repeatable.then_some(METHOD));
        if let Ok(response) = client.oneshot(grpc_request()).await
            && let Ok(body) = response.into_body().collect().await
            && let Some(trailers) = body.trailers()
        {
            let trailers = tonic::metadata::MetadataMap::from_headers(trailers.clone());
            let _ = trailers.report();
        }
    } else {
        let mut request = Request::new(Body::default());
        if !is_repeatable {
            *request.method_mut() = Method::POST;
        }
        if let Ok(response) = dependency.http(upstream.service()).oneshot(request).await {
            let _ = response.into_body().collect().await;
        }
    }

    // The input can't know the nonce, so nothing in it proves that a write had no effect.
    let most = if is_repeatable { ATTEMPTS } else { 1 };
    assert!((1..=most).contains(&upstream.calls()));
    assert!(!has_deadline || started.elapsed() <= DEADLINE);
}

fn upstream(status: u16, response: &[u8]) -> Upstream {
    let (head, rest) = split(response);
    let (trailers, details) = split(rest);
    let mut upstream = Upstream {
        status: StatusCode::from_u16(status).expect("it is a status"),
        headers: headers(head),
        trailers: headers(trailers),
        ..Upstream::default()
    };
    if !details.is_empty() {
        let details = HeaderValue::try_from(BASE64_STANDARD_NO_PAD.encode(details));
        let details = details.expect("base64 is printable");
        for fields in [&mut upstream.headers, &mut upstream.trailers] {
            fields.insert("grpc-status-details-bin", details.clone());
        }
    }
    upstream
}
