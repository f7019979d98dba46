//! Which connection a request gets, what becomes of one that is given up, and how many there can be.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::future::join_all;
use restraint_tests::ms;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::harness::*;
use crate::upstream::{Upstream, listen, reply};

const GET: &str = "GET / HTTP/1.1\r\nhost: a\r\n\r\n";

#[tokio::test]
async fn a_write_avoids_a_connection_that_the_upstream_may_be_closing() {
    let connections_for = async |line: &str, hint: &'static str, keys: &str| {
        let upstream =
            Upstream::start(move |_| async move { reply(200, &[("keep-alive", hint)], full("")) });
        let proxy = Proxy::start(&one(upstream.address, keys)).await;
        get(proxy.address(), "/").await;
        sleep(ms(1100)).await;
        assert_eq!(send(proxy.address(), line, &[], "").await.status, 200);
        upstream.connections()
    };
    let connections = tokio::join!(
        connections_for("POST /", "max=100", ""),
        connections_for("POST /", "timeout=2", ""),
        connections_for("POST /", "max=100, timeout=60", ""),
        connections_for("POST /", "max=100", "idle_timeout = '1m'"),
        connections_for("GET /", "timeout=2", ""),
    );
    assert_eq!(connections, (2, 2, 1, 1, 1));
}

/// As gunicorn's workers do, it works on each request whether or not its client is still there.
async fn oblivious() -> (SocketAddr, Arc<AtomicUsize>, Arc<Semaphore>) {
    let done = Arc::new(Semaphore::new(0));
    let waited = Arc::clone(&done);
    let (address, started) = listen(move |mut socket, started| {
        let done = Arc::clone(&waited);
        async move {
            head(&mut socket).await;
            started.fetch_add(1, Relaxed);
            done.acquire().await.unwrap().forget();
            socket
                .write_all(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n")
                .await
        }
    })
    .await;
    (address, started, done)
}

/// The permits that are held once a caller has left a request that its upstream has started.
async fn in_flight_after_a_caller_leaves(proxy: &Proxy, started: impl Fn() -> usize) -> u64 {
    let (calls, nth) = (proxy.state().await["calls"].take(), started());
    let caller = open(proxy.address(), GET).await;
    eventually("a request", async || (started() > nth).then_some(())).await;
    drop(caller);
    let has_left = async || (proxy.state().await["calls"] != calls).then_some(());
    eventually("the caller leaving", has_left).await;
    let in_flight = proxy.state().await["admission"]["in_flight"].take();
    in_flight.as_u64().unwrap()
}

#[tokio::test]
async fn a_request_whose_caller_left_keeps_its_permit_until_the_worker_is_free() {
    let (upstream, started, done) = oblivious().await;
    let started = || started.load(Relaxed);
    let proxy = Proxy::start(&one(upstream, "admission.limit = 1\nmax_wait = '1h'")).await;
    assert_eq!(in_flight_after_a_caller_leaves(&proxy, started).await, 1);
    let mut next = open(proxy.address(), GET).await;
    proxy.until_admission("queued", 1).await;
    assert_eq!(started(), 1);
    done.add_permits(2);
    assert!(head(&mut next).await.starts_with("HTTP/1.1 204"));

    let unlimited = Proxy::start(&one(upstream, "")).await;
    in_flight_after_a_caller_leaves(&unlimited, started).await;
    unlimited.until_admission("in_flight", 0).await;
}

#[tokio::test]
async fn abandoned_work_that_is_cancelled_or_hangs_gives_its_permit_back() {
    let keys = "admission.limit = 1\nmax_wait = '1h'";
    let cancelling = Upstream::hanging();
    let proxy = Proxy::start(&one(cancelling.address, keys)).await;
    in_flight_after_a_caller_leaves(&proxy, || cancelling.hits()).await;
    proxy.until_admission("in_flight", 0).await;

    let (hanging, started, done) = oblivious().await;
    let proxy = Proxy::start(&one(hanging, keys)).await;
    done.add_permits(1);
    assert_eq!(get(proxy.address(), "/").await.status, 204);
    in_flight_after_a_caller_leaves(&proxy, || started.load(Relaxed)).await;
    proxy.until_admission("in_flight", 0).await;
}

#[tokio::test]
async fn more_clients_than_files_are_refused_cleanly() {
    let (upstream, started, done) = oblivious().await;
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -n 256 && exec \"$0\" \"$@\"", BINARY]);
    let args = ["--workers", "2", "--config", "proxy.toml"];
    let proxy = Proxy::start_by(limited, &one(upstream, ""), &args).await;
    let warning = proxy
        .logged("only 256 files may be open, so clients past ", 0)
        .await;
    let room: usize = warning.split(' ').next().unwrap().parse().unwrap();

    let mut clients = Vec::new();
    for _ in 0..280 {
        clients.push(open(proxy.address(), GET).await);
    }
    let (mut admitted, excess) = (clients.drain(..room).collect::<Vec<_>>(), clients);
    for refusal in join_all(excess.into_iter().map(rest)).await {
        assert!(refusal.starts_with("HTTP/1.1 503"), "{refusal:?}");
    }
    eventually("all", async || {
        (started.load(Relaxed) == room).then_some(())
    })
    .await;
    assert_eq!(get(proxy.admin().await, "/healthz").await.status, 200);
    done.add_permits(room);
    for client in &mut admitted {
        assert!(head(client).await.starts_with("HTTP/1.1 204"));
    }
}

#[tokio::test]
async fn unix_sockets_serve_on_both_sides() {
    let (upstream, folder) = (Upstream::echo(), tempfile::tempdir().unwrap());
    let path = folder.path().join("app.sock");
    // As a process that was killed leaves it.
    drop(std::os::unix::net::UnixListener::bind(&path).unwrap());
    let url = format!("unix:{}", path.display());
    let on_socket = format!("[[listener]]\nlisten = '{url}'\ndependency = 'app'");
    let server = Proxy::start(&one(upstream.address, "")).await;
    server.reload(&one(upstream.address, &on_socket)).await;

    let calling =
        |keys| one(upstream.address, keys).replace(&format!("http://{}", upstream.address), &url);
    for (nth, (keys, via)) in [("", "1.1"), ("protocol = 'http2'", "2")]
        .into_iter()
        .enumerate()
    {
        let client = Proxy::start(&calling(keys)).await;
        assert_eq!(
            send(client.address(), "POST /", &[], "pay").await.body,
            "pay"
        );
        assert_eq!(
            upstream.header(nth, "via"),
            format!("1.1 restraint, {via} restraint")
        );
        assert_eq!(client.state().await["upstreams"][0]["url"], url);
    }

    let rival = Proxy::start(&calling("")).await;
    let refused = rival.reload(&calling(&on_socket)).await;
    assert!(refused.contains("in use"), "{refused}");
    assert!(UnixStream::connect(&path).await.is_ok());

    server.reload(&one(upstream.address, "")).await;
    eventually("no file", async || (!path.exists()).then_some(())).await;
    let gone = Proxy::start(&calling("")).await;
    let unsent = send(gone.address(), "POST /", &[], "pay").await;
    assert!(
        unsent
            .header("proxy-status")
            .ends_with("connection_refused")
    );
    assert!(unsent.report().contains("effect=none"));

    std::fs::write(&path, "somebody's data").unwrap();
    server.reload(&one(upstream.address, &on_socket)).await;
    assert_eq!(std::fs::read(&path).unwrap(), b"somebody's data");
}
