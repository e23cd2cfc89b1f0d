//! A listener's certificate and key.

use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;
use windrose_core::runtime::StartError;
use x509_cert::Certificate;
use x509_cert::der::Decode;

pub async fn tls_acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor, StartError> {
    let unusable = |file: &Path, error: &dyn std::error::Error| {
        StartError::new(format!(
            "cannot use {}: {error}; check `tls_certificate` and `tls_key`, both PEM",
            file.display()
        ))
    };
    let read = async |file: &Path| {
        tokio::fs::read(file)
            .await
            .map_err(|error| unusable(file, &error))
    };
    let chain_pem = read(certificate).await?;
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&chain_pem).collect();
    let chain = chain.map_err(|error| unusable(certificate, &error))?;
    let key_pem = read(key).await?;
    let key = PrivateKeyDer::from_pem_slice(&key_pem).map_err(|error| unusable(key, &error))?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| unusable(certificate, &error))?;
    Ok(Arc::new(config).into())
}

/// Returns when the first of the certificates in a PEM file ends, or `None` if the file holds none.
pub fn certificate_expiry(pem: &[u8]) -> Option<SystemTime> {
    let certificates = CertificateDer::pem_slice_iter(pem)
        .filter_map(|der| Certificate::from_der(&der.ok()?).ok());
    let end_of = |certificate: Certificate| {
        let validity = certificate.tbs_certificate().validity();
        UNIX_EPOCH + validity.not_after.to_unix_duration()
    };
    certificates.map(end_of).min()
}
