//! The admin socket.

use crate::harness::*;
use crate::upstream::Upstream;

const TOKEN: (&str, &str) = ("authorization", "Bearer sesame");
const OPEN: &str = r#"{"dependency": "app", "mode": "forced-open"}"#;

#[tokio::test]
async fn health_metrics_and_state_tell_of_the_traffic() {
    let upstream = Upstream::answering(503);
    let odd = "[dependency.\"a\\\"b\\n\"]\nupstreams = ['http://127.0.0.1:9']";
    let proxy = Proxy::start(&one(upstream.address, odd)).await;
    get(proxy.address(), "/").await;
    let admin = proxy.admin().await;
    assert_eq!(get(admin, "/healthz").await.status, 200);
    let metrics = get(admin, "/metrics").await.body;
    for line in [
        r#"restraint_calls_total{dependency="app",outcome="exhausted"} 1"#,
        r#"restraint_attempts_total{dependency="app"} 3"#,
        r#"restraint_attempts_total{dependency="a\"b\n"} 0"#,
        r#"restraint_call_duration_seconds_bucket{dependency="app",le="+Inf"} 1"#,
        "# TYPE restraint_call_duration_seconds histogram",
    ] {
        assert_eq!(
            metrics.lines().filter(|it| *it == line).count(),
            1,
            "{line}"
        );
    }
    let state = proxy.state().await;
    assert_eq!(state["amplification"], 3.0);
    assert_eq!(state["upstreams"][0]["breaker"]["state"], "closed");
    for latency in [&state["latency"], &state["upstreams"][0]["latency"]] {
        assert!(latency.get("median_ms").is_some() && latency.get("p99_ms").is_some());
    }
}

#[tokio::test]
async fn an_operator_forces_a_breaker_and_a_reload_keeps_it() {
    let (first, second) = (Upstream::answering(200), Upstream::answering(201));
    let settings = several(&[first.address, second.address], "");
    let proxy = Proxy::start(&settings).await;
    let force = async |body: &str| send(proxy.admin().await, "POST /breaker", &[TOKEN], body).await;
    let only_first = OPEN.replace(
        '{',
        &format!(r#"{{"upstream": "http://{}", "#, first.address),
    );
    assert_eq!(force(&only_first).await.status, 200);
    proxy.reload(&settings).await;
    for _ in 0..4 {
        assert_eq!(get(proxy.address(), "/").await.status, 201);
    }
    force(OPEN).await;
    assert_eq!(get(proxy.address(), "/").await.status, 503);
    force(&OPEN.replace("forced-open", "automatic")).await;
    assert!(get(proxy.address(), "/").await.status < 300);
    assert_eq!(force(&OPEN.replace("app", "other")).await.status, 404);
    assert_eq!(force("{").await.status, 400);
}

#[tokio::test]
async fn an_operator_sheds_work_of_low_priority() {
    let upstream = Upstream::answering(200);
    let settings =
        one(upstream.address, "").replace("[[listener]]", "[[listener]]\ntrusted = true");
    let proxy = Proxy::start(&settings).await;
    let low = [("restraint-call", "priority=sheddable")];
    assert_eq!(send(proxy.address(), "GET /", &low, "").await.status, 200);
    let shed = r#"{"dependency": "app", "below": "normal"}"#;
    send(proxy.admin().await, "POST /shed", &[TOKEN], shed).await;
    assert_eq!(send(proxy.address(), "GET /", &low, "").await.status, 503);
    assert_eq!(get(proxy.address(), "/").await.status, 200);
}

#[tokio::test]
async fn changes_need_the_token_and_the_pages_own_origin() {
    let upstream = Upstream::answering(200);
    let proxy = Proxy::start(&one(upstream.address, "")).await;
    let admin = proxy.admin().await;
    for (line, headers, status) in [
        ("POST /breaker", &[][..], 401),
        ("POST /breaker", &[("authorization", "Bearer sesam")], 401),
        (
            "POST /breaker",
            &[TOKEN, ("origin", "https://elsewhere.example")],
            403,
        ),
        (
            "POST /breaker",
            &[TOKEN, ("sec-fetch-site", "same-site")],
            403,
        ),
        ("GET /breaker", &[TOKEN], 405),
        ("OPTIONS /breaker", &[], 405),
        ("GET /state", &[("host", "rebound.example")], 403),
    ] {
        assert_eq!(
            send(admin, line, headers, OPEN).await.status,
            status,
            "{headers:?}"
        );
    }
    proxy
        .reload(&one(upstream.address, "").replace("admin_token = 'sesame'", ""))
        .await;
    assert_eq!(
        send(admin, "POST /breaker", &[TOKEN], OPEN).await.status,
        403
    );
    assert_eq!(get(proxy.address(), "/").await.status, 200);
}

/// A store with one run that needs a person.
pub(crate) async fn store_with_a_run(folder: &std::path::Path, id: &str) -> String {
    let path = folder.join("runs.db").display().to_string();
    let store = restraint_durable::Store::open(&path).await.unwrap();
    let bank = restraint::Dependency::builder("bank").build().unwrap();
    let step = restraint_durable::Step::new("pay", &bank, |_| async { Err::<(), _>("boom") });
    assert!(
        store
            .run(id, &"private input".to_owned(), step)
            .await
            .is_err()
    );
    path
}

#[tokio::test]
async fn durable_runs_are_listed_without_their_inputs() {
    let (upstream, folder) = (Upstream::answering(200), tempfile::tempdir().unwrap());
    let store = store_with_a_run(folder.path(), "order-7").await;
    let proxy = Proxy::start(&format!("runs = {store:?}\n{}", one(upstream.address, ""))).await;
    let runs = get(proxy.admin().await, "/runs").await;
    assert_eq!(runs.json()[0]["id"], "order-7");
    assert_eq!(runs.json()[0]["exit"]["advice"], "reconcile");
    assert!(!runs.body.contains("private"));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn listing_runs_takes_memory_only_for_what_is_shown() {
    let (upstream, folder) = (Upstream::answering(200), tempfile::tempdir().unwrap());
    let store = store_with_a_run(folder.path(), "0").await;
    // 100 runs of 1 MB. SQL copies them far faster than a debug build would write them.
    let copies = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 99) \
        INSERT INTO restraint_runs SELECT i, job, status, nonce, generation, version, urgency, due, \
        updated, replace(replace(record, '\"id\":\"0\"', '\"id\":\"' || i || '\"'), 'private input', ?1) \
        FROM n, restraint_runs";
    let db = rusqlite::Connection::open(&store).unwrap();
    db.execute(copies, ["x".repeat(1_000_000)]).unwrap();
    drop(db);
    let proxy = Proxy::start(&format!("runs = {store:?}\n{}", one(upstream.address, ""))).await;
    let admin = proxy.admin().await;
    let before = crate::endurance::memory(&proxy, "VmHWM");
    // A busy machine may miss the 5 s that the store is given.
    let listed = async || Some(get(admin, "/runs").await).filter(|reply| reply.status == 200);
    let runs = eventually("the runs", listed).await.json();
    assert_eq!(
        (&runs[99]["status"], &runs[100]),
        (&"escalated".into(), &Default::default())
    );
    let growth = crate::endurance::memory(&proxy, "VmHWM") - before;
    println!("{growth:.1} MiB more than before");
    assert!(growth < 50.0, "{growth} MiB");
}
