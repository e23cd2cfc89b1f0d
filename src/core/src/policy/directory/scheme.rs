//! The kinds of address that people have.

use crate::model::Address;

/// A kind of address, `local@domain`, that people can have.
#[derive(Debug, Clone)]
pub struct Scheme {
    pub name: &'static str,
    pub ignores_case: bool,
    /// Its protocol can keep what it carries from onlookers.
    pub is_private: bool,
    /// Starts a tag that anybody can add to their own name. Such a name is no principal, or it
    /// would get round a `!`.
    pub tag_mark: Option<char>,
    /// The domain whose local names are this site's principals.
    pub home: Option<String>,
}

impl Scheme {
    pub(super) fn spell(&self, name: &str) -> String {
        if self.ignores_case {
            name.to_lowercase()
        } else {
            name.to_owned()
        }
    }

    pub(super) fn local_part<'a>(&self, address: &'a Address) -> Option<&'a str> {
        let (local, domain) = address.name().rsplit_once('@')?;
        let is_home = self.home.as_deref()? == domain;
        let is_tagged = self.tag_mark.is_some_and(|mark| local.contains(mark));
        (is_home && !is_tagged).then_some(local)
    }

    pub(super) fn is_under_home(&self, domain: &str) -> bool {
        let above = self
            .home
            .as_deref()
            .and_then(|home| domain.strip_suffix(home));
        above.is_some_and(|above| above.is_empty() || above.ends_with('.'))
    }
}
