//! What the proxy reads in a request: hop-by-hop headers, `Host`, `Via` and `baggage`.
//!
//! The input is a byte of choices, then the headers.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let [choices, headers @ ..] = input {
        proxy::forward(*choices, restraint_fuzz::headers(headers));
    }
});

#[allow(dead_code, unused_imports, reason = "the command uses more of it")]
#[path = "../../crates/restraint-cli/src/settings/mod.rs"]
mod settings;

/// The two real modules, among stand-ins for the neighbours that hold sockets.
#[allow(dead_code, reason = "the command uses more of these modules")]
#[path = "../../crates/restraint-cli/src/proxy"]
mod proxy {
    mod headers;
    mod live;

    mod connection {
        pub(super) struct Peer {
            pub(super) forwarded_for: http::HeaderValue,
            pub(super) is_tls: bool,
        }
    }

    mod plan {
        pub(super) struct Listener {
            pub(super) direction: crate::settings::Direction,
            pub(super) has_siblings: bool,
            pub(super) trusted: bool,
        }
    }

    mod refusal {
        pub(super) struct Refusal;

        impl Refusal {
            pub(super) const CODING: Self = Self;
            pub(super) const CONNECT: Self = Self;
            pub(super) const HOST: Self = Self;
            pub(super) const TARGET: Self = Self;
            pub(super) const LOOP: Self = Self;
        }
    }

    use std::sync::{Mutex, MutexGuard};

    use http::{HeaderMap, HeaderValue, Request, Response};
    use restraint::Context;
    use restraint::http::CALL;

    use crate::settings::Direction;

    fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock().expect("a panic ends the run")
    }

    pub(crate) fn forward(choices: u8, fields: HeaderMap) {
        let mut response = Response::new(());
        *response.headers_mut() = fields.clone();
        headers::prepare_response(&mut response);
        assert!(!response.headers().contains_key("transfer-encoding"));

        let [trusted, has_siblings] = [1, 2].map(|bit| choices & bit != 0);
        let directions = [Direction::Auto, Direction::Inbound, Direction::Outbound];
        let mut listener = plan::Listener {
            direction: directions[usize::from(choices >> 2) % 3],
            has_siblings,
            trusted,
        };
        let peer = connection::Peer {
            forwarded_for: HeaderValue::from_static("127.0.0.1"),
            is_tls: false,
        };
        let mut request = Request::new(());
        *request.headers_mut() = fields;
        let Ok(arrival) = headers::prepare_request(&mut request, &peer, trusted) else {
            return;
        };
        assert!(!request.headers().contains_key("transfer-encoding"));
        live::recognize(&mut request, &listener, arrival.is_from_proxy);

        // Whatever other baggage there is, an id that is handed back in it must be found.
        request
            .extensions_mut()
            .insert(live::Enrol { with_id: true });
        if let Some(enrolment) = live::enrol(&mut request) {
            request.headers_mut().remove(CALL);
            (listener.direction, listener.trusted) = (Direction::Outbound, true);
            live::recognize(&mut request, &listener, false);
            assert!(request.extensions().get::<Context>().is_some());
            enrolment.answered();
        }
    }
}
