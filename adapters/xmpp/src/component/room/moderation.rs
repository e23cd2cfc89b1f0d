//! An owner's request to delete somebody's message (XEP-0425, both versions).

use windrose_core::control;
use windrose_core::ingest::Refusal;
use windrose_core::model::MessageName;

use super::messages::nick_of_sender;
use crate::component::address::RoomName;
use crate::component::context::{Answer, StanzaContext};
use crate::conversations::{FASTEN, MODERATE, MODERATE_0, RETRACT, RETRACT_0};
use crate::error_reply::ErrorKind;
use crate::line;
use crate::xml::Element;

/// The announcement goes out as any deletion does. A reason is not kept, since it may quote what was deleted.
pub(in crate::component) async fn moderate(
    context: &StanzaContext,
    room: &RoomName,
    request: &Element,
) -> Answer {
    let id = target_of(request).ok_or_else(|| {
        ErrorKind::BAD_REQUEST.because("name a message by its stanza id, and ask to retract it")
    })?;
    nick_of_sender(context, room)?;
    let message = line::message_in_id(id).ok_or(Refusal::UnknownMessage)?;
    control::messages::delete(&context.session, &MessageName::Id(message)).await?;
    Ok(None)
}

fn target_of(request: &Element) -> Option<&str> {
    if request.is("apply-to", FASTEN) {
        request
            .get_child("moderate", MODERATE_0)?
            .get_child("retract", RETRACT_0)?;
    } else if !(request.is("moderate", MODERATE) && request.has_child("retract", RETRACT)) {
        return None;
    }
    request.attr("id")
}
