//! The rooms and nodes that links name, by their `xmpp:` URIs (RFC 5122).

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio_xmpp::jid::BareJid;
use windrose_core::model::{Channel, Direction, Leg, LegId, SettingError};
use windrose_core::policy::{Discovery, Location, Locations};
use windrose_core::runtime::SecretSource;
use windrose_core::text::one_line;

use crate::peer::Peer;
use crate::{localpart, locations};

const FORMS: &str = "write xmpp:ROOM@SERVICE?join or xmpp:SERVICE?;node=NODE";

/// A room is identified by its JID, and a node by its service's JID and its name.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct RemoteId {
    pub(super) jid: BareJid,
    pub(super) node: Option<String>,
}

impl RemoteId {
    pub(super) fn noun(&self) -> &'static str {
        if self.node.is_some() { "node" } else { "room" }
    }
}

impl fmt::Display for RemoteId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.node {
            Some(node) => write!(f, "{}?;node={node}", self.jid),
            None => self.jid.fmt(f),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum RemoteKind {
    /// The resource is our nick.
    Room(Peer),
    Node {
        service: BareJid,
        name: String,
    },
    /// People are reached through our own server, which this names.
    Chats(BareJid),
}

/// A remote is one room or node. Several links may share it, but we are there only once.
pub(super) struct Remote {
    pub(super) kind: RemoteKind,
    pub(super) legs: Vec<Arc<Leg>>,
    /// Only a room has a password.
    pub(super) password: Option<SecretSource>,
}

#[derive(Default)]
pub(super) struct Remotes(pub(super) Vec<Remote>);

impl Remotes {
    pub(super) fn add(
        &mut self,
        leg: Arc<Leg>,
        nick: Option<&str>,
        password: Option<SecretSource>,
        user: &str,
    ) -> Result<(), SettingError> {
        let is_node = is_node(&leg.remote(|_| String::new()));
        let spell = |channel: &Channel| {
            let name = if is_node {
                channel.to_foreign()
            } else {
                localpart::escape(&channel.to_foreign())
            };
            utf8_percent_encode(&name, NON_ALPHANUMERIC).to_string()
        };
        let source = parse(&leg.remote(spell)).map_err(|why| SettingError::new("remote", why))?;
        let kind = match (source.node, nick) {
            (Some(_), _) if password.is_some() => {
                return Err(SettingError::new(
                    "password",
                    "only a room takes a password; remove it",
                ));
            }
            (Some(name), None) => RemoteKind::Node {
                service: source.jid,
                name,
            },
            (Some(_), Some(_)) => {
                return Err(SettingError::new(
                    "nick",
                    "only a room takes a nick; remove it",
                ));
            }
            (None, _) => {
                let occupant = Peer::parse(&format!("{}/{}", source.jid, nick.unwrap_or(user)));
                let unfit = || {
                    SettingError::new(
                        "nick",
                        "a nick is 1 to 1023 bytes, with no control characters",
                    )
                };
                RemoteKind::Room(occupant.ok_or_else(unfit)?)
            }
        };
        let same_place = |remote: &&mut Remote| remote.kind.id() == kind.id();
        match self.0.iter_mut().find(same_place) {
            Some(shared) if shared.password != password => {
                return Err(SettingError::new(
                    "password",
                    "another link has another password for this room; use one",
                ));
            }
            Some(shared) if shared.kind == kind => shared.legs.push(leg),
            Some(_) => {
                return Err(SettingError::new(
                    "nick",
                    "another link has another nick in this room; use one",
                ));
            }
            None => self.0.push(Remote {
                kind,
                legs: vec![leg],
                password,
            }),
        }
        Ok(())
    }

    pub(super) fn locations(&self) -> Locations {
        let location = |kind: &RemoteKind| match kind.id() {
            RemoteId {
                jid,
                node: Some(node),
            } => locations::of_node(jid.as_str(), &node),
            RemoteId { jid, node: None } => locations::of_room(jid.as_str()),
        };
        let mut by_leg: HashMap<LegId, Location> = HashMap::new();
        for remote in &self.0 {
            for leg in &remote.legs {
                by_leg.insert(leg.id().clone(), location(&remote.kind));
            }
        }
        Locations::new(move |query| {
            query
                .linked
                .iter()
                .filter_map(|(leg, _)| by_leg.get(leg.id()))
                .cloned()
                .collect()
        })
    }
}

impl Remote {
    pub(super) fn is_same_setup(&self, other: &Self) -> bool {
        self.kind == other.kind
            && self.password == other.password
            && self.listeners().next().is_some() == other.listeners().next().is_some()
            && self.creation() == other.creation()
    }

    /// Nobody else could publish to a node that the gateway made only to read it.
    pub(super) fn creation(&self) -> Creation {
        let is_only_read = self.legs.iter().all(|leg| leg.direction() == Direction::In);
        if is_only_read && matches!(self.kind, RemoteKind::Node { .. }) {
            Creation::LeftToOthers
        } else {
            Creation::ByGateway
        }
    }

    pub(super) fn listeners(&self) -> impl Iterator<Item = &Arc<Leg>> {
        self.legs.iter().filter(|leg| leg.direction().takes_in())
    }
}

/// Who creates a remote that a new link names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Creation {
    ByGateway,
    LeftToOthers,
}

impl RemoteKind {
    /// A pubsub service lists all of its nodes.
    pub(super) fn discovery(&self) -> Discovery {
        if matches!(self, Self::Node { .. }) {
            Discovery::Listed
        } else {
            Discovery::Hidden
        }
    }

    pub(super) fn id(&self) -> RemoteId {
        match self {
            Self::Room(occupant) => RemoteId {
                jid: occupant.bare.clone(),
                node: None,
            },
            Self::Node { service, name } => RemoteId {
                jid: service.clone(),
                node: Some(name.clone()),
            },
            Self::Chats(server) => RemoteId {
                jid: server.clone(),
                node: None,
            },
        }
    }
}

/// Returns whether a destination is a node. A person's JID has no scheme, and so is none.
pub(super) fn is_node(destination: &str) -> bool {
    destination
        .split_once(':')
        .is_some_and(|(_, rest)| rest.contains(";node="))
}

#[derive(Debug, thiserror::Error)]
enum UriError {
    #[error("{FORMS}")]
    Malformed,
    #[error("{written:?} is not a JID ({source}); {FORMS}")]
    Jid {
        written: String,
        source: tokio_xmpp::jid::Error,
    },
}

fn parse(uri: &str) -> Result<RemoteId, UriError> {
    let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
    let (_, rest) = uri
        .split_once(':')
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("xmpp"))
        .ok_or(UriError::Malformed)?;
    let (jid, query) = rest.split_once('?').ok_or(UriError::Malformed)?;
    let written = decode(jid);
    let jid = written
        .parse::<BareJid>()
        .map_err(|source| UriError::Jid { written, source })?;
    match query.split_once(";node=") {
        Some(("" | "pubsub", node)) if !node.is_empty() && !node.contains(';') => Ok(RemoteId {
            jid,
            node: Some(one_line(&decode(node))),
        }),
        None if query.eq_ignore_ascii_case("join") && jid.node().is_some() => {
            Ok(RemoteId { jid, node: None })
        }
        _ => Err(UriError::Malformed),
    }
}

#[cfg(test)]
mod tests {
    use windrose_core::testing::leg;

    use super::*;

    fn kind(channel: &str, remote: &str) -> Result<RemoteKind, SettingError> {
        let mut remotes = Remotes::default();
        remotes
            .add(leg(channel, remote), None, None, "gateway")
            .map(|()| remotes.0.remove(0).kind)
    }

    #[test]
    fn a_channel_is_spelled_as_its_place_needs() {
        let room = RemoteKind::Room(
            Peer::parse(r"help\2f2nd\20floor?@rooms.example.org/gateway").unwrap(),
        );
        assert_eq!(
            kind("Help/2nd floor?", "xmpp:{channel}@rooms.example.org?join"),
            Ok(room)
        );
        let node = RemoteKind::Node {
            service: "pubsub.example.org".parse().unwrap(),
            name: "Help/a;b c".into(),
        };
        assert_eq!(
            kind("Help/a;b c", "xmpp:pubsub.example.org?;node={channel}"),
            Ok(node)
        );
    }

    #[test]
    fn what_names_no_room_and_no_node_is_refused() {
        for remote in [
            "a@b?join",
            "xmpp:a@b",
            "xmpp:b?join",
            "xmpp:a@b/c?join",
            "xmpp:b?;node=",
            "xmpp:a@b?join;x=y",
        ] {
            assert_eq!(kind("help", remote).unwrap_err().key, "remote", "{remote}");
        }
    }
}
