//! Messages that are sent to a room.

use tokio_xmpp::parsers::ns;
use windrose_core::format::quotations::{has_quoted_line, quoted_paths};
use windrose_core::ingest::{Accepted, Draft, Reference, Refusal, Submission};
use windrose_core::model::{Channel, Content, EventId, IdSource, MessageName};
use windrose_core::policy::{Action, Caller, Claim};

use super::stanzas::stanza_id;
use super::subscriptions::endpoint_of;
use super::{extensions, subject};
use crate::component::address::{Peer, RoomName};
use crate::component::context::StanzaContext;
use crate::component::dedupe::dedupe_key;
use crate::component::message_ids::{self, Purpose, SenderIds, names_for};
use crate::component::saying::{self, Change};
use crate::component::wire::{body, stanza};
use crate::conversations::{self, REPLY, Said, Words};
use crate::error_reply::{ErrorKind, ErrorReply};
use crate::files;
use crate::stanza::{MAX_ID_BYTES, has_type, origin_id};
use crate::trail::trail_in;
use crate::xml::{Build, Element, element};

/// It awaits nothing before a message that names no other has its place in the log.
pub(in crate::component) async fn handle_message(
    context: &mut StanzaContext,
    room: &RoomName,
    to_nick: Option<&str>,
    message: &Element,
) -> Result<(), ErrorReply> {
    if to_nick.is_some() || !has_type(message, "groupchat") {
        let why = format!(
            "a room takes only group chat; to reach a person, write to NAME@{}",
            context.service.domain
        );
        let has_purpose = Said::in_message(message).is_some()
            || (to_nick.is_none() && message.has_child("x", ns::MUC_USER));
        return if has_purpose {
            Err(ErrorKind::NOT_IMPLEMENTED.because(why))
        } else {
            Ok(())
        };
    }
    let nick = nick_of_sender(context, room)?;
    let claim = Claim {
        name: Some(nick.clone()),
        ..context.from.claim()
    };
    let incoming = Incoming {
        author: context.service.port.control().identify(claim),
        nick,
        ids: SenderIds::of(message),
        context,
        room,
        message,
    };
    let stanzas = match saying::said_in(message)? {
        Some(Said::Words(words)) => incoming.say(&words).await?,
        Some(Said::Retraction { target }) => incoming.retract(&target).await?,
        Some(Said::Reactions { target, reactions }) => incoming.react(&target, &reactions).await?,
        Some(Said::Moderation { .. }) => return Err(saying::cannot_announce_moderation()),
        Some(Said::OnlyFallback) => return Err(saying::has_only_fallback()),
        Some(Said::Encrypted) => {
            incoming.mark_encrypted().await?;
            return Err(saying::cannot_be_decrypted());
        }
        None => match message.get_child("subject", ns::JABBER_CLIENT) {
            Some(subject) => subject::set(context, room, subject.text()).await?,
            None => incoming.relay_chat_state(),
        },
    };
    context.send(stanzas);
    Ok(())
}

pub(super) fn nick_of_sender(
    context: &StanzaContext,
    room: &RoomName,
) -> Result<String, ErrorReply> {
    let rooms = context.service.rooms.lock();
    let nick = rooms
        .nick_of(room, &context.from)
        .ok_or_else(not_an_occupant)?;
    Ok(nick.to_owned())
}

pub(super) fn not_an_occupant() -> ErrorReply {
    ErrorKind::NOT_IN_ROOM.because("you are not in this room; join it")
}

/// With `forbidden`, another gateway would hold back all that follows, and with `not-acceptable` a client joins again.
fn would_show_quotation(why: &str) -> ErrorReply {
    ErrorKind::AGAINST_POLICY.because(format!("{why}; leave out the lines that start with >"))
}

/// An occupant's message. Its sender waits for the reflection, so where delivery will bring none, the method that takes
/// the message in returns one.
struct Incoming<'a> {
    context: &'a StanzaContext,
    room: &'a RoomName,
    message: &'a Element,
    author: Caller,
    nick: String,
    ids: SenderIds,
}

impl Incoming<'_> {
    async fn say(&self, words: &Words) -> Result<Vec<Element>, ErrorReply> {
        let typed = words.typed();
        let addressed = self.room.channel.join(&typed.path)?;
        let purpose = match words.replaces {
            Some(_) => Purpose::Correction,
            None => Purpose::Words,
        };
        let mut draft = Draft {
            content: Content {
                payload: Some(extensions::payload_of(self.message)),
                ..saying::content_of(self.message, words, typed.text, typed.is_action)
            },
            trail: trail_in(self.message),
            aliases: self.ids.aliases(self.source(purpose)),
            ..Draft::default()
        };
        // Another gateway sends a line again if it crashed before our reflection.
        let id = self
            .message
            .attr("id")
            .filter(|id| id.len() <= MAX_ID_BYTES);
        let dedupe = draft.trail.as_ref().map(|trail| dedupe_key(trail, id));
        let dedupe = dedupe.as_ref().map(String::as_bytes);
        // A correction keeps its message's parent, but may repeat a quotation of that.
        let mut destination = addressed.clone();
        if let Some(parent) = &words.reply_to
            && (words.replaces.is_none() || has_quoted_line(typed.text))
            && let Some((name, channel)) = self.parent_of(&draft, parent, &addressed).await?
        {
            draft.reference = Some(Reference::ReplyTo(name));
            destination = channel;
        }
        if has_quoted_line(typed.text) {
            if let Some(target) = &words.replaces {
                let found =
                    saying::locate(&self.context.session, self.names_for(target, &addressed)).await;
                destination = found.map_or_else(|_| addressed.clone(), |(_, channel)| channel);
            }
            self.check_quotations(typed.text, &destination)?;
        }
        let verdict = if let Some(target) = &words.replaces {
            self.change(target, &addressed)
                .correct(&addressed, &draft, dedupe)
                .await
        } else {
            let port = &self.context.service.port;
            port.publish(&self.author, &addressed, Submission::of_one(draft, dedupe))
                .await
        };
        let accepted = match verdict {
            Ok(accepted) => Some(accepted),
            Err(Refusal::Echo | Refusal::Loop) => None,
            Err(refusal) => return Err(refusal.into()),
        };
        let event = accepted.as_ref().and_then(Accepted::first_id);
        if let (Some(Accepted::Stored(_)), Some(event)) = (accepted, event) {
            let may_have_moved = words.replaces.is_some() || words.reply_to.is_some();
            let channel = if may_have_moved {
                self.channel_of(event).await
            } else {
                Some(addressed)
            };
            if channel.is_some_and(|channel| self.reaches_sender(&channel)) {
                return Ok(Vec::new());
            }
        }
        let reply = |id: &String| element("reply", REPLY).with("id", id);
        let reflection = self
            .reflection(&self.context.from)
            .with_children((!words.body.is_empty()).then(|| body(&words.body)))
            .with_children(files::elements_for(&words.files.attachments, None))
            .with_children(words.replaces.as_deref().map(conversations::correction))
            .with_children(words.reply_to.as_ref().map(reply))
            .with_children(
                event.map(|event| stanza_id(&self.context.service, self.room, &event.to_string())),
            );
        Ok(vec![reflection])
    }

    /// Returns the name of a reply's parent, and the channel to which the reply will go.
    async fn parent_of(
        &self,
        draft: &Draft,
        parent: &str,
        addressed: &Channel,
    ) -> Result<Option<(MessageName, Channel)>, ErrorReply> {
        let session = &self.context.session;
        let (name, channel) = match saying::locate(session, self.names_for(parent, addressed)).await
        {
            // The author of what another gateway relays would not hear of a refusal.
            Err(Refusal::UnknownMessage) if draft.trail.is_some() => return Ok(None),
            found => found?,
        };
        if addressed.contains(&channel) && session.may(Action::Publish, &channel) {
            return Ok(Some((name, channel)));
        }
        if has_quoted_line(&draft.content.text) {
            return Err(would_show_quotation(
                "this reply cannot go to its parent's channel, and would show its quotation to other readers",
            ));
        }
        Ok(Some((name, addressed.clone())))
    }

    /// A channel that the sender may not read is passed over, since a refusal would tell them of it.
    fn check_quotations(&self, text: &str, destination: &Channel) -> Result<(), ErrorReply> {
        let StanzaContext {
            service, session, ..
        } = self.context;
        for path in quoted_paths(text) {
            if let Ok(quoted) = self.room.channel.join(&path)
                && service.port.is_kept_from_readers_of(&quoted, destination)
                && session.readable_depth(&quoted).is_some()
            {
                return Err(would_show_quotation(&format!(
                    "this quotes {quoted}, which has fewer readers than {destination}, and was not sent"
                )));
            }
        }
        Ok(())
    }

    async fn retract(&self, target: &str) -> Result<Vec<Element>, ErrorReply> {
        let aliases = self.ids.aliases(self.source(Purpose::WordlessChange));
        let channel = self
            .change(target, &self.room.channel)
            .retract(&aliases)
            .await?;
        if self.reaches_sender(&channel) {
            return Ok(Vec::new());
        }
        let retraction = element("retract", conversations::RETRACT).with("id", target);
        Ok(vec![
            self.reflection(&self.context.from).with_child(retraction),
        ])
    }

    async fn react(&self, target: &str, set: &[String]) -> Result<Vec<Element>, ErrorReply> {
        let aliases = self.ids.aliases(self.source(Purpose::WordlessChange));
        let trail = trail_in(self.message);
        let channel = self
            .change(target, &self.room.channel)
            .react(set, trail.as_ref(), &aliases)
            .await?;
        if channel.is_some_and(|channel| self.reaches_sender(&channel)) {
            return Ok(Vec::new());
        }
        let reactions = conversations::reactions(target, set);
        Ok(vec![
            self.reflection(&self.context.from).with_children(reactions),
        ])
    }

    /// The marker gets an id of its own, or the sender's client would take it for a sign that the message went.
    async fn mark_encrypted(&self) -> Result<(), ErrorReply> {
        let draft = Draft {
            aliases: SenderIds::generate().aliases(self.source(Purpose::Words)),
            ..saying::encryption_marker()
        };
        let port = &self.context.service.port;
        port.publish(
            &self.author,
            &self.room.channel,
            Submission::of_one(draft, None),
        )
        .await?;
        Ok(())
    }

    /// A typing notice is for those who are here now.
    fn relay_chat_state(&self) -> Vec<Element> {
        let Some(state) = extensions::chat_state_in(self.message) else {
            return Vec::new();
        };
        if !self
            .context
            .session
            .may(Action::Publish, &self.room.channel)
        {
            return Vec::new();
        }
        let rooms = self.context.service.rooms.lock();
        let relay = |to| self.reflection(to).with_child(state.clone());
        rooms.occupants(self.room).map(relay).collect()
    }

    fn change(&self, target: &str, addressed: &Channel) -> Change<'_> {
        Change {
            port: &self.context.service.port,
            author: &self.author,
            names: self.names_for(target, addressed),
        }
    }

    /// A message keeps its sender's ids in every room that shows it, so they may have said it in any room above it.
    fn names_for(&self, id: &str, addressed: &Channel) -> Vec<MessageName> {
        let sender = self.context.from.address();
        let other_rooms = (1..=addressed.depth())
            .rev()
            .map(|depth| addressed.truncated(depth))
            .filter(|room| *room != self.room.channel);
        let mut sources = vec![self.source(Purpose::Correction)];
        for room in other_rooms {
            let source = |purpose| message_ids::in_room(&room, &sender, purpose);
            sources.extend([Purpose::Words, Purpose::Correction].map(source));
        }
        let aliases = sources.iter().filter_map(|source| source.alias(id));
        let mut names = names_for(id, self.source(Purpose::Words));
        names.extend(aliases.map(MessageName::Alias));
        names
    }

    fn source(&self, purpose: Purpose) -> IdSource {
        message_ids::in_room(&self.room.channel, &self.context.from.address(), purpose)
    }

    async fn channel_of(&self, event: EventId) -> Option<Channel> {
        let found = saying::locate(&self.context.session, vec![MessageName::Id(event)]).await;
        found.ok().map(|(_, channel)| channel)
    }

    fn reaches_sender(&self, channel: &Channel) -> bool {
        if *channel == self.room.channel {
            return true;
        }
        let endpoint = endpoint_of(self.room, &self.context.from);
        let listeners =
            self.context
                .service
                .port
                .listeners(&self.author, channel, Draft::default());
        listeners.is_ok_and(|it| it.endpoints.contains(&endpoint))
    }

    fn reflection(&self, to: &Peer) -> Element {
        let service = &self.context.service;
        let id = service
            .occupant_ids
            .of_party(self.room, self.author.party().as_ref());
        stanza(
            "message",
            &self.room.jid_of(&self.nick, &service.domain),
            to,
        )
        .with("type", "groupchat")
        .with("id", &self.ids.id)
        .with_child(origin_id(&self.ids.origin_id))
        .with_child(id.element())
    }
}
