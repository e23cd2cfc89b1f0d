//! Publish-subscribe (XEP-0060). A node is a channel, and an item's id is an event's `key`.

mod affiliations;
mod approvals;
mod configuration;
mod items;
mod lookup;
mod nodes;
mod notifications;
mod options;
mod publishing;
mod request;
mod subscribers;
mod subscriptions;

use tokio_xmpp::parsers::ns;

pub(super) use self::approvals::{
    COMMANDS, GET_PENDING, GET_PENDING_NAME, approval_in, approval_request_for, handle_approval,
    run_command,
};
pub(super) use self::items::item_names;
pub(super) use self::nodes::node_info;
pub(super) use self::notifications::{dispatch, handle_arrival};
use self::request::Request;
use super::context::{Answer, StanzaContext};
use crate::error_reply::ErrorKind;
use crate::stanza::has_type;
use crate::xml::Element;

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

pub(super) fn is_plain_publish(iq: &Element) -> bool {
    let is_plain = |pubsub: &Element| pubsub.children().all(|child| child.name() == "publish");
    has_type(iq, "set") && iq.get_child("pubsub", ns::PUBSUB).is_some_and(is_plain)
}

pub(super) async fn answer(
    context: &mut StanzaContext,
    id: Option<&str>,
    whole: &Element,
    is_set: bool,
) -> Answer {
    let is_modifier = |child: &Element| match child.name() {
        "options" => whole.has_child("subscribe", ns::PUBSUB),
        "configure" => whole.has_child("create", ns::PUBSUB),
        name => name == "publish-options",
    };
    let action = whole
        .children()
        .find(|child| child.ns() == whole.ns() && !is_modifier(child));
    let request = Request {
        id,
        whole,
        action: action
            .ok_or_else(|| ErrorKind::BAD_REQUEST.because("<pubsub/> holds no request"))?,
    };
    let is_for_owner = whole.has_ns(ns::PUBSUB_OWNER);
    match (is_for_owner, request.action.name(), is_set) {
        (false, "publish", true) => publishing::publish(context, request).await,
        (false, "retract", true) => publishing::retract(context, request).await,
        (false, "items", false) => items::retrieve(context, request).await,
        (false, "subscribe", true) => subscriptions::subscribe(context, request).await,
        (false, "unsubscribe", true) => subscriptions::unsubscribe(context, request).await,
        (false, "subscriptions", false) => subscriptions::list(context, request).await,
        // slixmpp submits the form in a get.
        (false, "options", false) if is_submitted(request.action) => {
            subscriptions::set_options(context, request).await
        }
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
        _ => Err(ErrorKind::BAD_REQUEST
            .because("XEP-0060 has no such request; check its namespace, and get or set")),
    }
}

fn is_submitted(parent: &Element) -> bool {
    parent
        .get_child("x", ns::DATA_FORMS)
        .is_some_and(|form| has_type(form, "submit"))
}
