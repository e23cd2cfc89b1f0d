//! Why the directory gave no whole answer.

use windrose_core::runtime::StartError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum LdapError {
    #[error(transparent)]
    File(#[from] StartError),
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
    #[error(
        "cannot reach {url}: {cause}; check `directory.url` and `directory.ca_file`, and that the server runs"
    )]
    Unreachable {
        url: String,
        cause: Box<ldap3::LdapError>,
    },
    #[error("the bind failed: {0}; check `directory.bind_dn` and its password")]
    Bind(Box<ldap3::LdapError>),
    #[error(
        "the search of `directory.{key}` failed: {cause}; check that key, its filter, and what the bind may read"
    )]
    Search {
        key: &'static str,
        cause: Box<ldap3::LdapError>,
    },
    #[error(
        "the server cut its answer for `directory.{0}` short; raise its size and time limits for the bind, also those on paged results"
    )]
    Truncated(&'static str),
    #[error(
        "part of `directory.{key}` lies on another server, {url:?}; narrow that key, or set `directory.ignore_referrals`"
    )]
    Referral { key: &'static str, url: String },
    #[error("`directory.{key}` has over {most} entries; narrow its filter")]
    TooMany { key: &'static str, most: usize },
    #[error("the server does not give all values of {attribute:?} of {dn:?}; check its limits")]
    Range { dn: String, attribute: String },
    #[error("the server's answer for `directory.{0}` is not LDAP")]
    Garbled(&'static str),
}

impl LdapError {
    pub(crate) fn of_search(key: &'static str, cause: ldap3::LdapError) -> Self {
        Self::Search {
            key,
            cause: cause.into(),
        }
    }
}
