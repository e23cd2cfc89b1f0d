//! A room's subject, which is its channel's description.

use tokio_xmpp::parsers::ns;
use windrose_core::control::{self, ControlError, Session};
use windrose_core::model::Precondition;
use windrose_core::policy::{Action, Policy};

use crate::component::address::{Peer, RoomName};
use crate::component::context::StanzaContext;
use crate::component::service::Service;
use crate::component::wire::stanza;
use crate::error_reply::{ErrorKind, ErrorReply};
use crate::xml::{Build, Element, element};

pub(super) fn of(session: &Session, room: &RoomName) -> Result<String, ControlError> {
    let policy = control::policies::policy(session, &room.channel)?;
    Ok(policy.description.or(policy.title).unwrap_or_default())
}

pub(super) fn message(service: &Service, room: &RoomName, to: &Peer, subject: &str) -> Element {
    stanza("message", &room.jid(&service.domain), to)
        .with("type", "groupchat")
        .with_child(element("subject", ns::JABBER_CLIENT).with_text(subject))
}

/// The occupants learn of a new subject as of any change to the rules. Returns the answer if it is not new.
pub(super) async fn set(
    context: &StanzaContext,
    room: &RoomName,
    subject: String,
) -> Result<Vec<Element>, ErrorReply> {
    let session = &context.session;
    if !session.may(Action::Own, &room.channel) {
        session.note_refusal(Action::Own, &room.channel);
        return Err(ErrorKind::FORBIDDEN
            .because("the subject is the channel's description, which its owners set"));
    }
    let earlier = of(session, room)?;
    let description = Some(subject).filter(|subject| !subject.is_empty());
    let describe = |policy| {
        Ok(Policy {
            description,
            ..policy
        })
    };
    control::policies::change_policy(session, room.channel.clone(), Precondition::None, describe)
        .await?;
    let is_same = of(session, room)? == earlier;
    Ok(Vec::from_iter(is_same.then(|| {
        message(&context.service, room, &context.from, &earlier)
    })))
}
