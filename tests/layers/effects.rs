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
