//! Asking owners by a form whether somebody may subscribe, and taking their answers.

use std::collections::BTreeSet;
use tokio_xmpp::parsers::ns;
use windrose_core::control;
use windrose_core::model::{Channel, Event, EventId, NoticeKind, Precondition, SubscriptionId};
use windrose_core::policy::{Action, Role, SubscriptionState};

use super::lookup;
use crate::component::address::{Outlet, Peer};
use crate::component::context::{Answer, StanzaContext};
use crate::component::form::{SubmittedForm, field, form, option, read_switch};
use crate::component::listing;
use crate::component::service::Service;
use crate::component::wire::{body, stanza};
use crate::error_reply::{ErrorKind, ErrorReply};
use crate::xml::{Build, Element, element};

pub(in crate::component) const COMMANDS: &str = "http://jabber.org/protocol/commands";
pub(in crate::component) const GET_PENDING: &str = "http://jabber.org/protocol/pubsub#get-pending";
pub(in crate::component) const GET_PENDING_NAME: &str = "Requests that await your approval";
const FORM_TYPE: &str = "http://jabber.org/protocol/pubsub#subscribe_authorization";
const SUBID: &str = "pubsub#subid";
const NODE: &str = "pubsub#node";
const SUBSCRIBER: &str = "pubsub#subscriber_jid";
const ALLOW: &str = "pubsub#allow";

pub(in crate::component) fn approval_request_for(
    service: &Service,
    owner: &Peer,
    notice: &Event,
) -> Option<Element> {
    let NoticeKind::Application {
        subscription,
        channel,
        applicant,
        endpoint,
    } = notice.notice_kind()?
    else {
        return None;
    };
    let jid = service.jid_of(endpoint.as_ref().and_then(Outlet::of), applicant.as_ref());
    Some(request(service, owner, *subscription, channel, &jid).with("id", notice.id.to_string()))
}

/// It has a body too, for a client that shows no forms.
fn request(
    service: &Service,
    owner: &Peer,
    id: SubscriptionId,
    channel: &Channel,
    jid: &str,
) -> Element {
    let fields = [
        field(SUBID, "hidden", [id.to_string()]),
        field(NODE, "text-single", [channel.to_foreign()]).with("label", "Node"),
        field(SUBSCRIBER, "jid-single", [jid]).with("label", "Subscriber"),
        field(ALLOW, "boolean", ["false"]).with("label", "Let them subscribe?"),
    ];
    let text = format!(
        "{jid} asks to subscribe to {channel}\nTo let them in, say: approve {id}\nTo refuse, say: deny {id}"
    );
    stanza("message", &service.domain, owner)
        .with_child(form("form", FORM_TYPE, fields))
        .with_child(body(&text))
}

pub(in crate::component) fn approval_in(message: &Element) -> Option<SubmittedForm> {
    let is_answer = message.get_child("x", ns::DATA_FORMS)?.attr("type") != Some("form");
    SubmittedForm::within(message)
        .filter(|submitted| is_answer && submitted.get("FORM_TYPE") == Some(FORM_TYPE))
}

pub(in crate::component) async fn handle_approval(
    context: &StanzaContext,
    submitted: &SubmittedForm,
) -> Result<(), ErrorReply> {
    if submitted.is_cancelled {
        return Ok(());
    }
    let incomplete = || {
        ErrorKind::BAD_REQUEST.because(format!(
            "the form needs {ALLOW}, and {SUBID} or {NODE} and {SUBSCRIBER}"
        ))
    };
    let allows = submitted
        .get(ALLOW)
        .and_then(read_switch)
        .ok_or_else(incomplete)?;
    let subid = submitted.get(SUBID).and_then(|id| id.parse().ok());
    let subscriber = submitted.get(SUBSCRIBER).and_then(Peer::parse);
    let id = match (subid, submitted.get(NODE), subscriber) {
        (Some(id), ..) => id,
        (None, Some(node), Some(peer)) => {
            let subscriptions =
                lookup::subscriptions_of_peer(context, &Channel::from_foreign(node)?, &peer)?;
            let pending = subscriptions
                .iter()
                .find(|subscription| subscription.state == SubscriptionState::Pending);
            pending
                .ok_or_else(|| ErrorKind::NOT_FOUND.because("that JID awaits no approval there"))?
                .id
        }
        _ => return Err(incomplete()),
    };
    if allows {
        control::approvals::approve(&context.session, id, Precondition::Undecided).await?;
    } else {
        control::approvals::deny(&context.session, id, None, Precondition::Undecided).await?;
    }
    Ok(())
}

/// Runs an ad-hoc command (XEP-0050) that sends the forms again. It keeps no session.
pub(in crate::component) async fn run_command(
    context: &mut StanzaContext,
    command: &Element,
) -> Answer {
    if command.attr("node") != Some(GET_PENDING) {
        return Err(ErrorKind::NOT_FOUND.because("there is no such command"));
    }
    let session = match command.attr("sessionid") {
        Some(id) => id.to_owned(),
        None => EventId::generate().to_string(),
    };
    let answer = |status: &str| {
        element("command", COMMANDS)
            .with("node", GET_PENDING)
            .with("sessionid", &session)
            .with("status", status)
    };
    let pending = listing::pending_approvals(context)?;
    let submitted = SubmittedForm::within(command);
    let forbidden = || {
        ErrorKind::FORBIDDEN
            .with_type("cancel")
            .because("this is for owners of nodes")
    };
    match submitted.as_ref().and_then(|submitted| submitted.get(NODE)) {
        _ if command.attr("action") == Some("cancel") => Ok(Some(answer("canceled"))),
        Some(node) => {
            let channel = control::listing::get(&context.session, Channel::from_foreign(node)?)
                .await?
                .channel;
            if !context.session.may(Action::Own, &channel) {
                return Err(forbidden());
            }
            for subscription in &pending {
                if subscription.scope.channel != channel {
                    continue;
                }
                let service = &context.service;
                let jid = service.jid_of_subscriber(subscription);
                let form = request(service, &context.from, subscription.id, &channel, &jid);
                context.send([form.with("id", EventId::generate().to_string())]);
            }
            Ok(Some(answer("completed")))
        }
        None => {
            if pending.is_empty() {
                let roles = control::policies::own_roles(&context.session)?;
                if !roles.values().any(|role| *role == Role::Owner) {
                    return Err(forbidden());
                }
            }
            let nodes: BTreeSet<String> = pending
                .iter()
                .map(|subscription| subscription.scope.channel.to_foreign())
                .collect();
            let choice = field(NODE, "list-single", [""; 0])
                .with_children(nodes.iter().map(|node| option(node)));
            let form = form("form", FORM_TYPE, [choice]);
            Ok(Some(answer("executing").with_child(form)))
        }
    }
}
