//! Who writes to us, whom they write to, and the endpoints that we deliver to.

use std::fmt;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use windrose_core::model::{Address, Channel, PrincipalName};
use windrose_core::policy::{EndpointError, ParsedEndpoint};

pub(super) use crate::peer::Peer;
use crate::{SCHEME, localpart};

const ROOM_MARK: char = '#';

/// The localpart is kept as it was written, since a client knows the room by that spelling.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct RoomName {
    pub(super) localpart: String,
    pub(super) channel: Channel,
}

impl RoomName {
    /// Returns the room of a channel, if its name fits in a JID.
    pub(super) fn of(channel: &Channel, domain: &str) -> Option<Self> {
        let name = localpart::escape(&channel.to_foreign());
        let jid = Peer::parse(&format!("{ROOM_MARK}{name}@{domain}"))?;
        Self::parse(jid.bare.node()?).filter(|room| room.channel == *channel)
    }

    fn parse(localpart: &str) -> Option<Self> {
        let path = localpart
            .strip_prefix(ROOM_MARK)
            .filter(|path| !path.is_empty())?;
        Some(Self {
            localpart: localpart.to_owned(),
            channel: Channel::from_foreign(&localpart::unescape(path)).ok()?,
        })
    }

    pub(super) fn jid_of(&self, nick: &str, domain: &str) -> String {
        format!("{}@{domain}/{nick}", self.localpart)
    }

    pub(super) fn jid(&self, domain: &str) -> String {
        format!("{}@{domain}", self.localpart)
    }
}

/// A JID in our domain names one of these.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Addressee {
    /// The bare domain hosts the nodes and the bot.
    Service,
    Room {
        room: RoomName,
        nick: Option<String>,
    },
    Person(PrincipalName),
}

impl Addressee {
    pub(super) fn at(jid: Peer) -> Option<Self> {
        match jid.bare.node() {
            None => Some(Self::Service),
            Some(name) if name.starts_with(ROOM_MARK) => Some(Self::Room {
                room: RoomName::parse(name)?,
                nick: jid.resource,
            }),
            Some(name) => localpart::unescape(name).parse().ok().map(Self::Person),
        }
    }
}

/// Returns the JID at which a principal is a contact, if their name fits in one.
pub(super) fn jid_of_person(name: &PrincipalName, domain: &str) -> Option<String> {
    let jid = Peer::parse(&format!("{}@{domain}", localpart::escape(name.as_str())))?;
    let written = jid.to_string();
    (Addressee::at(jid)? == Addressee::Person(name.clone())).then_some(written)
}

/// An outlet is an endpoint: somebody, and the form in which they get events.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Outlet {
    pub(super) peer: Peer,
    pub(super) form: Form,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Form {
    /// `xmpp:NAME@DOMAIN`
    Chat,
    /// `xmpp:JID?pubsub`
    Notification,
    /// `xmpp:JID?room=ROOM`
    Room(RoomName),
}

impl Outlet {
    pub(super) fn of(address: &Address) -> Option<Self> {
        if address.scheme() != SCHEME {
            return None;
        }
        Self::parse(address.name())
    }

    pub(super) fn address(&self) -> Address {
        Address::new(SCHEME, &self.to_string())
    }

    pub(super) fn parse_endpoint(written: &str) -> Result<ParsedEndpoint, EndpointError> {
        let Some(outlet) = Self::parse(written) else {
            return Err(EndpointError::malformed(
                "write xmpp:NAME@DOMAIN for chat, with no resource, or xmpp:JID?pubsub for notifications",
            ));
        };
        let person = match outlet.form {
            Form::Chat => None,
            Form::Notification | Form::Room(_) => Some(outlet.peer.bare.to_string()),
        };
        Ok(ParsedEndpoint {
            person,
            ..ParsedEndpoint::plain(outlet.to_string())
        })
    }

    pub(super) fn parse(name: &str) -> Option<Self> {
        let (jid, query) = split_query(name);
        let peer = Peer::parse(jid)?;
        let form = match query {
            None if peer.resource.is_none() => Form::Chat,
            Some("pubsub") => Form::Notification,
            query => {
                let room = percent_decode_str(query?.strip_prefix("room=")?)
                    .decode_utf8()
                    .ok()?;
                Form::Room(RoomName::parse(&room)?)
            }
        };
        Some(Self { peer, form })
    }
}

impl fmt::Display for Outlet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.peer.fmt(f)?;
        match &self.form {
            Form::Chat => Ok(()),
            Form::Notification => f.write_str("?pubsub"),
            Form::Room(room) => write!(
                f,
                "?room={}",
                utf8_percent_encode(&room.localpart, NON_ALPHANUMERIC)
            ),
        }
    }
}

/// A localpart or a resource may hold a `?` too, but a query holds no `@`.
fn split_query(name: &str) -> (&str, Option<&str>) {
    match name.rsplit_once('?') {
        Some((jid, query)) if !query.contains('@') => (jid, Some(query)),
        _ => (name, None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_jid_can_pass_for_another_persons_outlet() {
        let room = Form::Room(RoomName::parse(r"#a\2fb?pubsub").unwrap());
        for (jid, form) in [
            ("who?pubsub@example.org", Form::Chat),
            ("who?room=%23a@example.org", Form::Chat),
            ("example.org", Form::Notification),
            (
                "bob@example.org/alice@example.org?pubsub",
                Form::Notification,
            ),
            ("bob@example.org/🙂/?room=x", room),
        ] {
            let outlet = Outlet {
                peer: Peer::parse(jid).unwrap(),
                form,
            };
            assert_eq!(Outlet::of(&outlet.address()).as_ref(), Some(&outlet));
            let parsed = Outlet::parse_endpoint(&outlet.to_string()).unwrap();
            assert_eq!(
                parsed.person.unwrap_or(parsed.name),
                outlet.peer.bare.as_str()
            );
        }
    }

    #[test]
    fn rooms_and_people_never_share_a_jid() {
        let jid = |name: &str| jid_of_person(&name.parse().unwrap(), "bridge.example.org");
        assert_eq!(jid("o'hara").unwrap(), r"o\27hara@bridge.example.org");
        assert_eq!((jid("#help"), jid("straße")), (None, None));
    }
}
