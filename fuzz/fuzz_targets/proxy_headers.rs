//! What the proxy reads in a request: hop-by-hop headers, `Host`, `Via` and `baggage`.
//!
//! The input is a byte of choices, then the headers.
#![no_main]

#[allow(dead_code, unused_imports, reason = "the command uses more of it")]
#[path = "../../crates/restraint-cli/src/settings/mod.rs"]
mod settings;

#[allow(dead_code, reason = "the command uses more of it")]
#[path = "../../crates/restraint-cli/src/proxy"]
mod proxy {
    pub(crate) mod message;
    mod sync;
}

use http::{HeaderMap, HeaderValue, Request, Response};
use proxy::message::correlation::{self, Placement, RegisterAttempts};
use proxy::message::headers::{self, ClientInfo};
use restraint::Context;
use restraint::http::CALL;
use settings::Direction;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let [choices, headers @ ..] = input {
        forward(*choices, restraint_fuzz::headers(headers));
    }
});

fn forward(choices: u8, fields: HeaderMap) {
    let mut response = Response::new(());
    *response.headers_mut() = fields.clone();
    headers::prepare_response(&mut response);
    assert!(!response.headers().contains_key("transfer-encoding"));

    let directions = [Direction::Auto, Direction::Inbound, Direction::Outbound];
    let listener = Placement {
        is_trusted: choices & 1 != 0,
        has_siblings: choices & 2 != 0,
        direction: directions[usize::from(choices >> 2) % directions.len()],
    };
    let client = ClientInfo {
        ip_address: HeaderValue::from_static("127.0.0.1"),
        is_tls: false,
    };
    let mut request = Request::new(());
    *request.headers_mut() = fields;
    let Ok(info) = headers::prepare_request(&mut request, &client, listener.is_trusted) else {
        return;
    };
    assert!(!request.headers().contains_key("transfer-encoding"));
    correlation::link_to_parent(&mut request, listener, info.is_from_proxy);

    // Whatever other baggage there is, an id that is handed back in it must be found.
    request
        .extensions_mut()
        .insert(RegisterAttempts { with_id: true });
    if let Some(registration) = correlation::register(&mut request) {
        request.headers_mut().remove(CALL);
        let outbound = Placement {
            direction: Direction::Outbound,
            is_trusted: true,
            ..listener
        };
        correlation::link_to_parent(&mut request, outbound, false);
        assert!(request.extensions().get::<Context>().is_some());
        registration.mark_answered();
    }
}
