//! Handlers that hold their thread, on the real clock. `.ci/overload` runs these.

use std::time::Duration;

use restraint_tests::Load;

use super::*;

const WORK: Duration = ms(20);
const WORKERS: usize = 2;
/// Requests a second.
const CAPACITY: f64 = 100.0;

/// Serves on a runtime of its own, which the load would otherwise share.
async fn goodput(has_guard: bool, load: Load) -> f64 {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(WORKERS)
        .enable_all()
        .build()
        .unwrap();
    let layer = ServerLayer::builder()
        .deadline(load.patience)
        .overload_guard(has_guard);
    // To the runtime this is the same as computing, and it leaves the cores to the load.
    let app = Router::new()
        .fallback(async || std::thread::sleep(WORK))
        .layer(layer.build().unwrap());
    let url: http::Uri = runtime.spawn(serve(app)).await.unwrap().parse().unwrap();
    let client = hyper_client();
    let request = || {
        let response = client.get(url.clone());
        async {
            let Ok(response) = response.await else {
                return false;
            };
            let is_success = response.status().is_success();
            read(response.into_body()).await.is_ok() && is_success
        }
    };
    let goodput = load.goodput(request).await;
    runtime.shutdown_background();
    goodput
}

fn load(per_second: u32, warm_up: u64) -> Load {
    Load {
        per_second,
        patience: secs(1),
        warm_up: secs(warm_up),
        measured: secs(10),
    }
}

#[tokio::test]
#[ignore = "needs a quiet machine; run by .ci/overload"]
async fn a_runtime_with_three_times_its_work_stays_useful() {
    let guarded = goodput(true, load(300, 10)).await / CAPACITY;
    let control = goodput(false, load(300, 10)).await / CAPACITY;
    println!("goodput of a busy runtime: {guarded:.3} guarded, {control:.3} without the guard");
    assert!(guarded >= 0.8 && control < 0.6);
}

#[tokio::test]
#[ignore = "needs a quiet machine; run by .ci/overload"]
async fn a_runtime_that_keeps_up_sheds_nothing() {
    let served = goodput(true, load(80, 0)).await;
    assert!(served >= 80.0, "{served}");
}
