//! Reading a message that a person has sent to the account.

use tokio_xmpp::parsers::ns;
use windrose_core::format::chat::split_action;
use windrose_core::ingest::{Draft, Reference};
use windrose_core::model::{Address, Content};

use super::ids;
use crate::client::chat_message::{ChatMessage, ChatRequest};
use crate::conversations::{Said, Words};
use crate::stanza::{MAX_ID_BYTES, sender};
use crate::trail::trail_in;
use crate::xml::Element;

/// Gives nothing for a service's message, and for one that says nothing.
pub(super) fn read(message: &Element) -> Option<ChatMessage> {
    let is_chat = message.name() == "message"
        && matches!(message.attr("type"), None | Some("chat" | "normal"));
    let from = sender(message).filter(|from| is_chat && from.bare.node().is_some())?;
    let person = from.address();
    let id = message.attr("id").filter(|id| id.len() <= MAX_ID_BYTES);
    let trail = trail_in(message);
    let request = match Said::in_message(message) {
        None => {
            let received = message.get_child("received", ns::RECEIPTS)?.attr("id")?;
            Some(ChatRequest::Receipt(ids::event_in(received, &person)?))
        }
        Some(Said::Words(words)) => {
            let draft = Draft {
                aliases: Vec::from_iter(id.and_then(|id| ids::alias(&person, id))),
                trail: trail.clone(),
                ..Draft::default()
            };
            request_in(&words, &person, draft)
        }
        Some(Said::OnlyFallback) => Some(ChatRequest::OnlyFallback),
        Some(Said::Encrypted) => Some(ChatRequest::Encrypted),
        Some(Said::Retraction { target }) => {
            ids::name(&person, &target).map(ChatRequest::Retraction)
        }
        Some(Said::Reactions { target, reactions }) => {
            ids::name(&person, &target).map(|name| ChatRequest::Reactions(name, reactions))
        }
        Some(Said::Moderation { .. }) => None,
    };
    // A receipt is never answered with another.
    let wants_receipt = message.has_child("request", ns::RECEIPTS)
        && !matches!(request, Some(ChatRequest::Receipt(_)));
    Some(ChatMessage {
        from,
        id: id.map(str::to_owned),
        trail,
        wants_receipt,
        request: request.unwrap_or(ChatRequest::Unaddressed),
    })
}

fn request_in(words: &Words, person: &Address, mut draft: Draft) -> Option<ChatRequest> {
    let addressed = split_recipient(&words.body);
    if addressed.is_some() && words.reply_to.is_some() {
        return Some(ChatRequest::AddressedReply);
    }
    let (action, text) = split_action(addressed.map_or(&words.body, |(_, rest)| rest));
    draft.content = words.files.add_to(Content {
        text: text.to_owned(),
        action,
        ..Content::default()
    });
    if let Some(replaced) = &words.replaces {
        draft.reference = Some(Reference::Replaces(ids::name(person, replaced)?));
        return Some(ChatRequest::Correction(draft));
    }
    if let Some((recipient, _)) = addressed {
        let recipient = recipient.to_owned();
        return Some(ChatRequest::Personal { recipient, draft });
    }
    let parent = ids::name(person, words.reply_to.as_deref()?)?;
    draft.reference = Some(Reference::ReplyTo(parent.clone()));
    Some(ChatRequest::Reply { parent, draft })
}

/// Splits `@alice hello`, or `@alice: hello`.
fn split_recipient(body: &str) -> Option<(&str, &str)> {
    let (name, rest) = body.strip_prefix('@')?.split_once(char::is_whitespace)?;
    Some((name.trim_end_matches([':', ',']), rest))
}
