//! Conflicts, retries that are made only if they are safe, and errors inside wrappers.

use std::io;

use anyhow::Context as _;
use restraint::fault::{Fault, Faults};
use restraint::{RetryLayer, Verdict};
use restraint_tests::Logs;
use tower::{Layer, service_fn};

use super::*;

in_both_forms!(
    conflicts_cost_no_attempts_or_tokens_and_never_open_the_breaker,
    conflicts_end_at_their_own_count_and_are_then_final,
    conflicts_end_in_time_and_with_no_effect,
    conflicts_leave_the_attempts_for_other_failures,
    only_if_safe_retries_only_a_repeatable_call_or_one_with_no_effect,
);

const CONFLICT: Fault = Fault::Error(Verdict::CONFLICT);
const TRANSIENT: Fault = Fault::Error(Verdict::failure(Class::Transient));

fn meeting(form: Form, policy: Policy, faults: &Faults) -> Stack {
    let echo = service_fn(|number| ready(io::Result::Ok(number)));
    form.around(policy, faults.layer(echo))
}

fn always(fault: Fault) -> Faults {
    Faults::shares([(1.0, fault)]).unwrap()
}

async fn conflicts_cost_no_attempts_or_tokens_and_never_open_the_breaker(form: Form) {
    for (fault, all_succeed) in [(CONFLICT, true), (TRANSIENT, false)] {
        let faults = Faults::shares([(0.9, fault)]).unwrap();
        let stack = meeting(form, Policy::default(), &faults);
        let results = join_all((0..100).map(|_| stack.call(0))).await;
        assert_eq!(results.iter().all(Result::is_ok), all_succeed);
        assert_eq!(stack.breaker() == BreakerState::Closed, all_succeed);
        assert_eq!(stack.tokens() >= 10.0, all_succeed);
    }
}

async fn conflicts_end_at_their_own_count_and_are_then_final(form: Form) {
    let limited = |count| Policy::default().conflict_attempts(count);
    for (policy, count) in [(Policy::default(), 100), (limited(5), 5), (limited(1), 1)] {
        let faults = always(CONFLICT);
        let stack = meeting(form, policy, &faults);
        // Neither a caller that owns the retries nor a layer outside changes the count.
        let owned = Context::new()
            .with_retries_owned()
            .scope(stack.call(0))
            .await;
        let outer = RetryLayer::builder().build().unwrap();
        let nested = outer
            .layer(service_fn(|number| stack.call(number)))
            .oneshot(0)
            .await;
        let exhausted = Report::failure(count, Stop::Exhausted, Class::Transient, Effect::None);
        assert_eq!(owned.unwrap_err().report(), exhausted.with_final(true));
        assert!(nested.unwrap_err().report().is_final());
        assert_eq!(faults.injected(), 2 * u64::from(count));
    }
}

async fn conflicts_end_in_time_and_with_no_effect(form: Form) {
    for policy in [
        Policy::default().deadline(secs(1)),
        Policy::default().max_wait(secs(1)),
    ] {
        let started = Instant::now();
        let error = meeting(form, policy, &always(CONFLICT))
            .call(0)
            .await
            .unwrap_err();
        assert!(error.is_timeout() && (ms(700)..=secs(1)).contains(&started.elapsed()));
        assert_eq!(error.report().effect(), Effect::None);
    }
}

async fn conflicts_leave_the_attempts_for_other_failures(form: Form) {
    let round = [CONFLICT, CONFLICT, CONFLICT, TRANSIENT];
    for (rounds, ending, attempts) in [(2, None, 9), (3, Some(Stop::Exhausted), 12)] {
        let stack = meeting(
            form,
            Policy::default(),
            &Faults::script(round.repeat(rounds)),
        );
        let (_, report) = stack.call(0).reported().await;
        assert_eq!((report.stop(), report.attempts()), (ending, attempts));
    }
}

async fn only_if_safe_retries_only_a_repeatable_call_or_one_with_no_effect(form: Form) {
    let transient = Verdict::failure(Class::Transient);
    for (verdict, is_repeatable, ending) in [
        (transient, false, None),
        (transient.only_if_safe(), false, Some(Stop::Ambiguous)),
        (transient.only_if_safe(), true, None),
        (transient.only_if_safe().with_no_effect(), false, None),
    ] {
        let policy = Policy::default().repeatable(is_repeatable);
        let stack = meeting(form, policy, &Faults::script([Fault::Error(verdict)]));
        assert_eq!(stop(&stack.call(0).await), ending, "{verdict:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_classifier_can_call_a_response_a_conflict() {
    let stale = |head: &http::response::Parts| (head.status == 409).then_some(Verdict::CONFLICT);
    let store = Dependency::builder("store").classify_response(stale);
    let faults = Faults::script([Fault::Status(StatusCode::CONFLICT); 20]);
    let router = Router::new().fallback(async || ());
    let client = store
        .build()
        .unwrap()
        .http(faults.http_layer().layer(router));
    let response = client.send(Request::post("/").body(Body::empty()).unwrap());
    assert_eq!(report(&response.await.unwrap()), Report::success(21));
}

#[tokio::test(start_paused = true)]
async fn work_that_changed_something_else_is_not_run_again_after_a_conflict() {
    let [db, bank] = ["db", "bank"].map(|name| Dependency::builder(name).build().unwrap());
    let charges = Counter::default();
    let work = async || {
        bank.run(|_| ready(io::Result::Ok(charges.hit()))).await?;
        Err::<(), _>(Error::new(Verdict::CONFLICT, "lost the race"))
    };
    let result = db.run(|_| work()).await;
    assert_eq!((stop(&result), charges.get()), (Some(Stop::Ambiguous), 1));
}

#[tokio::test(start_paused = true)]
async fn an_error_with_its_class_is_found_inside_anyhow() {
    let dependency = Dependency::builder("db").build().unwrap();
    for (class, attempts) in [(Class::Transient, 3), (Class::Rejected, 1)] {
        let fail = |_| ready(Err::<(), _>(anyhow::Error::from(Error::new(class, "no"))));
        let report = dependency.run(fail).await.unwrap_err().report();
        assert_eq!((report.class(), report.attempts()), (Some(class), attempts));
    }
}

#[tokio::test(start_paused = true)]
async fn a_type_that_anyhow_hides_from_its_classifier_is_warned_of_once() {
    let (logs, _guard) = Logs::capture();
    let warnings = || {
        let logged = logs.with("dependency", "files").into_iter();
        logged
            .filter(|log| log.get("message").unwrap().contains("anyhow"))
            .count()
    };
    let files = Dependency::builder("files").classify_error(|_: &io::Error| Some(Class::Rejected));
    let files = files.build().unwrap();
    let missing = || Err::<(), _>(io::Error::from(io::ErrorKind::NotFound));

    let seen = files.run(|_| ready(missing().context("reading"))).await;
    assert_eq!((stop(&seen), warnings()), (Some(Stop::NotRetryable), 0));
    for _ in 0..2 {
        let hidden = files
            .run(|_| ready(missing().map_err(anyhow::Error::from)))
            .await;
        assert_eq!((stop(&hidden), warnings()), (Some(Stop::Ambiguous), 1));
    }
}
