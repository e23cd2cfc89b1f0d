//! Registering the people who are there in other protocols, where the realm lets the gateway do so.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use windrose_core::adapter::Port;
use windrose_core::log::store::StoreError;
use windrose_core::log::stored::{Format, Table};
use windrose_core::model::Digest;

use crate::client::asker::{Asker, Unanswered};
use crate::client::uplink::Proof;
use crate::elsewhere::{LOGOUT_OPCODE, TERMINAL, login_notice};
use crate::wire::Notice;

/// The users whom the realm may hold a location of ours for. After a crash, the next run logs them out.
pub(in crate::client) const LOGINS: Table<str, Login> = Table::new("login/", Format::V2, |user| {
    Digest::of(&[user.as_bytes()]).to_string()
});

/// The serde form is the stored format.
#[derive(Serialize, Deserialize)]
pub(in crate::client) struct Login {
    user: String,
}

/// The fields of each user's location.
pub(super) type Locations = BTreeMap<String, Vec<u8>>;

pub(super) struct Registered {
    port: Port,
    asker: Asker,
    /// The fields are absent where the server may no longer have the location.
    users: BTreeMap<String, Option<Vec<u8>>>,
}

impl Registered {
    pub(super) async fn recall(port: Port, asker: Asker) -> Result<Self, StoreError> {
        let logins = port.records().list(&LOGINS.all()).await?;
        Ok(Self {
            users: logins.into_iter().map(|login| (login.user, None)).collect(),
            port,
            asker,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.users.is_empty()
    }

    pub(super) fn doubt_all(&mut self) {
        for fields in self.users.values_mut() {
            *fields = None;
        }
    }

    pub(super) async fn change_to(&mut self, wanted: Locations) -> Result<(), Unanswered> {
        let users = self.users.keys();
        let gone: Vec<String> = users
            .filter(|it| !wanted.contains_key(*it))
            .cloned()
            .collect();
        for user in gone {
            self.log_out(&user).await?;
        }
        for (user, fields) in wanted {
            if self.users.get(&user).is_none_or(Option::is_none) {
                self.log_in(user, fields).await?;
            }
        }
        Ok(())
    }

    async fn log_in(&mut self, user: String, fields: Vec<u8>) -> Result<(), Unanswered> {
        let login = Login { user: user.clone() };
        // A location that is not on record would outlast a crash. It is tried again in the next round.
        if self
            .port
            .records()
            .put(&LOGINS.key(&user), &login)
            .await
            .is_err()
        {
            return Ok(());
        }
        self.users.insert(user.clone(), None);
        let notice = login_notice(&user, b"REALM-ANNOUNCED", fields.clone());
        self.asker.ask(notice, Proof::Signed).await?;
        self.users.insert(user, Some(fields));
        Ok(())
    }

    async fn log_out(&mut self, user: &str) -> Result<(), Unanswered> {
        let fields = self.users.get(user).cloned().flatten();
        let fields = fields.unwrap_or_else(|| format!("-\0-\0{TERMINAL}\0").into());
        let notice = Notice {
            sender: user.into(),
            ..login_notice(user, LOGOUT_OPCODE, fields)
        };
        self.asker.ask(notice, Proof::Unsigned).await?;
        self.users.remove(user);
        // A record that stays only makes the next run log them out again.
        let _ = self.port.records().delete(&LOGINS.key(user)).await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use windrose_core::testing::assert_golden;

    use super::*;

    #[test]
    fn records_keep_their_stored_form() {
        assert_golden("client-logins", &LOGINS);
    }
}
