//! Certificates that sign themselves.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rcgen::{CertifiedKey, KeyPair};
use reqwest::blocking::ClientBuilder;
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;

pub struct Certificate(CertifiedKey<KeyPair>);

impl Certificate {
    /// For these host names or addresses.
    pub fn new(hosts: &[&str]) -> Certificate {
        Certificate(rcgen::generate_simple_self_signed(Vec::from_iter(hosts.iter().map(ToString::to_string))).unwrap())
    }

    /// Writes `certificate.pem` and `key.pem` into `folder`, and returns their paths.
    pub fn write(&self, folder: &Path) -> [PathBuf; 2] {
        let [certificate, key] = ["certificate.pem", "key.pem"].map(|name| folder.join(name));
        fs::write(&key, self.0.signing_key.serialize_pem()).unwrap();
        fs::write(&certificate, self.0.cert.pem()).unwrap();
        [certificate, key]
    }

    /// The settings of a client that trusts only this.
    pub fn client(&self) -> ClientBuilder {
        crate::client().tls_certs_only([reqwest::Certificate::from_der(self.0.cert.der()).unwrap()])
    }

    pub(crate) fn server_config(&self) -> Arc<ServerConfig> {
        let key = PrivatePkcs8KeyDer::from(self.0.signing_key.serialize_der()).into();
        let builder = ServerConfig::builder_with_provider(crate::client::provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        Arc::new(builder.with_single_cert(vec![self.0.cert.der().clone()], key).unwrap())
    }
}
