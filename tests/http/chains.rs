//! Ownership, budgets and deadlines across several services.

use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use restraint::Context;
use restraint::policy::Ownership;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};

use super::*;

/// Puts `depth - 1` services in front of `leaf`, so that with the caller `depth` hops may retry.
async fn chain(leaf: String, depth: u32, hop: impl Fn(String) -> Router) -> String {
    let mut url = leaf;
    for _ in 1..depth {
        url = serve(hop(url)).await;
    }
    url
}

/// A service that calls the next, and answers with its status and nothing else.
fn relaying(next: String, client: HttpStack) -> Router {
    guarded(Router::new().fallback(async move || Ok::<_, Error>(client.get(&next).await?.status())))
}

fn without_reports(app: Router) -> Router {
    app.layer(axum::middleware::map_response(
        async |mut response: Response<Body>| {
            response.headers_mut().clear();
            response
        },
    ))
}

#[tokio::test]
async fn a_failing_leaf_gets_no_more_than_one_hops_attempts() {
    for (form, attempts, depth) in FORMS
        .into_iter()
        .zip([3, 4])
        .flat_map(|(form, n)| (1..=5).map(move |depth| (form, n, depth)))
    {
        let policy = quick().attempts(attempts).budget(None).breaker(None);
        let claim = policy.clone().ownership(Ownership::Claim);
        for (caller, loses_reports, expected) in [
            (&policy, false, attempts),
            (&policy, true, 1 + depth * (attempts - 1)),
            (&claim, false, attempts),
            (&claim, true, attempts),
        ] {
            let (leaf, calls) = answering(StatusCode::SERVICE_UNAVAILABLE).await;
            let url = chain(leaf, depth, |next| {
                let app = relaying(next, form.http(policy.clone(), hyper_client()));
                if loses_reports {
                    without_reports(app)
                } else {
                    app
                }
            });
            let result = form
                .http(caller.clone(), hyper_client())
                .get(&url.await)
                .await;
            assert_eq!(
                calls.get(),
                expected as usize,
                "depth {depth}, {}, reports lost: {loses_reports}",
                caller.ownership
            );
            assert_eq!(report(&result).attempts(), attempts);
        }
    }
}

#[tokio::test]
async fn ordinary_retries_multiply() {
    async fn retrying(client: &restraint_tests::Hyper, url: &str) -> StatusCode {
        for _ in 0..3 {
            if client
                .get(url.parse().unwrap())
                .await
                .unwrap()
                .status()
                .is_success()
            {
                return StatusCode::OK;
            }
        }
        StatusCode::SERVICE_UNAVAILABLE
    }
    for depth in 1..=5 {
        let (leaf, calls) = answering(StatusCode::SERVICE_UNAVAILABLE).await;
        let url = chain(leaf, depth, |next| {
            let client = hyper_client();
            Router::new().fallback(async move || retrying(&client, &next).await)
        });
        retrying(&hyper_client(), &url.await).await;
        assert_eq!(calls.get(), 3usize.pow(depth));
    }
}

/// Sends `count` requests through a chain whose hops have no breaker, and counts the successes.
async fn load(leaf: String, depth: u32, count: usize, policy: Policy) -> usize {
    let policy = policy.breaker(None);
    let url = chain(leaf, depth, |next| relaying(next, client(policy.clone()))).await;
    let caller = client(policy);
    let results = futures_util::stream::iter(0..count)
        .map(|_| caller.get(&url))
        .buffer_unordered(8);
    results
        .filter(|result| std::future::ready(report(result).is_success()))
        .count()
        .await
}

#[tokio::test]
#[ignore = "long; run by .ci/suites/long"]
async fn an_outage_is_not_amplified_at_any_depth() {
    for depth in 1..=5 {
        let (leaf, calls) = answering(StatusCode::SERVICE_UNAVAILABLE).await;
        load(leaf, depth, 10_000, quick()).await;
        println!("depth {depth}: {} leaf calls", calls.get());
        assert!(
            (10_000..=10_100).contains(&calls.get()),
            "{} calls at depth {depth}",
            calls.get()
        );
    }
    let (leaf, calls) = answering(StatusCode::SERVICE_UNAVAILABLE).await;
    load(leaf, 2, 100, quick().budget(None)).await;
    assert_eq!(calls.get(), 300);
}

#[tokio::test]
#[ignore = "long; run by .ci/suites/long"]
async fn occasional_failures_are_still_retried_away() {
    for (attempts, successes) in [(3, 9950..=10_000), (1, 9400..=9600)] {
        let random = Arc::new(Mutex::new(SmallRng::seed_from_u64(5)));
        let flaky = async move || {
            if random.lock().unwrap().random_bool(0.05) {
                StatusCode::SERVICE_UNAVAILABLE
            } else {
                StatusCode::OK
            }
        };
        let depth = if attempts == 1 { 1 } else { 3 };
        let succeeded = load(
            serve(Router::new().fallback(flaky)).await,
            depth,
            10_000,
            quick().attempts(attempts),
        )
        .await;
        println!("{attempts} attempts: {succeeded} succeeded");
        assert!(successes.contains(&succeeded), "{succeeded} succeeded");
    }
}

/// Forwards bytes, but never lets the server see that the client has gone.
async fn hiding_disconnects(server: &str) -> String {
    let address = server.trim_start_matches("http://").to_owned();
    serve_raw(move |mut client| {
        let address = address.clone();
        async move {
            let mut server = TcpStream::connect(address).await.unwrap();
            let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
                (client.split(), server.split());
            drop(tokio::join!(
                tokio::io::copy(&mut from_client, &mut to_server),
                tokio::io::copy(&mut from_server, &mut to_client)
            ));
        }
    })
    .await
}

#[tokio::test]
async fn no_hop_starts_an_attempt_after_its_inherited_deadline() {
    for inherits in [true, false] {
        let (leaf, _) = answering(StatusCode::SERVICE_UNAVAILABLE).await;
        // Each attempt is noted where it starts, with the deadline in force there.
        let (starts, mut started) = tokio::sync::mpsc::unbounded_channel();
        let noting = tower::ServiceExt::map_request(hyper_client(), move |request| {
            starts
                .send((Instant::now(), Context::current().deadline()))
                .unwrap();
            request
        });
        let patient = quick()
            .attempts(60)
            .budget(None)
            .breaker(None)
            .backoff(Backoff::default().base(ms(40)).cap(ms(40)));
        let (persistent, (done, mut finished)) = (
            Form::Fused.http(patient, noting),
            tokio::sync::mpsc::unbounded_channel(),
        );
        let app = Router::new().fallback(async move || {
            let arrived = Instant::now();
            let call = persistent.get(&leaf);
            restraint::spawn(async move { done.send((call.await, arrived).1) })
                .await
                .unwrap()
                .unwrap();
            sleep(secs(5)).await;
        });
        let middle = serve(if inherits { guarded(app) } else { app }).await;
        let url = hiding_disconnects(&middle).await;
        drop(
            client(quick().deadline(ms(500)).attempts(1))
                .get(&url)
                .await,
        );

        let arrived = finished.recv().await.unwrap();
        let starts: Vec<_> = std::iter::from_fn(|| started.try_recv().ok()).collect();
        let late = starts
            .iter()
            .filter(|(start, _)| *start > arrived + ms(500))
            .count();
        assert_eq!(
            late == 0,
            inherits,
            "{late} of {} attempts were late",
            starts.len()
        );
        assert!(starts.iter().all(|(_, deadline)| {
            deadline.is_some_and(|deadline| deadline < arrived + ms(500)) == inherits
        }));
    }
}
