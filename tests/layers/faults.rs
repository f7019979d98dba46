use restraint::Verdict;
use restraint::fault::{Fault, Faults};
use restraint::reqwest::{Client, InProcess, ResponseExt};
use tower::{Layer, service_fn};

use super::*;

const UNAVAILABLE: Fault = Fault::Status(StatusCode::SERVICE_UNAVAILABLE);

/// A client of a bank that counts the requests which reach it.
fn bank(faults: &Faults) -> (Client, Counter) {
    let seen = Counter::default();
    let counted = seen.clone();
    let router = Router::new().fallback(async move || counted.hit().to_string());
    let bank = Dependency::builder("bank").deadline(secs(2)).build();
    let client = bank.unwrap().reqwest(reqwest::Client::builder()).unwrap();
    let network = InProcess::new(faults.http_layer().layer(router));
    (client.answered_by(network), seen)
}

#[tokio::test(start_paused = true)]
async fn each_fault_does_to_a_write_what_the_real_one_would() {
    let rejected = Fault::Error(Verdict::failure(Class::Rejected));
    for (fault, stop, attempts, applied) in [
        (None, None, 1, 1),
        (Some(Fault::Refuse), None, 2, 1),
        (Some(Fault::Delay(secs(1))), None, 1, 1),
        (Some(Fault::Delay(secs(3))), Some(Stop::Deadline), 1, 0),
        (Some(Fault::Hang), Some(Stop::Deadline), 1, 0),
        (Some(Fault::Reset), Some(Stop::Ambiguous), 1, 0),
        (Some(Fault::LoseReply), Some(Stop::Ambiguous), 1, 1),
        (Some(UNAVAILABLE), Some(Stop::Ambiguous), 1, 0),
        (Some(rejected), Some(Stop::NotRetryable), 1, 0),
    ] {
        let (bank, seen) = bank(&Faults::script([fault]));
        let (_, report) = bank.post("http://bank/pay").send().reported().await;
        assert_eq!(
            (report.stop(), report.attempts(), seen.get()),
            (stop, attempts, applied),
            "{fault:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_script_is_played_once_and_in_order() {
    let faults = Faults::script([Some(UNAVAILABLE), None, Some(Fault::Delay(secs(1)))]);
    let (bank, _) = bank(&faults);
    let response = bank.get("http://bank/a?b=c").send().await.unwrap();
    assert_eq!(response.report(), Some(Report::success(2)));
    assert_eq!(response.url().as_str(), "http://bank/a?b=c");
    assert_eq!(response.text().await.unwrap(), "1");
    for wait in [secs(1), secs(0)] {
        let started = Instant::now();
        bank.get("http://bank/").send().await.unwrap();
        assert_eq!(started.elapsed(), wait);
    }
    assert_eq!(faults.injected(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_plain_service_and_a_closure_meet_faults_too() {
    let dependency = Dependency::builder("plain").build().unwrap();
    let faults = Faults::script([Fault::Refuse, Fault::LoseReply].repeat(2));
    let applied = Counter::default();
    let counted = applied.clone();
    // This service acts in `call`, before its future is polled.
    let service = service_fn(move |()| ready(std::io::Result::Ok(counted.hit())));
    let sent = dependency.service(faults.layer(service)).send(()).await;
    assert_eq!((stop(&sent), applied.take()), (Some(Stop::Ambiguous), 1));

    let write = async || std::io::Result::Ok(applied.hit());
    let ran = dependency.run(|_| faults.run(write())).await;
    assert_eq!((stop(&ran), applied.take()), (Some(Stop::Ambiguous), 1));
}

#[test]
fn shares_are_kept_and_a_seed_repeats_them() {
    let draws = |seed| {
        let faults = Faults::shares([(0.1, Fault::Hang), (0.0, Fault::Refuse), (0.3, UNAVAILABLE)]);
        let faults = faults.unwrap().seed(seed);
        (0..10_000).map(|_| faults.draw()).collect::<Vec<_>>()
    };
    let count = |fault| draws(1).iter().filter(|it| **it == Some(fault)).count();
    assert!(count(Fault::Hang).abs_diff(1000) < 150);
    assert!(count(UNAVAILABLE).abs_diff(3000) < 200);
    assert_eq!(count(Fault::Refuse), 0);
    assert_eq!(draws(1), draws(1));
    assert_ne!(draws(1), draws(2));
}

#[test]
fn impossible_shares_are_refused() {
    let of = |shares: &[f64]| Faults::shares(shares.iter().map(|share| (*share, Fault::Hang)));
    for shares in [&[-0.1][..], &[10.0], &[f64::NAN], &[0.6, 0.6]] {
        assert_eq!(of(shares).unwrap_err().key(), "share");
    }
    assert!(of(&[0.33, 0.56, 0.11]).unwrap().draw().is_some());
}
