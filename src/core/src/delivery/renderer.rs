//! Looking up what an entry refers to, and making its rendition for one reader.

use std::sync::Arc;

use super::conversation_cache::Conversation;
use super::rendition::Rendition;
use crate::log::store::StoreError;
use crate::log::{AttachmentViewer, Log, PolicyStore};
use crate::model::{Address, Entry, Envelope, Event, MessageChange, Name};
use crate::policy::{Abilities, FileReader, Support};

pub(crate) struct Renderer<'a> {
    pub(crate) log: &'a Log,
    pub(crate) policy: &'a PolicyStore,
    pub(crate) abilities: Abilities,
    /// The link that the rendition goes out by.
    pub(crate) link: Option<&'a Name>,
    /// The person whose endpoint it goes to.
    pub(crate) person: Option<Address>,
    /// The one for whom the URLs of files are signed.
    pub(crate) file_reader: Option<FileReader>,
    /// Whether the reader may be shown an earlier message's words.
    pub(crate) may_quote: &'a (dyn Fn(&Entry) -> bool + Sync),
}

impl Renderer<'_> {
    pub(crate) async fn render(
        &self,
        entry: &Entry,
        conversation: &Conversation,
    ) -> Result<Rendition, StoreError> {
        self.render_with(entry, conversation, |_| ()).await
    }

    /// `adapt` may change the event before any fallback is written into it.
    pub(crate) async fn render_with(
        &self,
        entry: &Entry,
        conversation: &Conversation,
        adapt: impl FnOnce(&mut Arc<Event>),
    ) -> Result<Rendition, StoreError> {
        let mut rendition = Rendition::verbatim(Arc::clone(&entry.event));
        let mut version = entry.cursor;
        let mut abilities = self.abilities;
        if entry.event.change().is_some() {
            if let Some(target) = self.target(entry, conversation).await? {
                // No place lets the gateway correct what somebody else has said there.
                if self.link.is_some() && target.link.as_ref() == self.link {
                    abilities.corrections = Support::Fallback;
                }
                rendition.set_target(target);
            }
        } else if abilities.takes_newest_text
            && self.log.recent_changes.lock().may_have_changed(entry)
            && let Some(message) = conversation.message(self.log, entry).await?
        {
            rendition = Rendition::as_it_stands(message);
            version = message.newest.cursor;
        }
        let viewer = AttachmentViewer {
            log: self.log,
            policy: self.policy,
        };
        viewer
            .show(&mut rendition.event, version, self.file_reader.as_ref())
            .await?;
        if let Some(MessageChange::Reaction { .. }) = entry.event.change() {
            let reactions = conversation.reactions(self.log, entry).await?;
            rendition
                .set_all_reactions(reactions, entry.cursor, |event| self.came_from_there(event));
        }
        self.add_parent(entry, conversation, &mut rendition).await?;
        adapt(&mut rendition.event);
        rendition.write_fallbacks(abilities);
        Ok(rendition)
    }

    fn came_from_there(&self, event: &Event) -> bool {
        match &event.origin.link {
            Some(link) => self.link == Some(link),
            None => self.person.as_ref() == Some(&event.sender.address),
        }
    }

    /// The message that a change concerns, unless all of it has passed its `retain` time.
    async fn target(
        &self,
        entry: &Entry,
        conversation: &Conversation,
    ) -> Result<Option<Envelope>, StoreError> {
        let Some(MessageChange::Deletion(deleted)) = entry.event.change() else {
            let message = conversation.message(self.log, entry).await?;
            return Ok(message.map(|message| message.envelope.clone()));
        };
        // A place may have given its id only after the deletion.
        let mut envelope = deleted.envelope.clone();
        for alias in &conversation.changes(self.log, entry).await?.aliases {
            if !envelope.aliases.contains(alias) {
                envelope.aliases.push(alias.clone());
            }
        }
        Ok(Some(envelope))
    }

    async fn add_parent(
        &self,
        entry: &Entry,
        conversation: &Conversation,
        rendition: &mut Rendition,
    ) -> Result<(), StoreError> {
        let support = self.abilities.replies;
        let is_wanted = match support {
            Support::Native => true,
            // The reply itself has had the quotation.
            Support::Fallback => entry.event.change().is_none(),
            Support::None => false,
        };
        if !is_wanted {
            return Ok(());
        }
        let Some(parent) = conversation.parent(self.log, entry).await? else {
            return Ok(());
        };
        // A reply that has stayed apart from its parent has other readers.
        if *parent.channel() != entry.event.channel || !(self.may_quote)(&parent.first) {
            return Ok(());
        }
        let needs_no_quotation = support == Support::Fallback
            && conversation.previous(self.log, entry).await? == Some(parent.id());
        if !needs_no_quotation {
            rendition.set_parent(parent);
        }
        Ok(())
    }
}
