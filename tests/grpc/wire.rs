//! Header values and frames, as other implementations write them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use h2::Reason;
use h2::server::SendResponse;
use restraint::grpc::ReportExt;
use restraint::{Builder, Context, Dependency, Effect};
use restraint_tests::{Counter, ms, secs, serve_raw};
use tokio::sync::Notify;
use tonic::{Code, Request};

use crate::rpc::*;

const HOUR: u64 = 3600;

/// The time that an attempt is given when its caller wrote this `grpc-timeout`.
async fn decoded(value: &str) -> Option<Duration> {
    let inner = Echo::new(|_, _| async {
        say(&serde_json::to_string(&Context::current().remaining()).unwrap())
    });
    let mut request = Request::new(String::new());
    request
        .metadata_mut()
        .insert("grpc-timeout", value.parse().unwrap());
    match Stub::new(stock().build().unwrap().grpc(inner))
        .unary(GET, request)
        .await
    {
        Ok(response) => serde_json::from_str(response.get_ref()).unwrap(),
        Err(status) => (status.code() == Code::DeadlineExceeded).then_some(Duration::ZERO),
    }
}

#[tokio::test(start_paused = true)]
async fn timeouts_are_decoded_by_the_grammar() {
    let (nanos, micros) = (Duration::from_nanos, Duration::from_micros);
    let valid = [
        ("00000001n", nanos(1)),
        ("82n", nanos(82)),
        ("10u", micros(10)),
        ("2u", micros(2)),
        ("00000010m", ms(10)),
        ("13m", ms(13)),
        ("42S", secs(42)),
        ("1234S", secs(1234)),
        ("09999999S", secs(9_999_999)),
        ("99999999S", secs(99_999_999)),
        ("1M", secs(60)),
        ("00000001M", secs(60)),
        ("99999999M", secs(5_999_999_940)),
        ("3H", secs(3 * HOUR)),
        ("2562047H", secs(9_223_369_200)),
        ("2562048H", secs(9_223_372_800)),
        ("0S", secs(0)),
        ("00000000S", secs(0)),
    ];
    for (value, expected) in valid {
        assert_eq!(decoded(value).await, Some(expected), "{value}");
    }
    let malformed = [
        "000000000S",
        "-1S",
        "1234x",
        "1234s",
        "1234",
        "1",
        "",
        "9a1S",
        "82f",
        "123456789H",
        "oneH",
        " ",
        "x",
        "1x",
        "1ux",
        "!",
        "n1",
        "-1u",
        "123456789S",
        "1000000000S",
        "1000000001S",
        "9999999999S",
        "12 S",
        "+5S",
        "S",
    ];
    for value in malformed {
        assert_eq!(decoded(value).await, None, "{value}");
    }
    // More than five centuries is no deadline at all.
    assert_eq!(decoded("99999999H").await, None);
}

#[tokio::test(start_paused = true)]
async fn timeouts_are_encoded_in_eight_digits_rounded_down() {
    let (nanos, micros) = (Duration::from_nanos, Duration::from_micros);
    let table = [
        (nanos(12_345_678), "12345678n"),
        (nanos(123_456_789), "123456u"),
        (micros(12_345_678), "12345678u"),
        (micros(123_456_789), "123456m"),
        (ms(12_345_678), "12345678m"),
        (ms(123_456_789), "123456S"),
        (secs(12_345_678), "12345678S"),
        (secs(123_456_789), "2057613M"),
        (secs(12_345_678 * 60), "12345678M"),
        (secs(123_456_789 * 60), "2057613H"),
        (ms(100), "100000u"),
    ];
    for (timeout, expected) in table {
        let inner = Echo::slow(ms(0));
        let stub = Stub::new(stock().build().unwrap().grpc(inner.clone()));
        Context::new()
            .with_timeout(timeout)
            .scope(stub.get())
            .await
            .unwrap();
        assert_eq!(inner.header("grpc-timeout"), [expected]);
    }
}

/// A client of a bare HTTP/2 server, and the count of its streams.
async fn raw(
    respond: impl Fn(usize, SendResponse<Bytes>) + Clone + Send + 'static,
) -> (Stub, Counter) {
    raw_with(stock(), respond).await
}

async fn raw_with(
    dependency: Builder<Dependency>,
    respond: impl Fn(usize, SendResponse<Bytes>) + Clone + Send + 'static,
) -> (Stub, Counter) {
    let streams = Counter::default();
    let counter = streams.clone();
    let url = serve_raw(move |socket| {
        let (counter, respond) = (counter.clone(), respond.clone());
        async move {
            let mut connection = h2::server::handshake(socket).await.unwrap();
            // Dropping a request that has not ended would reset its stream.
            let mut requests = Vec::new();
            while let Some(Ok((request, sender))) = connection.accept().await {
                requests.push(request);
                respond(counter.hit(), sender);
            }
        }
    });
    (
        Stub::of(&dependency.build().unwrap(), channel(&url.await)),
        streams,
    )
}

fn head(status: u16, headers: &[(&str, &str)]) -> http::Response<()> {
    let builder = http::Response::builder().status(status);
    headers
        .iter()
        .fold(builder, |builder, (name, value)| {
            builder.header(*name, *value)
        })
        .body(())
        .unwrap()
}

#[tokio::test]
async fn an_answer_that_is_not_grpc_gets_the_standard_code() {
    use Code::*;
    let table = [
        (400, Internal, 2),
        (401, Unauthenticated, 1),
        (403, PermissionDenied, 1),
        (404, Unimplemented, 1),
        (429, Unavailable, 3),
        (502, Unavailable, 3),
        (503, Unavailable, 3),
        (504, Unavailable, 3),
        (200, Unknown, 2),
        (500, Unknown, 2),
        (302, Unknown, 2),
    ];
    for (http, code, calls) in table {
        let (stub, streams) = raw(move |_, mut sender| {
            let mut page = sender
                .send_response(head(http, &[("content-type", "text/html")]), false)
                .unwrap();
            page.send_data("<h1>Sorry</h1>".into(), true).unwrap();
        })
        .await;
        let status = stub.get().await.unwrap_err();
        assert_eq!(
            (
                status.code(),
                streams.get(),
                status.report().unwrap().attempts() as usize
            ),
            (code, calls, calls),
            "{http}"
        );
    }
}

#[tokio::test]
async fn a_reset_gets_the_standard_code() {
    let internal = [
        Reason::NO_ERROR,
        Reason::PROTOCOL_ERROR,
        Reason::INTERNAL_ERROR,
        Reason::FLOW_CONTROL_ERROR,
        Reason::SETTINGS_TIMEOUT,
        Reason::FRAME_SIZE_ERROR,
        Reason::COMPRESSION_ERROR,
        Reason::CONNECT_ERROR,
    ];
    let others = [
        (Reason::REFUSED_STREAM, Code::Unavailable),
        (Reason::CANCEL, Code::Cancelled),
        (Reason::ENHANCE_YOUR_CALM, Code::ResourceExhausted),
        (Reason::INADEQUATE_SECURITY, Code::PermissionDenied),
    ];
    for (reason, code) in internal
        .map(|reason| (reason, Code::Internal))
        .into_iter()
        .chain(others)
    {
        let (stub, _) = raw(move |_, mut sender| sender.send_reset(reason)).await;
        let status = stub.put().await.unwrap_err();
        assert_eq!(
            (status.code(), status.report().unwrap().effect()),
            (code, Effect::Unknown),
            "{reason:?}"
        );
    }
}

#[tokio::test]
async fn a_refused_stream_is_resent_for_free_if_refusals_are_trusted() {
    let (stub, streams) =
        raw_with(
            stock().trust_refused_streams(true),
            |stream, mut sender| match stream {
                1 => sender.send_reset(Reason::REFUSED_STREAM),
                _ => drop(sender.send_response(head(200, &[("grpc-status", "5")]), true)),
            },
        )
        .await;
    let status = stub.put().await.unwrap_err();
    assert_eq!(
        (
            status.code(),
            streams.get(),
            status.report().unwrap().attempts()
        ),
        (Code::NotFound, 2, 1)
    );
}

/// Sends headers and `data`, and resets the stream when told to.
async fn resetting(data: &'static [u8], reason: Reason) -> (Stub, Counter, Arc<Notify>) {
    let reset = Arc::new(Notify::new());
    let told = Arc::clone(&reset);
    let (stub, streams) = raw_with(stock().trust_refused_streams(true), move |_, mut sender| {
        let (mut body, told) = (
            sender.send_response(head(200, &[]), false).unwrap(),
            Arc::clone(&told),
        );
        body.send_data(data.into(), false).unwrap();
        tokio::spawn(async move {
            told.notified().await;
            body.send_reset(reason);
        });
    })
    .await;
    (stub, streams, reset)
}

#[tokio::test]
async fn a_refusal_after_headers_proves_nothing() {
    let (stub, streams, reset) = resetting(b"", Reason::REFUSED_STREAM).await;
    let mut messages = stub.watch(PUT, String::new()).await.unwrap().into_inner();
    reset.notify_one();
    let status = messages.message().await.unwrap_err();
    assert_eq!(
        (
            status.code(),
            streams.get(),
            status.report().unwrap().effect()
        ),
        (Code::Unavailable, 1, Effect::Unknown)
    );
}

#[tokio::test]
async fn a_reset_in_the_middle_of_a_message_keeps_its_code_and_has_a_report() {
    let (stub, streams, reset) =
        resetting(b"\0\0\0\0\x02ok\0\0\0\0\x09hal", Reason::ENHANCE_YOUR_CALM).await;
    let mut messages = stub.watch(GET, String::new()).await.unwrap().into_inner();
    assert_eq!(messages.message().await.unwrap().unwrap(), "ok");
    reset.notify_one();
    let status = messages.message().await.unwrap_err();
    assert_eq!((status.code(), streams.get()), (Code::ResourceExhausted, 1));
    assert_eq!(
        report(&status),
        "attempts=1, stop=not-replayable, class=transient, effect=unknown"
    );
}

#[tokio::test]
async fn a_stream_that_ends_without_a_status_has_failed() {
    for (data, calls) in [(&b""[..], 2), (b"\0\0\0\0\x02ok", 1)] {
        let (stub, streams) = raw(move |_, mut sender| {
            sender
                .send_response(head(200, &[]), false)
                .unwrap()
                .send_data(data.into(), true)
                .unwrap();
        })
        .await;
        let status = stub.get().await.unwrap_err();
        assert_eq!(
            (
                status.code(),
                streams.get(),
                status.report().unwrap().is_success()
            ),
            (Code::Unknown, calls, false)
        );
    }
}

#[tokio::test]
async fn details_that_are_not_base64_are_dropped_before_tonic_can_panic() {
    let (stub, _) = raw(|_, mut sender| {
        sender
            .send_response(
                head(
                    200,
                    &[("grpc-status", "5"), ("grpc-status-details-bin", "%%%")],
                ),
                true,
            )
            .unwrap();
    })
    .await;
    let status = stub.get().await.unwrap_err();
    assert_eq!((status.code(), status.details()), (Code::NotFound, &[][..]));
}
