//! A gRPC service config. One that is accepted is followed for a call that keeps failing.
#![no_main]

use restraint::Dependency;
use restraint_fuzz::{Upstream, block_on, grpc_request, headers};
use tower::ServiceExt;

/// gRFC A6 caps `maxAttempts` at this.
const MOST_ATTEMPTS: u32 = 5;

libfuzzer_sys::fuzz_target!(|json: &str| {
    let upstream = Upstream {
        headers: headers(b"content-type:application/grpc\ngrpc-status:14"),
        ..Upstream::default()
    };
    let dependency = Dependency::builder("fuzz").build();
    let dependency = dependency.expect("the defaults are valid");
    match dependency.grpc(upstream.service()).service_config(json) {
        Ok(client) => drop(block_on(async { client.oneshot(grpc_request()).await })),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
    assert!(upstream.calls() <= MOST_ATTEMPTS);
});
