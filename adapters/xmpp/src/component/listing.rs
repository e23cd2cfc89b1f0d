//! Lists from the core that both the bot and the other services show.

use windrose_core::control;
use windrose_core::control::listing::ChannelView;
use windrose_core::control::{ControlError, Session, SubscriptionView};
use windrose_core::model::Channel;
use windrose_core::policy::{Action, SubscriptionState};

use super::context::StanzaContext;
use super::error_reply::ErrorReply;

/// Returns the first channels that a caller may know of. The root is left out, since it has no name
/// as a node or room.
pub(super) async fn channels(
    session: &Session,
    top: Channel,
    most: usize,
) -> Result<impl Iterator<Item = ChannelView> + use<>, ControlError> {
    let mut found: Vec<ChannelView> = Vec::new();
    loop {
        let page = control::listing::list(
            session,
            top.clone(),
            found.last().map(|view| view.channel.clone()),
        )
        .await?;
        found.extend(page.items);
        if page.next.is_none() || found.len() > most {
            return Ok(found
                .into_iter()
                .filter(|view| !view.channel.is_root())
                .take(most));
        }
    }
}

pub(super) fn pending_approvals(
    context: &StanzaContext,
) -> Result<Vec<SubscriptionView>, ErrorReply> {
    let pending = control::subscriptions::list(
        &context.session,
        &Channel::root(),
        Some(SubscriptionState::Pending),
        None,
    )?
    .items;
    Ok(pending
        .into_iter()
        .filter(|subscription| {
            !subscription.is_shut_out
                && context
                    .session
                    .may(Action::Own, &subscription.scope.channel)
        })
        .collect())
}
