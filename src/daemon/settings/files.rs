//! Reading the files that the settings name, before anything relies on them.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::time::SystemTime;

use serde_json::json;
use windrose_core::model::Digest;
use windrose_core::runtime::SecretSource;
use windrose_http::{certificate_expiry, tls_acceptor};

use super::written::{Holds, NamedFile, Part, Written};
use crate::document::Invalid;

/// What they held when they were read.
#[derive(Clone, Default)]
pub(crate) struct Files {
    digests: HashMap<PathBuf, Digest>,
    /// By the key that names each certificate.
    pub(crate) expiries: Vec<(String, SystemTime)>,
}

impl Files {
    pub(crate) async fn read(written: &Written) -> Result<Self, Invalid> {
        let mut files = Self::default();
        for part in written.parts() {
            for file in &part.files {
                files.take(part, file).await?;
            }
        }
        Ok(files)
    }

    pub(crate) async fn take(&mut self, part: &Part, file: &NamedFile) -> Result<(), Invalid> {
        let NamedFile { key, place, path, holds } = file;
        let shown = file.path.display();
        let invalid = |why: &dyn Display| Invalid(format!("{place}: {key}: {why}"));
        let unreadable =
            |error| invalid(&format!("cannot read {shown}: {error}; put it there, for the gateway's user to read"));
        let bytes = tokio::fs::read(path).await.map_err(unreadable)?;
        match (holds, part.certificate_and_key()) {
            (Holds::Secret, _) => {
                SecretSource::File(path.clone()).read().await.map_err(|error| invalid(&error))?;
            }
            (Holds::Authorities, _) if certificate_expiry(&bytes).is_none() => {
                return Err(invalid(&format!("{shown} holds no certificate; give one in PEM")));
            }
            (Holds::Certificate, Some((_, private_key))) => {
                tls_acceptor(path, private_key).await.map_err(|error| invalid(&error))?;
                if let Some(end) = certificate_expiry(&bytes) {
                    self.expiries.push((key.clone(), end));
                }
            }
            // It is read each time that it is used, so new keys in it restart nothing.
            (Holds::Keytab, _) => return Ok(()),
            _ => {}
        }
        self.digests.insert(path.clone(), Digest::of(&[&bytes]));
        Ok(())
    }

    /// Changes with any of the parts' keys or files.
    pub(crate) fn fingerprint<'a>(&self, parts: impl IntoIterator<Item = &'a Part>) -> Digest {
        let whole =
            |part: &Part| json!([part.keys, Vec::from_iter(part.files.iter().map(|it| self.digests.get(&it.path)))]);
        Digest::of(&[json!(Vec::from_iter(parts.into_iter().map(whole))).to_string().as_bytes()])
    }
}
