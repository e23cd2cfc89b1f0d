//! The `[store]` table.

use std::path::PathBuf;

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::Deserialize;
use windrose_core::model::{Name, SettingError};
use windrose_core::policy::FileSettings;
use windrose_core::runtime::{Secret, SecretSource};
use windrose_store::NatsSettings;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct StoreTable {
    /// Beyond this the oldest events are removed.
    max_size: Option<Size>,
    /// A larger attachment is refused.
    max_file_size: Option<Size>,
    /// With less free space on the disk, new events are refused.
    min_free: Option<Size>,
    /// The servers of a JetStream cluster. With none, the store is SQLite in `data_dir`.
    nats: Vec<String>,
    name: Option<Name>,
    member: Option<Name>,
    replicas: Option<u8>,
    user: Option<String>,
    password: Option<Secret>,
    password_file: Option<PathBuf>,
    token: Option<Secret>,
    token_file: Option<PathBuf>,
    credentials_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    tls_certificate: Option<PathBuf>,
    tls_key: Option<PathBuf>,
}

/// The table, checked.
pub(crate) struct StoreSettings {
    pub(crate) max_size: Option<u64>,
    pub(crate) max_file_size: u64,
    pub(crate) min_free: Option<u64>,
    pub(crate) member: Option<Name>,
    pub(crate) nats: Option<NatsSettings>,
}

/// Such as "10GB" or "512MiB".
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
struct Size(u64);

impl TryFrom<String> for Size {
    type Error = &'static str;

    fn try_from(written: String) -> Result<Self, Self::Error> {
        match written.trim().parse::<ByteSize>() {
            Ok(size) if size >= ByteSize::mb(1) => Ok(Self(size.0)),
            _ => Err("write a size of a megabyte or more, such as \"10GB\" or \"512MiB\""),
        }
    }
}

impl StoreTable {
    pub(super) fn checked(self) -> Result<StoreSettings, SettingError> {
        let invalid = |key: &str, why: &str| Err(SettingError::new(key, why));
        for url in &self.nats {
            NatsSettings::check_server(url).map_err(|why| SettingError::new("nats", why))?;
        }
        let name = self.name.map_or("windrose".into(), |name| name.to_string());
        let password = SecretSource::choose("password", self.password, self.password_file)?;
        if name.contains('.') {
            return invalid("name", "a stream's name cannot hold a dot; leave it out");
        }
        if let Some(count) = self.replicas
            && !(1..=5).contains(&count)
        {
            return invalid("replicas", "give from 1 to 5");
        }
        if self.user.is_some() != password.is_some() {
            return invalid("user", "set both `user` and `password`, or neither");
        }
        if self.tls_certificate.is_some() != self.tls_key.is_some() {
            return invalid(
                "tls_key",
                "set both `tls_certificate` and `tls_key`, or neither",
            );
        }
        let has_cluster = !self.nats.is_empty();
        let nats = NatsSettings {
            servers: self.nats,
            name,
            replicas: self.replicas,
            login: self.user.zip(password),
            token: SecretSource::choose("token", self.token, self.token_file)?,
            credentials_file: self.credentials_file,
            ca_file: self.ca_file,
            certificate_and_key: self.tls_certificate.zip(self.tls_key),
        };
        Ok(StoreSettings {
            max_size: self.max_size.map(|size| size.0),
            max_file_size: self
                .max_file_size
                .map_or(FileSettings::USUAL_MAX_SIZE, |size| size.0),
            min_free: self.min_free.map(|size| size.0),
            member: self.member,
            nats: has_cluster.then_some(nats),
        })
    }
}
