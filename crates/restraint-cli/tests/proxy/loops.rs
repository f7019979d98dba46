//! The loop guard in the proxy.

use std::net::SocketAddr;

use bytes::Bytes;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use serde_json::{Value, json};

use crate::harness::*;
use crate::upstream::Upstream;
use crate::vendor::{RESULT, overloaded, vendor};

const CHAT: &str = "POST /v1/chat/completions";

/// A conversation in which the agent has closed these tickets.
fn closed(tickets: &[u32]) -> Value {
    let mut messages = vec![json!({"role": "user", "content": "secret-prompt"})];
    for (n, ticket) in tickets.iter().enumerate() {
        let function = json!({"name": "secret_tool", "arguments": format!("{{\"id\":{ticket}}}")});
        messages
            .push(json!({"role": "assistant", "tool_calls": [{"id": n, "function": function}]}));
        messages.push(json!({"role": "tool", "tool_call_id": n, "content": RESULT}));
    }
    json!({"model": "small", "messages": messages})
}

async fn ask(to: SocketAddr, run: &str, body: &Value) -> Reply {
    send(to, CHAT, &[("restraint-run", run)], &body.to_string()).await
}

/// How many calls of the run get through, up to 20, and the reply that ended them.
async fn exhaust(to: SocketAddr, run: &str, body: &Value) -> (usize, Reply) {
    let mut passed = 0;
    loop {
        let reply = ask(to, run, body).await;
        if reply.status != 200 || passed == 20 {
            return (passed, reply);
        }
        passed += 1;
    }
}

#[tokio::test]
async fn a_stuck_agent_is_warned_and_then_stopped_only_with_the_guard() {
    let upstream = vendor();
    let plain = Proxy::start(&one(upstream.address, "")).await;
    assert_eq!(ask(plain.address(), "", &closed(&[7; 9])).await.status, 200);

    let proxy = Proxy::start(&one(upstream.address, "loops = true")).await;
    let mut verdicts = Vec::new();
    for turns in 2..=5 {
        let reply = ask(proxy.address(), "", &closed(&vec![7; turns])).await;
        verdicts.push(format!(
            "{} {}",
            reply.status,
            reply.header("restraint-loop")
        ));
    }
    let expected = [
        "200 ",
        "200 verdict=warn, rule=repeated-step, step=3",
        "200 verdict=warn, rule=repeated-step, step=4",
        "400 verdict=stop, rule=repeated-step, step=5",
    ];
    assert_eq!(
        (verdicts, upstream.hits()),
        (expected.map(String::from).into(), 4)
    );
    let tickets: Vec<u32> = (0..30).collect();
    assert_eq!(
        ask(proxy.address(), "", &closed(&tickets)).await.status,
        200
    );
}

#[tokio::test]
async fn a_proxy_that_only_observes_warns_where_it_would_stop() {
    let upstream = vendor();
    let proxy = Proxy::start(&one(upstream.address, "mode = 'observe'\nloops = true")).await;
    let reply = ask(proxy.address(), "a", &closed(&[7; 9])).await;
    let verdict = "verdict=warn, rule=repeated-step, step=5";
    assert_eq!(
        (reply.status, reply.header("restraint-loop")),
        (200, verdict)
    );
    assert!(!upstream.request(0).headers.contains_key("accept-encoding"));
}

#[tokio::test]
async fn stops_of_runs_with_no_name_are_all_counted_and_listed_once() {
    let upstream = vendor();
    let proxy = Proxy::start(&one(upstream.address, "loops = true")).await;
    for ticket in 0..5 {
        ask(proxy.address(), "", &closed(&[ticket; 5])).await;
    }
    let loops = &proxy.state().await["loops"];
    assert_eq!(loops["stops"]["repeated-step"], 5);
    assert_eq!(loops["stopped"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_proxy_that_only_observes_passes_on_a_run_whose_name_is_too_long() {
    let upstream = vendor();
    let proxy = Proxy::start(&one(upstream.address, "mode = 'observe'\nloops = true")).await;
    let reply = ask(proxy.address(), &"n".repeat(257), &closed(&[])).await;
    assert_eq!((reply.status, upstream.hits()), (200, 1));
}

#[tokio::test]
async fn a_stop_is_in_each_vendors_shape_and_says_what_repeated() {
    let proxy = Proxy::start(&one(vendor().address, "loops = true")).await;
    let shapes = [
        (CHAT, "/error/code", "run_stopped"),
        ("POST /v1/messages", "/type", "error"),
        (
            "POST /v1beta/models/m:generateContent",
            "/error/status",
            "FAILED_PRECONDITION",
        ),
    ];
    for (line, pointer, value) in shapes {
        let stop = send(proxy.address(), line, &[], &closed(&[7; 5]).to_string()).await;
        assert_eq!((stop.status, stop.header("x-should-retry")), (400, "false"));
        assert_eq!(stop.json().pointer(pointer).unwrap(), value);
        assert_eq!(
            stop.json()["error"]["message"],
            "restraint stopped this run (repeated-step). secret_tool({\"id\":7}) gave \
             \"secret-result\" 5 times, at steps 1 to 5. Spent: 5 turns."
        );
    }
}

#[tokio::test]
async fn the_operator_sees_a_stopped_run_and_none_of_its_conversation() {
    let upstream = vendor();
    let settings = format!(
        "access_log = 'json'\n{}",
        one(upstream.address, "loops = true")
    );
    let proxy = Proxy::start(&settings).await;
    assert_eq!(
        ask(proxy.address(), "job <7>", &closed(&[7; 4]))
            .await
            .status,
        200
    );
    for _ in 0..2 {
        assert_eq!(
            ask(proxy.address(), "job <7>", &closed(&[7; 5]))
                .await
                .status,
            400
        );
    }
    assert!(!upstream.request(0).headers.contains_key("restraint-run"));

    let state = proxy.state().await;
    let [stopped] = &state["loops"]["stopped"].as_array().unwrap()[..] else {
        panic!("{state}");
    };
    assert_eq!(
        [&stopped["run"], &stopped["rule"]],
        ["job <7>", "repeated-step"]
    );
    assert_eq!([&stopped["turns"], &stopped["tokens"]], [5, 1100]);
    let metrics = get(proxy.admin().await, "/metrics").await.body;
    for series in [
        r#"restraint_loop_stops_total{dependency="app",rule="repeated-step"} 2"#,
        r#"restraint_loop_stops_total{dependency="app",rule="cycle"} 0"#,
        r#"restraint_loop_warnings_total{dependency="app",rule="repeated-step"} 1"#,
        r#"restraint_loop_judged_total{dependency="app"} 3"#,
    ] {
        assert!(metrics.contains(series), "{metrics}");
    }
    let logged = proxy.logged("the loop guard stopped a run", 0).await;
    let access = eventually("the access log", async || {
        let lines = proxy.stdout.lock().unwrap();
        (lines.len() == 3).then(|| lines.concat())
    });
    for seen in [state.to_string(), metrics, logged, access.await] {
        assert!(!seen.contains("secret"), "{seen}");
    }
}

#[tokio::test]
async fn what_cannot_be_judged_is_passed_on_whole_and_counted() {
    let upstream = Upstream::echo();
    let proxy = Proxy::start(&one(upstream.address, "loops = { body_limit = '2KiB' }")).await;
    let large = closed(&[7; 50]).to_string();
    let chained = r#"{"input": [], "previous_response_id": "r"}"#;
    for body in [
        &large,
        "{\"messages\": [",
        "",
        chained,
        &closed(&[7; 2]).to_string(),
    ] {
        let reply = send(proxy.address(), CHAT, &[], body).await;
        assert_eq!((reply.status, reply.body.as_str()), (200, body));
    }
    // With no length declared, the limit is met partway through.
    for is_http2 in [false, true] {
        let chunks = large.as_bytes().chunks(700).map(Bytes::copy_from_slice);
        let frames: Vec<_> = chunks.map(|chunk| Ok(Frame::data(chunk))).collect();
        let body = StreamBody::new(futures_util::stream::iter(frames)).boxed_unsync();
        let asking = client(is_http2).request(request(proxy.address(), CHAT, &[], body));
        assert_eq!(Reply::read(asking.await.unwrap()).await.body, large);
    }
    send(proxy.address(), "POST /v1/files", &[], &large).await;

    let counts = proxy.state().await["loops"].take();
    let unjudged = json!({"too-large": 3, "unreadable": 2, "partial": 1, "no-memory": 0});
    assert_eq!(
        (&counts["judged"], &counts["unjudged"]),
        (&json!(1), &unjudged)
    );
}

#[tokio::test]
async fn a_conversation_of_a_megabyte_is_judged() {
    let proxy = Proxy::start(&one(vendor().address, "loops = true")).await;
    let tickets: Vec<u32> = (0..6000).chain([7; 5]).collect();
    let stop = ask(proxy.address(), "", &closed(&tickets)).await;
    assert_eq!(
        stop.header("restraint-loop"),
        "verdict=stop, rule=repeated-step, step=6005"
    );
}

#[tokio::test]
async fn each_budget_stops_its_own_run_and_no_other() {
    let upstream = vendor();
    let prices =
        "prices = { small = { input = 1, output = 10 }, large = { input = 5, output = '50' } }";
    let money = format!("money = 0.01, {prices}");
    let stream = json!({"stream": true, "stream_options": {"include_usage": true}});
    let cases = [
        (
            "tokens = 3300",
            json!({}),
            3,
            "token-budget). The budget of 3300 tokens is used up.",
        ),
        ("tokens = 3301", stream, 4, "s, 4400 tokens."),
        (
            &money,
            json!({"model": "small"}),
            5,
            "5500 tokens, 0.01 in money.",
        ),
        (&money, json!({"model": "unpriced"}), 1, "money-budget"),
    ];
    for (keys, body, calls, message) in cases {
        let proxy = Proxy::start(&one(upstream.address, &format!("loops = {{ {keys} }}"))).await;
        let (passed, stop) = exhaust(proxy.address(), "a", &body).await;
        assert!(
            passed == calls && stop.body.contains(message),
            "{passed}: {stop:?}"
        );
        assert_eq!(exhaust(proxy.address(), "b", &body).await.0, calls);
        assert_eq!(exhaust(proxy.address(), "", &body).await.0, 20);
    }

    let proxy = Proxy::start(&one(
        upstream.address,
        "loops = { turns = 3, time = '1ms' }",
    ))
    .await;
    assert_eq!(ask(proxy.address(), "", &closed(&[1, 2])).await.status, 200);
    let stop = ask(proxy.address(), "", &closed(&[1, 2, 3])).await;
    assert_eq!(
        stop.header("restraint-loop"),
        "verdict=stop, rule=turn-budget"
    );
    let (_, stop) = exhaust(proxy.address(), "a", &closed(&[])).await;
    assert_eq!(
        stop.header("restraint-loop"),
        "verdict=stop, rule=time-budget"
    );
}

#[tokio::test]
async fn a_failure_costs_nothing_and_a_stream_without_usage_costs_an_estimate() {
    let body =
        json!({"stream": true, "messages": [{"role": "user", "content": "abc ".repeat(1000)}]});
    let keys = "loops = { tokens = 2500 }";
    let failing = Upstream::start(async |_| overloaded());
    let proxy = Proxy::start(&one(failing.address, keys)).await;
    for _ in 0..5 {
        assert_eq!(ask(proxy.address(), "a", &body).await.status, 529);
    }
    let upstream = vendor();
    let proxy = Proxy::start(&one(upstream.address, keys)).await;
    assert_eq!(exhaust(proxy.address(), "a", &body).await.0, 3);
    assert_eq!(proxy.state().await["loops"]["estimated"], 3);
}

#[tokio::test]
async fn a_kill_refunds_nothing_with_a_store_and_a_reload_nothing_without() {
    let (upstream, folder) = (vendor(), tempfile::tempdir().unwrap());
    let forgetful = one(upstream.address, "loops = { tokens = 5500 }");
    let stored = format!("runs = {:?}\n{forgetful}", folder.path().join("runs.db"));
    for (settings, left) in [(stored, 3), (forgetful, 5)] {
        let mut proxy = Proxy::start(&settings).await;
        for _ in 0..2 {
            assert_eq!(ask(proxy.address(), "a", &closed(&[])).await.status, 200);
        }
        proxy.child.kill().await.unwrap();
        let proxy = Proxy::start(&settings).await;
        assert_eq!(exhaust(proxy.address(), "a", &closed(&[])).await.0, left);
        proxy.reload(&settings.replace("5500", "6600")).await;
        assert_eq!(exhaust(proxy.address(), "a", &closed(&[])).await.0, 1);
    }
}

#[tokio::test]
async fn a_call_that_was_under_way_at_a_kill_stays_charged() {
    let (hanging, folder) = (Upstream::hanging(), tempfile::tempdir().unwrap());
    let keys = one(hanging.address, "loops = { tokens = 1000 }");
    let settings = format!("runs = {:?}\n{keys}", folder.path().join("runs.db"));
    let body = json!({"input": "abc ".repeat(1000)});
    let mut proxy = Proxy::start(&settings).await;
    let asking = request(
        proxy.address(),
        CHAT,
        &[("restraint-run", "a")],
        full(body.to_string()),
    );
    let _asking = tokio::spawn(client(false).request(asking));
    eventually("the call", async || (hanging.hits() == 1).then_some(())).await;
    proxy.child.kill().await.unwrap();
    let proxy = Proxy::start(&settings).await;
    assert_eq!(ask(proxy.address(), "a", &body).await.status, 400);
}

#[tokio::test]
async fn a_store_that_cannot_be_opened_is_reported_and_the_budgets_still_hold() {
    let upstream = vendor();
    let keys = one(upstream.address, "loops = { tokens = 2200 }");
    let proxy = Proxy::start(&format!("runs = 'no/such/runs.db'\n{keys}")).await;
    let why = proxy.logged("can't open the store in `runs`", 0).await;
    assert!(why.contains("its directory does not exist"), "{why}");
    assert_eq!(exhaust(proxy.address(), "a", &closed(&[])).await.0, 2);
}

#[tokio::test]
async fn a_flood_of_runs_is_bounded_and_frees_no_stopped_one() {
    let upstream = vendor();
    let proxy = Proxy::start(&one(
        upstream.address,
        "loops = { tokens = 1, max_runs = 4 }",
    ))
    .await;
    assert_eq!(exhaust(proxy.address(), "stopped", &closed(&[])).await.0, 1);
    for n in 0..20 {
        assert_eq!(
            ask(proxy.address(), &n.to_string(), &closed(&[]))
                .await
                .status,
            200
        );
    }
    assert_eq!(proxy.state().await["loops"]["forgotten_runs"], 17);
    assert_eq!(
        ask(proxy.address(), "stopped", &closed(&[])).await.status,
        400
    );
    let long = ask(proxy.address(), &"n".repeat(257), &closed(&[])).await;
    assert_eq!(long.json()["error"]["code"], "invalid_run");
}

#[tokio::test]
async fn the_detectors_can_be_tuned() {
    let upstream = vendor();
    let cases: [(&str, &[u32], u16); 4] = [
        ("thresholds.repeated-step = { stop = 2 }", &[7; 2], 400),
        ("thresholds.repeated_step = false", &[7; 9], 200),
        ("poll = ['secret_tool']", &[7; 9], 200),
        ("ignore_fields = ['id']", &[1, 2, 3, 4, 5], 400),
    ];
    for (keys, tickets, status) in cases {
        let proxy = Proxy::start(&one(upstream.address, &format!("loops = {{ {keys} }}"))).await;
        assert_eq!(
            ask(proxy.address(), "", &closed(tickets)).await.status,
            status,
            "{keys}"
        );
    }
}
