//! What a pod needs: variables, files that are swapped, and time to stop.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::harness::*;
use crate::upstream::Upstream;

#[tokio::test]
async fn a_token_from_a_variable_is_the_variables_value() {
    let upstream = Upstream::answering(200);
    // Cargo sets this variable for a test, and the proxy inherits it.
    let settings = one(upstream.address, "").replace("sesame", "${CARGO_PKG_NAME}");
    let proxy = Proxy::start(&settings).await;
    for (token, status) in [("${CARGO_PKG_NAME}", 401), (env!("CARGO_PKG_NAME"), 200)] {
        let header = [("authorization", &*format!("Bearer {token}"))];
        let body = r#"{"dependency": "app", "mode": "automatic"}"#;
        let reply = send(proxy.admin().await, "POST /breaker", &header, body).await;
        assert_eq!(reply.status, status);
    }
}

/// Writes the files as the kubelet does: in a new folder, to which a link is then swapped.
fn publish(volume: &Path, version: &str, files: &[(&str, &str)]) {
    fs::create_dir(volume.join(version)).unwrap();
    for (name, text) in files {
        fs::write(volume.join(version).join(name), text).unwrap();
        if !volume.join(name).is_symlink() {
            symlink(Path::new("..data").join(name), volume.join(name)).unwrap();
        }
    }
    symlink(version, volume.join("..data_tmp")).unwrap();
    fs::rename(volume.join("..data_tmp"), volume.join("..data")).unwrap();
}

async fn start_in(volume: &Path) -> Proxy {
    let file = volume.join("proxy.toml");
    Proxy::start_with("", &["--config", file.to_str().unwrap()]).await
}

#[tokio::test]
async fn a_watched_file_is_reloaded_through_a_swapped_link_and_an_unwatched_one_is_not() {
    let (old, new) = (Upstream::answering(200), Upstream::answering(201));
    let settings = |watch, to: &Upstream| format!("watch = {watch}\n{}", one(to.address, ""));
    let volumes = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [watched, unwatched] = volumes.each_ref().map(|volume| volume.path());
    publish(watched, "1", &[("proxy.toml", &settings(true, &old))]);
    publish(unwatched, "1", &[("proxy.toml", &settings(false, &old))]);
    let (proxy, control) = (start_in(watched).await, start_in(unwatched).await);

    publish(unwatched, "2", &[("proxy.toml", &settings(false, &new))]);
    publish(watched, "2", &[("proxy.toml", "nonsense")]);
    proxy.logged("the reload failed", 0).await;
    assert_eq!(get(proxy.address(), "/").await.status, 200);
    publish(watched, "3", &[("proxy.toml", &settings(true, &new))]);
    proxy.logged("reloaded", 0).await;
    assert_eq!(get(proxy.address(), "/").await.status, 201);
    assert_eq!(get(control.address(), "/").await.status, 200);
    let reloads = get(proxy.admin().await, "/state").await.json()["reloads"].take();
    assert!(
        reloads["failed"] == 1 && reloads["succeeded"] == 1,
        "{reloads}"
    );
}

#[tokio::test]
async fn a_renewed_certificate_is_served_though_the_settings_are_the_same() {
    let (upstream, volume) = (Upstream::answering(200), tempfile::tempdir().unwrap());
    let tls = "[[listener]]\ntls = { cert = 'cert.pem', key = 'key.pem' }";
    let settings =
        format!("watch = true\n{}", one(upstream.address, "")).replace("[[listener]]", tls);
    let issue = |version| {
        let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let (cert, key) = (identity.cert.pem(), identity.signing_key.serialize_pem());
        let files = [
            ("proxy.toml", &*settings),
            ("cert.pem", &cert),
            ("key.pem", &key),
        ];
        publish(volume.path(), version, &files);
    };
    issue("1");
    let server = start_in(volume.path()).await;
    issue("2");
    server.logged("reloaded", 0).await;
    let ca = volume.path().join("cert.pem");
    let trust = format!("tls = {{ ca = {ca:?}, server_name = 'localhost' }}");
    let caller = Proxy::start(&one(server.address(), &trust).replace("http:", "https:")).await;
    assert_eq!(get(caller.address(), "/").await.status, 200);
}

#[tokio::test]
async fn during_the_drain_delay_the_proxy_is_not_ready_but_serves() {
    let upstream = Upstream::answering(200);
    let mut proxy = Proxy::start(&one(upstream.address, "[limits]\ndrain_delay = '1h'")).await;
    let admin = proxy.admin().await;
    let probe = send(admin, "GET /readyz", &[("host", "pod.example")], "");
    assert_eq!(probe.await.status, 200);
    proxy.signal("TERM");
    proxy.logged("no longer ready", 0).await;
    assert_eq!(get(admin, "/readyz").await.status, 503);
    assert_eq!(get(admin, "/healthz").await.status, 200);
    assert_eq!(get(proxy.address(), "/").await.status, 200);
    proxy.signal("TERM");
    assert!(proxy.child.wait().await.unwrap().success());
}

#[tokio::test]
async fn the_drain_follows_its_delay() {
    let upstream = Upstream::answering(200);
    let mut proxy = Proxy::start(&one(upstream.address, "[limits]\ndrain_delay = '1s'")).await;
    let told = tokio::time::Instant::now();
    proxy.signal("TERM");
    proxy.logged("draining for", 0).await;
    assert!(told.elapsed().as_secs() >= 1);
    assert!(proxy.child.wait().await.unwrap().success());
}
