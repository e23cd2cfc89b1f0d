//! The stored form of a sender.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::model::{Address, PrincipalName, Sender};

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct StoredSender<'a> {
    address: Cow<'a, Address>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    principal: Option<Cow<'a, PrincipalName>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    name: Option<Cow<'a, str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    handle: Option<Cow<'a, str>>,
    verified: bool,
}

impl<'a> StoredSender<'a> {
    pub(super) fn of(sender: &'a Sender) -> Self {
        Self {
            address: Cow::Borrowed(&sender.address),
            principal: sender.principal.as_ref().map(Cow::Borrowed),
            name: sender.name.as_deref().map(Cow::Borrowed),
            handle: sender.handle.as_deref().map(Cow::Borrowed),
            verified: sender.verified,
        }
    }

    pub(super) fn into_sender(self) -> Sender {
        Sender {
            address: self.address.into_owned(),
            principal: self.principal.map(Cow::into_owned),
            name: self.name.map(Cow::into_owned),
            handle: self.handle.map(Cow::into_owned),
            verified: self.verified,
        }
    }
}
