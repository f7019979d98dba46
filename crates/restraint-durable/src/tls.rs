use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

/// A client that trusts the certificates in a PEM file, or else the system's. Its `identity`
/// is the files of its own certificate and key.
pub(crate) fn config(
    pem: Option<&Path>,
    identity: Option<(&Path, &Path)>,
) -> Result<ClientConfig, String> {
    let certificates = match pem {
        None => rustls_native_certs::load_native_certs().certs,
        Some(path) => certificates_in(path)?,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if let Some(path) = pem.filter(|_| roots.is_empty()) {
        return Err(format!("there is no certificate in {path:?}"));
    }
    #[allow(deprecated, reason = "ring needs nothing but a C compiler")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?;
    let builder = builder.with_root_certificates(roots);
    let Some((certificate, key)) = identity else {
        return Ok(builder.with_no_client_auth());
    };
    let chain = certificates_in(certificate)?;
    let secret = PrivateKeyDer::from_pem_file(key)
        .map_err(|error| format!("no unencrypted PEM key can be read from {key:?}: {error}"))?;
    let config = builder.with_client_auth_cert(chain, secret);
    config.map_err(|error| format!("{certificate:?} and {key:?} are not a usable pair: {error}"))
}

fn certificates_in(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|error| format!("the certificates in {path:?} can't be read: {error}"))
}
