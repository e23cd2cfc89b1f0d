//! The `[directory]` table.

use std::net::IpAddr;
use std::num::NonZeroU16;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;
use windrose_core::model::{Interval, SettingError};
use windrose_core::runtime::{Secret, SecretSource};

const GROUP_FILTER: &str = "(|(objectClass=groupOfNames)(objectClass=groupOfUniqueNames)(objectClass=posixGroup)(objectClass=group))";

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// `ldaps://`, or `ldap://`, which uses StartTLS except on loopback.
    url: String,
    /// Without a file, the system's authorities are trusted.
    pub(crate) ca_file: Option<PathBuf>,
    /// Without it, the gateway reads anonymously.
    bind_dn: Option<String>,
    password: Option<Secret>,
    password_file: Option<PathBuf>,
    /// The DN below which the people are.
    pub(crate) people: String,
    /// The DN below which the groups are.
    pub(crate) groups: Option<String>,
    /// By default, it takes every entry that has `name_attribute`.
    people_filter: Option<String>,
    pub(crate) groups_filter: String,
    pub(crate) name_attribute: String,
    pub(crate) mail_attribute: String,
    pub(crate) group_name_attribute: String,
    /// Their values are the DNs of people and of groups, or people's names.
    pub(crate) member_attributes: Vec<String>,
    /// A person is also in the group whose `group_id_attribute` has the value of this one.
    pub(crate) primary_group_attribute: String,
    pub(crate) group_id_attribute: String,
    /// An answer counts as whole although the server says that some entries lie elsewhere.
    pub(crate) ignore_referrals: bool,
    pub(crate) page_size: NonZeroU16,
    pub(crate) refresh: Interval,
    /// How long the server may stay silent.
    pub(crate) timeout: Interval,
}

/// How the server is reached.
#[derive(Debug)]
pub(crate) struct Server {
    pub(crate) url: String,
    pub(crate) security: Security,
    pub(crate) login: Option<(String, SecretSource)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Security {
    Tls,
    StartTls,
    /// Nothing leaves this machine.
    Local,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            url: String::new(),
            ca_file: None,
            bind_dn: None,
            password: None,
            password_file: None,
            people: String::new(),
            groups: None,
            people_filter: None,
            groups_filter: GROUP_FILTER.into(),
            name_attribute: "uid".into(),
            mail_attribute: "mail".into(),
            group_name_attribute: "cn".into(),
            member_attributes: ["member", "uniqueMember", "memberUid"]
                .map(String::from)
                .into(),
            primary_group_attribute: "primaryGroupID".into(),
            group_id_attribute: "primaryGroupToken".into(),
            ignore_referrals: false,
            page_size: const { NonZeroU16::new(500).unwrap() },
            refresh: Interval::of_seconds(300),
            timeout: Interval::of_seconds(30),
        }
    }
}

impl Settings {
    pub(crate) fn people_filter(&self) -> String {
        self.people_filter
            .clone()
            .unwrap_or_else(|| format!("({}=*)", self.name_attribute))
    }

    pub(crate) fn check(&self) -> Result<Server, SettingError> {
        let (url, security) = self.checked_url()?;
        for (key, dn) in [
            ("people", Some(&self.people)),
            ("groups", self.groups.as_ref()),
        ] {
            if dn.is_some_and(|dn| !dn.contains('=')) {
                return Err(SettingError::new(
                    key,
                    format!("give a DN, such as \"ou={key},dc=example,dc=org\""),
                ));
            }
        }
        for (key, filter) in [
            ("people_filter", &self.people_filter()),
            ("groups_filter", &self.groups_filter),
        ] {
            if ldap3::parse_filter(filter).is_err() {
                return Err(SettingError::new(
                    key,
                    "this is no LDAP filter; write one such as \"(objectClass=person)\"",
                ));
            }
        }
        let password = SecretSource::choose(
            "password",
            self.password.clone(),
            self.password_file.clone(),
        )?;
        // A server takes a bind with a name and no password for an anonymous one, and then hides much.
        if self.bind_dn.is_some() != password.is_some() {
            return Err(SettingError::new(
                "bind_dn",
                "set both `bind_dn` and `password_file`, or neither",
            ));
        }
        Ok(Server {
            url,
            security,
            login: self.bind_dn.clone().zip(password),
        })
    }

    fn checked_url(&self) -> Result<(String, Security), SettingError> {
        let invalid = || {
            SettingError::new(
                "url",
                "write it as ldaps://HOST or ldap://HOST:PORT, with no login and no DN",
            )
        };
        let url = Url::parse(&self.url).map_err(|_| invalid())?;
        let host = url
            .host_str()
            .filter(|host| !host.is_empty())
            .ok_or_else(invalid)?;
        if url.authority().contains('@') || url.path().len() > 1 {
            return Err(invalid());
        }
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        let is_loopback =
            host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|ip| ip.is_loopback());
        let security = match url.scheme() {
            "ldaps" => Security::Tls,
            "ldapi" => Security::Local,
            "ldap" if is_loopback && self.ca_file.is_none() => Security::Local,
            "ldap" => Security::StartTls,
            _ => return Err(invalid()),
        };
        Ok((url.into(), security))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checked(keys: &str) -> Result<Security, String> {
        let settings: Settings = toml::from_str(&format!("people = 'dc=x'\n{keys}")).unwrap();
        settings
            .check()
            .map(|server| server.security)
            .map_err(|error| error.key)
    }

    #[test]
    fn nothing_leaves_the_machine_without_tls() {
        assert_eq!(
            checked("url = 'LDAP://ldap.example.org'"),
            Ok(Security::StartTls)
        );
        assert_eq!(
            checked("url = 'ldap://127.0.0.1.example.org'"),
            Ok(Security::StartTls)
        );
        assert_eq!(checked("url = 'ldaps://localhost/'"), Ok(Security::Tls));
        assert_eq!(checked("url = 'ldap://[::1]:389'"), Ok(Security::Local));
        assert_eq!(
            checked("url = 'ldap://localhost'\nca_file = 'a'"),
            Ok(Security::StartTls)
        );
    }

    #[test]
    fn a_mistake_is_named_by_its_key() {
        for (keys, key) in [
            ("", "url"),
            ("url = 'ldap://me:secret@host'", "url"),
            ("url = 'ldap://host/dc=x'", "url"),
            ("url = 'ldap://host'\nbind_dn = 'cn=a'", "bind_dn"),
            (
                "url = 'ldap://host'\npeople_filter = '(a=b'",
                "people_filter",
            ),
            ("url = 'ldap://host'\ngroups = 'groups'", "groups"),
        ] {
            assert_eq!(checked(keys), Err(key.into()), "{keys}");
        }
    }
}
