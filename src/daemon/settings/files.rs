//! Reading the files that the settings name, before anything relies on them.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::time::SystemTime;

use serde_json::json;
use windrose_core::model::Digest;
use windrose_core::runtime::SecretSource;
use windrose_http::{certificate_expiry, tls_acceptor};

use super::raw::{FileKind, NamedFile, RawSettings, RawTable};
use crate::document::InvalidSetting;

/// What the files that the settings name held when they were read.
#[derive(Clone, Default)]
pub(crate) struct Files {
    digests: HashMap<PathBuf, Digest>,
    /// Each certificate's end is listed with the key that names it.
    pub(crate) expiries: Vec<(String, SystemTime)>,
}

impl Files {
    pub(crate) async fn read(raw: &RawSettings) -> Result<Self, InvalidSetting> {
        let mut files = Self::default();
        for part in raw.parts() {
            for file in &part.files {
                files.take(part, file).await?;
            }
        }
        Ok(files)
    }

    pub(crate) async fn take(
        &mut self,
        part: &RawTable,
        file: &NamedFile,
    ) -> Result<(), InvalidSetting> {
        let NamedFile {
            key,
            place,
            path,
            kind,
        } = file;
        let shown = file.path.display();
        let invalid = |why: &dyn Display| InvalidSetting(format!("{place}: {key}: {why}"));
        let unreadable = |error| {
            invalid(&format!(
                "cannot read {shown}: {error}; put it there, for the gateway's user to read"
            ))
        };
        let bytes = tokio::fs::read(path).await.map_err(unreadable)?;
        match (kind, part.certificate_and_key()) {
            (FileKind::Secret, _) => {
                let secret = SecretSource::File(path.clone())
                    .read()
                    .await
                    .map_err(|error| invalid(&error))?;
                if key.starts_with("hook.") {
                    windrose_queue::check_hook_secret(&secret).map_err(|error| invalid(&error))?;
                }
            }
            (FileKind::Authorities, _) if certificate_expiry(&bytes).is_none() => {
                return Err(invalid(&format!(
                    "{shown} holds no certificate; give one in PEM"
                )));
            }
            (FileKind::Certificate, Some((_, private_key))) => {
                tls_acceptor(path, private_key)
                    .await
                    .map_err(|error| invalid(&error))?;
                if let Some(end) = certificate_expiry(&bytes) {
                    self.expiries.push((key.clone(), end));
                }
            }
            // A keytab is read each time that it is used, so new keys in it restart nothing.
            (FileKind::Keytab, _) => return Ok(()),
            _ => {}
        }
        self.digests.insert(path.clone(), Digest::of(&[&bytes]));
        Ok(())
    }

    /// The fingerprint changes with any of the tables' keys or files.
    pub(crate) fn fingerprint<'a>(&self, parts: impl IntoIterator<Item = &'a RawTable>) -> Digest {
        let mut tables = Vec::new();
        for part in parts {
            let digests: Vec<Option<&Digest>> = part
                .files
                .iter()
                .map(|file| self.digests.get(&file.path))
                .collect();
            tables.push(json!([part.keys, digests]));
        }
        let written = json!(tables).to_string();
        Digest::of(&[written.as_bytes()])
    }
}
