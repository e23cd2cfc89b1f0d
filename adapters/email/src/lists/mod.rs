//! Running the lists: joining, leaving, approving, bounces and secret addresses.

mod bounces;
mod pages;
mod pending_actions;
mod posting_addresses;

use std::time::Duration;

use windrose_core::policy::{Credential, PersonalTable};
use windrose_http::Routes;

pub(crate) use self::bounces::{ReturnPath, note_failure, note_lost};
pub(crate) use self::pages::{unsubscribe_url, ways_to_confirm};
pub(crate) use self::pending_actions::{PendingAction, action_at, leave, session_of};
pub(crate) use self::posting_addresses::poster_at;
use crate::Service;

pub(crate) const CREDENTIALS: &[Credential] = &[
    Credential {
        prefix: posting_addresses::ADDRESSES.prefix(),
        noun: "posting address",
    },
    Credential {
        prefix: pending_actions::ACTIONS.prefix(),
        noun: "confirmation link",
    },
];

pub(crate) const PERSONAL_TABLES: &[PersonalTable] = &[
    PersonalTable {
        prefix: posting_addresses::ADDRESSES.prefix(),
        noun: "posting address",
        person: "/principal",
        secrets: &["id", "warrant"],
    },
    PersonalTable {
        prefix: bounces::BOUNCES.prefix(),
        noun: "bounces",
        person: "/mailbox",
        secrets: &[],
    },
];

const CLEANUP_EVERY: Duration = Duration::from_secs(3600);

pub(crate) fn routes() -> Routes<Service> {
    posting_addresses::routes().merge(pages::routes())
}

/// This only frees space, since a record counts as gone from the moment that it expires.
pub(crate) async fn run_cleanup(service: &Service) {
    loop {
        let actions = pending_actions::forget_expired(service).await;
        let bounces = bounces::forget_old(service).await;
        if let Err(error) = actions.and(bounces) {
            tracing::error!(%error, "cannot remove what has expired; trying again later");
        }
        tokio::time::sleep(CLEANUP_EVERY).await;
    }
}
