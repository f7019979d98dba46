//! Against Python's grpcio, which wraps gRPC's C core, as client and as server.

use std::process::Stdio;

use restraint::grpc::ReportExt;
use restraint::{Context, ServerLayer, Stop};
use restraint_tests::{ms, secs};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tonic::Code;

use crate::rpc::*;

fn python(script: &str) -> Command {
    let mut command = Command::new("python3");
    command
        .arg(format!("{}/grpcio/{script}", env!("CARGO_MANIFEST_DIR")))
        .kill_on_drop(true);
    command
}

async fn python_calls(server: &Echo, timeout_seconds: &str) -> Value {
    let url = server.listen();
    let output = python("client.py")
        .args([url.trim_start_matches("http://"), timeout_seconds])
        .output()
        .await
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    serde_json::from_slice(&output.stdout).unwrap()
}

/// A client, all of whose methods are repeatable, for as long as the child is kept.
async fn python_serves() -> (Stub, Child) {
    let mut child = python("server.py")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let port = BufReader::new(child.stdout.take().unwrap())
        .lines()
        .next_line()
        .await
        .unwrap();
    let channel = channel(&format!(
        "http://127.0.0.1:{}",
        port.expect("the server did not start")
    ));
    (
        Stub::new(
            stock()
                .build()
                .unwrap()
                .grpc(channel)
                .repeatable(["test.Echo"]),
        ),
        child,
    )
}

#[tokio::test]
#[ignore = "needs Python's grpcio; run by .ci/suites/grpcio"]
async fn a_python_clients_deadline_reaches_the_handler() {
    let server = Echo::new(|_, _| async {
        say(&Context::current()
            .remaining()
            .unwrap()
            .as_secs_f64()
            .to_string())
    });
    let ending = python_calls(&server.behind(ServerLayer::builder()), "60").await;
    let left: f64 = ending["text"].as_str().unwrap().parse().unwrap();
    println!("of 60 s, {left} s arrived");
    // The C core rounds a timeout up to three figures.
    assert!((50.0..60.1).contains(&left));
    assert_eq!(ending["report"], "attempts=1, effect=applied");
}

#[tokio::test]
#[ignore = "needs Python's grpcio; run by .ci/suites/grpcio"]
async fn a_python_client_reads_a_refusal_and_its_report() {
    let server = Echo::slow(secs(60)).behind(ServerLayer::builder().deadline(ms(200)));
    let ending = python_calls(&server, "60").await;
    assert_eq!(ending["code"], "DEADLINE_EXCEEDED");
    assert_eq!(ending["text"], "The call ran out of time.");
    assert_eq!(
        ending["report"],
        "attempts=1, stop=deadline, class=transient, effect=unknown"
    );
}

#[tokio::test]
#[ignore = "needs Python's grpcio; run by .ci/suites/grpcio"]
async fn a_python_client_makes_one_call_to_a_server_whose_retries_are_spent() {
    for (is_layered, calls) in [(true, (1, 3)), (false, (5, 15))] {
        let leaf = Echo::down();
        let below = Stub::of(&stock().budget(None).build().unwrap(), leaf.socket());
        let mut server = Echo::new(move |_, _| {
            let below = below.clone();
            async move {
                say(below
                    .get()
                    .await
                    .map_err(|_| tonic::Status::unavailable("no stock"))?
                    .get_ref())
            }
        });
        if is_layered {
            server = server.behind(ServerLayer::builder());
        }
        assert_eq!(python_calls(&server, "60").await["code"], "UNAVAILABLE");
        assert_eq!((server.calls(), leaf.calls()), calls);
    }
}

#[tokio::test]
#[ignore = "needs Python's grpcio; run by .ci/suites/grpcio"]
async fn a_deadline_reaches_a_python_server() {
    let (stub, _server) = python_serves().await;
    let call = stub.unary("/test.Echo/TimeLeft", String::new());
    let left: f64 = Context::new()
        .with_timeout(secs(60))
        .scope(call)
        .await
        .unwrap()
        .into_inner()
        .parse()
        .unwrap();
    println!("of 60 s, {left} s arrived");
    assert!((50.0..60.1).contains(&left));
}

#[tokio::test]
#[ignore = "needs Python's grpcio; run by .ci/suites/grpcio"]
async fn a_python_server_is_retried_until_it_pushes_back() {
    let (stub, _server) = python_serves().await;
    let response = stub.unary("/test.Echo/Flaky", String::new()).await.unwrap();
    assert_eq!(
        (response.get_ref().as_str(), report(&response).as_str()),
        ("3", "attempts=3, effect=applied")
    );

    let status = stub
        .unary("/test.Echo/PushBack", String::new())
        .await
        .unwrap_err();
    let report = status.report().unwrap();
    assert_eq!(
        (status.code(), report.attempts(), report.stop()),
        (Code::Unavailable, 1, Some(Stop::Pushback))
    );
}

#[tokio::test]
#[ignore = "needs Python's grpcio; run by .ci/suites/grpcio"]
async fn a_ping_pong_with_a_python_server_flows() {
    let (stub, _server) = python_serves().await;
    let (sender, pings) = open_stream();
    let mut replies = stub
        .chat("/test.Echo/Chat", pings)
        .await
        .unwrap()
        .into_inner();
    for word in ["ping", "pong"] {
        sender.send(word.into()).await.unwrap();
        assert_eq!(
            replies.message().await.unwrap().unwrap(),
            word.to_uppercase()
        );
    }
    drop(sender);
    assert_eq!(replies.message().await.unwrap(), None);
}
