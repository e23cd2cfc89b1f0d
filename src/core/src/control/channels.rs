//! Making and configuring channels at run time.

use super::error::{ControlError, ControlResult};
use super::listing::ChannelView;
use super::notices::ApprovalOutcome;
use super::session::Session;
use super::{items, listing, members, notices, settling};
use crate::model::{
    Amendment, AuditAction, Channel, Cursor, Entry, Party, Precondition, Scope, chat_channel,
};
use crate::policy::{Action, Caller, ChannelSettings, Decision, PolicyRecord, Ruling};

const MAX_MADE: usize = 100_000;
const MAX_SETTINGS_BYTES: usize = 16 * 1024;

/// Creates a channel, with the caller as an owner.
pub async fn create(
    session: &Session,
    channel: Channel,
    settings: ChannelSettings,
) -> ControlResult<ChannelView> {
    session
        .change_alone(async move |session| {
            session.require(Action::Create, &channel)?;
            let settings = settings.with_owner(&session.party()?);
            check(&session, &settings)?;
            if is_taken(&session, &channel, None).await? {
                // One who may not see what has the name is told no more than one who may not
                // create.
                let access = session.access_to(&session.services.policy.read(), &channel);
                if access == Ruling::Deny {
                    return Err(Decision::no_rule_to_create().into());
                }
                return Err(ControlError::Conflict(
                    "this name is in use, or one below it is; choose another".into(),
                ));
            }
            create_unchecked(&session, channel, settings).await
        })
        .await
}

/// Creates a channel whose name is known to be free, and one that the caller may have.
pub(crate) async fn create_unchecked(
    session: &Session,
    channel: Channel,
    settings: ChannelSettings,
) -> ControlResult<ChannelView> {
    let services = &session.services;
    let tombstone = services.policy.read().rules.tombstone(&channel);
    if tombstone.is_none() && services.policy.read().rules.count_made() >= MAX_MADE {
        return Err(ControlError::TooMany(format!(
            "{MAX_MADE} channels can be made at run time; delete some"
        )));
    }
    // Grants may be left from a secure channel that was taken out of the settings.
    let stale_grants = {
        let state = services.policy.read();
        let grants = state.rules.grants.under(&channel);
        grants.cloned().map(PolicyRecord::Grant).collect()
    };
    services.policy.erase(stale_grants).await?;
    let created = apply(session, channel, settings).await?;
    if let Some(tombstone) = tombstone {
        let record = PolicyRecord::Tombstone(tombstone);
        services.policy.erase(vec![record]).await?;
    }
    Ok(created)
}

/// Replaces all of a channel's keys. If `owners` is left out, they stay as they are.
pub async fn configure(
    session: &Session,
    channel: Channel,
    mut settings: ChannelSettings,
    expected: Precondition,
) -> ControlResult<ChannelView> {
    session
        .change_alone(async move |session| {
            let earlier = made_by_caller(&session, &channel, &expected)?;
            settings.owners = settings.owners.or(earlier.owners);
            check(&session, &settings)?;
            apply(&session, channel, settings).await
        })
        .await
}

/// Stores a channel's settings, brings its subscriptions into line, and tells those concerned.
pub(crate) async fn apply(
    session: &Session,
    channel: Channel,
    settings: ChannelSettings,
) -> ControlResult<ChannelView> {
    let services = &session.services;
    let actor = session.party()?;
    let earlier = {
        let state = services.policy.read();
        state.rules.made_settings(&channel).cloned()
    };
    let is_news = settings.items.announce_changes
        && earlier
            .as_ref()
            .is_some_and(|it| it.policy() != settings.policy());
    let is_opened = earlier
        .as_ref()
        .is_some_and(|earlier| settings.is_opened_from(earlier));
    let members =
        is_opened.then(|| members::members_of(&services.policy.read(), &channel, Some(&actor)));
    // The entry comes first, so that no change outlasts a crash without it.
    match &earlier {
        None => session.note(AuditAction::Create, &channel),
        Some(earlier) if *earlier != settings => session.note(AuditAction::Configure, &channel),
        Some(_) => {}
    }
    items::pin_floor(services, &channel).await?;
    let record = PolicyRecord::Channel(channel.clone(), settings);
    services.policy.record(vec![record]).await?;
    if let Some(members) = members {
        members::notify_of_opening(services, members, &actor.to_string()).await?;
    }
    let mut shut_out = settling::settle_under(services, &channel).await?;
    shut_out.retain(|held| services.policy.read().ruling_on(held) == Ruling::Pending);
    for held in &shut_out {
        notices::notify_owners(services, held).await?;
        notices::notify_holder(services, held, ApprovalOutcome::Awaited, &actor).await?;
    }
    if is_news {
        let gateway = Caller::gateway();
        items::amend(services, &gateway, &channel, Amendment::Policy, &[None]).await?;
    }
    let state = services.policy.read();
    Ok(listing::channel_view(session, &state, channel))
}

pub(crate) fn check(session: &Session, settings: &ChannelSettings) -> ControlResult<()> {
    if settings.owners.as_ref().is_some_and(Vec::is_empty) {
        return Err(ControlError::invalid(
            "`owners`: a created channel needs one; name another, or delete it",
        ));
    }
    if serde_json::to_vec(settings).is_ok_and(|written| written.len() > MAX_SETTINGS_BYTES) {
        return Err(ControlError::invalid(format!(
            "a channel's rules may hold {MAX_SETTINGS_BYTES} bytes; use groups"
        )));
    }
    let checked = settings.check(&session.services.policy.read().known());
    checked.map_err(|error| ControlError::invalid(format!("`{}`: {error}", error.key)))
}

/// Gives the settings of a channel that was made at run time, if the caller owns it.
pub(crate) fn made_by_caller(
    session: &Session,
    channel: &Channel,
    expected: &Precondition,
) -> ControlResult<ChannelSettings> {
    session.require(Action::Own, channel)?;
    let rules = &session.services.policy.read().rules;
    if rules.file_settings(channel).is_some() {
        return Err(ControlError::Conflict(
            "this channel is in the settings file; change it there".into(),
        ));
    }
    let settings = rules
        .made_settings(channel)
        .ok_or(ControlError::NotFound("channel made at run time"))?;
    if !expected.admits(settings.version()) {
        return Err(ControlError::Outdated(
            "this channel's rules have changed since you read them, so nothing was saved",
        ));
    }
    Ok(settings.clone())
}

/// Tells whether a name is in use. What lies below counts too: whoever made the channel would come
/// to own it. The events and subscriptions of `ignored` do not count.
pub(crate) async fn is_taken(
    session: &Session,
    channel: &Channel,
    ignored: Option<&Party>,
) -> ControlResult<bool> {
    let services = &session.services;
    let counts = |user: Option<&Party>| ignored.is_none() || user != ignored;
    // Everybody's personal events and the gateway's own notices go below the chat channel.
    if channel.truncated(1) == chat_channel() {
        return Ok(true);
    }
    let after = {
        let state = services.policy.read();
        let is_anothers =
            |closed: &Channel| state.rules.may_reopen(&session.caller, closed).is_none();
        if state.named_under(channel).next().is_some() {
            return Ok(true);
        }
        // Nothing is posted under a closed name, and a subscription to one must not keep its owners
        // out.
        if state.rules.tombstone(channel).is_some() {
            return Ok(false);
        }
        let mut subscriptions = state.subscriptions.under(channel);
        if subscriptions.any(|held| counts(held.terms.holder.as_ref()))
            || state.rules.tombstones_under(channel).any(is_anothers)
        {
            return Ok(true);
        }
        state.rules.hidden_through(channel)
    };
    let scopes = [Scope::tree(channel.clone())];
    let mut scan = services.log.scan(scopes, after, Cursor::END);
    while let Some(page) = scan.next_page().await? {
        let rules = &services.policy.read().rules;
        for Entry { cursor, event } in &page {
            if *cursor <= rules.hidden_through(&event.channel) {
                continue;
            }
            let sender = event.sender.principal.clone().map(Party::Member);
            if counts(sender.as_ref()) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
