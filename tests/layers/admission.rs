use restraint::policy::RatePolicy;

use super::*;

fn limited(form: Form, admission: AdmissionPolicy) -> (Stack, Counter) {
    scripted(form, Policy::default().admission(admission))
}

in_both_forms!(
    the_limit_holds_and_a_full_queue_sheds,
    a_burst_within_the_limit_is_never_refused,
    work_that_can_no_longer_meet_its_deadline_leaves_the_queue,
    the_queue_serves_by_priority_and_fresh_work_before_retries,
    important_work_takes_the_place_of_sheddable_work,
    tenants_take_turns_by_the_time_that_they_hold_a_permit,
    reconciliation_has_a_reserve,
    the_rate_limit_spaces_calls_after_its_burst,
    no_permit_is_held_through_a_backoff,
    a_future_dropped_at_any_point_leaks_nothing,
);

async fn the_limit_holds_and_a_full_queue_sheds(form: Form) {
    let limits = AdmissionPolicy::default().limit(5).queue(10);
    for (admission, peak, shed) in [(Some(limits), 5, 35), (None, 50, 0)] {
        let gauge = Gauge::default();
        let inside = gauge.clone();
        let stack = form.stack(Policy::default().admission(admission), move |_| {
            let occupant = inside.enter();
            async move { (sleep(ms(10)).await, drop(occupant), Ok(0)).2 }
        });
        let results = join_all((0..50).map(|_| tokio::spawn(stack.call(0)))).await;
        let reports: Vec<_> = results
            .into_iter()
            .filter_map(|result| Some(result.unwrap().err()?.report()))
            .collect();
        assert_eq!(gauge.peak(), peak);
        assert_eq!(
            reports,
            vec![Report::failure(0, Stop::Shed, Class::Transient, Effect::None); shed]
        );
    }
}

async fn a_burst_within_the_limit_is_never_refused(form: Form) {
    let (stack, _) = limited(form, AdmissionPolicy::default().limit(1000).queue(0));
    assert!(
        join_all((0..500).map(|_| stack.call(10)))
            .await
            .iter()
            .all(Result::is_ok)
    );
}

async fn work_that_can_no_longer_meet_its_deadline_leaves_the_queue(form: Form) {
    let (stack, calls) = limited(form, AdmissionPolicy::default().limit(1));
    stack.call(200).await.unwrap();
    let start = Instant::now();
    let doomed = async { (within(ms(300), stack.call(200)).await, start.elapsed()) };
    let (_, (result, waited)) = tokio::join!(stack.call(200), doomed);
    assert_eq!((stop(&result), calls.get()), (Some(Stop::Shed), 2));
    assert!(waited < ms(120), "{waited:?}");
}

async fn the_queue_serves_by_priority_and_fresh_work_before_retries(form: Form) {
    let (order, mut served) = tokio::sync::mpsc::unbounded_channel();
    let policy = Policy::default()
        .admission(AdmissionPolicy::default().limit(1).reserve(0))
        .backoff(Backoff::default().base(ms(5)));
    let failures = Counter::default();
    let stack = form.stack(policy, move |id| {
        order.send(id).unwrap();
        let fails = failures.hit() == 1;
        async move {
            if fails {
                Err(Fault::TRANSIENT)
            } else {
                (sleep(ms(20)).await, Ok(id)).1
            }
        }
    });
    let mut tasks = vec![tokio::spawn(stack.call(1)), tokio::spawn(stack.call(2))];
    sleep(ms(10)).await;
    for (id, priority) in [
        (3, Priority::Sheddable),
        (4, Priority::Normal),
        (5, Priority::Critical),
    ] {
        tasks.push(tokio::spawn(
            Context::new().with_priority(priority).scope(stack.call(id)),
        ));
    }
    join_all(tasks).await;
    assert_eq!(
        [(); 6].map(|()| served.try_recv().unwrap()),
        [1, 2, 5, 4, 1, 3]
    );
}

async fn important_work_takes_the_place_of_sheddable_work(form: Form) {
    let (stack, _) = limited(form, AdmissionPolicy::default().limit(1).queue(1));
    let sheddable = Context::new()
        .with_priority(Priority::Sheddable)
        .scope(stack.call(10));
    let (_, sheddable, normal) = tokio::join!(stack.call(10), sheddable, stack.call(10));
    assert_eq!((stop(&sheddable), stop(&normal)), (Some(Stop::Shed), None));
}

async fn reconciliation_has_a_reserve(form: Form) {
    let (stack, _) = limited(form, AdmissionPolicy::default().limit(2).queue(0));
    let _busy = [(); 2].map(|()| tokio::spawn(stack.call(HANG)));
    sleep(ms(1)).await;
    assert_eq!(stop(&stack.call(0).await), Some(Stop::Shed));
    assert_eq!(
        stop(&Context::reconciliation().scope(stack.call(0)).await),
        None
    );
}

async fn the_rate_limit_spaces_calls_after_its_burst(form: Form) {
    let (stack, _) = limited(
        form,
        AdmissionPolicy::default().rate(RatePolicy::default().per_second(10.0).burst(2)),
    );
    let start = Instant::now();
    let call = |limit| {
        let call = within(limit, stack.call(0));
        tokio::spawn(async move { call.await.ok().map(|_| start.elapsed().as_millis()) })
    };
    let ends = join_all([secs(1), secs(1), ms(50), secs(1), secs(1), secs(1)].map(call)).await;
    assert_eq!(
        ends.into_iter().map(Result::unwrap).collect::<Vec<_>>(),
        [Some(0), Some(0), None, Some(100), Some(200), Some(300)]
    );
}

async fn no_permit_is_held_through_a_backoff(form: Form) {
    let slow = Backoff::default().base(secs(9)).cap(secs(9));
    let app = Router::new().fallback(async || (StatusCode::BAD_GATEWAY, drip(9, secs(1), ())));
    let stack = form.http(Policy::default().backoff(slow), app);
    let _retrying = tokio::spawn(stack.get("/"));
    sleep(ms(10)).await;
    assert_eq!(stack.load(), (0, 0));
}

async fn a_future_dropped_at_any_point_leaks_nothing(form: Form) {
    let breaker = BreakerPolicy::default()
        .consecutive_failures(4)
        .cooldown(ms(10))
        .max_cooldown(ms(10));
    let policy = Policy::default()
        .admission(AdmissionPolicy::default().limit(1))
        .breaker(breaker)
        .repeatable(true);
    let policy = policy
        .backoff(Backoff::default().base(ms(8)))
        .attempt_timeout(ms(6))
        .budget(None);
    for policy in [
        policy.clone(),
        policy.hedge(restraint::policy::Hedge::After(ms(2))),
    ] {
        for lifetime in 0..60 {
            let gauge = Gauge::default();
            let inside = gauge.clone();
            let stack = form.stack(policy.clone(), move |request| {
                let occupant = inside.enter();
                async move {
                    (
                        sleep(ms(request.into())).await,
                        drop(occupant),
                        if request == 0 {
                            Ok(0)
                        } else {
                            Err(Fault::TRANSIENT)
                        },
                    )
                        .2
                }
            });
            drop(stack.call(0));
            let calls = [3, 9, 3, 9]
                .into_iter()
                .zip(0..)
                .map(|(request, lag)| timeout(ms(lifetime + lag), stack.call(request)));
            join_all(calls).await;
            assert_eq!(
                (stack.load(), gauge.now()),
                ((0, 0), 0),
                "dropped after {lifetime} ms"
            );
            // Less than a probe's slot lasts, counted from its start.
            while stack.breaker() == BreakerState::Open {
                sleep(ms(1)).await;
            }
            assert_eq!(
                stop(&stack.call(0).await),
                None,
                "dropped after {lifetime} ms"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_operator_can_shed_low_priorities() {
    let stock = Dependency::builder("stock").build().unwrap();
    let call = async |priority| {
        stop(
            &Context::new()
                .with_priority(priority)
                .scope(stock.run(|_| ready(Ok::<_, Fault>(()))))
                .await,
        )
    };
    stock.shed_below(Priority::Normal);
    assert_eq!(
        [
            call(Priority::Sheddable).await,
            call(Priority::Normal).await
        ],
        [Some(Stop::Shed), None]
    );
    stock.shed_below(Priority::Sheddable);
    assert_eq!(call(Priority::Sheddable).await, None);
}

async fn tenants_take_turns_by_the_time_that_they_hold_a_permit(form: Form) {
    // Under one name they share a lane, and so take turns by calls.
    for (names, slow_share) in [
        (["slow", "quick"], 0.45..0.55),
        (["all", "all"], 0.85..0.95),
    ] {
        let (stack, _) = limited(form, AdmissionPolicy::default().limit(2));
        let end = Instant::now() + secs(20);
        let keep_calling = async |tenant: &str, millis: u32| {
            let mut held = 0;
            while Instant::now() < end {
                let call = Context::new().with_tenant(tenant).scope(stack.call(millis));
                held += call.await.unwrap();
            }
            held
        };
        let held_by = async |tenant, millis| {
            let callers = join_all((0..8).map(|_| keep_calling(tenant, millis))).await;
            f64::from(callers.into_iter().sum::<u32>())
        };
        let (slow, quick) = tokio::join!(held_by(names[0], 100), held_by(names[1], 10));
        let share = slow / (slow + quick);
        assert!(slow_share.contains(&share), "{names:?}: {share}");
    }
}
