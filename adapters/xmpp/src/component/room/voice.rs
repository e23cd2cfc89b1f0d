//! The nick under which an event's author speaks in a room.

use percent_encoding::{CONTROLS, utf8_percent_encode};
use tokio_xmpp::jid::ResourcePart;
use windrose_core::Sender;

use super::Rooms;
use crate::component::address::RoomName;

const MAX_ESCAPED_BYTES: usize = 900;

/// `chosen` is the nick that they had, if they spoke in a room. No author gets an occupant's nick
/// but that occupant.
pub(super) fn nick_for(rooms: &Rooms, room: &RoomName, author: &Sender, chosen: Option<&str>) -> String {
    let (wanted, party) = (chosen.map_or_else(|| fit_for_a_jid(&author.label()), str::to_owned), author.party());
    let is_theirs =
        |nick: &String| rooms.holder_of(room, nick).is_none_or(|seat| party.is_some() && seat.party == party);
    let marked = format!("{wanted} ({})", author.address.scheme());
    let numbered = (2..).map(|number| format!("{marked} {number}"));
    [wanted.clone(), marked.clone()].into_iter().chain(numbered).find(is_theirs).unwrap_or(wanted)
}

/// ejabberd bounces a nick with an emoji, and both servers one that mixes directions of writing.
fn fit_for_a_jid(label: &str) -> String {
    // Preparing it could turn one principal's name into another's.
    let is_fit = ResourcePart::new(label).is_ok_and(|prepared| prepared.as_str() == label) && !label.contains('%');
    if is_fit {
        return label.to_owned();
    }
    // The end stays, since it may say that the name is not verified.
    let escaped = utf8_percent_encode(label, const { &CONTROLS.add(b'%') }).to_string();
    escaped[escaped.len().saturating_sub(MAX_ESCAPED_BYTES)..].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_makes_a_nick_that_servers_take() {
        assert_eq!(["zoë", "a🙂", "aש", "ａ"].map(fit_for_a_jid), ["zoë", "a%F0%9F%99%82", "a%D7%A9", "%EF%BD%81"]);
    }
}
