//! Carrying out what a person asks for in a chat, in their own name.

use tokio_xmpp::parsers::ns;
use windrose_core::adapter::Port;
use windrose_core::control::{ControlError, Session, messages};
use windrose_core::ingest::{Draft, Reachability, Refusal, Submission};
use windrose_core::model::{Channel, Digest, chat_channel};

use crate::client::chat_message::{ChatMessage, ChatRequest};
use crate::conversations::{HINTS, WHY_NOT_ENCRYPTED, WHY_NOT_FALLBACK};
use crate::error_reply::{ErrorKind, ErrorReply};
use crate::xml::{Build, element, serialize};

const ADDRESSED_REPLY: &str = "a reply goes to all who read its parent, and `@NAME` to one person; send it without the reply, or put the name later";
const UNADDRESSED: &str = "This account is a gateway, and has not relayed your message. To write to a person, start \
                           with @NAME. To answer a message that it has sent you, use your client's Reply.";

/// Fails with the error to answer with, if the message is not relayed.
pub(super) async fn carry_out(port: &Port, message: &ChatMessage) -> Result<(), ErrorReply> {
    let session = port
        .control()
        .session(port.control().identify(message.from.claim()));
    let is_subscriber = !port.subscriptions(Some(&message.from.address())).is_empty();
    match message.request.clone() {
        ChatRequest::Receipt(event) => {
            if is_subscriber
                && let Err(ControlError::Unavailable(error)) =
                    port.note_receipt(&session, event).await
            {
                tracing::warn!(%error, "cannot pass on a receipt");
            }
            Ok(())
        }
        ChatRequest::Unaddressed => not_relayed(UNADDRESSED),
        ChatRequest::Personal { recipient, draft } => {
            let recipient = port.control().party_called(&recipient);
            let draft = Draft {
                recipient: Some(recipient.ok_or(Refusal::Unreachable)?),
                ..draft
            };
            publish(port, &session, &chat_channel(), message, draft).await
        }
        ChatRequest::AddressedReply => not_relayed(ADDRESSED_REPLY),
        _ if !is_subscriber => not_relayed(UNADDRESSED),
        ChatRequest::Encrypted => not_relayed(WHY_NOT_ENCRYPTED),
        ChatRequest::OnlyFallback => not_relayed(WHY_NOT_FALLBACK),
        ChatRequest::Reply { parent, draft } => {
            let channel = messages::channel_of(&session, &parent).await?;
            publish(port, &session, &channel, message, draft).await
        }
        // The core moves a correction to its message's channel.
        ChatRequest::Correction(draft) => {
            publish(port, &session, &Channel::root(), message, draft).await
        }
        ChatRequest::Retraction(name) => {
            messages::delete(&session, &name).await?;
            Ok(())
        }
        ChatRequest::Reactions(name, reactions) => {
            let trail = message.trail.clone();
            port.react(session.caller(), &name, reactions, trail, Vec::new())
                .await?;
            Ok(())
        }
    }
}

async fn publish(
    port: &Port,
    session: &Session,
    channel: &Channel,
    message: &ChatMessage,
    draft: Draft,
) -> Result<(), ErrorReply> {
    // The server sends a message again if we crash before acknowledging it. Some clients also use their ids again.
    let with_words = |id: &String| Digest::of(&[id.as_bytes(), draft.content.text.as_bytes()]);
    let native_id = message.id.as_ref().map(with_words);
    let submission = Submission {
        reachability: Reachability::Eventually,
        ..Submission::of_one(draft, native_id.as_ref().map(|id| &id.as_bytes()[..]))
    };
    match port.publish(session.caller(), channel, submission).await {
        Ok(_) | Err(Refusal::Echo | Refusal::Loop) => Ok(()),
        Err(refusal) => Err(refusal.into()),
    }
}

/// Returns the receipt for a message that has been stored, if its sender has asked for one (XEP-0184).
pub(super) fn receipt_for(message: &ChatMessage) -> Option<Vec<u8>> {
    let id = message.id.as_ref().filter(|_| message.wants_receipt)?;
    let receipt = element("message", ns::JABBER_CLIENT)
        .with("type", "chat")
        .with("to", message.from.to_string())
        .with_child(element("received", ns::RECEIPTS).with("id", id))
        .with_child(element("store", HINTS));
    Some(serialize(&receipt))
}

fn not_relayed(why: &str) -> Result<(), ErrorReply> {
    Err(ErrorKind::NOT_ACCEPTABLE.because(why))
}
