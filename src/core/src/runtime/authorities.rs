//! The certificate authorities that a TLS client trusts.

use std::error::Error;
use std::path::PathBuf;

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::task::spawn_blocking;

use super::error::StartError;

/// Reads the authorities in a `ca_file`, or the system's.
pub async fn authorities(ca_file: Option<PathBuf>) -> Result<RootCertStore, StartError> {
    spawn_blocking(|| read(ca_file))
        .await
        .map_err(StartError::new)?
}

fn read(ca_file: Option<PathBuf>) -> Result<RootCertStore, StartError> {
    let (certificates, source) = match ca_file {
        None => (
            rustls_native_certs::load_native_certs().certs,
            "the system's store".into(),
        ),
        Some(path) => {
            let unusable = |error: &dyn Error| {
                StartError::new(format!(
                    "cannot read {}: {error}; check `ca_file`",
                    path.display()
                ))
            };
            let pem = std::fs::read_to_string(&path).map_err(|error| unusable(&error))?;
            let certificates =
                CertificateDer::pem_slice_iter(pem.trim_start_matches('\u{feff}').as_bytes());
            let certificates = certificates
                .collect::<Result<_, _>>()
                .map_err(|error| unusable(&error))?;
            (certificates, path.display().to_string())
        }
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        return Err(StartError::new(format!(
            "{source} holds no certificate; set `ca_file` to a PEM file of authorities"
        )));
    }
    Ok(roots)
}
