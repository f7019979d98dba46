//! Traces through OpenTelemetry's SDK.

use opentelemetry::Value;
use opentelemetry::trace::SpanKind;
use restraint::ServerLayer;
use restraint_tests::{Traces, attribute};
use tonic::Status;

use crate::rpc::*;

#[tokio::test]
async fn each_attempt_is_the_parent_of_its_servers_span_and_names_the_server() {
    let traces = Traces::capture("restraint=info");
    let flaky = Echo::failing(2, Status::unavailable("busy")).behind(ServerLayer::builder());
    let stub = Stub::of(&stock().build().unwrap(), flaky.socket());
    stub.get().await.unwrap();

    let attempts = traces.of_kind(SpanKind::Client);
    let served = traces.of_kind(SpanKind::Server);
    assert_eq!((attempts.len(), served.len()), (3, 3));
    for ((attempt, served), number) in attempts.iter().zip(&served).zip(1..) {
        assert_eq!(served.parent_span_id, attempt.span_context.span_id());
        assert_eq!(served.name, attempt.name);
        assert_eq!(attribute(attempt, "server.address"), Some("stock".into()));
        assert_eq!(
            attribute(attempt, "restraint.attempt"),
            Some(Value::I64(number))
        );
    }
    assert_eq!(
        attribute(&served[0], "error.type"),
        Some("UNAVAILABLE".into())
    );
}
