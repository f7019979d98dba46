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

#[tokio::test]
async fn a_self_signed_certificate_given_as_ca_is_trusted_for_its_name_and_time() {
    let (upstream, folder) = (Upstream::answering(200), tempfile::tempdir().unwrap());
    let folder = folder.path();
    for (common_name, other_name, last_year, status) in [
        ("localhost", None, 4000, 200),
        ("shop", Some("localhost"), 4000, 200),
        ("shop", None, 4000, 502),
        ("localhost", Some("shop"), 4000, 502),
        ("localhost", None, 2001, 502),
    ] {
        // As `openssl req -x509` makes it.
        let names = Vec::from_iter(other_name.map(String::from));
        let mut fields = CertificateParams::new(names).unwrap();
        fields.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        fields
            .distinguished_name
            .push(DnType::CommonName, common_name);
        fields.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        for name in ["twin", "server"] {
            let key = KeyPair::generate().unwrap();
            let certificate = fields.self_signed(&key).unwrap().pem();
            std::fs::write(folder.join(format!("{name}.pem")), certificate).unwrap();
            std::fs::write(folder.join(format!("{name}.key")), key.serialize_pem()).unwrap();
        }
        let server = Proxy::start(&serving(upstream.address, folder, "")).await;
        for (ca, status) in [("server", status), ("twin", 502)] {
            let keys = format!("tls.ca = '@/{ca}.pem'");
            let client = Proxy::start(&calling(&server, folder, &keys)).await;
            let reply = get(client.address(), "/").await;
            assert_eq!(reply.status, status, "{common_name} {other_name:?} {ca}");
        }
    }
}

#[tokio::test]
async fn an_api_that_is_called_over_tls_is_not_told_http() {
    let (upstream, folder) = (Upstream::answering(200), tempfile::tempdir().unwrap());
    let folder = folder.path();
    issue(folder, "server");
    // It is trusted, and so passes on what it is told, or else the truth.
    let serving = serving(upstream.address, folder, "");
    let server = Proxy::start(&serving.replace("\nlisten =", "\ntrusted = true\nlisten =")).await;
    let calling = calling(&server, folder, "tls.ca = '@/server-ca.pem'");
    for (nth, (direction, told)) in [("auto", "https"), ("inbound", "http")].iter().enumerate() {
        let listener = format!("\ndirection = '{direction}'\nlisten =");
        let client = Proxy::start(&calling.replace("\nlisten =", &listener)).await;
        get(client.address(), "/").await;
        assert_eq!(upstream.header(nth, "x-forwarded-proto"), *told);
    }
}
