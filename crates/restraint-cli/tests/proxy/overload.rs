//! The proxy before an overloaded gunicorn, on the real clock.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use http_body_util::BodyExt;
use restraint_tests::{Load, ms, secs};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::harness::*;

/// Requests a second that four workers of 160 ms can serve.
const CAPACITY: f64 = 25.0;

/// Its workers end when they see that it has been killed.
async fn gunicorn() -> (Child, SocketAddr) {
    let mut command = Command::new("gunicorn");
    command.args(["--workers=4", "--bind=127.0.0.1:0", "slow_wsgi"]);
    command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/proxy/fixtures"));
    command.env("PYTHONDONTWRITEBYTECODE", "1");
    command.stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    loop {
        let line = lines.next_line().await.unwrap().unwrap();
        if let Some((_, rest)) = line.split_once("Listening at: http://") {
            tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
            return (child, rest.split(' ').next().unwrap().parse().unwrap());
        }
    }
}

/// The share of capacity that is served in time, from 20 times the callers' patience on.
async fn goodput(keys: &str, per_second: u32, patience: Duration) -> f64 {
    let (_server, address) = gunicorn().await;
    let proxy = Proxy::start(&one(address, keys)).await;
    for _ in 0..10 {
        get(proxy.address(), "/").await;
    }
    let load = Load {
        per_second,
        patience,
        warm_up: patience * 20,
        measured: secs(20),
    };
    let client = client(false);
    let request = || {
        let response = client.request(request(proxy.address(), "GET /", &[], full("")));
        async {
            let Ok(response) = response.await else {
                return false;
            };
            let is_success = response.status().is_success();
            response.into_body().collect().await.is_ok() && is_success
        }
    };
    let share = load.goodput(request).await / CAPACITY;
    println!("goodput before gunicorn at {per_second} a second with {keys:?}: {share:.3}");
    share
}

#[tokio::test]
#[ignore = "needs gunicorn and a quiet machine; run by .ci/overload"]
async fn an_overloaded_gunicorn_stays_useful() {
    let untuned = goodput("", 75, ms(1700)).await;
    let with_deadline = goodput("deadline = '1.6s'", 75, ms(1700)).await;
    let with_limit = goodput("admission = { limit = 4 }", 62, secs(2)).await;
    let control = goodput("admission = { overload_guard = false }", 75, ms(1700)).await;
    assert!(untuned >= 0.9 && with_deadline >= 0.9 && with_limit >= 0.9);
    assert!(control < 0.5);
}
