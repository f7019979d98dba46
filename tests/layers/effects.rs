//! Ways in which a write might be repeated, or be reported as not having happened.

use restraint::{BreakerLayer, BreakerMode, Verdict};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_write_before_a_second_layers_failure_is_not_repeated() {
    let writes = Counter::default();
    let counted = writes.clone();
    let charge = Dependency::builder("bank")
        .build()
        .unwrap()
        .service(tower::service_fn(move |n: u32| {
            counted.hit();
            ready(Ok::<_, Fault>(n))
        }));
    let breaker = BreakerLayer::builder().build().unwrap();
    let record = tower::Layer::layer(
        &breaker,
        tower::service_fn(|_: u32| {
            let refused = Verdict::failure(Class::Transient).with_no_effect();
            ready(Err::<u32, _>(Error::new(refused, "refused")))
        }),
    );
    let both = Dependency::builder("both")
        .build()
        .unwrap()
        .service(charge.and_then(move |n| record.send(n)));
    let first = both.send(1).await.unwrap_err().report();
    let sent = writes.take();
    breaker.set_breaker_mode(BreakerMode::ForcedOpen);
    let second = both.send(1).await.unwrap_err().report();
    assert_eq!(
        (sent, first.effect(), second.effect()),
        (1, Effect::Unknown, Effect::Unknown)
    );
}

#[tokio::test(start_paused = true)]
async fn a_bad_request_after_a_write_proves_nothing() {
    let web = Dependency::builder("web")
        .build()
        .unwrap()
        .reqwest(reqwest::Client::builder().no_proxy())
        .unwrap();
    let writes = Counter::default();
    let error = Dependency::builder("job")
        .build()
        .unwrap()
        .run(|_| async {
            writes.hit();
            web.post("not a url").send().await
        })
        .await
        .unwrap_err();
    assert_ne!(error.report().effect(), Effect::None);
}

#[tokio::test(start_paused = true)]
async fn a_write_dropped_in_flight_is_reported() {
    let posts = Counter::default();
    let counted = posts.clone();
    let bank = Router::new().fallback(move || {
        counted.hit();
        sleep(secs(1))
    });
    let bank = Form::Fused.http(Policy::default(), bank);
    let (_, alone) = timeout(ms(100), bank.send("POST", "/", ()))
        .reported()
        .await;
    assert_eq!((alone.effect(), alone.is_final()), (Effect::Unknown, true));
    posts.take();
    let shop = Router::new()
        .fallback(async move || {
            timeout(ms(100), bank.send("POST", "/", ()))
                .await
                .map_err(|_| StatusCode::GATEWAY_TIMEOUT)
        })
        .layer(ServerLayer::builder().build().unwrap());
    Form::Fused
        .http(Policy::default(), shop)
        .send("PUT", "/", ())
        .await
        .unwrap();
    assert_eq!(posts.get(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_listed_status_does_not_overrule_the_servers_report() {
    let writes = Counter::default();
    let (counted, mail) = (writes.clone(), Dependency::builder("mail").build().unwrap());
    mail.set_breaker_mode(BreakerMode::ForcedOpen);
    let app = Router::new()
        .fallback(async move || {
            counted.hit();
            mail.run(|_| ready(Ok::<_, Fault>(()))).await
        })
        .layer(ServerLayer::builder().build().unwrap());
    let policy = Policy::default().no_effect_statuses([503]);
    let response = Form::Fused
        .http(policy, app)
        .send("POST", "/", ())
        .await
        .unwrap();
    assert_eq!(
        (writes.get(), report(&response).effect()),
        (1, Effect::Unknown)
    );
}

/// A layer whose service fails with proof of no effect, after `delay`.
fn refusing_after(
    delay: Duration,
) -> impl tower::Service<u32, Response = u32, Error = Error, Future: Send> + Clone + Send {
    let refuse = tower::service_fn(move |_: u32| async move {
        if !delay.is_zero() {
            sleep(delay).await;
        }
        let refused = Verdict::failure(Class::Transient).with_no_effect();
        Err::<u32, _>(Error::new(refused, "refused"))
    });
    tower::Layer::layer(&BreakerLayer::builder().build().unwrap(), refuse)
}

#[tokio::test(start_paused = true)]
async fn a_write_while_an_inner_layers_call_is_set_aside_is_not_repeated() {
    for (writes_first, delay) in [(true, 0), (true, 5), (false, 0), (false, 5)] {
        let writes = Counter::default();
        let (counted, mut inner) = (writes.clone(), refusing_after(ms(delay)));
        let handler = tower::service_fn(move |n: u32| {
            let (call, counted) = (tower::Service::call(&mut inner, n), counted.clone());
            async move {
                let write = async {
                    sleep(ms(1)).await;
                    counted.hit();
                };
                if writes_first {
                    write.await;
                    call.await
                } else {
                    let result = call.await;
                    write.await;
                    result
                }
            }
        });
        let outer = Dependency::builder("outer").build().unwrap();
        let report = outer.service(handler).send(1).await.unwrap_err().report();
        assert_eq!((writes.get(), report.effect()), (1, Effect::Unknown));
    }
}

#[tokio::test(start_paused = true)]
async fn an_inner_layers_proof_holds_through_middleware_that_only_passes_it_on() {
    for delay in [0, 5] {
        let inner = refusing_after(ms(delay))
            .map_response(|n| n + 1)
            .boxed_clone();
        let outer = Dependency::builder("outer").build().unwrap();
        let report = outer.service(inner).send(1).await.unwrap_err().report();
        assert_eq!((report.attempts(), report.effect()), (3, Effect::None));
    }
}
