//! The one certificate that every server here shows, and the authority that every client trusts.

use std::path::Path;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use restraint::BoxError;
use tempfile::TempDir;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::route::Wire;

pub(crate) struct Identity {
    folder: TempDir,
    client: ClientConfig,
    server: ServerConfig,
}

impl Identity {
    pub(crate) fn new() -> Result<Self, BoxError> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority
            .distinguished_name
            .push(DnType::CommonName, "audit");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let key = KeyPair::generate()?;
        let leaf = CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&key, &authority)?;

        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("ca.pem"), authority.pem())?;
        std::fs::write(
            folder.path().join("server.pem"),
            leaf.pem() + &key.serialize_pem(),
        )?;

        let mut roots = RootCertStore::empty();
        roots.add(authority.der().clone())?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        #[allow(deprecated, reason = "ring needs nothing but a C compiler")]
        let provider = Arc::new(ring::default_provider());
        Ok(Self {
            folder,
            client: ClientConfig::builder_with_provider(Arc::clone(&provider))
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots)
                .with_no_client_auth(),
            server: ServerConfig::builder_with_provider(provider)
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(vec![leaf.der().clone()], key.into())?,
        })
    }

    /// Holds `ca.pem`, and `server.pem` with both the certificate and its key.
    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn client(&self, wire: Wire) -> ClientConfig {
        let mut config = self.client.clone();
        config.alpn_protocols = vec![wire.alpn().into()];
        config
    }

    pub(crate) fn acceptor(&self, wire: Wire) -> TlsAcceptor {
        let mut config = self.server.clone();
        config.alpn_protocols = vec![wire.alpn().into()];
        Arc::new(config).into()
    }
}
