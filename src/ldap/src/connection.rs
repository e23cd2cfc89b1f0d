//! One bound connection, and searches that give all of their answer or fail.

use std::sync::Arc;
use std::time::Duration;

use ldap3::adapters::PagedResults;
use ldap3::{LdapConnAsync, LdapConnSettings, ResultEntry, Scope, SearchEntry, SearchStream};
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use rustls::crypto::aws_lc_rs;
use tokio::task::JoinSet;
use windrose_core::runtime::{authorities, contain_panic};

use crate::error::LdapError;
use crate::settings::{Security, Server, Settings};

const MAX_ENTRIES: usize = 1_000_000;
/// The codes for a time limit, a size limit and an administrative limit.
const LIMIT_EXCEEDED: [u32; 3] = [3, 4, 11];
/// Active Directory refers to these from the root of every domain, and they hold no people.
const OWN_PARTITIONS: [&str; 3] = [
    "/dc=domaindnszones,",
    "/dc=forestdnszones,",
    "/cn=configuration,",
];
/// Active Directory gives a large attribute in pieces, under names such as `member;range=0-1499`.
const RANGE: &str = ";range=";

pub(crate) struct Connection {
    ldap: ldap3::Ldap,
    timeout: Duration,
    page_size: i32,
    ignores_referrals: bool,
    /// Dropping it closes the socket.
    _driver: JoinSet<Result<(), ldap3::LdapError>>,
}

pub(crate) struct Search {
    /// The key of the settings that names its base.
    pub(crate) key: &'static str,
    pub(crate) base: String,
    pub(crate) filter: String,
    pub(crate) attributes: Vec<String>,
}

pub(crate) struct Answer {
    key: &'static str,
    entries: SearchStream<'static, String, Vec<String>>,
    ignores_referrals: bool,
    count: usize,
}

impl Connection {
    pub(crate) async fn open(server: &Server, settings: &Settings) -> Result<Self, LdapError> {
        let timeout = settings.timeout.duration();
        let mut options = LdapConnSettings::new().set_conn_timeout(timeout);
        if server.security != Security::Local {
            let tls = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()?
                .with_root_certificates(authorities(settings.ca_file.clone()).await?)
                .with_no_client_auth();
            options = options
                .set_config(Arc::new(tls))
                .set_starttls(server.security == Security::StartTls);
        }
        let opened = LdapConnAsync::with_settings(options, &server.url).await;
        let (socket, mut ldap) = opened.map_err(|cause| LdapError::Unreachable {
            url: server.url.clone(),
            cause: cause.into(),
        })?;
        let mut driver = JoinSet::new();
        driver.spawn(socket.drive());
        if let Some((dn, password)) = &server.login {
            let password = password.read().await?;
            let answer = ldap
                .with_timeout(timeout)
                .simple_bind(dn, password.expose())
                .await;
            answer
                .and_then(ldap3::LdapResult::success)
                .map_err(|cause| LdapError::Bind(cause.into()))?;
        }
        Ok(Self {
            ldap,
            timeout,
            page_size: settings.page_size.get().into(),
            ignores_referrals: settings.ignore_referrals,
            _driver: driver,
        })
    }

    pub(crate) async fn search(&mut self, search: Search) -> Result<Answer, LdapError> {
        let Search {
            key,
            base,
            filter,
            attributes,
        } = search;
        let paging = PagedResults::new(self.page_size);
        let ldap = self.ldap.with_timeout(self.timeout);
        let started = ldap
            .streaming_search_with(paging, &base, Scope::Subtree, &filter, attributes)
            .await;
        Ok(Answer {
            key,
            entries: started.map_err(|cause| LdapError::of_search(key, cause))?,
            ignores_referrals: self.ignores_referrals,
            count: 0,
        })
    }

    /// Fetches the rest of each attribute of a group that has come in part.
    pub(crate) async fn complete_ranges(
        &mut self,
        entry: &mut SearchEntry,
    ) -> Result<(), LdapError> {
        let mut pieces: Vec<_> = entry
            .attrs
            .extract_if(|name, _| name.contains(RANGE))
            .collect();
        while let Some((name, values)) = pieces.pop() {
            let (attribute, range) = name.split_once(RANGE).unwrap_or_default();
            let incomplete = || LdapError::Range {
                dn: entry.dn.clone(),
                attribute: attribute.into(),
            };
            let is_stuck = values.is_empty();
            let all = entry.attrs.entry(attribute.into()).or_default();
            all.extend(values);
            if range.ends_with("-*") {
                continue;
            }
            if is_stuck || all.len() > MAX_ENTRIES {
                return Err(incomplete());
            }
            let start = format!("{attribute}{RANGE}{}-", all.len());
            let rest = self.attribute_of(&entry.dn, &format!("{start}*")).await?;
            let next = rest
                .into_iter()
                .flat_map(|rest| rest.attrs)
                .find(|(name, _)| name.starts_with(&start));
            pieces.push(next.ok_or_else(incomplete)?);
        }
        Ok(())
    }

    async fn attribute_of(
        &mut self,
        dn: &str,
        attribute: &str,
    ) -> Result<Option<SearchEntry>, LdapError> {
        let key = "groups";
        let ldap = self.ldap.with_timeout(self.timeout);
        let answer = ldap
            .search(dn, Scope::Base, "(objectClass=*)", [attribute])
            .await;
        let (mut entries, _) = answer
            .and_then(|it| it.success())
            .map_err(|cause| LdapError::of_search(key, cause))?;
        entries.pop().map(|entry| parse(entry, key)).transpose()
    }

    pub(crate) async fn close(mut self) {
        // The answer is whole by now, whatever comes of this.
        let _ = self.ldap.with_timeout(self.timeout).unbind().await;
    }
}

impl Answer {
    /// Gives nothing only once the server has said that the answer is whole.
    pub(crate) async fn next(&mut self) -> Result<Option<SearchEntry>, LdapError> {
        let key = self.key;
        while let Some(entry) = self
            .entries
            .next()
            .await
            .map_err(|cause| LdapError::of_search(key, cause))?
        {
            self.count += 1;
            if self.count > MAX_ENTRIES {
                return Err(LdapError::TooMany {
                    key,
                    most: MAX_ENTRIES,
                });
            }
            if entry.is_ref() {
                self.check_referral(entry)?;
            } else if !entry.is_intermediate() {
                return parse(entry, key).map(Some);
            }
        }
        let result = self.entries.finish().await;
        if LIMIT_EXCEEDED.contains(&result.rc) {
            return Err(LdapError::Truncated(key));
        }
        result
            .success()
            .map_err(|cause| LdapError::of_search(key, cause))?;
        Ok(None)
    }

    fn check_referral(&self, entry: ResultEntry) -> Result<(), LdapError> {
        let key = self.key;
        let urls = contain_panic(|| ldap3::parse_refs(entry.0)).ok_or(LdapError::Garbled(key))?;
        let may_hold_people = |url: &String| {
            let url = percent_decode_str(url).decode_utf8_lossy().to_lowercase();
            !OWN_PARTITIONS
                .iter()
                .any(|partition| url.contains(partition))
        };
        match urls.into_iter().find(may_hold_people) {
            Some(url) if !self.ignores_referrals => Err(LdapError::Referral { key, url }),
            _ => Ok(()),
        }
    }
}

/// `ldap3` panics on an entry that it cannot parse.
fn parse(entry: ResultEntry, key: &'static str) -> Result<SearchEntry, LdapError> {
    contain_panic(|| SearchEntry::construct(entry)).ok_or(LdapError::Garbled(key))
}
