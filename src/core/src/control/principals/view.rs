//! Listing principals, and showing what one holds.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::person::{Person, require_admin_or_self};
use crate::control::error::ControlResult;
use crate::control::paging::{ListPage, PAGE};
use crate::control::session::Session;
use crate::control::tokens::{self, TokenView};
use crate::control::views::{SubscriptionView, subscription_views};
use crate::model::{Address, Channel, GroupName, Party, PrincipalName};
use crate::policy::{Directory, DisabledCause, Grant, PolicyState, Subscription};

#[derive(Debug, Serialize, JsonSchema)]
pub struct PrincipalSummary {
    pub name: PrincipalName,
    pub disabled: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disabled_because: Option<DisabledCause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub disabled_since: Option<Timestamp>,
    pub in_directory: bool,
    /// They have a `[principal]` table.
    pub in_settings: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct PrincipalView {
    #[serde(flatten)]
    pub summary: PrincipalSummary,
    pub admin: bool,
    pub addresses: Vec<Address>,
    pub groups: BTreeSet<GroupName>,
    /// Their issued tokens and their sessions.
    pub tokens: Vec<TokenView>,
    /// The tokens that they have issued for others, and whose secrets they have seen.
    pub issued_tokens: Vec<TokenView>,
    pub has_token_in_settings: bool,
    pub grants: Vec<Grant>,
    pub subscriptions: Vec<SubscriptionView>,
    /// The channels whose own `owners` stands for them.
    pub owned_channels: Vec<Channel>,
}

/// Lists everybody whom the directory or the settings name, and all who hold anything or are disabled.
pub fn list(
    session: &Session,
    after: Option<&PrincipalName>,
) -> ControlResult<ListPage<PrincipalSummary>> {
    search(session, "", after, PAGE)
}

/// Lists the first `limit` whom [`list`] would, and whose names contain `part`.
pub fn search(
    session: &Session,
    part: &str,
    after: Option<&PrincipalName>,
    limit: usize,
) -> ControlResult<ListPage<PrincipalSummary>> {
    session.require_admin()?;
    let part = part.to_lowercase();
    let state = session.services.policy.read();
    let directory = &state.directory;
    let root = Channel::root();
    let parties = state.subscriptions.holders().chain(
        state
            .rules
            .grants
            .under(&root)
            .map(|grant| &grant.principal),
    );
    let holders = parties.filter_map(|party| match party {
        Party::Member(name) => Some(name),
        Party::Outsider(_) => None,
    });
    let unlisted = directory
        .all_disabled()
        .map(|disabled| &disabled.principal)
        .chain(directory.issued.values().map(|issued| &issued.principal))
        .chain(holders);
    let names: BTreeSet<PrincipalName> = directory
        .known()
        .chain(unlisted.cloned())
        .filter(|name| Some(name) > after && name.as_str().contains(&part))
        .collect();
    let summaries = names.iter().map(|name| summary_of(directory, name));
    Ok(ListPage::first(limit, summaries, |summary| {
        summary.name.to_string()
    }))
}

/// Shows any name, since one that nobody lists may still have written by Zephyr or XMPP.
pub fn show(session: &Session, name: &PrincipalName) -> ControlResult<PrincipalView> {
    require_admin_or_self(session, name)?;
    let person = Person::as_seen_by(session, name);
    let addresses = Person::of(&session.services, name).addresses;
    let state = session.services.policy.read();
    let member = state.directory.member(name);
    let root = Channel::root();
    let grants = state
        .rules
        .grants
        .under(&root)
        .filter(|grant| person.is(&grant.principal));
    // Whoever else has subscribed their address is shown to an administrator alone.
    let is_shown = |held: &&Arc<Subscription>| {
        session.caller.admin
            || held
                .terms
                .holder
                .as_ref()
                .is_some_and(|holder| person.is(holder))
    };
    let subscriptions = person.subscriptions(&state).filter(is_shown);
    Ok(PrincipalView {
        summary: summary_of(&state.directory, name),
        admin: member.admin,
        groups: member.groups.into_iter().collect(),
        tokens: tokens::views_of(&state.directory, name),
        issued_tokens: tokens::issued_for_others(&state.directory, name),
        has_token_in_settings: state.directory.has_token_in_settings(name),
        grants: grants.cloned().collect(),
        subscriptions: subscription_views(&state, subscriptions),
        owned_channels: owned_channels(&state, name),
        addresses,
    })
}

pub(super) fn owned_channels(state: &PolicyState, name: &PrincipalName) -> Vec<Channel> {
    let member = state.directory.member(name);
    let owned: BTreeSet<&Channel> = state.rules.listing_as_owner(&member).collect();
    owned.into_iter().cloned().collect()
}

fn summary_of(directory: &Directory, name: &PrincipalName) -> PrincipalSummary {
    let disabled = directory.disabled(name);
    PrincipalSummary {
        name: name.clone(),
        disabled: disabled.is_some(),
        disabled_because: disabled.map(|disabled| disabled.cause),
        disabled_since: disabled.map(|disabled| disabled.time),
        in_directory: directory.is_in_copy(name),
        in_settings: directory.is_in_settings(name),
    }
}
