//! Streams that an HTTP/2 peer refuses, and those that it doesn't.

use std::sync::Arc;

use bytes::Bytes;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use restraint::BreakerState;
use restraint::policy::{BreakerPolicy, BudgetPolicy};

use super::*;

fn http2(form: Form, policy: Policy) -> HttpStack {
    form.http(
        policy,
        Client::builder(TokioExecutor::new())
            .http2_only(true)
            .build_http(),
    )
}

/// Resets the streams whose number `refuses` picks, and answers the others. Returns the counts of
/// both together, and of those answered.
async fn resetting(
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
            let report = report(&http2(form, quick()).send("POST", &url, "pay").await);
            assert_eq!(
                (streams.get(), report.effect()),
                (sends, effect),
                "{reason:?}"
            );
        }
    }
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
async fn a_goaway_proves_no_effect_only_for_streams_above_its_last() {
    for (last_stream, sends, effect) in [(0, 2, Effect::None), (1, 1, Effect::Unknown)] {
        let (url, requests) = going_away(last_stream).await;
        let report = report(
            &http2(Form::Fused, quick().attempts(1))
                .send("POST", &url, "pay!!")
                .await,
        );
        assert_eq!(report.effect(), effect);
        assert!((1..=sends).contains(&requests.get()));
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
