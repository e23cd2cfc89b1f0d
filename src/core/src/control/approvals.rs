//! An owner's decisions: approving, denying and revoking.

use super::error::{ControlResult, Objection};
use super::notices::ApprovalOutcome;
use super::paging::Listed;
use super::session::Desk;
use super::subscriptions::Wish;
use super::validation::check_length;
use super::views::SubscriptionView;
use super::{endpoints, grants, listing, notices, settling, subscriptions};
use crate::model::{Address, Channel, Deed, Party, Precondition, SubscriptionId};
use crate::policy::{Action, Fact, Grant, Ruling, Standing, Subscription};

/// On a secure channel this grants it to the holder, for all of their protocols.
pub async fn approve(desk: &Desk, id: SubscriptionId, expected: Precondition) -> ControlResult<SubscriptionView> {
    desk.change_alone(async move |desk| {
        let applied = find_owned(&desk, id, &expected)?;
        let channel = &applied.terms.scope.channel;
        let ruling = desk.services.policy.read().ruling_on(&applied);
        match (ruling, applied.terms.holder.clone()) {
            (Ruling::Allow, _) => {}
            (Ruling::Pending, Some(holder)) => grants::grant(&desk, channel, [holder]).await?,
            _ => {
                let why = "its holder no longer passes `subscribe`, or lacks a grant for a secure channel above";
                return Err(Objection::Conflict(why.into()));
            }
        }
        if applied.standing == Standing::Denied {
            let reopened = applied.moved(Standing::Pending, desk.services.log.head());
            desk.services.policy.record(vec![Fact::Subscription(reopened.into())]).await?;
        }
        settling::settle_under(&desk.services, channel).await?;
        notices::tell_holder(
            &desk.services,
            &subscriptions::find(&desk, id)?,
            ApprovalOutcome::Approved,
            &desk.party()?,
        )
        .await?;
        subscriptions::get(&desk, id)
    })
    .await
}

/// On a secure channel this also revokes the holder's grant.
pub async fn deny(
    desk: &Desk,
    id: SubscriptionId,
    reason: Option<String>,
    expected: Precondition,
) -> ControlResult<SubscriptionView> {
    check_length("reason", reason.as_deref())?;
    desk.change_alone(async move |desk| {
        let held = find_owned(&desk, id, &expected)?;
        let shut_out = match &held.terms.holder {
            Some(holder) => grants::withdraw(&desk, &held.terms.scope.channel, holder).await?,
            None => Vec::new(),
        };
        if held.standing == Standing::Pending {
            let applicant = desk.services.policy.read().caller_of(&held);
            desk.services.audit.note_refusal(&applicant, Deed::Subscribe, &held.terms.scope.channel);
        }
        grants::mark_denied(&desk, [held].into_iter().chain(shut_out).collect(), reason).await?;
        notices::tell_holder(&desk.services, &subscriptions::find(&desk, id)?, ApprovalOutcome::Denied, &desk.party()?)
            .await?;
        subscriptions::get(&desk, id)
    })
    .await
}

/// Takes a grant away, whether or not its holder has a subscription.
pub async fn revoke(desk: &Desk, channel: Channel, holder: Party) -> ControlResult<()> {
    desk.change_alone(async move |desk| {
        desk.require(Action::Own, &channel)?;
        let grant = desk.services.policy.read().rules.grants.get(&channel, &holder).cloned();
        let grant = grant.ok_or(Objection::NotFound("grant"))?;
        let shut_out = grants::withdraw(&desk, &channel, &holder).await?;
        grants::mark_denied(&desk, shut_out, None).await?;
        notices::tell_of_revocation(&desk.services, &grant, &desk.party()?).await
    })
    .await
}

/// Subscribes the principal at an endpoint to a channel that the caller owns, granting it if it is secure.
pub async fn enrol(desk: &Desk, channel: Channel, endpoint: Address) -> ControlResult<SubscriptionView> {
    desk.change_alone(async move |desk| {
        desk.require(Action::Own, &channel)?;
        let caller = {
            let state = desk.services.policy.read();
            state.directory.holder_of(state.person_at(&state.spell_endpoint(&endpoint)?))
        };
        if caller.principal().is_none() {
            return Err(Objection::Denied("somebody from another site must subscribe for themselves".into()));
        }
        let member = Desk { caller, ..desk.clone() };
        let wanted = subscriptions::prepare(&member, Wish::new(channel.clone(), Some(endpoint.clone())))?;
        if desk.services.policy.read().ruling_on(&wanted) == Ruling::Pending {
            grants::grant(&desk, &channel, wanted.terms.holder.clone()).await?;
        }
        endpoints::welcome_at(&desk.services, &endpoint).await?;
        desk.services.policy.record(vec![Fact::Subscription(wanted.clone().into())]).await?;
        settling::settle_under(&desk.services, &channel).await?;
        subscriptions::get(&desk, wanted.id)
    })
    .await
}

/// The caller's own grants, and those on channels that they own.
pub fn grants(desk: &Desk, under: &Channel) -> ControlResult<Listed<Grant>> {
    let (party, state) = (desk.party()?, desk.services.policy.read());
    let may_see =
        |grant: &&Grant| grant.principal == party || listing::may_list_as_owner(desk, &state, under, &grant.channel);
    Ok(Listed { items: state.rules.grants.under(under).filter(may_see).cloned().collect(), next: None })
}

fn find_owned(desk: &Desk, id: SubscriptionId, expected: &Precondition) -> ControlResult<Subscription> {
    let subscription = subscriptions::find(desk, id)?;
    desk.require(Action::Own, &subscription.terms.scope.channel)?;
    let is_decided = subscription.standing != Standing::Pending;
    if expected.admits(subscription.version()) && !(is_decided && *expected == Precondition::Undecided) {
        return Ok(subscription);
    }
    let why = match subscription.standing {
        Standing::Denied => "this request has been decided already: an owner denied it",
        Standing::Active | Standing::Paused => "this request has been decided already: an owner approved it",
        Standing::Pending => "this request was decided and made again since you read it",
    };
    match expected {
        Precondition::Undecided => Err(Objection::Conflict(why.into())),
        _ => Err(Objection::Outdated(why)),
    }
}
