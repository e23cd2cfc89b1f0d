//! Rooms and nodes as people are told of them.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use windrose_core::policy::Location;

const IN_A_NODE: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'_')
    .remove(b'.');

pub(crate) fn of_room(jid: &str) -> Location {
    Location {
        label: "XMPP room",
        address: jid.into(),
    }
}

pub(crate) fn of_node(service: &str, node: &str) -> Location {
    Location {
        label: "XMPP pubsub",
        address: format!(
            "xmpp:{service}?;node={}",
            utf8_percent_encode(node, IN_A_NODE)
        ),
    }
}
