//! Service discovery (XEP-0030) for the service, its nodes, rooms and people.

use tokio_xmpp::parsers::ns;
use windrose_core::control::listing::ChannelView;
use windrose_core::model::Channel;

use super::address::{Addressee, RoomName};
use super::context::{Answer, StanzaContext};
use super::entity_info::{Info, identity};
use super::listing::channels;
use super::paging::Page;
use super::{chat, pubsub, room};
use crate::error_reply::{ErrorKind, ErrorReply};
use crate::xml::{Build, Element, element};

/// At most this many channels are listed, which bounds the work of one request.
const MAX_LISTED: usize = 50_000;

pub(super) async fn info(
    context: &StanzaContext,
    addressee: &Addressee,
    query: &Element,
) -> Answer {
    let node = query.attr("node").filter(|node| !node.is_empty());
    let Info {
        identities,
        features,
        form,
    } = match (addressee, node) {
        (Addressee::Service, None) => service_info(),
        (Addressee::Service, Some(node)) => pubsub::node_info(context, node).await?,
        (Addressee::Room { room, .. }, None) => room::info(context, room)?,
        (Addressee::Room { .. }, Some("x-roomuser-item")) => {
            return Err(ErrorKind::NOT_IMPLEMENTED.because("no nick is reserved"));
        }
        (Addressee::Person(name), None) => Info::new(
            identity("client", "pc", Some(name.as_str())),
            &[ns::PING, ns::RECEIPTS],
        )
        .with_conversations(),
        (_, Some(_)) => return Err(no_such_node()),
    };
    let features = features
        .iter()
        .map(String::as_str)
        .chain([ns::DISCO_INFO, ns::DISCO_ITEMS]);
    let features = features.map(|name| element("feature", ns::DISCO_INFO).with("var", name));
    let answer = element("query", ns::DISCO_INFO).with_optional("node", node);
    Ok(Some(
        answer
            .with_children(identities)
            .with_children(features)
            .with_children(form),
    ))
}

pub(super) async fn items(
    context: &StanzaContext,
    addressee: &Addressee,
    query: &Element,
) -> Answer {
    let node = query.attr("node").filter(|node| !node.is_empty());
    let bytes = context.service.max_answer_bytes();
    let item = || element("item", ns::DISCO_ITEMS).with("jid", &context.service.domain);
    let page = match (addressee, node) {
        (Addressee::Service, None) => {
            let views: Vec<_> = channels(&context.session, Channel::root(), MAX_LISTED)
                .await?
                .collect();
            Page::of(
                query,
                nodes_and_rooms(&context.service.domain, &views),
                bytes,
            )?
        }
        (Addressee::Service, Some(pubsub::COMMANDS)) => {
            let command = item()
                .with("node", pubsub::GET_PENDING)
                .with("name", pubsub::GET_PENDING_NAME);
            Page::of(query, vec![(pubsub::GET_PENDING.into(), command)], bytes)?
        }
        (Addressee::Service, Some(node)) => {
            pubsub::item_names(context, node, query, |id| item().with("name", id)).await?
        }
        (_, None) => Page::of(query, Vec::new(), bytes)?,
        (_, Some(_)) => return Err(no_such_node()),
    };
    let (entries, set) = page.finish();
    Ok(Some(
        element("query", ns::DISCO_ITEMS)
            .with_optional("node", node)
            .with_children(entries)
            .with_children(set),
    ))
}

/// Lists each channel as a node and then each as a room, with the id by which a page names it.
fn nodes_and_rooms(domain: &str, views: &[ChannelView]) -> Vec<(String, Element)> {
    let item = |jid: &str| element("item", ns::DISCO_ITEMS).with("jid", jid);
    let nodes = views.iter().map(|view| {
        let node = view.channel.to_foreign();
        let entry = item(domain)
            .with("node", &node)
            .with_optional("name", view.title.as_ref());
        (node, entry)
    });
    let rooms = views.iter().filter_map(|view| {
        let jid = RoomName::of(&view.channel, domain)?.jid(domain);
        let name = view
            .title
            .clone()
            .unwrap_or_else(|| format!("#{}", view.channel));
        let entry = item(&jid).with("name", name);
        Some((jid, entry))
    });
    nodes.chain(rooms).collect()
}

/// `jabber:iq:gateway` keeps clients from making their users' own groups here.
fn service_info() -> Info {
    let general = [
        ns::PING,
        ns::RECEIPTS,
        ns::RSM,
        ns::MUC,
        ns::PUBSUB,
        pubsub::COMMANDS,
        chat::GATEWAY,
        r"jid\20escaping",
    ];
    let mut info = Info::new(identity("pubsub", "service", Some("Windrose")), &general);
    for (category, kind) in [("conference", "text"), ("client", "bot")] {
        info.identities
            .push(identity(category, kind, Some("Windrose")));
    }
    for feature in pubsub::FEATURES {
        info.features.push(format!("{}#{feature}", ns::PUBSUB));
    }
    info.with_conversations()
}

fn no_such_node() -> ErrorReply {
    ErrorKind::NOT_FOUND.because("only the service itself has nodes")
}
