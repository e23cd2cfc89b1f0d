//! Chat that is sent to a person, or to the bot about a message that it has delivered.

use tokio_xmpp::parsers::ns;
use windrose_core::control::ControlError;
use windrose_core::format::chat::split_action;
use windrose_core::ingest::{Accepted, Draft, Reachability, Reference, Refusal, Submission};
use windrose_core::model::{Channel, IdSource, Party, PrincipalName, chat_channel};

use crate::component::address::jid_of_person;
use crate::component::context::StanzaContext;
use crate::component::message_ids::{self, SenderIds, names_for};
use crate::component::saying::{self, Change};
use crate::component::wire::stanza;
use crate::conversations::{Said, Words};
use crate::error_reply::{ErrorKind, ErrorReply};
use crate::line;
use crate::stanza::{MAX_ID_BYTES, has_type};
use crate::trail::trail_in;
use crate::xml::{Build, Element};

/// It awaits nothing before a message that names no other has its place in the log.
pub(in crate::component) async fn handle_message(
    context: &StanzaContext,
    recipient: PrincipalName,
    message: &Element,
) -> Result<(), ErrorReply> {
    let Some(said) = saying::said_in(message)? else {
        return note_receipt(context, message).await;
    };
    if has_type(message, "groupchat") {
        return Err(
            ErrorKind::UNAVAILABLE.because("this is a person; the name of a room starts with #")
        );
    }
    let jid = jid_of_person(&recipient, &context.service.domain).unwrap_or_default();
    let incoming = Incoming {
        context,
        message,
        source: message_ids::in_chat(&context.from, &jid),
        recipient: Some(Party::Member(recipient)),
    };
    incoming.take_in(said).await
}

/// Takes in something that was said to the bot, and that names an earlier message.
pub(in crate::component) async fn handle_reference(
    context: &StanzaContext,
    said: Said,
    message: &Element,
) -> Result<(), ErrorReply> {
    let incoming = Incoming {
        context,
        message,
        source: message_ids::in_chat(&context.from, &context.service.domain),
        recipient: None,
    };
    incoming.take_in(said).await
}

/// A receipt for something unknown is not answered, since nobody would read the error.
pub(in crate::component) async fn note_receipt(
    context: &StanzaContext,
    message: &Element,
) -> Result<(), ErrorReply> {
    let received = message.get_child("received", ns::RECEIPTS);
    let Some(event) = received.and_then(|it| line::message_in_id(it.attr("id")?)) else {
        return Ok(());
    };
    match context
        .service
        .port
        .note_receipt(&context.session, event)
        .await
    {
        Ok(()) | Err(ControlError::NotFound(_)) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

struct Incoming<'a> {
    context: &'a StanzaContext,
    message: &'a Element,
    source: IdSource,
    /// What is said to the bot has none, and goes where the message went that it names.
    recipient: Option<Party>,
}

impl Incoming<'_> {
    async fn take_in(&self, said: Said) -> Result<(), ErrorReply> {
        match said {
            Said::Words(words) => self.say(&words).await?,
            Said::Retraction { target } => {
                self.change(&target).retract(&[]).await?;
            }
            Said::Reactions { target, reactions } => {
                let trail = trail_in(self.message);
                self.change(&target)
                    .react(&reactions, trail.as_ref(), &[])
                    .await?;
            }
            Said::Moderation { .. } => return Err(saying::cannot_announce_moderation()),
            Said::OnlyFallback => return Err(saying::has_only_fallback()),
            Said::Encrypted => {
                if self.recipient.is_some() {
                    self.mark_encrypted().await?;
                }
                return Err(saying::cannot_be_decrypted());
            }
        }
        Ok(())
    }

    async fn say(&self, words: &Words) -> Result<(), Refusal> {
        let (is_action, text) = split_action(&words.body);
        let mut draft = Draft {
            content: saying::content_of(self.message, words, text, is_action),
            recipient: self.recipient.clone(),
            trail: trail_in(self.message),
            aliases: SenderIds::of(self.message).aliases(self.source),
            wants_receipt: self.message.has_child("request", ns::RECEIPTS),
            ..Draft::default()
        };
        let verdict = if let Some(target) = &words.replaces {
            self.change(target)
                .correct(&Channel::root(), &draft, None)
                .await
        } else if let Some(parent) = &words.reply_to {
            let names = names_for(parent, self.source);
            let (name, parents_channel) = saying::locate(&self.context.session, names).await?;
            draft.reference = Some(Reference::ReplyTo(name));
            let channel = if self.recipient.is_some() {
                chat_channel()
            } else {
                parents_channel
            };
            self.publish(&channel, draft).await
        } else {
            self.publish(&chat_channel(), draft).await
        };
        match verdict {
            Ok(accepted) => self.prepare_error(&accepted),
            Err(Refusal::Echo | Refusal::Loop) => {}
            Err(refusal) => return Err(refusal),
        }
        Ok(())
    }

    async fn mark_encrypted(&self) -> Result<Accepted, Refusal> {
        let draft = Draft {
            recipient: self.recipient.clone(),
            ..saying::encryption_marker()
        };
        self.publish(&chat_channel(), draft).await
    }

    async fn publish(&self, channel: &Channel, draft: Draft) -> Result<Accepted, Refusal> {
        let submission = Submission {
            reachability: Reachability::Eventually,
            ..Submission::of(vec![draft])
        };
        let StanzaContext {
            service, session, ..
        } = self.context;
        service
            .port
            .publish(session.caller(), channel, submission)
            .await
    }

    /// The message may yet turn out to be undeliverable.
    fn prepare_error(&self, accepted: &Accepted) {
        let id = self
            .message
            .attr("id")
            .filter(|id| id.len() <= MAX_ID_BYTES);
        let to = self.message.attr("to").unwrap_or_default();
        let error = stanza("message", to, &self.context.from).with_optional("id", id);
        if let Some(event) = accepted.first_id() {
            self.context.service.chat_errors.lock().insert(event, error);
        }
    }

    fn change(&self, target: &str) -> Change<'_> {
        Change {
            port: &self.context.service.port,
            author: self.context.session.caller(),
            names: names_for(target, self.source),
        }
    }
}
