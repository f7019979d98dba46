//! TLS on both sides. One proxy is the other's client.

use std::net::SocketAddr;
use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::harness::*;
use crate::upstream::Upstream;

/// Writes `NAME-ca.pem`, and `NAME.pem` and `NAME.key` for `localhost` under it.
pub(crate) fn issue(folder: &Path, name: &str) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, name);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let leaf = CertificateParams::new(["localhost".to_owned()]).unwrap();
    let leaf = leaf.signed_by(&key, &authority).unwrap();
    for (ending, pem) in [
        ("-ca.pem", authority.pem()),
        (".pem", leaf.pem()),
        (".key", key.serialize_pem()),
    ] {
        std::fs::write(folder.join(format!("{name}{ending}")), pem).unwrap();
    }
}

/// In `keys`, `@` stands for the folder.
pub(crate) fn serving(upstream: SocketAddr, folder: &Path, keys: &str) -> String {
    let tls =
        format!("[[listener]]\ntls = {{ cert = '@/server.pem', key = '@/server.key'{keys} }}");
    one(upstream, "").replace("[[listener]]", &tls.replace('@', folder.to_str().unwrap()))
}

fn calling(server: &Proxy, folder: &Path, keys: &str) -> String {
    let keys = keys.replace('@', folder.to_str().unwrap());
    one(server.address(), &keys).replace("http://127.0.0.1", "https://localhost")
}

#[tokio::test]
async fn tls_negotiates_http2_and_checks_the_certificate() {
    let (upstream, folder) = (Upstream::answering(200), tempfile::tempdir().unwrap());
    let folder = folder.path();
    issue(folder, "server");
    issue(folder, "other");
    let server = Proxy::start(&serving(upstream.address, folder, "")).await;
    for (nth, (protocol, via)) in [("auto", "2"), ("http1", "1.1")].into_iter().enumerate() {
        let keys = format!("protocol = '{protocol}'\ntls.ca = '@/server-ca.pem'");
        let client = Proxy::start(&calling(&server, folder, &keys)).await;
        assert_eq!(get(client.address(), "/").await.status, 200);
        assert_eq!(
            upstream.header(nth, "via"),
            format!("1.1 restraint, {via} restraint")
        );
        assert_eq!(upstream.header(nth, "x-forwarded-proto"), "https");
        assert!(upstream.header(nth, "host").starts_with("localhost:"));
    }
    for keys in [
        "tls.ca = '@/other-ca.pem'",
        "tls = { ca = '@/server-ca.pem', server_name = 'shop' }",
    ] {
        let client = Proxy::start(&calling(&server, folder, keys)).await;
        let reply = get(client.address(), "/").await;
        assert!(
            reply
                .report()
                .starts_with("attempts=1, stop=not-retryable, class=permanent")
        );
        assert_eq!(
            reply.header("proxy-status"),
            "restraint; error=tls_certificate_error"
        );
    }
}

#[tokio::test]
async fn mutual_tls_admits_only_certified_clients_and_a_reload_rotates() {
    let (upstream, folder) = (Upstream::answering(200), tempfile::tempdir().unwrap());
    let folder = folder.path();
    for name in ["server", "client", "other"] {
        issue(folder, name);
    }
    let settings = serving(upstream.address, folder, ", client_ca = '@/client-ca.pem'");
    let server = Proxy::start(&settings).await;
    let status_as = async |name: &str| {
        let identity = format!("tls.cert = '@/{name}.pem'\ntls.key = '@/{name}.key'");
        let identity = if name.is_empty() { "" } else { &identity };
        let keys = format!("tls.ca = '@/server-ca.pem'\n{identity}");
        let client = Proxy::start(&calling(&server, folder, &keys)).await;
        get(client.address(), "/").await.status
    };
    assert_eq!(
        [
            status_as("").await,
            status_as("other").await,
            status_as("client").await
        ],
        [502, 502, 200]
    );
    issue(folder, "client");
    assert_eq!(status_as("client").await, 502);
    server.reload(&settings).await;
    assert_eq!(status_as("client").await, 200);
}
