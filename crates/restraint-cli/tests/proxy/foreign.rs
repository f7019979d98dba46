//! Other people's clients: curl, Python and grpcio.

use std::path::Path;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use crate::harness::*;
use crate::tls::{issue, serving};
use crate::upstream::{Upstream, reserve};

pub(crate) fn python(script: &str) -> Command {
    let mut command = Command::new("python3");
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/proxy/fixtures");
    command.arg("-u").arg(fixtures.join(script));
    command
}

/// Starts a server that prints its port, and runs until it is dropped.
async fn serve(command: &mut Command) -> (Child, std::net::SocketAddr) {
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let port = lines.next_line().await.unwrap().unwrap();
    (child, ([127, 0, 0, 1], port.parse().unwrap()).into())
}

pub(crate) async fn output(command: &mut Command) -> String {
    let output = command.stderr(Stdio::inherit()).output().await.unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

fn curl(args: &str) -> Command {
    let mut command = Command::new("curl");
    command
        .args(["-sSi", "--noproxy", "*"])
        .args(args.split(' '));
    command
}

#[tokio::test]
#[ignore = "needs curl; run by .ci/suites/proxy"]
async fn curl_speaks_each_version_with_and_without_tls() {
    let (upstream, folder) = (Upstream::echo(), tempfile::tempdir().unwrap());
    issue(folder.path(), "server");
    issue(folder.path(), "client");
    let plain = Proxy::start(&one(upstream.address, "")).await;
    let mutual = serving(
        upstream.address,
        folder.path(),
        ", client_ca = '@/client-ca.pem'",
    );
    let mutual = Proxy::start(&mutual).await;
    let plain_url = format!("http://{}/", plain.address());
    let tls_url = format!(
        "--cacert server-ca.pem --cert client.pem --key client.key https://localhost:{}/",
        mutual.address().port()
    );
    for (flag, url, version) in [
        ("--http1.1", &plain_url, "1.1"),
        ("--http2", &plain_url, "1.1"),
        ("--http2-prior-knowledge", &plain_url, "2"),
        ("--http1.1", &tls_url, "1.1"),
        ("--http2", &tls_url, "2"),
    ] {
        let text = output(curl(&format!("{flag} -d hello {url}")).current_dir(&folder)).await;
        assert!(text.starts_with(&format!("HTTP/{version} 200")), "{text}");
        assert!(text.contains("restraint-report: attempts=1") && text.ends_with("hello"));
    }
}

#[tokio::test]
#[ignore = "needs Python and curl; run by .ci/suites/proxy"]
async fn a_python_application_between_two_listeners_multiplies_nothing() {
    for forwarded in ["Restraint-Call", "baggage"] {
        let leaf = Upstream::answering(503);
        let (mut app, address) = serve(python("app.py").arg(forwarded)).await;
        let outbound = format!(
            "trusted = true\ndeadline = '20s'\n\
             [[listener]]\nlisten = '127.0.0.1:0'\ndependency = 'leaf'\ntrusted = true\n\
             [dependency.leaf]\nupstreams = ['http://{}']",
            leaf.address
        );
        let proxy = Proxy::start(&one(address, &outbound)).await;
        let line = format!("{}\n", proxy.listeners[1]);
        let stdin = app.stdin.as_mut().unwrap();
        stdin.write_all(line.as_bytes()).await.unwrap();

        let text = output(&mut curl(&format!("http://{}/", proxy.address()))).await;
        assert!(text.starts_with("HTTP/1.1 500"), "{text}");
        assert!(text.contains("attempts=3, stop=exhausted") && text.contains(", final"));
        assert_eq!(leaf.hits(), 3);
        let call = leaf.header(0, "restraint-call");
        assert!(call.starts_with("timeout=") && !call.contains(" id="));
    }
}

#[tokio::test]
#[ignore = "needs grpcio; run by .ci/suites/proxy"]
async fn grpcio_calls_and_streams_through_the_proxy() {
    let (_server, address) = serve(python("grpc_peer.py").arg("serve")).await;
    let (dead, _port) = reserve();
    let keys = format!(
        "[[listener.route]]\npath = '/shop.Stock/Flaky'\nrepeatable = true\n\
         [[listener.route]]\npath = '/shop.Gone'\ndependency = 'gone'\n\
         [dependency.gone]\nupstreams = ['http://{dead}']"
    );
    let proxy = Proxy::start(&one(address, &keys)).await;
    let mut client = python("grpc_peer.py");
    assert_eq!(
        output(client.arg(proxy.address().to_string())).await,
        "ok\n"
    );
}
