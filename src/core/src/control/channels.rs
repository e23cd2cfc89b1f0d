//! Making and configuring channels at run time.

use std::sync::Arc;

use super::error::{ControlResult, Objection};
use super::listing::ChannelView;
use super::notices::ApprovalOutcome;
use super::paging::PAGE;
use super::session::Desk;
use super::{items, listing, members, notices, settling};
use crate::model::{Amendment, Channel, Deed, Party, Precondition, Scope, chat_channel};
use crate::policy::{Action, Caller, ChannelSettings, Decision, Fact, Ruling};

const MAX_MADE: usize = 100_000;
const MAX_SETTINGS_BYTES: usize = 16 * 1024;

/// The caller becomes an owner.
pub async fn create(desk: &Desk, channel: Channel, mut settings: ChannelSettings) -> ControlResult<ChannelView> {
    desk.change_alone(async move |desk| {
        desk.require(Action::Create, &channel)?;
        let (creator, owners) = (desk.party()?.to_string(), settings.owners.get_or_insert_default());
        if !owners.contains(&creator) {
            owners.insert(0, creator);
        }
        check(&desk, &settings)?;
        if is_taken(&desk, &channel, None).await? {
            // One who may not see what has the name is told no more than one who may not create.
            let is_hidden = desk.access_to(&desk.services.policy.read(), &channel) == Ruling::Deny;
            return Err(match is_hidden {
                true => Decision::no_rule_to_create().into(),
                false => Objection::Conflict("this name is in use, or one below it is; choose another".into()),
            });
        }
        create_unchecked(&desk, channel, settings).await
    })
    .await
}

/// For a name that is free, and that the caller may have.
pub(crate) async fn create_unchecked(
    desk: &Desk,
    channel: Channel,
    settings: ChannelSettings,
) -> ControlResult<ChannelView> {
    let tombstone = desk.services.policy.read().rules.tombstone(&channel);
    if tombstone.is_none() && desk.services.policy.read().rules.count_made() >= MAX_MADE {
        return Err(Objection::TooMany(format!("{MAX_MADE} channels can be made at run time; delete some")));
    }
    // They are left from a secure channel that was taken out of the settings.
    let stale_grants = desk.services.policy.read().rules.grants.under(&channel).cloned().map(Fact::Grant).collect();
    desk.services.policy.erase(stale_grants).await?;
    let created = apply(desk, channel, settings).await?;
    desk.services.policy.erase(tombstone.into_iter().map(Fact::Tombstone).collect()).await?;
    Ok(created)
}

/// Replaces all its keys. If `owners` is left out, they stay as they are.
pub async fn configure(
    desk: &Desk,
    channel: Channel,
    mut settings: ChannelSettings,
    expected: Precondition,
) -> ControlResult<ChannelView> {
    desk.change_alone(async move |desk| {
        let earlier = made_by_caller(&desk, &channel, &expected)?;
        settings.owners = settings.owners.or(earlier.owners);
        check(&desk, &settings)?;
        apply(&desk, channel, settings).await
    })
    .await
}

pub(crate) async fn apply(desk: &Desk, channel: Channel, settings: ChannelSettings) -> ControlResult<ChannelView> {
    let actor = desk.party()?;
    let earlier = desk.services.policy.read().rules.made_settings(&channel).cloned();
    let is_news =
        settings.items.announce_changes && earlier.as_ref().is_some_and(|it| it.policy() != settings.policy());
    let is_opened = earlier.as_ref().is_some_and(|earlier| settings.is_opened_from(earlier));
    let members = is_opened.then(|| members::members_of(&desk.services.policy.read(), &channel, Some(&actor)));
    // The entry comes first, so that no change outlasts a crash without it.
    match &earlier {
        None => desk.note(Deed::Create, &channel),
        Some(earlier) if *earlier != settings => desk.note(Deed::Configure, &channel),
        Some(_) => {}
    }
    items::pin_floor(&desk.services, &channel).await?;
    desk.services.policy.record(vec![Fact::Channel(channel.clone(), settings)]).await?;
    if let Some(members) = members {
        members::tell_of_opening(&desk.services, members, &actor.to_string()).await?;
    }
    let mut shut_out = settling::settle_under(&desk.services, &channel).await?;
    shut_out.retain(|held| desk.services.policy.read().ruling_on(held) == Ruling::Pending);
    for held in &shut_out {
        notices::tell_owners(&desk.services, held).await?;
        notices::tell_holder(&desk.services, held, ApprovalOutcome::Awaited, &actor).await?;
    }
    if is_news {
        items::amend(&desk.services, &Caller::gateway(), &channel, Amendment::Policy, &[None]).await?;
    }
    Ok(listing::channel_view(desk, &desk.services.policy.read(), channel))
}

pub(crate) fn check(desk: &Desk, settings: &ChannelSettings) -> ControlResult<()> {
    if settings.owners.as_ref().is_some_and(Vec::is_empty) {
        return Err(Objection::Invalid("`owners`: a created channel needs one; name another, or delete it".into()));
    }
    if serde_json::to_vec(settings).is_ok_and(|written| written.len() > MAX_SETTINGS_BYTES) {
        return Err(Objection::Invalid(format!("a channel's rules may hold {MAX_SETTINGS_BYTES} bytes; use groups")));
    }
    let checked = settings.check(&desk.services.policy.read().known());
    checked.map_err(|error| Objection::Invalid(format!("`{}`: {error}", error.key)))
}

pub(crate) fn made_by_caller(
    desk: &Desk,
    channel: &Channel,
    expected: &Precondition,
) -> ControlResult<ChannelSettings> {
    desk.require(Action::Own, channel)?;
    let rules = &desk.services.policy.read().rules;
    if rules.file_settings(channel).is_some() {
        return Err(Objection::Conflict("this channel is in the settings file; change it there".into()));
    }
    let settings = rules.made_settings(channel).ok_or(Objection::NotFound("channel made at run time"))?;
    if !expected.admits(settings.version()) {
        return Err(Objection::Outdated("this channel's rules have changed since you read them, so nothing was saved"));
    }
    Ok(settings.clone())
}

/// What lies below counts too: whoever made the channel would come to own it. The events and subscriptions of
/// `ignored` do not count.
pub(crate) async fn is_taken(desk: &Desk, channel: &Channel, ignored: Option<&Party>) -> ControlResult<bool> {
    let counts = |user: Option<&Party>| ignored.is_none() || user != ignored;
    // Everybody's personals and the gateway's own notices go there.
    if channel.truncated(1) == chat_channel() {
        return Ok(true);
    }
    let mut after = {
        let state = desk.services.policy.read();
        let is_anothers = |closed: &Channel| state.rules.may_reopen(&desk.caller, closed).is_none();
        if state.named_under(channel).next().is_some() {
            return Ok(true);
        }
        // Nothing is posted under a closed name, and a subscription to one must not keep its owners out.
        if state.rules.tombstone(channel).is_some() {
            return Ok(false);
        }
        if state.subscriptions.under(channel).any(|held| counts(held.terms.holder.as_ref()))
            || state.rules.tombstones_under(channel).any(is_anothers)
        {
            return Ok(true);
        }
        state.rules.hidden_through(channel)
    };
    let scopes: Arc<[Scope]> = [Scope::tree(channel.clone())].into();
    loop {
        let page = desk.services.log.store.read(Arc::clone(&scopes), after, PAGE).await?;
        let rules = &desk.services.policy.read().rules;
        let mut shown = page.entries.iter().filter(|entry| entry.cursor > rules.hidden_through(&entry.event.channel));
        let holds_events = shown.any(|entry| counts(entry.event.sender.principal.clone().map(Party::Member).as_ref()));
        if holds_events || page.entries.is_empty() {
            return Ok(holds_events);
        }
        after = page.next;
    }
}
