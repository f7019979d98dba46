//! Large bodies and long load, with an eye on the proxy's memory. Linux only, for /proc.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::harness::*;
use crate::upstream::{Upstream, reply, reserve};

/// A figure in MiB: `VmRSS` now, or `VmHWM` at its highest.
pub(crate) fn memory(proxy: &Proxy, key: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", proxy.child.id().unwrap()));
    let status = status.unwrap();
    let line = status.lines().find(|line| line.starts_with(key)).unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<f64>()
        .unwrap()
        / 1024.0
}

#[tokio::test]
#[ignore = "needs a minute; run by .ci/suites/proxy"]
async fn a_gibibyte_goes_up_and_down_in_little_memory() {
    for (is_http2, protocol) in [(false, "http1"), (true, "http2")] {
        let upstream = Upstream::echo();
        let proxy = Proxy::start(&one(upstream.address, &format!("protocol = '{protocol}'"))).await;
        let chunks = (0..1 << 14).map(|_| Ok(Frame::data(Bytes::from_static(&[7; 1 << 16]))));
        let body = StreamBody::new(stream::iter(chunks)).boxed_unsync();
        let request = request(proxy.address(), "PUT /", &[], body);
        let mut response = client(is_http2).request(request).await.unwrap();
        // A slow reader must hold the upload back, not fill the proxy.
        sleep(Duration::from_secs(2)).await;
        let mut received = 0;
        while let Some(frame) = response.frame().await {
            received += frame.unwrap().data_ref().map_or(0, Bytes::len);
        }
        let peak = memory(&proxy, "VmHWM");
        println!("{protocol}: {received} bytes each way, at most {peak:.1} MiB");
        assert_eq!(received, 1 << 30);
        assert!(peak < 50.0);
    }
}

#[tokio::test]
#[ignore = "needs a minute; run by .ci/suites/proxy"]
async fn no_request_fails_through_reloads_and_a_crashing_upstream() {
    const CALLERS: usize = 32;

    let handler = async |_| {
        sleep(Duration::from_millis(2)).await;
        reply(200, &[], full("ok"))
    };
    let ((flaky, _port), steady) = (reserve(), Upstream::start(handler));
    let settings = |second: u32| {
        let keys = format!(
            "budget = {{ burst = {CALLERS} }}\ndeadline = '{}s'",
            30 + second
        );
        several(&[flaky, steady.address], &keys)
    };
    let mut crashing = Some(Upstream::start_at(flaky, handler));
    let proxy = Proxy::start(&settings(0)).await;
    let (is_over, mut callers) = (Arc::new(AtomicBool::new(false)), JoinSet::new());
    for _ in 0..CALLERS {
        let (is_over, address, client) = (Arc::clone(&is_over), proxy.address(), client(false));
        callers.spawn(async move {
            let mut sent = 0;
            while !is_over.load(Relaxed) {
                let response = client
                    .request(request(address, "GET /", &[], full("")))
                    .await;
                let reply = Reply::read(response.unwrap()).await;
                assert_eq!(reply.status, 200, "{reply:?}");
                sent += 1;
            }
            sent
        });
    }

    let mut early = 0.0;
    for second in 1..=60 {
        sleep(Duration::from_secs(1)).await;
        match second {
            5 | 15 | 40 => assert!(crashing.take().unwrap().hits() > 0),
            8 | 28 | 45 => crashing = Some(Upstream::start_at(flaky, handler)),
            20 => early = memory(&proxy, "VmRSS"),
            _ => assert_eq!(proxy.reload(&settings(second)).await, "ed"),
        }
    }
    let late = memory(&proxy, "VmRSS");
    is_over.store(true, Relaxed);
    let sent: u64 = callers.join_all().await.into_iter().sum();
    println!("{sent} requests, none failed; {early:.1} MiB at 20 s and {late:.1} MiB at 60 s");
    assert!(
        crashing.unwrap().hits() > 0,
        "the upstream was never used again"
    );
    assert!(late < early + 3.0);
}
