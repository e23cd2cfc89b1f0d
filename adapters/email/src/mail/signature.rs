//! What a DKIM-Signature header (RFC 6376) says that it covers. The MTA has checked whether it
//! holds.

use super::results::Pass;

/// All of it is in lower case, as the MTA's results are.
#[derive(Debug, Clone, Default)]
pub(super) struct Signature {
    pub(super) domain: String,
    /// Anybody can add text past the length that was signed.
    pub(super) limits_body: bool,
    selector: String,
    value: String,
    signed_headers: Vec<String>,
}

impl Signature {
    pub(super) fn parse(header: &str) -> Self {
        let compact = header.split_whitespace().collect::<String>().to_lowercase();
        let tags: Vec<(&str, &str)> = compact
            .split(';')
            .filter_map(|tag| tag.split_once('='))
            .collect();
        let values_of = |name: &'static str| {
            tags.iter()
                .filter(move |tag| tag.0 == name)
                .map(|tag| tag.1)
        };
        let first = |name: &'static str| values_of(name).next().unwrap_or_default().to_owned();
        Self {
            domain: first("d"),
            limits_body: values_of("l").next().is_some(),
            selector: first("s"),
            value: first("b"),
            signed_headers: first("h").split(':').map(str::to_owned).collect(),
        }
    }

    /// Tells whether the MTA may have meant this signature. It need not say enough to tell two
    /// apart.
    pub(super) fn may_have_given(&self, pass: &Pass) -> bool {
        pass.domain() == Some(&self.domain)
            && pass
                .property("header.s")
                .is_none_or(|selector| selector == self.selector)
            && pass
                .property("header.b")
                .is_none_or(|start| self.value.starts_with(start))
    }

    /// Each mention in `h=` signs one header of that name.
    pub(super) fn times_signed(&self, header: &str) -> usize {
        self.signed_headers
            .iter()
            .filter(|signed| *signed == header)
            .count()
    }
}
