use windrose_core::model::{MessageChange, MessageName};
use windrose_core::testing::{change, deletion, event};

use super::*;
use crate::client::chat_message::ChatRequest;
use crate::client::harness::{Harness, about, envelope};
use crate::conversations::{CORRECT, REPLY, RETRACT};

fn chat_with_bob() -> Harness {
    let chats = Chats {
        server: "example.org".parse().unwrap(),
        account: "gateway@example.org".parse().unwrap(),
    };
    let mut harness = Harness::start(chats, None);
    harness.target = Target::Endpoint(Address::new(SCHEME, "bob@example.org"));
    harness
}

/// Takes the ids of the messages that were sent, or else of one kind of their children.
fn sent_ids(harness: &mut Harness, child: Option<(&str, &str)>) -> Vec<String> {
    let id = |message: &Element| {
        let holder = child.map_or(Some(message), |(name, ns)| message.get_child(name, ns))?;
        holder.attr("id").map(str::to_owned)
    };
    let sent = harness.sent();
    sent.iter()
        .filter(|it| it.name() == "message")
        .filter_map(id)
        .collect()
}

#[test]
fn a_later_session_names_every_part_by_the_id_that_it_went_with() {
    let mut harness = chat_with_bob();
    let first = event("help", &"x".repeat(40_000));
    harness.hand_over(&first);
    let parts = sent_ids(&mut harness, None);
    let mut message = envelope(&first, Vec::new());
    message.max_body_bytes = 40_960;

    let mut harness = chat_with_bob();
    let correction = change(
        "help",
        "short",
        MessageChange::Correction { target: first.id },
    );
    harness.hand_over_related(&correction, about(&message));
    assert_eq!(
        sent_ids(&mut harness, Some(("replace", CORRECT))),
        parts[..1]
    );
    harness.hand_over_related(&deletion("help", message.clone()), about(&message));
    assert_eq!(sent_ids(&mut harness, Some(("retract", RETRACT))), parts);
}

#[test]
fn an_id_names_an_event_only_for_the_person_whom_it_was_sent_to() {
    let mut harness = chat_with_bob();
    let first = event("help", "question");
    harness.hand_over(&first);
    let id = sent_ids(&mut harness, None).remove(0);
    let mut request = |user: &str, inside: &str| {
        harness.receive(&format!(
            "<message type='chat' from='{user}@example.org/phone'>{inside}</message>"
        ));
        match harness.store().pop()? {
            Incoming::Chat(message) => Some(message.request),
            other => panic!("{other:?}"),
        }
    };
    let reply = format!("<body>yes</body><reply xmlns='{REPLY}' id='{id}'/>");
    let receipt = format!("<received xmlns='urn:xmpp:receipts' id='{id}'/>");
    let retraction = format!("<retract xmlns='{RETRACT}' id='{id}'/><body>fallback</body>");
    assert!(
        matches!(request("bob", &reply), Some(ChatRequest::Reply { parent, .. }) if parent == MessageName::Id(first.id))
    );
    assert_eq!(
        request("bob", &receipt),
        Some(ChatRequest::Receipt(first.id))
    );
    assert_eq!(
        request("bob", &retraction),
        Some(ChatRequest::Retraction(MessageName::Id(first.id)))
    );
    assert!(matches!(
        request("mallory", &reply),
        Some(ChatRequest::Reply {
            parent: MessageName::Alias(_),
            ..
        })
    ));
    assert_eq!(request("mallory", &receipt), None);
    assert_eq!(request("gateway", "<body>to ourselves</body>"), None);
}
