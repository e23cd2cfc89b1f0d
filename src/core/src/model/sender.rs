//! Who sent an event.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::address::Address;
use super::party::{GATEWAY_NAME, GATEWAY_SCHEME, Party, PrincipalName};
use crate::text::{one_line, reorders};

pub(crate) const TOKEN_SCHEME: &str = "token";
pub(crate) const LINK_SCHEME: &str = "link";
pub(crate) const ANONYMOUS_SCHEME: &str = "http";

/// Who sent an event, and whether the protocol proved it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Sender {
    pub address: Address,
    /// It is set only for a verified member of this site.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub principal: Option<PrincipalName>,
    /// Free text of the sender's choosing, such as a signature.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The short name that an unverified sender goes by.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handle: Option<String>,
    pub verified: bool,
}

impl Sender {
    pub(crate) fn gateway() -> Self {
        Self {
            address: Address::new(GATEWAY_SCHEME, GATEWAY_NAME),
            principal: None,
            name: None,
            handle: None,
            verified: true,
        }
    }

    pub fn party(&self) -> Option<Party> {
        match &self.principal {
            Some(name) => Some(Party::Member(name.clone())),
            None => self.verified.then(|| Party::Outsider(self.address.clone())),
        }
    }

    /// How every protocol shows the author. Nothing that a sender chooses can hide the mark.
    pub fn label(&self) -> String {
        const MAX_CHARS: usize = 100;
        let principal = self.principal.as_ref().map(PrincipalName::as_str);
        let name = principal
            .or(self.handle.as_deref())
            .unwrap_or(self.address.name());
        let sanitize = |character| {
            if ends_a_label(character) {
                '_'
            } else {
                character
            }
        };
        let name: String = one_line(name)
            .chars()
            .take(MAX_CHARS)
            .map(sanitize)
            .collect();
        if self.verified {
            name
        } else {
            format!("{name} (unverified)")
        }
    }

    /// Whether it came by a way that programs use: with a token, with no name, or from a link that
    /// has no author.
    pub fn is_program(&self) -> bool {
        [TOKEN_SCHEME, ANONYMOUS_SCHEME, LINK_SCHEME].contains(&self.address.scheme())
    }
}

fn ends_a_label(character: char) -> bool {
    matches!(character, ':' | '[' | ']') || reorders(character)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chosen_name_cannot_pass_for_a_verified_line() {
        let sender = Sender {
            address: Address::new("chat", "room/x"),
            principal: None,
            name: None,
            handle: Some("[ops] alice: hi\n\u{202e}".into()),
            verified: false,
        };
        assert_eq!(sender.label(), "_ops_ alice_ hi _ (unverified)");
    }
}
