//! Publishing and retracting items.

use tokio_xmpp::parsers::ns;
use windrose_core::control;
use windrose_core::ingest::{Draft, Refusal, Submission};
use windrose_core::model::{Channel, Content};
use windrose_core::policy::{Action, ItemRules, Policy};

use super::items::MAX_ID_BYTES;
use super::request::Request;
use super::{configuration, nodes};
use crate::atom::ATOM;
use crate::component::context::{Answer, StanzaContext};
use crate::component::dedupe::dedupe_key;
use crate::component::form::{SubmittedForm, read_switch};
use crate::error_reply::{ErrorKind, ErrorReply};
use crate::item;
use crate::trail::trail_on;
use crate::xml::{Build, Element, is_shallow};

const PUBLISH_OPTIONS: &str = "http://jabber.org/protocol/pubsub#publish-options";

/// Without options it awaits nothing before the item has its place in the log.
pub(super) async fn publish(context: &StanzaContext, request: Request<'_>) -> Answer {
    let channel = request.channel()?;
    let options = request.whole.get_child("publish-options", ns::PUBSUB);
    if let Some(options) = options.and_then(SubmittedForm::within) {
        meet_preconditions(context, &channel, &options).await?;
    }
    let rules = context.service.port.control().item_rules(&channel);
    let content = match content_in(context, request, &rules) {
        Ok(content) => content,
        Err(error) => {
            let permission = context.session.require_action(Action::Publish, &channel);
            if permission.is_err() {
                return Err(ErrorKind::FORBIDDEN.because("you may not publish here"));
            }
            return Err(error);
        }
    };
    let id = content.key.clone();
    let trail = trail_on(request.action);
    // Another gateway sends an item again if it crashed before our answer.
    let dedupe = trail.as_ref().map(|trail| dedupe_key(trail, request.id));
    let draft = Draft {
        content,
        trail,
        ..Draft::default()
    };
    let dedupe = dedupe.as_ref().map(String::as_bytes);
    let submission = Submission::of_one(draft, dedupe);
    let port = &context.service.port;
    let verdict = port
        .publish(context.session.caller(), &channel, submission)
        .await;
    let has_item = request.action.children().next().is_some();
    let id = match verdict {
        // It has been here. An error would have its sender set it aside as undelivered.
        Err(Refusal::Echo | Refusal::Loop) => id,
        Err(refusal) => return Err(refusal.into()),
        Ok(accepted) if has_item => id.or_else(|| accepted.first_id().map(|id| id.to_string())),
        Ok(_) => None,
    };
    let item = id.map(|id| request.part("item").with("id", id));
    request.answer_with(request.echo().with_children(item))
}

pub(super) async fn retract(context: &StanzaContext, request: Request<'_>) -> Answer {
    let channel = request.existing_channel(context).await?;
    let ids: Option<Vec<String>> = request
        .changes()?
        .iter()
        .map(|item| {
            item.attr("id")
                .filter(|id| !id.is_empty())
                .map(str::to_owned)
        })
        .collect();
    let ids = ids
        .filter(|ids| !ids.is_empty())
        .ok_or_else(|| malformed("name the item by its id", "item-required"))?;
    if context.session.may(Action::Publish, &channel) {
        nodes::require_persistence(context, &channel)?;
    }
    // The XEP lets a request ask for notifications, not forbid them.
    let announced = request
        .action
        .attr("notify")
        .and_then(read_switch)
        .filter(|notify| *notify);
    control::items::retract(&context.session, channel, ids, announced).await?;
    Ok(None)
}

fn content_in(
    context: &StanzaContext,
    request: Request<'_>,
    rules: &ItemRules,
) -> Result<Content, ErrorReply> {
    let mut items = request.action.children();
    let takes_items = rules.persist || rules.announce_payloads;
    let item = match (items.next(), items.next()) {
        (None, _) if rules.persist => {
            return Err(malformed(
                "this node keeps items; send one",
                "item-required",
            ));
        }
        (Some(_), _) if !takes_items => {
            return Err(malformed(
                "this node only notifies; send no item",
                "item-forbidden",
            ));
        }
        (item, None) if item.is_none_or(|item| item.name() == "item") => item,
        _ => return Err(ErrorKind::BAD_REQUEST.because("publish one <item/> at a time")),
    };
    let mut payloads = item.into_iter().flat_map(Element::children);
    let payload = match (payloads.next(), payloads.next()) {
        (None, _) if rules.announce_payloads => {
            return Err(malformed("the item needs a payload", "payload-required"));
        }
        (payload, None) if payload.is_none_or(|payload| is_of_type(payload, rules)) => payload,
        _ => {
            return Err(malformed(
                "an item holds one element, of the node's pubsub#type",
                "invalid-payload",
            ));
        }
    };
    let id = item
        .and_then(|item| item.attr("id"))
        .filter(|id| !id.is_empty());
    if id.is_some_and(|id| id.len() > MAX_ID_BYTES || id.contains(char::is_control)) {
        return Err(ErrorKind::NOT_ACCEPTABLE.because(format!(
            "an item's id is one line of at most {MAX_ID_BYTES} bytes"
        )));
    }
    let content = item::content_of(payload);
    let most = context.service.max_payload_bytes();
    let stored = content.payload.as_ref();
    let is_too_large = stored.is_some_and(|stored| stored.bytes.len() > most);
    if is_too_large || !payload.is_none_or(is_shallow) {
        let why = format!("a payload may hold {most} bytes, and must not be nested deeply");
        return Err(ErrorKind::NOT_ACCEPTABLE
            .because(why)
            .with_pubsub_condition("payload-too-big"));
    }
    Ok(Content {
        key: id.map(str::to_owned),
        ..content
    })
}

/// A profile such as XEP-0472's is a type of Atom entries, and not their namespace.
fn is_of_type(payload: &Element, rules: &ItemRules) -> bool {
    rules.payload_type.as_deref().is_none_or(|kind| {
        payload.has_ns(kind) || (payload.has_ns(ATOM) && kind.starts_with("urn:xmpp:"))
    })
}

/// A node that does not exist is created to meet them.
async fn meet_preconditions(
    context: &StanzaContext,
    channel: &Channel,
    options: &SubmittedForm,
) -> Result<(), ErrorReply> {
    let unmet = |why: String| {
        ErrorKind::CONFLICT
            .because(why)
            .with_pubsub_condition("precondition-not-met")
    };
    if !options.may_be(PUBLISH_OPTIONS) {
        return Err(ErrorKind::BAD_REQUEST.because(format!("FORM_TYPE must be {PUBLISH_OPTIONS}")));
    }
    if let Some(unknown) = options.unknown(configuration::FIELDS).next() {
        return Err(unmet(format!("no node here has the option {unknown:?}")));
    }
    let wanted = |policy: &Policy| {
        options
            .apply(configuration::FIELDS, policy)
            .map_err(|error| unmet(error.to_string()))
    };
    if context.session.may(Action::Create, channel)
        && control::listing::get(&context.session, channel.clone())
            .await
            .is_err()
    {
        // If somebody was quicker, their node is compared.
        let policy = wanted(&Policy::default())?;
        let _ =
            control::policies::create_with_policy(&context.session, channel.clone(), policy).await;
    }
    match control::policies::policy(&context.session, channel) {
        _ if !context.session.may(Action::Publish, channel) => Ok(()),
        Ok(policy) if wanted(&policy)? == policy => Ok(()),
        _ => Err(unmet("the node is configured otherwise".into())),
    }
}

fn malformed(why: &str, condition: &str) -> ErrorReply {
    ErrorKind::BAD_REQUEST
        .because(why)
        .with_pubsub_condition(condition)
}
