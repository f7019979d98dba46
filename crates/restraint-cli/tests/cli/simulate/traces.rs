//! `--from-traces`, with the quirks that real traces have.

use serde_json::{Value, json};
use toml::Table;

use super::{Ran, command, figure, results};

/// Some time in 2024, in microseconds.
const EPOCH: u64 = 1_710_000_000_000_000;

/// Its id, its parent's id or 0, its service, its kind, and its start and length in milliseconds.
/// A kind may be followed by the service that is called.
type Span = (u64, u64, &'static str, &'static str, u64, u64);

/// The shop does 30 ms of its own. It calls orders, and then stock and price at once. Stock's
/// clock is an hour ahead, and its database has no spans.
const SHOP: [Span; 10] = [
    (1, 0, "shop", "server", 0, 100),
    (2, 1, "shop", "client orders", 10, 22),
    (3, 2, "orders", "server", 11, 20),
    (4, 1, "shop", "", 38, 56),
    (5, 4, "shop", "client stock", 40, 50),
    (6, 5, "stock", "server", 3_600_040, 50),
    (7, 6, "stock", "client mysql", 3_600_045, 15),
    (8, 6, "stock", "client mysql", 3_600_065, 15),
    (9, 4, "shop", "client price", 41, 10),
    (10, 9, "price", "server", 41, 10),
];

fn kind_and_peer(kind: &str) -> (&str, Option<&str>) {
    let parts = kind.split_once(' ');
    parts.map_or((kind, None), |(kind, peer)| (kind, Some(peer)))
}

fn zipkin(trace: u64, spans: &[Span]) -> Value {
    let span = |&(id, parent, service, kind, start, length): &Span| {
        let (kind, peer) = kind_and_peer(kind);
        json!({
            "traceId": format!("{trace:016x}"), "id": format!("{id:016x}"),
            "parentId": (parent > 0).then(|| format!("{parent:016x}")),
            "kind": (!kind.is_empty()).then(|| kind.to_uppercase()),
            "timestamp": EPOCH + start * 1000, "duration": length * 1000,
            "localEndpoint": { "serviceName": service }, "remoteEndpoint": { "serviceName": peer },
        })
    };
    spans.iter().map(span).collect()
}

fn jaeger(spans: &[Span]) -> Value {
    let span = |&(id, parent, service, kind, start, length): &Span| {
        let (kind, peer) = kind_and_peer(kind);
        let parent = json!({ "refType": "CHILD_OF", "spanID": format!("{parent:X}"), "span": {} });
        json!({
            "traceID": "1", "spanID": format!("{id:016x}"), "processID": format!("p-{service}"),
            "references": if id == 1 { json!([]) } else { json!([parent]) },
            "startTime": EPOCH + start * 1000, "duration": length * 1000,
            "tags": [{ "key": "span.kind", "value": kind }, { "key": "peer.service", "value": peer },
                     { "key": "error", "value": false }],
        })
    };
    let process = |span: &Span| (format!("p-{}", span.2), json!({ "serviceName": span.2 }));
    let processes: Value = spans.iter().map(process).collect();
    let spans: Value = spans.iter().map(span).collect();
    json!({ "data": [{ "spans": spans, "processes": processes }], "errors": null })
}

/// A line for each span, as a collector's file exporter might write them.
fn otlp(spans: &[Span]) -> String {
    let text = |key, value: Option<&str>| json!({ "key": key, "value": { "stringValue": value } });
    let line = |&(id, parent, service, kind, start, length): &Span| {
        let (kind, peer) = kind_and_peer(kind);
        let nanos = |millis: u64| ((EPOCH + millis * 1000) * 1000).to_string();
        let span = json!({
            "traceId": "01", "spanId": format!("{id:016x}"),
            "parentSpanId": if parent > 0 { format!("{parent:016x}") } else { String::new() },
            "kind": match kind { "server" => json!(2), "client" => json!("SPAN_KIND_CLIENT"), _ => json!(1) },
            "startTimeUnixNano": nanos(start), "endTimeUnixNano": nanos(start + length),
            "attributes": [text("server.address", peer)],
        });
        let resource = json!({ "attributes": [text("service.name", Some(service))] });
        let scopes = json!([{ "spans": [span] }]);
        json!({ "resourceSpans": [{ "resource": resource, "scopeSpans": scopes }] }).to_string()
    };
    spans.iter().rev().map(line).collect::<Vec<_>>().join("\n")
}

fn convert(files: &[&dyn ToString]) -> Ran {
    let files: Vec<_> = files.iter().map(|file| file.to_string()).collect();
    let names = &["a.json", "b.json"][..files.len()];
    let files: Vec<_> = (names
        .iter()
        .copied()
        .zip(files.iter().map(String::as_bytes)))
    .collect();
    command(&files, &[&["--from-traces"], names].concat())
}

/// The system that these files come to. It must run as it is.
#[track_caller]
fn system(files: &[&dyn ToString]) -> Table {
    let ran = convert(files);
    assert_eq!(ran.code, Some(0), "{}", ran.err);
    for result in results(&ran.out.replace("\"60s\"", "\"3s\"")) {
        assert_eq!(result["succeeded"], 1.0, "{}", ran.out);
    }
    ran.out.parse().unwrap()
}

#[track_caller]
fn assert_services(system: &Table, expected: &str) {
    let expected: Table = expected.parse().unwrap();
    assert_eq!(system["service"].as_table().unwrap(), &expected);
}

fn loaded(system: &Table) -> Vec<&str> {
    let loads = system["load"].as_array().unwrap().iter();
    loads.map(|it| it["service"].as_str().unwrap()).collect()
}

#[test]
fn every_format_gives_the_calls_their_order_and_each_services_own_time() {
    let zipkin = zipkin(1, &SHOP);
    let expected = system(&[&zipkin]);
    assert_services(
        &expected,
        "shop = { latency = '30ms', calls = ['orders', ['stock', 'price']] }
         orders = { latency = '20ms' }
         stock = { latency = '20ms', calls = [{ service = 'mysql', count = 2 }] }
         mysql = { latency = '15ms' }
         price = { latency = '10ms' }",
    );
    assert_eq!(system(&[&jaeger(&SHOP)]), expected);
    assert_eq!(system(&[&otlp(&SHOP)]), expected);
    assert_eq!(system(&[&json!([zipkin])]), expected);
    // Split over two files, with one span in both.
    assert_eq!(system(&[&otlp(&SHOP[..5]), &jaeger(&SHOP[4..])]), expected);

    let file = convert(&[&zipkin]).out;
    assert_eq!(figure(&results(&file)[1], "/latency_ms/p50"), 100.0);
    for key in ["workers", "attempts", "rate"] {
        let is_marked = |line: &str| line.contains(&format!("{key} =")) && line.contains("TODO");
        assert!(file.lines().any(is_marked), "{key}");
    }
}

#[test]
fn a_client_and_its_server_may_share_an_id() {
    let spans = [
        (2, 1, "stock", "server", 12, 30),
        (3, 2, "stock", "client redis", 20, 5),
        (2, 1, "shop", "client stock-v2", 10, 40),
        (1, 0, "shop", "server", 0, 60),
    ];
    assert_services(
        &system(&[&zipkin(1, &spans)]),
        "shop = { latency = '30ms', calls = ['stock'] }
         stock = { latency = '25ms', calls = ['redis'] }
         redis = { latency = '5ms' }",
    );
}

#[test]
fn a_peer_is_named_by_its_address_and_its_kind() {
    #[rustfmt::skip]
    let cases = [
        (json!({ "db.system": "mysql", "server.address": "orders", "server.port": 3306 }), "mysql@orders"),
        (json!({ "db.system": "mysql", "net.peer.name": "users" }), "mysql@users"),
        (json!({ "db.system": "redis", "server.address": "users" }), "redis@users"),
        (json!({ "db.system": "redis", "server.address": "redis" }), "redis"),
        (json!({ "db.system": "sqlite" }), "sqlite"),
        (json!({ "db.system": "mysql", "server.address": "users", "peer.service": "bank" }), "bank"),
        (json!({ "server.address": "localhost", "server.port": 81 }), "localhost:81"),
        (json!({ "url.full": "https://me:secret@pay.example:8443/a b?c" }), "pay.example"),
        (json!({ "http.url": "http://10.0.0.1:82/" }), "10.0.0.1:82"),
        (json!({ "http.url": "/login?next=http://elsewhere/" }), ""),
    ];
    let mut spans = vec![json!({ "traceId": "1", "spanId": "ff", "kind": 2 })];
    for ((attributes, _), id) in cases.iter().zip(1..) {
        let attribute = |(key, value): (&String, &Value)| {
            let kind = if value.is_number() {
                "intValue"
            } else {
                "stringValue"
            };
            json!({ "key": key, "value": { kind: value } })
        };
        let attributes: Value = attributes
            .as_object()
            .unwrap()
            .iter()
            .map(attribute)
            .collect();
        spans.push(json!({
            "traceId": "1", "spanId": id.to_string(), "parentSpanId": "ff", "kind": 3,
            "attributes": attributes,
        }));
    }
    let system = system(&[&json!({ "resourceSpans": [{ "scopeSpans": [{ "spans": spans }] }] })]);
    let mut found: Vec<_> = system["service"].as_table().unwrap().keys().collect();
    // The caller has no name, and the last call has no peer.
    let mut expected = cases.map(|(_, name)| if name.is_empty() { "unknown" } else { name });
    found.sort();
    expected.sort_unstable();
    assert_eq!(found, expected);
}

#[test]
fn several_traces_give_shares_and_a_spread() {
    let traces = (1..=4).map(|trace| {
        let spans = [
            (1, 0, "shop", "", 0, 10 * trace),
            (2, 1, "stock", "", 35, 2),
            (3, 1, "stock", "", 35, 2),
        ];
        zipkin(trace, &spans[..if trace == 4 { 3 } else { 1 }])
    });
    assert_services(
        &system(&[&traces.collect::<Value>()]),
        "shop = { latency = { median = '20ms', p99 = '38ms' }, calls = [[{ service = 'stock', count = 2, share = 0.25 }]] }
         stock = { latency = '2ms' }",
    );
}

#[test]
fn messages_and_requests_with_no_known_caller_become_loads() {
    let spans = [
        (1, 0, "shop", "server", 0, 20),
        (2, 1, "shop", "producer kafka", 5, 2),
        (3, 2, "mailer", "consumer kafka", 900, 300),
        (4, 77, "shop", "client redis", 10, 3),
        (5, 78, "audit", "server", 12, 4),
        // A redirect, after the shop has answered.
        (6, 1, "shop", "client login", 21, 0),
        (7, 6, "login", "server", 120, 6),
    ];
    let system = system(&[&zipkin(1, &spans)]);
    assert_eq!(loaded(&system), ["shop", "mailer", "login", "audit"]);
    assert_services(
        &system,
        "shop = { latency = '15ms', calls = [{ service = 'kafka', write = true }, 'redis'] }
         kafka = { latency = '2ms' }
         redis = { latency = '3ms' }
         login = { latency = '6ms' }
         audit = { latency = '4ms' }
         mailer = { latency = '300ms' }",
    );
}

#[test]
fn services_that_call_each_other_are_unrolled() {
    let spans = [
        (1, 0, "a", "server", 0, 30),
        (2, 1, "b", "server", 5, 20),
        (3, 2, "a", "server", 10, 10),
    ];
    assert_services(
        &system(&[&zipkin(1, &spans)]),
        "a = { latency = '10ms', calls = ['b'] }
         b = { latency = '10ms', calls = ['a-2'] }
         a-2 = { latency = '10ms' }",
    );
    let turn = |id: u64| (id, id - 1, ["a", "b"][id as usize % 2], "server", 0, 1);
    let endless = zipkin(1, &(1..20_000).map(turn).collect::<Vec<_>>());
    assert_eq!(system(&[&endless])["service"].as_table().unwrap().len(), 8);
}

#[test]
fn odd_names_and_parents_in_a_circle_still_give_a_file_that_runs() {
    let spans = [
        (1, 2, "a.b/\"c\"\\\n[[load]]", "server", 0, 0),
        (2, 1, "${HOME}", "server", 0, 0),
        (3, 3, "", "", 0, 0),
    ];
    let system = system(&[&zipkin(1, &spans)]);
    let names: Vec<_> = system["service"].as_table().unwrap().keys().collect();
    assert_eq!(names, ["unknown", "a.b/\"c\"\\[[load]]", "{HOME}"]);
}

#[test]
fn a_file_that_is_no_trace_is_named_with_the_reason() {
    for (text, expected) in [
        ("", "has no spans"),
        ("{\"data\": []}", "has no spans"),
        (
            "{\"data\": [\n{",
            "is not valid JSON: EOF while parsing an object at line 2",
        ),
        (
            "[{\"duration\": \"n/a\"}]",
            "a time is \"n/a\" and not a number at line 1",
        ),
        ("5", "expected an object with traces, or a list of spans"),
        ("{\"data\": [5]}", "expected a trace at line 1"),
        ("[{\"id\": \"1\"}]", "missing field `traceId`"),
        (
            r#"[{"traceId": "1", "id": "1", "binaryAnnotations": []}]"#,
            "is Zipkin v1",
        ),
    ] {
        let ran = convert(&[&zipkin(1, &SHOP), &text]);
        assert!(ran.err.starts_with("error: b.json: "), "{}", ran.err);
        assert!(ran.err.contains(expected), "{}", ran.err);
        assert_eq!((ran.code, ran.out.as_str()), (Some(1), ""));
    }
}
