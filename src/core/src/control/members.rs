//! Telling a private channel's members and applicants that it is private no longer.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use serde_json::json;

use super::paging::PAGE;
use super::services::Services;
use crate::ingest::Notice;
use crate::log::store::StoreError;
use crate::log::stored::tables::SECURE_IN_FILE;
use crate::model::{Audience, Channel, Depth, Party};
use crate::policy::{Action, PolicyState, Ruling};

/// The people who count on one channel's being private.
pub(crate) struct Members {
    channel: Channel,
    parties: BTreeSet<Party>,
}

pub(crate) async fn notify_of_deletion(
    services: &Services,
    members: Members,
    actor: &Party,
) -> Result<(), StoreError> {
    let notice = Notice {
        tag: "channel-deleted",
        subject: format!("{actor} deleted {}", members.channel),
        advice: "Its name takes no posts until an owner creates it again.".into(),
        ..Notice::default()
    };
    notify_members(services, members, notice).await
}

pub(crate) async fn notify_of_new_owner(
    services: &Services,
    members: Members,
    actor: &Party,
    owner: &Party,
) -> Result<(), StoreError> {
    let notice = Notice {
        tag: "channel-owner",
        subject: format!("{actor} made {owner} an owner of {}", members.channel),
        advice:
            "It had no owner whom the gateway knows. An owner reads it, and decides who else may."
                .into(),
        ..Notice::default()
    };
    notify_members(services, members, notice).await
}

pub(crate) async fn notify_of_opening(
    services: &Services,
    members: Members,
    actor: &str,
) -> Result<(), StoreError> {
    let notice = Notice {
        tag: "channel-opened",
        subject: format!("{actor} opened {}", members.channel),
        advice: "It is no longer private: others can read what is posted there from now on.".into(),
        ..Notice::default()
    };
    notify_members(services, members, notice).await
}

/// Tells the members of each channel that the settings no longer make secure, also across a
/// restart.
pub(crate) async fn notify_of_openings_in_file(services: &Services) -> Result<(), StoreError> {
    let records = &services.log.records;
    let key = SECURE_IN_FILE.only();
    let earlier: BTreeSet<Channel> = records.get(&key).await?.unwrap_or_default();
    let secure: BTreeSet<Channel> = {
        let state = services.policy.read();
        state.rules.secure_in_file().cloned().collect()
    };
    if secure == earlier {
        return Ok(());
    }
    for channel in earlier.difference(&secure) {
        if services.policy.read().rules.is_secure(channel) {
            continue;
        }
        let members = members_of(&services.policy.read(), channel, None);
        match notify_of_opening(services, members, "The operator").await {
            // A full disk must not stop a start. They are told with the next reload.
            Err(StoreError::Full) => return Ok(()),
            told => told?,
        }
    }
    records.put(&key, &secure).await
}

async fn notify_members(
    services: &Services,
    Members { channel, parties }: Members,
    notice: Notice,
) -> Result<(), StoreError> {
    let notice = Notice {
        details: json!({"channel": channel}),
        ..notice
    };
    let notify = async |party: &Party| {
        services.notifier.open_hosted(party).await?;
        services.notifier.notify(party.clone(), &notice).await
    };
    let parties: Vec<Party> = parties.into_iter().collect();
    for group in parties.chunks(PAGE) {
        let notifications: Vec<_> = group.iter().map(&notify).collect();
        try_join_all(notifications).await?;
    }
    Ok(())
}

/// Call it before the channel's rules change. `actor` makes the change, and needs no telling.
pub(crate) fn members_of(state: &PolicyState, channel: &Channel, actor: Option<&Party>) -> Members {
    let subscriptions = state.subscriptions.under(channel);
    let live = subscriptions
        .filter(|held| held.terms.audience == Audience::Broadcast && !state.is_shut_out(held));
    let mut parties: BTreeSet<Party> = live.filter_map(|held| held.terms.holder.clone()).collect();
    let may_know = |party: &Party| {
        let caller = state.directory.caller_for(party);
        let action = Action::Subscribe(Depth::Exact);
        state.rules.decide(&caller, action, channel).ruling != Ruling::Deny
    };
    let named = state.rules.named_on(channel, &state.directory);
    parties.extend(named.into_iter().filter(may_know));
    parties.retain(|party| Some(party) != actor);
    Members {
        channel: channel.clone(),
        parties,
    }
}
