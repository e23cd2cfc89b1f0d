//! Creating, describing, configuring, purging and deleting nodes.

use tokio_xmpp::parsers::ns;
use windrose_core::control;
use windrose_core::control::ControlError;
use windrose_core::model::{Channel, EventId, Precondition, Version};
use windrose_core::policy::{Action, Policy, Role};

use super::approvals::{COMMANDS, GET_PENDING, GET_PENDING_NAME};
use super::request::Request;
use super::{configuration, lookup};
use crate::component::context::{Answer, StanzaContext};
use crate::component::entity_info::{Info, identity};
use crate::component::form::{SubmittedForm, field, form};
use crate::error_reply::{ErrorKind, ErrorReply};
use crate::xml::{Build, Element};

const METADATA: &str = "http://jabber.org/protocol/pubsub#meta-data";
/// A client sends a hidden field back, so a form that was fetched before another owner's change
/// cannot undo it.
const VERSION: &str = "{urn:windrose:0}version";

pub(super) async fn create(context: &StanzaContext, request: Request<'_>) -> Answer {
    let configure = request.whole.get_child("configure", ns::PUBSUB);
    if configure.is_some_and(|configure| configure.attr("node").is_some()) {
        return Err(ErrorKind::BAD_REQUEST.because("name the node in <create/> alone"));
    }
    let mut policy = Policy::default();
    if let Some(submitted) = configure.and_then(SubmittedForm::within) {
        configuration::check(&submitted, ns::PUBSUB_CONFIGURE)?;
        policy = submitted
            .apply(configuration::FIELDS, &policy)
            .map_err(|why| ErrorKind::NOT_ACCEPTABLE.because(why))?;
    }
    let node = match request.node() {
        Some(node) => node.to_owned(),
        None => EventId::generate().to_string(),
    };
    let channel = Channel::from_foreign(&node)?;
    match control::policies::create_with_policy(&context.session, channel, policy).await {
        Err(ControlError::Conflict(why)) => Err(ErrorKind::CONFLICT.because(why)),
        Err(other) => Err(other.into()),
        Ok(()) => request.answer_with(request.echo().with("node", node)),
    }
}

pub(super) async fn show_configuration(context: &StanzaContext, request: Request<'_>) -> Answer {
    let channel = request.owned_channel(context).await?;
    // The version is read first, so that it is never newer than the policy.
    let version = control::listing::outline(&context.session, channel.clone())?.version;
    let version = version.map(|version| field(VERSION, "hidden", [version.to_string()]));
    let policy = control::policies::policy(&context.session, &channel)?;
    let form = configuration::show(&context.service, "form", &policy);
    request.answer_with(request.echo().with_child(form.with_children(version)))
}

pub(super) fn default_configuration(context: &StanzaContext, request: Request<'_>) -> Answer {
    if let Some(submitted) = SubmittedForm::within(request.action) {
        configuration::check(&submitted, ns::PUBSUB_CONFIGURE)?;
    }
    let form = configuration::show(&context.service, "form", &Policy::default());
    request.answer_with(request.part("default").with_child(form))
}

pub(super) async fn configure(context: &StanzaContext, request: Request<'_>) -> Answer {
    let channel = request.owned_channel(context).await?;
    let submitted = SubmittedForm::within(request.action)
        .ok_or_else(|| ErrorKind::BAD_REQUEST.because("<configure/> holds no form"))?;
    if !submitted.is_cancelled {
        configuration::check(&submitted, ns::PUBSUB_CONFIGURE)?;
        let expected = match submitted.get(VERSION).map(str::parse::<Version>) {
            Some(Ok(version)) => Precondition::from(version),
            Some(Err(why)) => return Err(ErrorKind::BAD_REQUEST.because(why)),
            None => Precondition::default(),
        };
        let change = move |policy: Policy| {
            submitted
                .apply(configuration::FIELDS, &policy)
                .map_err(ControlError::invalid)
        };
        control::policies::change_policy(&context.session, channel, expected, change)
            .await
            .map_err(unchangeable)?;
    }
    Ok(None)
}

pub(super) async fn delete(context: &StanzaContext, request: Request<'_>) -> Answer {
    let channel = request.owned_channel(context).await?;
    let successor = request
        .action
        .get_child("redirect", ns::PUBSUB_OWNER)
        .and_then(|redirect| redirect.attr("uri"));
    control::deletion::delete(
        &context.session,
        channel,
        successor.map(str::to_owned),
        Precondition::None,
    )
    .await
    .map_err(unchangeable)?;
    Ok(None)
}

pub(super) async fn purge(context: &StanzaContext, request: Request<'_>) -> Answer {
    let channel = request.owned_channel(context).await?;
    require_persistence(context, &channel)?;
    control::items::purge(&context.session, channel).await?;
    Ok(None)
}

pub(in crate::component) async fn node_info(
    context: &StanzaContext,
    node: &str,
) -> Result<Info, ErrorReply> {
    match node {
        COMMANDS => return Ok(Info::new(identity("automation", "command-list", None), &[])),
        GET_PENDING => {
            return Ok(Info::new(
                identity("automation", "command-node", Some(GET_PENDING_NAME)),
                &[COMMANDS, ns::DATA_FORMS],
            ));
        }
        _ => {}
    }
    let channel = control::listing::get(&context.session, Channel::from_foreign(node)?)
        .await?
        .channel;
    let policy = control::policies::policy(&context.session, &channel)?;
    let about_people = fields_about_people(context, &channel);
    let fields = configuration::fields(&context.service, &policy).chain(about_people);
    let identity = identity("pubsub", "leaf", policy.title.as_deref());
    Ok(Info {
        form: Some(form("result", METADATA, fields)),
        ..Info::new(identity, &[ns::PUBSUB, ns::RSM])
    })
}

/// Only owners learn who has which role, and how many subscribe.
fn fields_about_people(context: &StanzaContext, channel: &Channel) -> Vec<Element> {
    if !context.session.may(Action::Own, channel) {
        return Vec::new();
    }
    let roles = control::policies::roles(&context.session, channel);
    let subscriptions = control::subscriptions::subscriptions_to(&context.session, channel);
    let (Ok(roles), Ok(subscriptions)) = (roles, subscriptions) else {
        return Vec::new();
    };
    let jids_with = |wanted: Role| {
        roles
            .iter()
            .filter(move |(_, role)| **role == wanted)
            .map(|(party, _)| context.service.jid_of_party(party))
    };
    let subscribers = subscriptions
        .iter()
        .filter(|subscription| lookup::is_subscribed(subscription))
        .count();
    vec![
        field("pubsub#owner", "jid-multi", jids_with(Role::Owner)),
        field("pubsub#publisher", "jid-multi", jids_with(Role::Publisher)),
        field(
            "pubsub#num_subscribers",
            "text-single",
            [subscribers.to_string()],
        ),
    ]
}

pub(super) fn require_persistence(
    context: &StanzaContext,
    channel: &Channel,
) -> Result<(), ErrorReply> {
    if context.service.port.control().item_rules(channel).persist {
        Ok(())
    } else {
        Err(ErrorReply::unsupported("persistent-items"))
    }
}

/// The node exists, but only by being used.
pub(super) fn unchangeable(error: ControlError) -> ErrorReply {
    match error {
        ControlError::NotFound(_) => ErrorKind::NOT_ALLOWED
            .because("this node was never created, and has the rules of those above it"),
        other => other.into(),
    }
}
