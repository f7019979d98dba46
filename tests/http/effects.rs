//! A write is sent again only with proof that it had no effect.

use std::convert::Infallible;

use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use restraint::Priority;
use tower::Layer;

use super::*;

const AMBIGUOUS: Report =
    Report::failure(1, Stop::Ambiguous, Class::Ambiguous, Effect::Unknown).with_final(true);

/// A guarded server that sheds everything.
async fn shedding() -> (String, ServerLayer) {
    let layer = ServerLayer::builder().build().unwrap();
    layer.shed_below(Priority::Critical);
    (serve(Router::new().layer(layer.clone())).await, layer)
}

fn impatient() -> Policy {
    quick().distrust([restraint::policy::Hint::RetryAfter])
}

#[tokio::test]
async fn a_post_whose_response_is_lost_is_applied_once() {
    for form in FORMS {
        let (url, applied) = losing_responses().await;
        assert_eq!(
            report(
                &form
                    .http(quick(), hyper_client())
                    .send("POST", &url, "pay!")
                    .await
            ),
            AMBIGUOUS
        );
        assert_eq!(applied.take(), 1);
        form.http(quick().repeatable(true), hyper_client())
            .send("POST", &url, "pay!")
            .await
            .unwrap_err();
        assert_eq!(applied.get(), 3);
    }
}

#[tokio::test]
async fn a_bare_503_proves_nothing() {
    for form in FORMS {
        let (url, calls) = answering(StatusCode::SERVICE_UNAVAILABLE).await;
        assert_eq!(
            (
                report(
                    &form
                        .http(quick(), hyper_client())
                        .send("POST", &url, "pay")
                        .await
                ),
                calls.get()
            ),
            (AMBIGUOUS, 1)
        );
    }
}

#[tokio::test]
async fn a_refused_connection_proves_no_effect_even_for_a_large_body() {
    for form in FORMS {
        let (url, _closed) = closed_port();
        let result = form
            .http(quick(), hyper_client())
            .send("POST", &url, vec![0; 1 << 20])
            .await;
        assert_eq!(
            report(&result),
            Report::failure(3, Stop::Exhausted, Class::Transient, Effect::None).with_final(true)
        );
    }
}

#[tokio::test]
async fn a_refusal_that_echoes_the_nonce_lets_a_post_be_resent() {
    for form in FORMS {
        let (url, layer) = shedding().await;
        let report = report(
            &form
                .http(impatient(), hyper_client())
                .send("POST", &url, "pay")
                .await,
        );
        assert_eq!(
            (report.effect(), layer.snapshot().stopped(Stop::Shed)),
            (Effect::None, 3)
        );
    }
}

#[tokio::test]
async fn a_refusal_relayed_by_a_service_that_has_written_proves_nothing() {
    for form in FORMS {
        let (below, _) = shedding().await;
        let (writes, downstream) = (Counter::default(), client(impatient().attempts(1)));
        let counted = writes.clone();
        let url = serve(
            Router::new().fallback(move || (counted.hit(), downstream.send("POST", &below, ())).1),
        )
        .await;
        let result = form
            .http(impatient(), hyper_client())
            .send("POST", &url, ())
            .await;
        assert!(
            result.as_ref().unwrap().headers()["restraint-report"]
                .to_str()
                .unwrap()
                .contains("effect=none")
        );
        assert_eq!(
            (report(&result).effect(), writes.get()),
            (Effect::Unknown, 1)
        );
    }
}

#[tokio::test]
async fn a_put_whose_handler_made_an_ambiguous_post_is_not_retried() {
    for (reports, writes) in [(true, 1), (false, 3)] {
        let (bank, applied) = losing_responses().await;
        let to_bank = client(quick());
        let app = Router::new().fallback(async move || {
            (
                to_bank.send("POST", &bank, "pay!").await,
                StatusCode::SERVICE_UNAVAILABLE,
            )
                .1
        });
        let url = serve(if reports { guarded(app) } else { app }).await;
        client(quick()).send("PUT", &url, ()).await.unwrap();
        assert_eq!(applied.get(), writes);
    }
}

#[tokio::test]
async fn a_large_upload_streams_once_in_bounded_memory() {
    let memory = restraint::http::ReplayMemory::new(usize::MAX);
    let sink = async |mut body: Body| {
        while http_body_util::BodyExt::frame(&mut body).await.is_some() {}
        StatusCode::BAD_GATEWAY
    };
    let url = serve(Router::new().fallback(sink)).await;
    let client = Dependency::builder("files")
        .shared_replay_memory(memory.clone())
        .build()
        .unwrap()
        .http(hyper_client());
    let body = chunks((0..2048).map(move |_| {
        assert!(memory.used() <= 64 << 10);
        vec![0; 16 << 10]
    }));
    let response = client
        .send(http::Request::put(url).body(body).unwrap())
        .await
        .unwrap();
    assert_eq!(
        response.extensions().get(),
        Some(&Report::failure(
            1,
            Stop::NotReplayable,
            Class::Transient,
            Effect::Unknown
        ))
    );
}

#[tokio::test]
async fn a_plain_hyper_server_can_be_guarded() {
    let hang = tower::service_fn(|_| std::future::pending::<Result<Response<Body>, Infallible>>());
    let service = TowerToHyperService::new(
        ServerLayer::builder()
            .deadline(ms(10))
            .build()
            .unwrap()
            .layer(hang),
    );
    let url = serve_raw(move |stream| {
        hyper::server::conn::http1::Builder::new()
            .serve_connection(TokioIo::new(stream), service.clone())
    })
    .await;
    let response = client(quick().attempts(1)).get(&url).await.unwrap();
    assert_eq!(response.status(), 504);
    assert!(read(response.into_body()).await.unwrap().starts_with(b"{"));
}
