//! An owner's requests and their answers, as rooms (XEP-0045) and nodes (XEP-0060) each spell them.

use std::collections::BTreeMap;

use tokio_xmpp::parsers::ns;

use super::record::{Affiliation, Configuration};
use crate::client::remote::RemoteId;
use crate::peer::Peer;
use crate::stanza::{MUC_OWNER, has_feature, sender, submitted_form};
use crate::xml::{Build, Element, descendants, element};

const MUC_ADMIN: &str = "http://jabber.org/protocol/muc#admin";
const ROOM_CONFIGURATION: &str = "http://jabber.org/protocol/muc#roomconfig";
pub(super) const WHOIS: &str = "muc#roomconfig_whois";
const ACCESS_MODEL: &str = "pubsub#access_model";
/// A form's longer values are free text, which is not worth a large record.
const MAX_VALUE_BYTES: usize = 2048;
const MAX_FIELDS: usize = 100;

type Fields = &'static [(&'static str, &'static str)];

/// Each server has only some of these. All but the first are other ways in: invitations,
/// subscriptions that show no occupant, and logs on the web.
const CLOSED_ROOM: Fields = &[
    ("muc#roomconfig_membersonly", "1"),
    ("muc#roomconfig_allowinvites", "0"),
    (
        "{http://prosody.im/protocol/muc}roomconfig_allowmemberinvites",
        "0",
    ),
    ("allow_subscription", "0"),
    ("muc#roomconfig_enablelogging", "0"),
];
/// In a moderated room, ejabberd lets in anybody who once had a role there: former members and
/// outcasts too.
const FORGETTING_ROLES: Fields = &[("muc#roomconfig_moderatedroom", "0")];
const ONLY_ON_EJABBERD: &str = "members_by_default";
const CLOSED_NODE: Fields = &[(ACCESS_MODEL, "whitelist")];
const OWN_ROOM: Fields = &[
    ("muc#roomconfig_publicroom", "0"),
    ("muc#roomconfig_persistentroom", "1"),
];
const OWN_NODE: Fields = &[("pubsub#notify_delete", "1")];
/// An older room keeps its anonymity, since its archive holds what people said under that promise.
const NEW_ROOM: Fields = &[(WHOIS, "anyone")];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Subscriber {
    pub(super) jid: Peer,
    subid: Option<String>,
}

/// A room or node sends these unasked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Notification {
    /// Its configuration or somebody's affiliation may have changed.
    Changed,
    Destroyed,
}

/// Returns what its owner does to close it.
pub(in crate::client) fn how_to_close(remote: &RemoteId) -> &'static str {
    if remote.node.is_some() {
        "give it the access model `whitelist`"
    } else {
        "make it members-only"
    }
}

pub(in crate::client) fn description_request(remote: &RemoteId) -> Element {
    element("query", ns::DISCO_INFO).with_optional("node", remote.node.as_ref())
}

/// Returns whether its description shows that only those whom an owner lets in can read it.
pub(in crate::client) fn is_described_as_closed(remote: &RemoteId, description: &Element) -> bool {
    match remote.node {
        Some(_) => is_configured_as_closed(remote, &configuration_in(description)),
        None => has_feature(description, "muc_membersonly"),
    }
}

pub(super) fn is_configured_as_closed(remote: &RemoteId, configuration: &Configuration) -> bool {
    let value = |field: &str| {
        configuration
            .get(field)
            .and_then(|values| values.first())
            .map(String::as_str)
    };
    match remote.node {
        Some(_) => matches!(value(ACCESS_MODEL), Some("whitelist" | "authorize")),
        None => value("muc#roomconfig_membersonly") == Some("1"),
    }
}

pub(super) fn closing_fields(remote: &RemoteId) -> Configuration {
    configuration_of(if remote.node.is_some() {
        CLOSED_NODE
    } else {
        CLOSED_ROOM
    })
}

/// Returns the fields without which a remote with this configuration would let in people whose
/// affiliation says otherwise.
pub(super) fn enforcing_fields(configuration: &Configuration) -> Configuration {
    configuration_of(if configuration.contains_key(ONLY_ON_EJABBERD) {
        FORGETTING_ROLES
    } else {
        &[]
    })
}

/// These fields are set once, when a room or node is found to be ours.
pub(super) fn adopting_fields(remote: &RemoteId) -> Configuration {
    configuration_of(if remote.node.is_some() {
        OWN_NODE
    } else {
        OWN_ROOM
    })
}

/// These fields are set when the gateway creates a room or node for the first time.
pub(super) fn creating_fields(remote: &RemoteId) -> Configuration {
    let mut fields = adopting_fields(remote);
    if remote.node.is_none() {
        fields.extend(configuration_of(NEW_ROOM));
    }
    fields
}

pub(in crate::client) fn configuration_request(remote: &RemoteId) -> Element {
    configuration_holding(remote, None)
}

pub(super) fn configure(remote: &RemoteId, fields: &Configuration) -> Element {
    let form_type = if remote.node.is_some() {
        ns::PUBSUB_CONFIGURE
    } else {
        ROOM_CONFIGURATION
    };
    let field = |(name, values): (&String, &Vec<String>)| {
        let values = values
            .iter()
            .map(|value| element("value", ns::DATA_FORMS).with_text(value));
        element("field", ns::DATA_FORMS)
            .with("var", name)
            .with_children(values)
    };
    let form = submitted_form(form_type, &[]).with_children(fields.iter().map(field));
    configuration_holding(remote, Some(form))
}

/// Has a room end as soon as it is empty. Destroying it would keep its name from its real owner on
/// Prosody.
pub(in crate::client) fn make_temporary(remote: &RemoteId) -> Element {
    configure(
        remote,
        &configuration_of(&[("muc#roomconfig_persistentroom", "0")]),
    )
}

/// The first lists the owners. Read their answers with [`affiliations_in`] and [`subscribers_in`].
pub(in crate::client) fn list_requests(remote: &RemoteId) -> Vec<Element> {
    match &remote.node {
        Some(node) => {
            Vec::from(["affiliations", "subscriptions"].map(|list| node_request(list, node, None)))
        }
        None => {
            let lists = [
                Affiliation::Owner,
                Affiliation::Admin,
                Affiliation::Member,
                Affiliation::Outcast,
            ];
            Vec::from(lists.map(|affiliation| room_request(affiliation, None)))
        }
    }
}

/// Prosody takes only one change in a request.
pub(super) fn set_affiliation(remote: &RemoteId, jid: &str, affiliation: Affiliation) -> Element {
    match &remote.node {
        Some(node) => {
            let change = element("affiliation", ns::PUBSUB_OWNER)
                .with("jid", jid)
                .with("affiliation", affiliation.name());
            node_request("affiliations", node, Some(change))
        }
        None => room_request(affiliation, Some(jid)),
    }
}

pub(super) fn remove_subscriber(
    remote: &RemoteId,
    Subscriber { jid, subid }: &Subscriber,
) -> Element {
    let change = element("subscription", ns::PUBSUB_OWNER)
        .with("jid", jid.to_string())
        .with_optional("subid", subid.as_ref());
    node_request(
        "subscriptions",
        remote.node.as_deref().unwrap_or_default(),
        Some(change.with("subscription", "none")),
    )
}

/// `stanza` is from this remote. Only a room's own messages count, since occupants can write
/// anything into theirs.
pub(super) fn notification_in(remote: &RemoteId, stanza: &Element) -> Option<Notification> {
    if let Some(node) = &remote.node {
        let about = stanza
            .get_child("event", ns::PUBSUB_EVENT)?
            .children()
            .next()?;
        return match about.name() {
            _ if about.attr("node") != Some(node) => None,
            "delete" => Some(Notification::Destroyed),
            "configuration" => Some(Notification::Changed),
            _ => None,
        };
    }
    let room_message = stanza.get_child("x", ns::MUC_USER)?;
    let is_about_us = room_message
        .children()
        .any(|status| status.attr("code") == Some("110"));
    let is_announcement = stanza.name() == "message" && sender(stanza)?.resource.is_none();
    (is_announcement || (stanza.name() == "presence" && is_about_us))
        .then_some(Notification::Changed)
}

fn configuration_holding(remote: &RemoteId, form: Option<Element>) -> Element {
    match &remote.node {
        Some(node) => node_request("configure", node, form),
        None => element("query", MUC_OWNER).with_children(form),
    }
}

fn node_request(name: &str, node: &str, inside: Option<Element>) -> Element {
    element("pubsub", ns::PUBSUB_OWNER).with_child(
        element(name, ns::PUBSUB_OWNER)
            .with("node", node)
            .with_children(inside),
    )
}

fn room_request(affiliation: Affiliation, jid: Option<&str>) -> Element {
    element("query", MUC_ADMIN).with_child(
        element("item", MUC_ADMIN)
            .with("affiliation", affiliation.name())
            .with_optional("jid", jid),
    )
}

fn configuration_of(fields: Fields) -> Configuration {
    fields
        .iter()
        .map(|(name, value)| ((*name).to_owned(), vec![(*value).to_owned()]))
        .collect()
}

/// Returns the fields that can be set. A switch is `0` or `1`, however the server writes it. A
/// password is left out.
pub(super) fn configuration_in(answer: &Element) -> Configuration {
    let read = |field: &Element| {
        let values: Vec<String> = field
            .children()
            .filter(|child| child.name() == "value")
            .map(Element::text)
            .collect();
        let values = match field.attr("type") {
            Some("hidden" | "fixed" | "text-private") => return None,
            Some("boolean") => {
                let is_on = values.iter().any(|value| value == "1" || value == "true");
                vec![u8::from(is_on).to_string()]
            }
            _ => values,
        };
        if values.iter().map(String::len).sum::<usize>() > MAX_VALUE_BYTES {
            return None;
        }
        Some((field.attr("var")?.to_owned(), values))
    };
    descendants(answer)
        .filter(|field| field.is("field", ns::DATA_FORMS))
        .filter_map(read)
        .take(MAX_FIELDS)
        .collect()
}

/// The JIDs are normalized, since that is how servers compare them.
pub(super) fn affiliations_in(answer: &Element) -> BTreeMap<String, Affiliation> {
    let read = |item: &Element| {
        let jid = Peer::parse(item.attr("jid")?)?.bare;
        Some((
            jid.to_string(),
            Affiliation::named(item.attr("affiliation")?),
        ))
    };
    descendants(answer)
        .filter_map(read)
        .filter(|(_, affiliation)| *affiliation != Affiliation::None)
        .collect()
}

/// Returns whether the answer to the first of [`list_requests`] names an account as an owner. A
/// server's administrator can configure every remote, and owns few.
pub(in crate::client) fn lists_as_owner(answer: &Element, account: &str) -> bool {
    affiliations_in(answer).get(account) == Some(&Affiliation::Owner)
}

pub(super) fn subscribers_in(answer: &Element) -> Vec<Subscriber> {
    let read = |subscription: &Element| {
        if subscription.attr("subscription") == Some("none") {
            return None;
        }
        let jid = Peer::parse(subscription.attr("jid")?)?;
        Some(Subscriber {
            jid,
            subid: subscription.attr("subid").map(str::to_owned),
        })
    };
    descendants(answer)
        .filter(|subscription| subscription.name() == "subscription")
        .filter_map(read)
        .collect()
}
