//! Lists from the core that both the bot and the other services show.

use windrose_core::control;
use windrose_core::control::listing::ChannelView;
use windrose_core::control::{ControlError, Session, SubscriptionView};
use windrose_core::model::Channel;
use windrose_core::policy::{Action, SubscriptionState};

use super::context::StanzaContext;
use crate::error_reply::ErrorReply;

/// Returns the first channels that a caller may know of. The root is left out, since it has no name
/// as a node or room.
pub(super) async fn channels(
    session: &Session,
    top: Channel,
    most: usize,
) -> Result<impl Iterator<Item = ChannelView> + use<>, ControlError> {
    let mut found: Vec<ChannelView> = Vec::new();
    loop {
        let after = found.last().map(|view| view.channel.clone());
        let page = control::listing::list(session, top.clone(), after).await?;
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
    let session = &context.session;
    let state = Some(SubscriptionState::Pending);
    let mut pending = control::subscriptions::list(session, &Channel::root(), state, None)?.items;
    pending.retain(|subscription| {
        !subscription.is_shut_out && session.may(Action::Own, &subscription.scope.channel)
    });
    Ok(pending)
}
