//! Carrying out what a person asks for in a chat, in their own name.

use tokio_xmpp::parsers::ns;
use windrose_core::adapter::Port;
use windrose_core::control::{ControlError, Session, messages};
use windrose_core::ingest::{Draft, Reachability, Refusal, Submission};
use windrose_core::model::{Channel, Digest};

use super::feedback::ENCRYPTED;
use crate::client::chat_message::{ChatMessage, ChatRequest};
use crate::xml::{Build, Element, element};

const UNADDRESSED: &str = "This account relays only its subscribers' replies to the messages that it sends them. \
                           Use your client's Reply on one of those.";

/// Returns the error to answer with, if the message is not relayed.
pub(super) async fn carry_out(port: &Port, message: &ChatMessage) -> Option<Element> {
    let session = port
        .control()
        .session(port.control().identify(message.from.claim()));
    let is_subscriber = !port.subscriptions(Some(&message.from.address())).is_empty();
    let outcome = match message.request.clone() {
        ChatRequest::Receipt(event) => {
            if is_subscriber
                && let Err(ControlError::Unavailable(error)) =
                    port.note_receipt(&session, event).await
            {
                tracing::warn!(%error, "cannot pass on a receipt");
            }
            return None;
        }
        ChatRequest::Unaddressed => return Some(not_relayed(UNADDRESSED)),
        _ if !is_subscriber => return Some(not_relayed(UNADDRESSED)),
        ChatRequest::Encrypted => return Some(not_relayed(ENCRYPTED)),
        ChatRequest::Reply { parent, draft } => match messages::get(&session, parent).await {
            Ok(parent) => {
                publish(port, &session, &parent.entry.event.channel, message, draft).await
            }
            Err(error) => Err(error),
        },
        // The core moves a correction to its message's channel.
        ChatRequest::Correction(draft) => {
            publish(port, &session, &Channel::root(), message, draft).await
        }
        ChatRequest::Retraction(name) => messages::delete(&session, &name).await.map(drop),
        ChatRequest::Reactions(name, reactions) => {
            let trail = message.trail.clone();
            let verdict = port
                .react(session.caller(), &name, reactions, trail, Vec::new())
                .await;
            verdict.map(drop).map_err(ControlError::from)
        }
    };
    outcome.err().as_ref().map(error_for)
}

async fn publish(
    port: &Port,
    session: &Session,
    channel: &Channel,
    message: &ChatMessage,
    draft: Draft,
) -> Result<(), ControlError> {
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

fn error_for(refusal: &ControlError) -> Element {
    let (kind, condition) = match refusal {
        ControlError::Denied(_) => ("auth", "forbidden"),
        ControlError::NotFound(_) => ("cancel", "item-not-found"),
        ControlError::Unavailable(_) | ControlError::TooMany(_) => ("wait", "resource-constraint"),
        _ => ("modify", "not-acceptable"),
    };
    error(kind, condition, &format!("This was not relayed: {refusal}"))
}

fn not_relayed(text: &str) -> Element {
    error("modify", "not-acceptable", text)
}

fn error(kind: &str, condition: &str, text: &str) -> Element {
    element("error", ns::JABBER_CLIENT)
        .with("type", kind)
        .with_child(element(condition, ns::XMPP_STANZAS))
        .with_child(element("text", ns::XMPP_STANZAS).with_text(text))
}
