//! The kinds of address that adapters deliver to.

use std::time::Duration;

/// A kind of address that can be a subscription's endpoint.
#[derive(Debug, Clone, Copy)]
pub struct Reach {
    pub(crate) scheme: &'static str,
    second_scheme: Option<&'static str>,
    pub(crate) spell: fn(&str) -> Result<String, String>,
    person_in: Option<fn(&str) -> &str>,
    pub(crate) period_in: fn(&str) -> Option<Duration>,
    pub(crate) digests: &'static [&'static str],
    pub(crate) heeds_presence: bool,
}

impl Reach {
    /// `spell` gives a name in its one proper spelling, or says what is wrong with it.
    pub fn new(scheme: &'static str, spell: fn(&str) -> Result<String, String>) -> Self {
        Self {
            scheme,
            second_scheme: None,
            spell,
            person_in: None,
            period_in: |_| None,
            digests: &[],
            heeds_presence: false,
        }
    }

    /// For names that are spelled alike under two schemes.
    #[must_use]
    pub fn and(self, scheme: &'static str) -> Self {
        Self {
            second_scheme: Some(scheme),
            ..self
        }
    }

    pub(crate) fn schemes(&self) -> impl Iterator<Item = &'static str> {
        [self.scheme].into_iter().chain(self.second_scheme)
    }

    /// For a service that people come to. It delivers to its scheme in place of any other adapter.
    ///
    /// Beside their own address, a person may have outlets there, such as a seat in a room. Each
    /// is an endpoint, and `person_in` finds their address in its name.
    #[must_use]
    pub fn hosted(self, person_in: fn(&str) -> &str) -> Self {
        Self {
            person_in: Some(person_in),
            ..self
        }
    }

    /// For endpoints and links that take digests. Their events are held until the end of the period
    /// that `period_in` finds in their name, and then come as one window. `usual` are endings of
    /// names to offer people.
    #[must_use]
    pub fn with_digests(
        self,
        period_in: fn(&str) -> Option<Duration>,
        usual: &'static [&'static str],
    ) -> Self {
        Self {
            period_in,
            digests: usual,
            ..self
        }
    }

    /// For a protocol that asks whether news is welcome before it sends any.
    #[must_use]
    pub fn heeding_presence(self) -> Self {
        Self {
            heeds_presence: true,
            ..self
        }
    }

    /// The scheme that it hosts, if it does.
    pub fn hosts(&self) -> Option<&'static str> {
        self.person_in.map(|_| self.scheme)
    }

    pub(crate) fn person_in<'a>(&self, name: &'a str) -> &'a str {
        self.person_in.map_or(name, |person_in| person_in(name))
    }
}
