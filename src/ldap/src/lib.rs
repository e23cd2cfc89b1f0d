//! A site's people and groups, from an LDAP directory.

mod connection;
mod dn;
mod entries;
mod error;
mod settings;

use std::sync::Arc;

use futures::future::BoxFuture;
use windrose_core::model::{Finding, Reason, SettingError};
use windrose_core::policy::{DirectoryEntries, DirectorySettings, DirectorySource};

use self::connection::Connection;
use self::entries::Collector;
use self::error::LdapError;
use self::settings::Server;
pub use self::settings::Settings;

#[derive(Debug)]
pub struct Ldap {
    settings: Settings,
    server: Server,
    mail_scheme: &'static str,
}

impl Ldap {
    /// `mail_scheme` is that of mail addresses. It touches no file and no network.
    pub fn new(settings: Settings, mail_scheme: &'static str) -> Result<Arc<Self>, SettingError> {
        Ok(Arc::new(Self {
            server: settings.check()?,
            settings,
            mail_scheme,
        }))
    }

    pub fn as_directory(self: &Arc<Self>) -> DirectorySettings {
        DirectorySettings {
            source: self.clone(),
            refresh: self.settings.refresh.duration(),
            address_scheme: self.mail_scheme,
        }
    }

    /// Tries the bind and both searches for `windrose doctor`, and gives their answer if all worked.
    pub async fn examine(&self) -> (Vec<Finding>, Option<DirectoryEntries>) {
        let mut findings = Vec::new();
        let outcome = self
            .read(|key, done| findings.push(Finding::ok(format!("directory.{key}"), done)))
            .await;
        if let Err(error) = &outcome {
            findings.push(Finding::failure("directory", error));
        }
        (findings, outcome.ok())
    }

    /// `report` is told the key and the result of each step.
    async fn read(
        &self,
        mut report: impl FnMut(&str, String),
    ) -> Result<DirectoryEntries, LdapError> {
        let settings = &self.settings;
        let mut connection = Connection::open(&self.server, settings).await?;
        report("url", format!("{} takes the bind", self.server.url));
        let mut collector = Collector::new(settings, self.mail_scheme);
        let mut people = connection.search(collector.people_search()).await?;
        while let Some(entry) = people.next().await? {
            collector.add_person(entry);
        }
        report(
            "people",
            format!("the search finds {} people", collector.people_count()),
        );
        if let Some(search) = collector.group_search() {
            let mut groups = connection.search(search).await?;
            while let Some(mut entry) = groups.next().await? {
                connection.complete_ranges(&mut entry).await?;
                collector.add_group(entry);
            }
            report(
                "groups",
                format!("the search finds {} groups", collector.group_count()),
            );
        }
        connection.close().await;
        Ok(collector.finish())
    }
}

impl DirectorySource for Ldap {
    fn fetch(&self) -> BoxFuture<'_, Result<DirectoryEntries, Reason>> {
        Box::pin(async { self.read(|_, _| ()).await.map_err(Reason::new) })
    }
}
