//! Events as chat, from a person's JID or from the bot.

use std::sync::Arc;

use tokio_xmpp::parsers::ns;
use windrose_core::delivery::{Parcel, Relations};
use windrose_core::format::fallback;
use windrose_core::model::{
    Alias, Channel, Envelope, Event, MessageChange, NoticeKind, Party, Sender,
};
use windrose_core::policy::Availability;

use crate::component::address::{Peer, jid_of_person};
use crate::component::event_stanzas::{EventStanzas, outdated_files, outdated_stanzas};
use crate::component::message_ids::{self, SenderIds};
use crate::component::pubsub;
use crate::component::service::Service;
use crate::component::task::{Dispatch, Task};
use crate::component::wire::stanza;
use crate::conversations::{self, HINTS};
use crate::error_reply::ErrorKind;
use crate::files::Layout;
use crate::line;
use crate::xml::{Build, Element, element};

/// It ends the id of a notice and of the bot's answer, so that a reply to one is known for a command.
pub(in crate::component) const NOTICE_SUFFIX: &str = "-notice";

pub(in crate::component) fn dispatch(
    service: &Arc<Service>,
    to: &Peer,
    parcel: &Parcel,
) -> Dispatch {
    let event = &parcel.event;
    let availability = service.contacts.lock().availability(&to.bare);
    if event.amendment().is_some() {
        return Dispatch::of([]);
    }
    if availability.is_some_and(|now| !service.port.control().is_welcome(event, &to.address(), now))
    {
        return Dispatch::KeepUnread;
    }
    let in_its_own_form = match event.notice_kind() {
        Some(NoticeKind::Application { .. }) => pubsub::approval_request_for(service, to, event),
        Some(NoticeKind::Undelivered { event: lost }) => {
            let error = service.chat_errors.lock().remove(lost);
            error.map(|error| {
                ErrorKind::UNREACHABLE
                    .because(&event.content.text)
                    .into_stanza(error)
            })
        }
        Some(NoticeKind::Receipt { recipient, aliases }) => {
            return Dispatch::of(receipt(service, to, event, recipient, aliases));
        }
        Some(NoticeKind::PresenceWanted) => {
            let contacts = service.contacts.lock();
            let request = contacts.request_to_follow(&service.domain, &to.bare);
            drop(contacts);
            return Dispatch::of(write(service, to, event, None).into_iter().chain(request));
        }
        _ => None,
    };
    match in_its_own_form {
        Some(stanza) => Dispatch::of([stanza]),
        None => {
            let stanzas = write(service, to, event, parcel.relations.as_deref());
            let waits = event.recipient.is_some()
                && availability == Some(Availability::Offline)
                && service.is_visible(&to.bare);
            Dispatch::with_task(stanzas, waits.then(|| tell_sender(service, to, event)))
        }
    }
}

/// Their server keeps the message until they come online.
fn tell_sender(service: &Arc<Service>, to: &Peer, event: &Arc<Event>) -> Task {
    let event = Arc::clone(event);
    service.background_task(to, async move |service| {
        Ok(service.port.report_offline_recipient(&event).await?)
    })
}

/// A principal's personal words come from their own JID, and all else from the bot.
pub(in crate::component) fn write(
    service: &Service,
    to: &Peer,
    event: &Event,
    relations: Option<&Relations>,
) -> Vec<Element> {
    let target = relations.and_then(|it| it.target.as_ref());
    let person = jid_of_author(service, event);
    let chat = Chat {
        service,
        to,
        event,
        is_from_bot: person.is_none(),
        from: person.unwrap_or_else(|| service.domain.clone()),
    };
    let mut stanzas = EventStanzas::new("chat", chat.from.clone(), to, event, None);
    let mut outdated = Vec::new();
    if let Some(message) = target {
        outdated = outdated_stanzas(message, event, service.max_stanza_bytes);
        outdated.extend(outdated_files(message, event));
    }
    let mut files = Vec::new();
    match event.change() {
        Some(MessageChange::Reaction { reactions, .. }) => {
            // The bot speaks for everybody.
            let all = relations
                .filter(|_| event.is_broadcast())
                .map(|it| &it.all_reactions);
            let id = target.map_or_else(
                || event.message_id().to_string(),
                |it| chat.id_known_for(it),
            );
            stanzas.add_wordless(conversations::reactions(&id, all.unwrap_or(reactions)));
            outdated.clear();
        }
        Some(MessageChange::Deletion(deleted)) => {
            let message = &deleted.envelope;
            let text = fallback::deletion(message.time, event.time);
            stanzas.add_wordless(conversations::retraction(&message.id.to_string(), &text));
        }
        Some(MessageChange::Correction { .. }) | None => {
            let path = chat.path();
            let layout = Layout::apart(event, target, &path, service.max_stanza_bytes);
            let lines = chat.lines(&layout.words, &path);
            stanzas.add_words(&lines, |first| chat.relate(first, relations));
            files = layout.files;
        }
    }
    for id in outdated {
        stanzas.add_wordless(conversations::bare_retraction(&id));
    }
    stanzas.add_files(files, &[]);
    let parts = stanzas.finish().into_iter();
    parts.map(|(_, message)| message).collect()
}

/// One event in somebody's chat with one of our JIDs.
struct Chat<'a> {
    service: &'a Service,
    to: &'a Peer,
    event: &'a Event,
    from: String,
    is_from_bot: bool,
}

impl Chat<'_> {
    fn path(&self) -> Channel {
        if self.event.is_chat() {
            Channel::root()
        } else {
            self.event.channel.clone()
        }
    }

    fn lines(&self, event: &Event, path: &Channel) -> Vec<String> {
        if self.is_from_bot && !event.is_notice() {
            line::write(event, path, self.service.max_stanza_bytes)
        } else {
            line::write_unsigned(event, path, self.service.max_stanza_bytes)
        }
    }

    fn relate(&self, mut first: Element, relations: Option<&Relations>) -> Element {
        let event = self.event;
        if event.is_notice() {
            let id = format!("{}{NOTICE_SUFFIX}", event.id);
            first.remove_child("origin-id", ns::SID);
            return first.with("id", id);
        }
        if !event.is_broadcast() {
            first.append_child(element("request", ns::RECEIPTS));
        }
        if let Some(target) = event.replaces() {
            first.append_child(conversations::correction(&target.to_string()));
        }
        match relations.and_then(|it| it.parent.as_ref()) {
            Some(parent) => {
                let id = self.id_known_for(&parent.envelope);
                conversations::with_reply(first, &id, None, &parent.quotation)
            }
            None => first,
        }
    }

    /// The reader knows what they wrote in this chat by their own id, and all else by ours.
    fn id_known_for(&self, message: &Envelope) -> String {
        let own = message.id_from(message_ids::in_chat(self.to, &self.from));
        own.map_or_else(|| message.id.to_string(), str::to_owned)
    }
}

/// A client takes a retraction only from where the message came, even if an administrator has deleted it.
fn jid_of_author(service: &Service, event: &Event) -> Option<String> {
    if event.is_broadcast() {
        return None;
    }
    let author: &Sender = match event.change() {
        Some(MessageChange::Deletion(deleted)) => &deleted.envelope.sender,
        _ => &event.sender,
    };
    jid_of_person(author.principal.as_ref()?, &service.domain)
}

/// It comes from the JID to which the message was sent (XEP-0184).
fn receipt(
    service: &Service,
    to: &Peer,
    notice: &Event,
    recipient: &Party,
    aliases: &[Alias],
) -> Option<Element> {
    let person = match recipient {
        Party::Member(name) => jid_of_person(name, &service.domain),
        Party::Outsider(_) => None,
    };
    person
        .into_iter()
        .chain([service.domain.clone()])
        .find_map(|from| {
            let ids = SenderIds::among(aliases, message_ids::in_chat(to, &from))?;
            let receipt = stanza("message", &from, to)
                .with("type", "chat")
                .with("id", notice.id.to_string())
                .with_child(element("received", ns::RECEIPTS).with("id", ids.id))
                .with_child(element("store", HINTS));
            Some(receipt)
        })
}
