//! The nicks that occupants and authors go by. None passes for another person's name.

use percent_encoding::{CONTROLS, utf8_percent_encode};
use tokio_xmpp::jid::ResourcePart;
use unicode_security::skeleton;
use windrose_core::model::Sender;
use windrose_core::text::fold;

use crate::component::address::RoomName;
use crate::component::occupants::Rooms;

const MAX_ESCAPED_BYTES: usize = 900;

/// Returns the nick that somebody whose name is `label` is given when they ask for `wanted`.
pub(super) fn granted(wanted: &str, label: &str) -> String {
    let suffix = format!(" ({label})");
    if fold(wanted) == fold(label) || wanted.ends_with(&suffix) || !could_name_somebody(wanted) {
        return wanted.to_owned();
    }
    let marked = format!("{wanted}{suffix}");
    if is_fit_for_a_jid(&marked) {
        marked
    } else {
        fit_for_a_jid(label)
    }
}

/// `chosen` is the nick that they had, if they spoke in a room. No author gets an occupant's nick
/// but that occupant.
pub(super) fn nick_for(
    rooms: &Rooms,
    room: &RoomName,
    author: &Sender,
    chosen: Option<&str>,
) -> String {
    let label = author.label();
    let party = author.party();
    let wanted = match chosen {
        Some(chosen) => granted(chosen, &label),
        None => fit_for_a_jid(&label),
    };
    let is_theirs = |nick: &String| {
        rooms
            .holder_of(room, nick)
            .is_none_or(|occupant| party.is_some() && occupant.party == party)
    };
    let marked = format!("{wanted} ({})", author.address.scheme());
    let numbered = (2..).map(|number| format!("{marked} {number}"));
    [wanted.clone(), marked.clone()]
        .into_iter()
        .chain(numbered)
        .find(is_theirs)
        .unwrap_or(wanted)
}

/// Any single word may be a principal, since a site keeps no list of them. A word in brackets says
/// who is speaking.
fn could_name_somebody(nick: &str) -> bool {
    // This leaves out what is invisible, and makes look-alikes the same (Unicode's TR 39).
    let appearance: String = skeleton(nick).collect();
    // Marks and modifiers count as letters too, but have no case.
    let is_plainly_seen = |it: char| it.is_lowercase() || it.is_uppercase() || it.is_numeric();
    let words = appearance
        .split(' ')
        .filter(|word| word.contains(is_plainly_seen));
    words.count() < 2
        || !nick.contains(' ')
        || appearance.contains(['(', ')', '[', ']', '<', '>', '{', '}', '@'])
}

/// ejabberd bounces a nick with an emoji, and both servers one that mixes directions of writing.
fn is_fit_for_a_jid(nick: &str) -> bool {
    // Preparing it could turn one principal's name into another's.
    ResourcePart::new(nick).is_ok_and(|prepared| prepared.as_str() == nick)
}

fn fit_for_a_jid(label: &str) -> String {
    if is_fit_for_a_jid(label) && !label.contains('%') {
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
        assert_eq!(
            ["zoë", "a🙂", "aש", "ａ"].map(fit_for_a_jid),
            ["zoë", "a%F0%9F%99%82", "a%D7%A9", "%EF%BD%81"]
        );
    }

    #[test]
    fn a_nick_that_could_be_a_name_says_who_has_it() {
        let taken = [
            "alice",
            "ALICE",
            "аlice",
            "alice ",
            "alice \u{2800}",
            "bob (alice)",
            "Dr Bob ❨alice❩",
            "a@b.example",
            "alice \u{17b7}",
            "alice [zephyr]",
            "alice @example.org",
        ];
        for wanted in taken {
            assert_eq!(granted(wanted, "mallory"), format!("{wanted} (mallory)"));
        }
        for wanted in ["mallory", "Mallory", "Mal the Great", "alice (mallory)"] {
            assert_eq!(granted(wanted, "mallory"), wanted);
        }
        for unfit in ["דני", "ali\u{200b}ce", "al\u{200a}ice", "alice \u{3164}"] {
            assert_eq!(granted(unfit, "mallory"), "mallory");
        }
    }
}
