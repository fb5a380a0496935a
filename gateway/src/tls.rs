//! TLS for a listener, with a certificate that can be replaced while it serves.

use crate::TlsFiles;
use anyhow::Context;
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio_rustls::TlsAcceptor;

/// A handshake reads the files again if they were last read this long ago.
const RELOAD: Duration = Duration::from_secs(1);

/// Accepts HTTP/1.1 and HTTP/2 over TLS.
pub fn acceptor(files: &TlsFiles) -> anyhow::Result<TlsAcceptor> {
    let current = Mutex::new((Instant::now(), load(files)?));
    let mut config = rustls::ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(Certificate { files: files.clone(), current }));
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(TlsAcceptor::from(Arc::new(config)))
}

#[derive(Debug)]
struct Certificate {
    files: TlsFiles,
    current: Mutex<(Instant, Arc<CertifiedKey>)>,
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let (read, certificate) = &mut *self.current.lock();
        if read.elapsed() >= RELOAD {
            *read = Instant::now();
            // Halfway through a renewal the two files don't match, and the old pair has to do.
            match load(&self.files) {
                Ok(new) => *certificate = new,
                Err(error) => tracing::warn!("keeping the old certificate: {error:#}"),
            }
        }
        Some(certificate.clone())
    }
}

fn load(TlsFiles { certificate, key }: &TlsFiles) -> anyhow::Result<Arc<CertifiedKey>> {
    let chain: Vec<_> = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect)
        .with_context(|| format!("can't read a PEM certificate from {}", certificate.display()))?;
    let secret =
        PrivateKeyDer::from_pem_file(key).with_context(|| format!("can't read a PEM key from {}", key.display()))?;
    let pair = CertifiedKey::from_der(chain, secret, &provider());
    pair.map(Arc::new)
        .with_context(|| format!("{} isn't the key of a certificate in {}", key.display(), certificate.display()))
}

/// The cryptography behind every TLS connection of the gateway's.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, and builds in seconds")]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
