//! Each proxy's settings for a case. All keep their connections to the upstream, add
//! `X-Forwarded-For`, stream bodies and log no requests.
//!
//! The words in capitals are filled in when the proxy starts.

use super::case::Case;

fn when(condition: bool, text: &str) -> &str {
    if condition { text } else { "" }
}

/// For one worker. More are more processes on the same port.
pub(super) fn nginx(case: Case) -> String {
    let listen = match case {
        Case::Http2 | Case::Http2Both => "http2",
        Case::Tls => "ssl",
        Case::TwoWorkers => "reuseport",
        _ => "",
    };
    let tls = when(
        case == Case::Tls,
        "ssl_protocols TLSv1.3; ssl_certificate FOLDER/cert.pem; ssl_certificate_key FOLDER/cert.pem.key;",
    );
    // As large as restraint's.
    let buffers = when(
        case.has_large_bodies(),
        "client_body_buffer_size 128k; proxy_buffering off; proxy_buffer_size 128k; proxy_buffers 4 128k;",
    );
    // Only its gRPC module speaks HTTP/2 to an upstream.
    let pass = if case == Case::Http2Both {
        "grpc_pass stock; grpc_set_header"
    } else {
        "proxy_pass http://stock; proxy_http_version 1.1; proxy_set_header Connection ''; proxy_set_header"
    };
    format!(
        "daemon off; master_process off; pid FOLDER/nginx.pid; error_log stderr;
        events {{ worker_connections 2048; }}
        http {{
            access_log off; keepalive_requests 100000000; proxy_request_buffering off; {buffers}
            client_body_temp_path FOLDER; proxy_temp_path FOLDER;
            fastcgi_temp_path FOLDER; uwsgi_temp_path FOLDER; scgi_temp_path FOLDER;
            upstream stock {{ server UPSTREAM; keepalive 512; keepalive_requests 100000000; }}
            server {{
                listen LISTEN {listen}; {tls}
                location / {{ {pass} X-Forwarded-For $proxy_add_x_forwarded_for; }}
            }}
        }}"
    )
}

pub(super) fn haproxy(case: Case) -> String {
    let workers = case.workers();
    let buffers = when(case.has_large_bodies(), "tune.bufsize 131072");
    let http2 = when(case.has_http2_callers(), "proto h2");
    let tls = when(case == Case::Tls, "ssl crt FOLDER/cert.pem");
    let upstream = when(case == Case::Http2Both, "proto h2");
    format!(
        "global
            nbthread {workers}
            maxconn 2048
            {buffers}
        listen stock
            mode http
            bind LISTEN {http2} {tls}
            option forwardfor
            http-reuse always
            timeout connect 3s
            timeout client 60s
            timeout server 60s
            server one UPSTREAM {upstream}\n"
    )
}

/// Retries, budget, breaker, admission and pacing are on by default.
pub(super) fn restraint(case: Case) -> String {
    let workers = case.workers();
    let tls = when(
        case == Case::Tls,
        "tls = { cert = 'FOLDER/cert.pem', key = 'FOLDER/cert.pem.key' }",
    );
    let protocol = when(case == Case::Http2Both, "protocol = 'http2'");
    format!(
        "workers = {workers}
        [[listener]]
        listen = 'LISTEN'
        dependency = 'stock'
        {tls}
        [dependency.stock]
        upstreams = ['http://UPSTREAM']
        deadline = '10s'
        attempt_timeout = '3s'
        {protocol}\n"
    )
}

/// The same, with this many routes. Only the last matches, and the others are much like it.
pub(super) fn restraint_with_routes(case: Case, count: u32) -> String {
    let paths = (1..count).map(|number| format!("/items/v{number}"));
    let routes = paths.chain(["/items".to_owned()]).map(|path| {
        format!("[[listener.route]]\nhost = 'stock'\npath = '{path}'\nmethods = ['GET']\n")
    });
    restraint(case) + &String::from_iter(routes)
}
