//! Publish-subscribe (XEP-0060). A node is a channel, and an item's id is an event's `key`.

mod affiliations;
mod approvals;
mod configuration;
mod items;
mod nodes;
mod notifications;
mod options;
mod publishing;
mod subscribers;
mod subscriptions;

use tokio_xmpp::parsers::ns;
use windrose_core::control;
use windrose_core::model::{Channel, Depth};
use windrose_core::policy::{Access, Action};

pub(super) use self::approvals::{
    COMMANDS, GET_PENDING, GET_PENDING_NAME, approval_in, approval_request_for, handle_approval, run_command,
};
pub(super) use self::items::item_names;
pub(super) use self::nodes::node_info;
pub(super) use self::notifications::{Notifications, dispatch, handle_arrival};
use super::context::{Answer, StanzaContext};
use super::fault::{Fault, Kind};
use super::paging::Page;
use crate::stanza::has_type;
use crate::xml::{Build, Element, element};

pub(super) const FEATURES: &[&str] = &[
    "access-authorize",
    "access-open",
    "access-whitelist",
    "auto-create",
    "config-node",
    "config-node-max",
    "create-and-configure",
    "create-nodes",
    "delete-items",
    "delete-nodes",
    "get-pending",
    "instant-nodes",
    "item-ids",
    "last-published",
    "leased-subscription",
    "manage-subscriptions",
    "member-affiliation",
    "meta-data",
    "modify-affiliations",
    "multi-items",
    "outcast-affiliation",
    "persistent-items",
    "publish",
    "publish-options",
    "publisher-affiliation",
    "purge-nodes",
    "retract-items",
    "retrieve-affiliations",
    "retrieve-default",
    "retrieve-default-sub",
    "retrieve-items",
    "retrieve-subscriptions",
    "rsm",
    "subscribe",
    "subscription-notifications",
    "subscription-options",
];

/// The most changes that one request may ask for.
const MAX_CHANGES: usize = 1000;

/// A `<pubsub/>`, and the child that says what is wanted.
#[derive(Clone, Copy)]
struct Request<'a> {
    /// Of its IQ.
    id: Option<&'a str>,
    whole: &'a Element,
    verb: &'a Element,
}

pub(super) fn is_plain_publish(iq: &Element) -> bool {
    let is_plain = |pubsub: &Element| pubsub.children().all(|child| child.name() == "publish");
    has_type(iq, "set") && iq.get_child("pubsub", ns::PUBSUB).is_some_and(is_plain)
}

pub(super) async fn answer(context: &mut StanzaContext, id: Option<&str>, whole: &Element, is_set: bool) -> Answer {
    let is_aside = |child: &Element| match child.name() {
        "options" => whole.has_child("subscribe", ns::PUBSUB),
        "configure" => whole.has_child("create", ns::PUBSUB),
        name => name == "publish-options",
    };
    let verb = whole.children().find(|child| child.ns() == whole.ns() && !is_aside(child));
    let request =
        Request { id, whole, verb: verb.ok_or_else(|| Kind::BAD_REQUEST.because("<pubsub/> holds no request"))? };
    match (whole.has_ns(ns::PUBSUB_OWNER), request.verb.name(), is_set) {
        (false, "publish", true) => publishing::publish(context, request).await,
        (false, "retract", true) => publishing::retract(context, request).await,
        (false, "items", false) => items::retrieve(context, request).await,
        (false, "subscribe", true) => subscriptions::subscribe(context, request).await,
        (false, "unsubscribe", true) => subscriptions::unsubscribe(context, request).await,
        (false, "subscriptions", false) => subscriptions::list(context, request).await,
        // slixmpp submits the form in a get.
        (false, "options", false) if is_submitted(request.verb) => subscriptions::set_options(context, request).await,
        (false, "options", false) => subscriptions::show_options(context, request).await,
        (false, "options", true) => subscriptions::set_options(context, request).await,
        (false, "default", false) => subscriptions::default_options(context, request).await,
        (false, "affiliations", false) => affiliations::list_own(context, request),
        (false, "create", true) => nodes::create(context, request).await,
        (true, "configure", false) => nodes::show_configuration(context, request).await,
        (true, "configure", true) => nodes::configure(context, request).await,
        (true, "default", false) => nodes::default_configuration(context, request),
        (true, "delete", true) => nodes::delete(context, request).await,
        (true, "purge", true) => nodes::purge(context, request).await,
        (true, "subscriptions", false) => subscribers::list(context, request).await,
        (true, "subscriptions", true) => subscribers::change(context, request).await,
        (true, "affiliations", false) => affiliations::list(context, request).await,
        (true, "affiliations", true) => affiliations::change(context, request).await,
        _ => Err(Kind::BAD_REQUEST.because("XEP-0060 has no such request; check its namespace, and get or set")),
    }
}

impl Request<'_> {
    /// As it was spelled.
    fn node(&self) -> Option<&str> {
        self.verb.attr("node").filter(|node| !node.is_empty())
    }

    fn channel(&self) -> Result<Channel, Fault> {
        let node = self.node().ok_or_else(|| Kind::BAD_REQUEST.because("name a node").detailed("nodeid-required"))?;
        Ok(Channel::from_foreign(node)?)
    }

    /// Whether a name that is hidden from the caller exists is not told: the rules refuse them next.
    async fn existing_channel(&self, context: &StanzaContext) -> Result<Channel, Fault> {
        let channel = self.channel()?;
        if context.session.access(&channel, Depth::Exact) == Access::Open {
            control::listing::get(&context.session, channel.clone()).await?;
        }
        Ok(channel)
    }

    async fn owned_channel(&self, context: &StanzaContext) -> Result<Channel, Fault> {
        let channel = self.existing_channel(context).await?;
        let refusal = |_| Kind::FORBIDDEN.because("this is for an owner of the node");
        context.session.require_action(Action::Own, &channel).map(|()| channel).map_err(refusal)
    }

    /// An element of the request's own namespace.
    fn part(&self, name: &str) -> Element {
        element(name, &self.whole.ns())
    }

    /// The request's verb and node, to hold the answer.
    fn echo(&self) -> Element {
        self.part(self.verb.name()).with_any("node", self.node())
    }

    fn answer_with(&self, child: Element) -> Answer {
        Ok(Some(self.part("pubsub").holding(child)))
    }

    fn answer_with_page(&self, page: Page) -> Answer {
        let (entries, set) = page.finish();
        Ok(Some(self.part("pubsub").holding(self.echo().holding_all(entries)).holding_all(set)))
    }

    /// Each entry comes with an id to page by.
    fn answer_with_list(&self, context: &StanzaContext, entries: impl Iterator<Item = (String, Element)>) -> Answer {
        self.answer_with_page(Page::of(self.whole, entries.collect(), context.service.room_inside())?)
    }

    /// The children of the verb that each ask for a change.
    fn changes(&self) -> Result<Vec<&Element>, Fault> {
        let changes: Vec<&Element> = self.verb.children().collect();
        match changes.len() <= MAX_CHANGES {
            true => Ok(changes),
            false => Err(Kind::TOO_LARGE.because(format!("ask for {MAX_CHANGES} changes at a time"))),
        }
    }

    /// The other changes were made. Those that failed are listed as they still stand.
    fn answer_to_changes(&self, failed: Vec<(Element, Fault)>) -> Answer {
        let (entries, faults): (Vec<_>, Vec<_>) = failed.into_iter().unzip();
        let listed = self.part("pubsub").holding(self.echo().holding_all(entries));
        match faults.into_iter().next() {
            None => Ok(None),
            Some(fault) if [Kind::BUSY, Kind::NOT_IMPLEMENTED].contains(&fault.kind) => Err(fault),
            Some(fault) => Err(Kind::NOT_ACCEPTABLE.because(fault.text()).beside(listed)),
        }
    }
}

fn is_submitted(parent: &Element) -> bool {
    parent.get_child("x", ns::DATA_FORMS).is_some_and(|form| has_type(form, "submit"))
}

/// Why somebody may not read a node.
fn closed(context: &StanzaContext, channel: &Channel) -> Fault {
    context.session.note_refusal(Action::Subscribe(Depth::Exact), channel);
    match context.session.access(channel, Depth::Exact) {
        Access::Restricted => {
            Kind::NOT_ALLOWED.because("this node is for its members; ask an owner").detailed("closed-node")
        }
        Access::OnApproval => {
            Kind::NOT_AUTHORIZED.because("subscribe, and wait for an owner's approval").detailed("not-subscribed")
        }
        Access::Barred | Access::Open => {
            Kind::FORBIDDEN.because("the rules do not let you read this node; ask an owner")
        }
    }
}
