//! An owner's decisions: approving, denying and revoking.

use super::error::{ControlError, ControlResult};
use super::notices::ApprovalOutcome;
use super::paging::ListPage;
use super::session::Session;
use super::subscriptions::SubscribeRequest;
use super::validation::check_length;
use super::views::SubscriptionView;
use super::{endpoints, grants, listing, notices, settling, subscriptions};
use crate::model::{Address, AuditAction, Channel, Party, Precondition, SubscriptionId};
use crate::policy::{Action, Grant, PolicyRecord, Ruling, Subscription, SubscriptionState};

/// Approves a request. On a secure channel this grants the channel to the holder, for all of their
/// protocols.
pub async fn approve(
    session: &Session,
    id: SubscriptionId,
    expected: Precondition,
) -> ControlResult<SubscriptionView> {
    session
        .change_alone(async move |session| {
            let services = &session.services;
            let applied = find_owned(&session, id, &expected)?;
            let channel = &applied.terms.scope.channel;
            let ruling = services.policy.read().ruling_on(&applied);
            match (ruling, applied.terms.holder.clone()) {
                (Ruling::Allow, _) => {}
                (Ruling::Pending, Some(holder)) => {
                    grants::grant(&session, channel, [holder]).await?
                }
                _ => {
                    let why = "its holder no longer passes `subscribe`, \
                               or lacks a grant for a secure channel above";
                    return Err(ControlError::Conflict(why.into()));
                }
            }
            if applied.state == SubscriptionState::Denied {
                let head = services.log.head();
                let reopened = applied.moved(SubscriptionState::Pending, head);
                let record = PolicyRecord::Subscription(reopened.into());
                services.policy.record(vec![record]).await?;
            }
            settling::settle_under(services, channel).await?;
            let approved = subscriptions::find(&session, id)?;
            let owner = session.party()?;
            notices::notify_holder(services, &approved, ApprovalOutcome::Approved, &owner).await?;
            subscriptions::get(&session, id)
        })
        .await
}

/// Denies a request. On a secure channel this also revokes the holder's grant.
pub async fn deny(
    session: &Session,
    id: SubscriptionId,
    reason: Option<String>,
    expected: Precondition,
) -> ControlResult<SubscriptionView> {
    check_length("reason", reason.as_deref())?;
    session
        .change_alone(async move |session| {
            let services = &session.services;
            let held = find_owned(&session, id, &expected)?;
            let shut_out = match &held.terms.holder {
                Some(holder) => {
                    grants::withdraw(&session, &held.terms.scope.channel, holder).await?
                }
                None => Vec::new(),
            };
            if held.state == SubscriptionState::Pending {
                let applicant = services.policy.read().caller_of(&held);
                services.audit.note_refusal(
                    &applicant,
                    AuditAction::Subscribe,
                    &held.terms.scope.channel,
                );
            }
            let affected = [held].into_iter().chain(shut_out).collect();
            grants::mark_denied(&session, affected, reason).await?;
            let denied = subscriptions::find(&session, id)?;
            let owner = session.party()?;
            notices::notify_holder(services, &denied, ApprovalOutcome::Denied, &owner).await?;
            subscriptions::get(&session, id)
        })
        .await
}

/// Why somebody reads a channel without a grant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StillReads {
    AsOwner,
    /// The channel is not secure any more.
    AsAnybody,
}

/// Takes a grant away, whether or not its holder has a subscription. It tells if that has not shut them out.
pub async fn revoke(
    session: &Session,
    channel: Channel,
    holder: Party,
) -> ControlResult<Option<StillReads>> {
    session
        .change_alone(async move |session| {
            let services = &session.services;
            session.require(Action::Own, &channel)?;
            let grant = grants::find(services, &channel, &holder);
            let grant = grant.ok_or(ControlError::NotFound("grant"))?;
            let shut_out = grants::withdraw(&session, &channel, &holder).await?;
            grants::mark_denied(&session, shut_out, None).await?;
            notices::notify_of_revocation(services, &grant, &session.party()?).await?;
            let state = services.policy.read();
            let holder = state.directory.caller_for(&holder);
            let rights = state.rules.rights_of(&holder, &channel);
            Ok(match rights.reading {
                Ruling::Allow if rights.owns => Some(StillReads::AsOwner),
                Ruling::Allow => Some(StillReads::AsAnybody),
                Ruling::Pending | Ruling::Deny => None,
            })
        })
        .await
}

/// Subscribes the principal at an endpoint to a channel that the caller owns, granting it if it is
/// secure.
pub async fn enrol(
    session: &Session,
    channel: Channel,
    endpoint: Address,
) -> ControlResult<SubscriptionView> {
    session
        .change_alone(async move |session| {
            let services = &session.services;
            session.require(Action::Own, &channel)?;
            let caller = {
                let state = services.policy.read();
                let spelled = state.spell_endpoint(&endpoint)?;
                state.directory.holder_of(state.person_at(&spelled))
            };
            if caller.principal().is_none() {
                return Err(ControlError::Denied(
                    "somebody from another site must subscribe for themselves".into(),
                ));
            }
            let member = Session {
                caller,
                ..session.clone()
            };
            let request = SubscribeRequest::new(channel.clone(), Some(endpoint.clone()));
            let wanted = subscriptions::prepare(&member, request)?;
            if services.policy.read().ruling_on(&wanted) == Ruling::Pending {
                grants::grant(&session, &channel, wanted.terms.holder.clone()).await?;
            }
            endpoints::welcome_at(services, &endpoint).await?;
            let record = PolicyRecord::Subscription(wanted.clone().into());
            services.policy.record(vec![record]).await?;
            settling::settle_under(services, &channel).await?;
            subscriptions::get(&session, wanted.id)
        })
        .await
}

/// The caller's own grants, and those on channels that they own.
pub fn grants(session: &Session, under: &Channel) -> ControlResult<ListPage<Grant>> {
    let party = session.party()?;
    let state = session.services.policy.read();
    let may_see = |grant: &&Grant| {
        grant.principal == party
            || listing::may_list_as_owner(session, &state, under, &grant.channel)
    };
    let visible = state.rules.grants.under(under).filter(may_see);
    Ok(ListPage {
        items: visible.cloned().collect(),
        next: None,
    })
}

/// Whether somebody whose grant the caller may see owns its channel too, and so reads without it.
pub fn is_held_by_owner(session: &Session, grant: &Grant) -> bool {
    let state = session.services.policy.read();
    let holder = state.directory.caller_for(&grant.principal);
    let decision = state.rules.decide(&holder, Action::Own, &grant.channel);
    decision.allows()
}

fn find_owned(
    session: &Session,
    id: SubscriptionId,
    expected: &Precondition,
) -> ControlResult<Subscription> {
    let subscription = subscriptions::find(session, id)?;
    session.require(Action::Own, &subscription.terms.scope.channel)?;
    let is_decided = subscription.state != SubscriptionState::Pending;
    let is_too_late = is_decided && *expected == Precondition::Undecided;
    if expected.admits(subscription.version()) && !is_too_late {
        return Ok(subscription);
    }
    let why = match subscription.state {
        SubscriptionState::Denied => "this request has been decided already: an owner denied it",
        SubscriptionState::Active | SubscriptionState::Paused => {
            "this request has been decided already: an owner approved it"
        }
        SubscriptionState::Pending => "this request was decided and made again since you read it",
    };
    match expected {
        Precondition::Undecided => Err(ControlError::Conflict(why.into())),
        _ => Err(ControlError::Outdated(why)),
    }
}
