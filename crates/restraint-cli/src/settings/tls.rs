//! Certificates and keys. They are read with the settings, so a reload picks up new ones.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use serde::{Deserialize, Serialize};

use super::address::UpstreamUrl;
use super::sources::read_text;
use super::trust::TrustGiven;

const H2: &[u8] = b"h2";
const HTTP1: &[u8] = b"http/1.1";

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ServerTlsFiles {
    cert: PathBuf,
    key: PathBuf,
    /// With this, every client must show a certificate that it signed.
    client_ca: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ClientTlsFiles {
    /// Trusted in place of the system's roots.
    ca: Option<PathBuf>,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
    /// The name that upstreams must prove, if not their URL's.
    server_name: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct ClientTls {
    pub(crate) offering_h2: Arc<ClientConfig>,
    pub(crate) only_http1: Arc<ClientConfig>,
    pub(crate) server_name: Option<ServerName<'static>>,
}

impl ServerTlsFiles {
    pub(super) fn load(&self, folder: &Path) -> Result<Arc<ServerConfig>, String> {
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?;
        let builder = match &self.client_ca {
            Some(ca) => {
                let roots = Arc::new(roots(&folder.join(ca))?);
                let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider());
                builder
                    .with_client_cert_verifier(verifier.build().map_err(|error| error.to_string())?)
            }
            None => builder.with_no_client_auth(),
        };
        let (chain, key) = identity(&folder.join(&self.cert), &folder.join(&self.key))?;
        let mut config = builder.with_single_cert(chain, key).map_err(unusable)?;
        config.alpn_protocols = vec![H2.to_vec(), HTTP1.to_vec()];
        Ok(Arc::new(config))
    }
}

impl ClientTls {
    /// `None` if no upstream needs it.
    pub(super) fn load(
        upstreams: &[UpstreamUrl],
        files: Option<&ClientTlsFiles>,
        folder: &Path,
    ) -> Result<Option<Self>, String> {
        if !upstreams.iter().any(|url| url.is_tls) {
            return match files {
                Some(_) => Err("would go unused, since no upstream starts with https://".into()),
                None => Ok(None),
            };
        }
        let files = files.cloned().unwrap_or_default();
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?;
        let builder = match files.ca {
            Some(ca) => {
                let verifier = Arc::new(trust_in(&folder.join(ca))?);
                builder
                    .dangerous()
                    .with_custom_certificate_verifier(verifier)
            }
            None => builder.with_root_certificates(system_roots()?),
        };
        let config = match (files.cert, files.key) {
            (Some(cert), Some(key)) => {
                let (chain, key) = identity(&folder.join(cert), &folder.join(key))?;
                let config = builder.with_client_auth_cert(chain, key);
                config.map_err(unusable)?
            }
            (None, None) => builder.with_no_client_auth(),
            _ => return Err("needs both `cert` and `key`, or neither".into()),
        };
        let offering = |protocols: &[&[u8]]| {
            let mut config = config.clone();
            config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
            Arc::new(config)
        };
        let server_name = files.server_name.map(|name| {
            ServerName::try_from(name.trim().to_owned())
                .map_err(|_| format!("{name:?} is not a server name"))
        });
        Ok(Some(Self {
            offering_h2: offering(&[H2, HTTP1]),
            only_http1: offering(&[HTTP1]),
            server_name: server_name.transpose()?,
        }))
    }
}

#[allow(deprecated, reason = "ring needs no toolchain but a C compiler")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn unusable(error: rustls::Error) -> String {
    format!("`cert` and `key` can't be used together: {error}")
}

fn read(path: &Path) -> Result<String, String> {
    read_text(path).map_err(|error| format!("can't read {path:?}: {error}"))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let text = read(path)?;
    match CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(format!("{path:?} holds no certificate in PEM form")),
    }
}

fn identity(
    cert: &Path,
    key: &Path,
) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), String> {
    let chain = certificates(cert)?;
    let key = PrivateKeyDer::from_pem_slice(read(key)?.as_bytes())
        .map_err(|_| format!("{key:?} holds no unencrypted private key in PEM form"))?;
    Ok((chain, key))
}

fn roots(path: &Path) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots
            .add(certificate)
            .map_err(|error| format!("{path:?} is unusable: {error}"))?;
    }
    Ok(roots)
}

fn trust_in(ca: &Path) -> Result<TrustGiven, String> {
    let chains = WebPkiServerVerifier::builder_with_provider(Arc::new(roots(ca)?), provider());
    Ok(TrustGiven {
        chains: chains.build().map_err(|error| error.to_string())?,
        given: certificates(ca)?,
    })
}

fn system_roots() -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        return Err("this system has no root certificates; install some, or set `tls.ca`".into());
    }
    Ok(roots)
}
