//! One pubsub request: finding the channel that it names, and building its answer.

use windrose_core::control;
use windrose_core::model::{Channel, Depth};
use windrose_core::policy::{Access, Action};

use crate::component::context::{Answer, StanzaContext};
use crate::component::paging::Page;
use crate::error_reply::{ErrorKind, ErrorReply};
use crate::xml::{Build, Element, element};

/// One request may ask for at most this many changes, since each is a write to the store.
const MAX_CHANGES: usize = 1000;

/// A request is a `<pubsub/>`, and the child that says what is wanted.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    /// This is the id of the IQ.
    pub(super) id: Option<&'a str>,
    pub(super) whole: &'a Element,
    pub(super) action: &'a Element,
}

impl Request<'_> {
    /// The node is returned as it was spelled, since the client knows it by that spelling.
    pub(super) fn node(&self) -> Option<&str> {
        self.action.attr("node").filter(|node| !node.is_empty())
    }

    pub(super) fn channel(&self) -> Result<Channel, ErrorReply> {
        let node = self.node().ok_or_else(|| {
            ErrorKind::BAD_REQUEST
                .because("name a node")
                .with_pubsub_condition("nodeid-required")
        })?;
        Ok(Channel::from_foreign(node)?)
    }

    /// Whether a name that is hidden from the caller exists is not told: the rules refuse them
    /// next.
    pub(super) async fn existing_channel(
        &self,
        context: &StanzaContext,
    ) -> Result<Channel, ErrorReply> {
        let channel = self.channel()?;
        if context.session.access(&channel, Depth::Exact) == Access::Open {
            control::listing::get(&context.session, channel.clone()).await?;
        }
        Ok(channel)
    }

    pub(super) async fn owned_channel(
        &self,
        context: &StanzaContext,
    ) -> Result<Channel, ErrorReply> {
        let channel = self.existing_channel(context).await?;
        let permission = context.session.require_action(Action::Own, &channel);
        if permission.is_err() {
            return Err(ErrorKind::FORBIDDEN.because("this is for an owner of the node"));
        }
        Ok(channel)
    }

    /// Makes an element of the request's own namespace.
    pub(super) fn part(&self, name: &str) -> Element {
        element(name, &self.whole.ns())
    }

    /// Repeats the request's action and node in an element that can hold the answer.
    pub(super) fn echo(&self) -> Element {
        self.part(self.action.name())
            .with_optional("node", self.node())
    }

    pub(super) fn answer_with(&self, child: Element) -> Answer {
        Ok(Some(self.part("pubsub").with_child(child)))
    }

    pub(super) fn answer_with_page(&self, page: Page) -> Answer {
        let (entries, set) = page.finish();
        Ok(Some(
            self.part("pubsub")
                .with_child(self.echo().with_children(entries))
                .with_children(set),
        ))
    }

    /// Each entry comes with an id to page by.
    pub(super) fn answer_with_list(
        &self,
        context: &StanzaContext,
        entries: impl Iterator<Item = (String, Element)>,
    ) -> Answer {
        let bytes = context.service.max_answer_bytes();
        let page = Page::of(self.whole, entries.collect(), bytes)?;
        self.answer_with_page(page)
    }

    /// Returns the children of the action, which each ask for a change.
    pub(super) fn changes(&self) -> Result<Vec<&Element>, ErrorReply> {
        let changes: Vec<&Element> = self.action.children().collect();
        if changes.len() <= MAX_CHANGES {
            Ok(changes)
        } else {
            Err(ErrorKind::TOO_LARGE.because(format!("ask for {MAX_CHANGES} changes at a time")))
        }
    }

    /// The other changes were made. Those that failed are listed as they still stand.
    pub(super) fn answer_to_changes(&self, failed: Vec<(Element, ErrorReply)>) -> Answer {
        let (entries, errors): (Vec<_>, Vec<_>) = failed.into_iter().unzip();
        let listed = self
            .part("pubsub")
            .with_child(self.echo().with_children(entries));
        match errors.into_iter().next() {
            None => Ok(None),
            Some(error) if [ErrorKind::BUSY, ErrorKind::NOT_IMPLEMENTED].contains(&error.kind) => {
                Err(error)
            }
            Some(error) => Err(ErrorKind::NOT_ACCEPTABLE
                .because(error.text())
                .with_sibling(listed)),
        }
    }
}

/// Notes the refusal, and says why somebody may not read a node.
pub(super) fn read_refusal(context: &StanzaContext, channel: &Channel) -> ErrorReply {
    context
        .session
        .note_refusal(Action::Subscribe(Depth::Exact), channel);
    match context.session.access(channel, Depth::Exact) {
        Access::Restricted => ErrorKind::NOT_ALLOWED
            .because("this node is for its members; ask an owner")
            .with_pubsub_condition("closed-node"),
        Access::OnApproval => ErrorKind::NOT_AUTHORIZED
            .because("subscribe, and wait for an owner's approval")
            .with_pubsub_condition("not-subscribed"),
        Access::Barred | Access::Open => {
            ErrorKind::FORBIDDEN.because("the rules do not let you read this node; ask an owner")
        }
    }
}
