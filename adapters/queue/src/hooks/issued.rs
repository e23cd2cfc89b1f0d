//! The record of a hook that was made at run time.

use std::sync::OnceLock;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use windrose_core::log::SigningKey;
use windrose_core::log::stored::{self, Table};
use windrose_core::model::{Channel, Digest, Name, PrincipalName, SettingError};
use windrose_core::policy::{Credential, PersonalTable};

use super::translator::{Format, Translator};

pub(super) static ISSUED: Table<Name, IssuedHook> =
    Table::new(PREFIX, stored::Format::V2, Name::to_string);
const PREFIX: &str = "hook/";

pub(crate) const CREDENTIALS: &[Credential] = &[Credential {
    prefix: PREFIX,
    noun: "hook",
}];

pub(crate) const PERSONAL_TABLES: &[PersonalTable] = &[PersonalTable {
    prefix: PREFIX,
    noun: "hook",
    person: "/principal",
    secrets: &["token_digest"],
}];

/// The serde form is the stored format. The secret is not kept, but made again of the name.
#[derive(Serialize, Deserialize)]
pub(super) struct IssuedHook {
    /// It is random, or made of a random key and the time, so no later hook has the same secret.
    pub(super) name: Name,
    pub(super) channel: Channel,
    pub(super) principal: PrincipalName,
    pub(super) format: Option<Format>,
    pub(super) template: Option<String>,
    pub(super) label: Option<String>,
    pub(super) created: Timestamp,
    /// The hook ends with the token that asked for it, which this digest stands for. There is none if its maker had
    /// signed in by a link or by the site's sign-on.
    pub(super) token_digest: Option<Digest>,
    #[serde(skip)]
    pub(super) compiled: OnceLock<Result<Translator, SettingError>>,
}

impl IssuedHook {
    /// It starts as the API's tokens do, so that mail takes it out of text.
    pub(super) fn secret(&self, key: &SigningKey) -> String {
        format!("wr_{}", key.mark("hook", self.name.as_str()))
    }

    pub(super) fn translator(&self) -> Result<Translator, SettingError> {
        let compile = || Translator::new(self.format, self.template.as_deref());
        self.compiled.get_or_init(compile).clone()
    }
}

#[cfg(test)]
mod tests {
    use windrose_core::testing::assert_golden;

    use super::*;

    #[test]
    fn records_keep_their_stored_form() {
        assert_eq!(ISSUED.key(&"9f".parse().unwrap()).as_str(), "hook/9f");
        assert_golden("hooks", &ISSUED);
    }
}
