//! Streams that an HTTP/2 peer refuses, and those that it doesn't.

use std::sync::Arc;

use bytes::Bytes;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use restraint::BreakerState;
use restraint::policy::{BreakerPolicy, BudgetPolicy};

use super::*;

pub(crate) fn http2(form: Form, policy: Policy) -> HttpStack {
    form.http(
        policy,
        Client::builder(TokioExecutor::new())
            .http2_only(true)
            .build_http(),
    )
}

/// Resets the streams whose number `refuses` picks, and answers the others. Returns the counts of
/// both together, and of those answered.
pub(crate) async fn resetting(
    reason: h2::Reason,
    refuses: impl Fn(usize) -> bool + Send + Sync + 'static,
) -> (String, Counter, Counter) {
    let (streams, answered, refuses) = (Counter::default(), Counter::default(), Arc::new(refuses));
    let counters = (streams.clone(), answered.clone());
    let url = serve_raw(move |socket| {
        let ((streams, answered), refuses) = (counters.clone(), Arc::clone(&refuses));
        async move {
            let mut server = h2::server::Builder::new();
            server
                .max_concurrent_reset_streams(2000)
                .max_local_error_reset_streams(None);
            let mut connection = server.handshake::<_, Bytes>(socket).await?;
            while let Some((request, mut respond)) = connection.accept().await.transpose()? {
                if refuses(streams.hit()) {
                    respond.send_reset(reason);
                    continue;
                }
                let answered = answered.clone();
                tokio::spawn(async move {
                    assert_eq!(request.into_body().data().await.unwrap().unwrap(), "pay");
                    answered.hit();
                    respond.send_response(Response::new(()), true).map(drop)
                });
            }
            Ok::<_, h2::Error>(())
        }
    });
    (url.await, streams, answered)
}

#[tokio::test]
async fn refused_streams_are_resent_once_for_free() {
    for form in FORMS {
        // The first 100 of 500 fit the server's limit. A resend can come only after a refusal.
        let (url, streams, answered) = resetting(h2::Reason::REFUSED_STREAM, |stream| {
            (101..=500).contains(&stream)
        })
        .await;
        let strict = quick()
            .trust_refused_streams(true)
            .attempts(1)
            .breaker(BreakerPolicy::default().consecutive_failures(1));
        let stack = http2(
            form,
            strict.budget(BudgetPolicy::default().ratio(0.0).refill(secs(3600))),
        );
        for result in join_all((0..500).map(|_| stack.send("POST", &url, "pay"))).await {
            assert_eq!(report(&result), Report::success(1));
        }
        assert_eq!(
            (
                streams.get(),
                answered.get(),
                stack.tokens(),
                stack.breaker()
            ),
            (900, 500, 10.0, BreakerState::Closed)
        );
    }
}

#[tokio::test]
async fn further_refusals_cost_attempts_and_other_resets_prove_nothing() {
    for form in FORMS {
        for (reason, sends, effect) in [
            (h2::Reason::REFUSED_STREAM, 4, Effect::None),
            (h2::Reason::INTERNAL_ERROR, 1, Effect::Unknown),
            (h2::Reason::NO_ERROR, 1, Effect::Unknown),
        ] {
            let (url, streams, _) = resetting(reason, |_| true).await;
            let stack = http2(form, quick().trust_refused_streams(true));
            let report = report(&stack.send("POST", &url, "pay").await);
            assert_eq!(
                (streams.get(), report.effect()),
                (sends, effect),
                "{reason:?}"
            );
        }
    }
}

#[tokio::test]
async fn by_default_a_refused_write_is_in_doubt_and_a_refused_read_is_resent_for_free() {
    for form in FORMS {
        let (url, streams, _) = resetting(h2::Reason::REFUSED_STREAM, |stream| stream < 3).await;
        let write = report(&http2(form, quick()).send("POST", &url, "pay").await);
        assert_eq!(
            (streams.get(), write.class(), write.effect()),
            (1, Some(Class::Ambiguous), Effect::Unknown)
        );
        let once = http2(form, quick().attempts(1));
        assert_eq!(
            report(&once.send("PUT", &url, "pay").await),
            Report::success(1)
        );
        assert_eq!(streams.get(), 3);
    }
}

#[tokio::test]
async fn trust_in_refused_streams_reaches_through_a_balancer() {
    use restraint::balance::{Balancer, Upstream};

    let (url, streams, _) = resetting(h2::Reason::REFUSED_STREAM, |stream| stream == 1).await;
    let transport = Client::builder(TokioExecutor::new())
        .http2_only(true)
        .build_http();
    let upstream = Upstream::new(restraint::BreakerLayer::builder().build().unwrap());
    let bank = Dependency::builder("bank")
        .trust_refused_streams(true)
        .build()
        .unwrap();
    let request = http::Request::post(url).body(Body::from("pay")).unwrap();
    let client = bank.http(Balancer::new([upstream.http(transport)]));
    assert_eq!(client.send(request).await.unwrap().status(), 200);
    assert_eq!(streams.get(), 2);
}

/// Answers the first stream of each connection with a GOAWAY that names `last_stream`, and hangs up.
async fn going_away(last_stream: u8) -> (String, Counter) {
    use tokio::io::AsyncWriteExt;

    let requests = Counter::default();
    let counted = requests.clone();
    let url = serve_raw(move |mut socket| {
        let requests = counted.clone();
        async move {
            const SETTINGS: [u8; 9] = [0, 0, 0, 4, 0, 0, 0, 0, 0];
            socket.write_all(&SETTINGS).await?;
            while socket.read_u8().await? != b'!' || socket.read_u8().await? != b'!' {}
            requests.hit();
            socket
                .write_all(&[0, 0, 8, 7, 0, 0, 0, 0, 0, 0, 0, 0, last_stream, 0, 0, 0, 0])
                .await?;
            socket.shutdown().await?;
            socket.read_to_end(&mut Vec::new()).await
        }
    });
    (url.await, requests)
}

#[tokio::test]
async fn hypers_goaway_error_is_no_proof_since_it_hides_whether_the_request_left() {
    for last_stream in [0, 1] {
        let (url, requests) = going_away(last_stream).await;
        let stack = http2(Form::Fused, quick().trust_refused_streams(true));
        let report = report(&stack.send("POST", &url, "pay!!").await);
        assert_eq!((requests.get(), report.effect()), (1, Effect::Unknown));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_server_that_keeps_draining_gets_no_write_twice() {
    let applied = Arc::new(std::sync::Mutex::new(Vec::new()));
    let noted = Arc::clone(&applied);
    let url = serve_raw(move |socket| {
        let applied = Arc::clone(&noted);
        async move {
            socket.set_nodelay(true).unwrap();
            let mut connection = h2::server::handshake(socket).await?;
            while let Some((request, mut respond)) = connection.accept().await.transpose()? {
                let mut applied = applied.lock().unwrap();
                applied.push(request.uri().path().to_owned());
                drop(respond.send_response(Response::new(()), true));
                if applied.len() % 3 == 0 {
                    connection.graceful_shutdown();
                }
            }
            Ok::<_, h2::Error>(())
        }
    })
    .await;
    let stack = http2(Form::Fused, quick().breaker(None));
    let post_many = async |caller: usize| {
        for number in 0..100 {
            let path = format!("/{caller}/{number}");
            let result = stack.send("POST", &format!("{url}{path}"), ()).await;
            let times = applied
                .lock()
                .unwrap()
                .iter()
                .filter(|seen| **seen == path)
                .count();
            match report(&result).effect() {
                Effect::None => assert_eq!(times, 0),
                Effect::Applied => assert_eq!(times, 1),
                _ => assert!(times <= 1),
            }
        }
    };
    join_all((0..8).map(post_many)).await;
    let mut applied = applied.lock().unwrap();
    applied.sort();
    assert!(applied.len() >= 100 && applied.windows(2).all(|pair| pair[0] != pair[1]));
}

#[tokio::test]
async fn a_transport_that_knows_can_prove_that_a_request_was_not_processed() {
    for form in FORMS {
        let sends = Counter::default();
        let counted = sends.clone();
        let transport = tower::service_fn(move |_| {
            std::future::ready(match counted.hit() {
                1 => Err(restraint::http::NotProcessed::new("above the last stream")),
                _ => Ok(Response::new(Body::empty())),
            })
        });
        let stack = form.http(quick().attempts(1), transport);
        assert_eq!(
            report(&stack.send("POST", "/", "pay").await),
            Report::success(1)
        );
        assert_eq!(sends.get(), 2);
    }
}

#[tokio::test]
async fn reqwests_own_resends_are_off() {
    let (url, streams, _) = resetting(h2::Reason::REFUSED_STREAM, |_| true).await;
    let builder = || {
        reqwest::Client::builder()
            .no_proxy()
            .http2_prior_knowledge()
    };
    builder()
        .build()
        .unwrap()
        .post(&url)
        .body("pay")
        .send()
        .await
        .unwrap_err();
    assert_eq!(streams.take(), 3);
    let client = Dependency::builder("bank")
        .attempts(1)
        .trust_refused_streams(true)
        .build()
        .unwrap()
        .reqwest(builder())
        .unwrap();
    let report = client
        .post(&url)
        .body("pay")
        .send()
        .await
        .unwrap_err()
        .report();
    assert_eq!(
        (streams.get(), report.attempts(), report.effect()),
        (2, 1, Effect::None)
    );
}
