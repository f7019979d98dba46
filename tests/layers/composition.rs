//! Beside tower's own layers, and inside axum's handlers.

use std::fmt::Write;

use axum::extract::State;
use restraint::reqwest::ResponseExt;
use restraint::{AdmissionLayer, BoxError, BreakerLayer, BudgetLayer, DeadlineLayer, RetryLayer};
use restraint_tests::Hyper;
use tower::buffer::BufferLayer;
use tower::limit::ConcurrencyLimitLayer;
use tower::util::{BoxCloneSyncService, BoxCloneSyncServiceLayer};
use tower::{Layer, Service};

use super::*;

type Boxed = BoxCloneSyncService<u32, u32, BoxError>;

fn boxed<L>(layer: L) -> BoxCloneSyncServiceLayer<Boxed, u32, u32, BoxError>
where
    L: Layer<Boxed> + Send + Sync + 'static,
    L::Service: Service<u32, Response = u32, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static,
{
    BoxCloneSyncServiceLayer::new(tower::layer::layer_fn(move |inner| {
        layer.layer(inner).map_err(Into::into)
    }))
}

#[tokio::test(start_paused = true)]
async fn each_layer_works_over_and_under_a_concurrency_limit_and_a_buffer() {
    let ours = [
        boxed(DeadlineLayer::builder().deadline(ms(500)).build().unwrap()),
        boxed(
            RetryLayer::builder()
                .repeatable(true)
                .attempt_timeout(ms(500))
                .build()
                .unwrap(),
        ),
        boxed(BudgetLayer::builder().build().unwrap()),
        boxed(
            BreakerLayer::builder()
                .breaker(BreakerPolicy::default().failure_ratio(1.0))
                .build()
                .unwrap(),
        ),
        boxed(AdmissionLayer::builder().limit(3).build().unwrap()),
        boxed(
            Dependency::builder("all")
                .breaker(None)
                .repeatable(true)
                .build()
                .unwrap(),
        ),
    ];
    let inner = BoxCloneSyncService::new(tower::service_fn(async |millis: u32| {
        sleep(ms(millis.into())).await;
        if millis == 7 {
            Err(Fault::TRANSIENT.into())
        } else {
            Ok(millis)
        }
    }));
    for ours in ours {
        for theirs in [
            boxed(ConcurrencyLimitLayer::new(2)),
            boxed(BufferLayer::new(2)),
        ] {
            for service in [
                ours.layer(theirs.layer(inner.clone())),
                theirs.layer(ours.layer(inner.clone())),
            ] {
                let rough = [1, 7, 9000, 1, 7, 9000, 7, 1]
                    .map(|millis| timeout(ms(700), service.clone().oneshot(millis)));
                join_all(rough).await;
                let start = Instant::now();
                let results =
                    join_all([10, 10].map(|millis| service.clone().oneshot(millis))).await;
                assert!(results.iter().all(Result::is_ok), "{results:?}");
                assert_eq!(start.elapsed(), ms(10), "both slots are free again");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn ownership_and_the_deadline_cross_a_buffer() {
    let (inner, calls) = scripted(Form::Layered, Policy::default());
    let outer = Form::Fused.around(
        Policy::default().attempts(4).deadline(secs(1)),
        BufferLayer::new(8).layer(inner.service()),
    );
    outer.call(FAIL).await.unwrap_err();
    assert_eq!(calls.get(), 3);
    let start = Instant::now();
    assert_eq!(
        (stop(&outer.call(HANG).await), start.elapsed()),
        (Some(Stop::Deadline), secs(1))
    );
}

#[tokio::test(start_paused = true)]
async fn a_layer_that_is_switched_off_keeps_its_type() {
    let apps = [Some(AdmissionPolicy::default().limit(1).queue(0)), None].map(|admission| {
        Router::new()
            .route("/", get(|| sleep(ms(10))))
            .layer(ServerLayer::builder().admission(admission).build().unwrap())
    });
    for (app, second) in apps.iter().zip([503, 200]) {
        assert_eq!(
            join_all([visit(app, "/", &[]), visit(app, "/", &[])]).await[1].status(),
            second
        );
    }
}

#[derive(Clone)]
struct Clients {
    stock: Dependency,
    hyper: restraint::http::Client<Hyper>,
    reqwest: restraint::reqwest::Client,
}

/// axum demands a `Send` future, which is where generic futures tend to fail.
async fn every_kind_of_call(State(clients): State<Clients>, url: String) -> Result<String, Error> {
    let Clients {
        stock,
        hyper,
        reqwest,
    } = &clients;
    let borrowed = stock
        .run(|_| async { Ok::<_, BoxError>(url.as_str()) })
        .repeatable()
        .operation("echo")
        .await?;
    let mut lent = String::new();
    stock
        .run_with(&mut lent, |lent, _| {
            Box::pin(async { Ok::<_, BoxError>(lent.write_str("lent")?) })
        })
        .await?;
    let service = stock.service(tower::service_fn(async |number: u32| {
        Ok::<_, BoxError>(number)
    }));
    let number = service.send(1).await?;
    let request = || Request::get(borrowed).body(Body::empty()).unwrap();
    let by_hyper =
        hyper.send(request()).await.is_ok() && hyper.clone().oneshot(request()).await.is_ok();
    let by_reqwest = async {
        Ok::<_, Error>(
            reqwest
                .get(&url)
                .send()
                .await?
                .error_for_failure()?
                .text()
                .await?,
        )
    };
    let text = by_reqwest
        .fallback(async |error| Ok(error.report().effect().to_string()))
        .await?;
    Ok(format!("{lent} {number} {by_hyper} {text}"))
}

#[tokio::test]
async fn every_kind_of_call_compiles_in_a_handler() {
    let stock = Dependency::builder("stock").attempts(1).build().unwrap();
    let reqwest = stock
        .reqwest(reqwest::Client::builder().no_proxy())
        .unwrap();
    let clients = Clients {
        hyper: stock.http(restraint_tests::hyper_client()),
        reqwest,
        stock,
    };
    let app = Router::new()
        .route("/", any(every_kind_of_call))
        .with_state(clients);
    let (url, _closed) = restraint_tests::closed_port();
    let response = app.oneshot(Request::new(Body::from(url))).await.unwrap();
    assert_eq!(
        read(response.into_body()).await.unwrap(),
        "lent 1 false none"
    );
}

const _: () = {
    const fn shareable<T: Send + Sync + 'static>() {}
    shareable::<Dependency>();
    shareable::<Context>();
    shareable::<Error>();
    shareable::<ServerLayer>();
    shareable::<RetryLayer>();
    shareable::<restraint::Builder<Dependency>>();
    shareable::<restraint::http::Client<Hyper>>();
    shareable::<restraint::http::RequestBody>();
    shareable::<restraint::http::ResponseBody<hyper::body::Incoming>>();
    shareable::<restraint::reqwest::Client>();
};
