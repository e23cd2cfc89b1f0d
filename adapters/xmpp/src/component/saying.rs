//! Handing what a message says to the core, alike for rooms, people and the bot.

use tokio_xmpp::parsers::ns;
use windrose_core::adapter::Port;
use windrose_core::control::{self, Session};
use windrose_core::format::fallback;
use windrose_core::ingest::{Accepted, Draft, Reference, Refusal, Submission};
use windrose_core::model::{Alias, Channel, Content, MessageName, Trail};
use windrose_core::policy::Caller;

use crate::conversations::{
    CORRECT, FASTEN, REACTIONS, REPLY, RETRACT, Said, WHY_NOT_ENCRYPTED, WHY_NOT_FALLBACK, Words,
    with_first_known,
};
use crate::error_reply::{ErrorKind, ErrorReply};
use crate::xml::Element;

/// Whether a message may refer to an earlier one, and so must wait for that and be waited for.
pub(super) fn names_earlier(message: &Element) -> bool {
    let namespaces = [CORRECT, FASTEN, REACTIONS, REPLY, RETRACT];
    let names = |child: &Element| namespaces.iter().any(|namespace| child.has_ns(*namespace));
    message.children().any(names)
}

/// Gives nothing for a message that says nothing, such as a typing notice.
pub(super) fn said_in(message: &Element) -> Result<Option<Said>, ErrorReply> {
    let said = Said::in_message(message);
    if said.is_none() && names_earlier(message) {
        return Err(ErrorKind::BAD_REQUEST
            .because("this names no message, or has no words of its own; nothing was sent"));
    }
    Ok(said)
}

/// Makes the content of a message. `text` is its body, without an instance or `/me`.
pub(super) fn content_of(message: &Element, words: &Words, text: &str, is_action: bool) -> Content {
    let part = |name: &str| {
        let part = message.get_child(name, ns::JABBER_CLIENT);
        part.map(Element::text).filter(|it| !it.is_empty())
    };
    words.files.add_to(Content {
        text: text.to_owned(),
        action: is_action,
        subject: part("subject"),
        // A client copies a reply's thread from its parent, which may have other readers.
        thread: part("thread").filter(|_| !message.has_child("reply", REPLY)),
        ..Content::default()
    })
}

/// Makes what readers get in the place of an encrypted message.
pub(super) fn encryption_marker() -> Draft {
    Draft {
        content: Content {
            text: fallback::ENCRYPTED.into(),
            ..Content::default()
        },
        ..Draft::default()
    }
}

pub(super) fn cannot_be_decrypted() -> ErrorReply {
    ErrorKind::NOT_ACCEPTABLE.because(WHY_NOT_ENCRYPTED)
}

pub(super) fn has_only_fallback() -> ErrorReply {
    ErrorKind::BAD_REQUEST.because(WHY_NOT_FALLBACK)
}

pub(super) fn cannot_announce_moderation() -> ErrorReply {
    ErrorKind::FORBIDDEN.because("only a room announces a moderation; ask the room for one")
}

/// Finds the first of some names that stands for a message which the caller can see, and that message's channel.
pub(super) async fn locate(
    session: &Session,
    names: Vec<MessageName>,
) -> Result<(MessageName, Channel), Refusal> {
    let attempt = |name: MessageName| async move {
        let channel = control::messages::channel_of(session, &name).await?;
        Ok((name, channel))
    };
    with_first_known(names, attempt).await
}

/// Somebody who changes one of the messages that `names` may stand for.
pub(super) struct Change<'a> {
    pub(super) port: &'a Port,
    pub(super) author: &'a Caller,
    pub(super) names: Vec<MessageName>,
}

impl Change<'_> {
    /// The message must lie at or below `within`.
    pub(super) async fn correct(
        self,
        within: &Channel,
        draft: &Draft,
        dedupe: Option<&[u8]>,
    ) -> Result<Accepted, Refusal> {
        let attempt = |name| {
            let draft = Draft {
                reference: Some(Reference::Replaces(name)),
                ..draft.clone()
            };
            self.port
                .publish(self.author, within, Submission::of_one(draft, dedupe))
        };
        with_first_known(self.names, attempt).await
    }

    pub(super) async fn retract(self, aliases: &[Alias]) -> Result<Channel, Refusal> {
        let Self {
            port,
            author,
            names,
        } = self;
        let attempt = |name| async move { port.retract(author, &name, aliases.to_vec()).await };
        with_first_known(names, attempt).await
    }

    /// Gives the channel of the new entry, if there is one.
    pub(super) async fn react(
        self,
        set: &[String],
        trail: Option<&Trail>,
        aliases: &[Alias],
    ) -> Result<Option<Channel>, Refusal> {
        let Self {
            port,
            author,
            names,
        } = self;
        let attempt = |name| async move {
            port.react(
                author,
                &name,
                set.to_vec(),
                trail.cloned(),
                aliases.to_vec(),
            )
            .await
        };
        match with_first_known(names, attempt).await {
            Err(Refusal::Echo | Refusal::Loop) => Ok(None),
            verdict => verdict,
        }
    }
}
