//! Finding what was said while we were away: in the archive (XEP-0313), or else in the history.

use jiff::SignedDuration;
use tokio_xmpp::jid::BareJid;
use tokio_xmpp::parsers::ns;

use super::message::RoomMessage;
use super::occupants::Occupants;
use crate::client::bookmark::Bookmark;
use crate::client::exchange::Exchange;
use crate::stanza::{delayed_from, submitted_form};
use crate::xml::{Build, Element, element};

const PAGE: &str = "100";
/// The room's clock is not ours.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(60);
/// A history's stamps are whole seconds.
const STAMP_ERROR: SignedDuration = SignedDuration::from_secs(1);

/// A page says where in the archive to read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Page {
    Newest,
    After(String),
    /// The archive is read by time when it does not have the message that we saw last.
    Since,
    /// This asks for the one message before this one, to learn whether the archive reaches back
    /// further.
    Before(String),
}

impl Page {
    /// There is no first page if the history is the better source.
    pub(super) fn first(history: &[RoomMessage], exchange: &Exchange) -> Option<Self> {
        let bookmark = &exchange.bookmark;
        let is_last_seen =
            |message: &RoomMessage| bookmark.seen.back().is_some_and(|seen| message.was(*seen));
        match &bookmark.archive_id {
            _ if exchange.skips_backlog() => Some(Self::Newest),
            Some(id) => Some(Self::After(id.clone())),
            None if history.iter().any(is_last_seen) => None,
            None => Some(Self::Since),
        }
    }

    pub(super) fn query(&self, bookmark: &Bookmark) -> Element {
        let paging = |name: &str, text: &str| element(name, ns::RSM).with_text(text);
        let query = element("query", ns::MAM);
        let set = element("set", ns::RSM);
        match self {
            Self::Newest => query.with_child(
                set.with_child(paging("max", "1"))
                    .with_child(paging("before", "")),
            ),
            Self::Before(id) => query.with_child(
                set.with_child(paging("max", "1"))
                    .with_child(paging("before", id)),
            ),
            Self::After(id) => query.with_child(
                set.with_child(paging("max", PAGE))
                    .with_child(paging("after", id)),
            ),
            Self::Since => {
                let start = bookmark.time.checked_sub(CLOCK_SKEW);
                let start = format!("{:.0}", start.unwrap_or(bookmark.time));
                query
                    .with_child(submitted_form(ns::MAM, &[("start", &start)]))
                    .with_child(set.with_child(paging("max", PAGE)))
            }
        }
    }

    /// Returns the page after the one that `answer` ends.
    pub(super) fn next(&self, answer: &Element) -> Option<Self> {
        let end = answer
            .get_child("fin", ns::MAM)
            .filter(|end| !matches!(end.attr("complete"), Some("true" | "1")))?;
        let last = end.get_child("set", ns::RSM)?.get_child("last", ns::RSM)?;
        let next = Self::After(last.text());
        (*self != Self::Newest && *self != next).then_some(next)
    }
}

/// Returns the id of a page's first message. An empty page has none.
pub(super) fn first_in(answer: &Element) -> Option<String> {
    let end = answer.get_child("fin", ns::MAM)?;
    let first = end.get_child("set", ns::RSM)?.get_child("first", ns::RSM)?;
    Some(first.text())
}

/// Returns the message inside a result from the archive.
pub(super) fn archived(
    result: &Element,
    room: &BareJid,
    occupants: &Occupants,
) -> Option<RoomMessage> {
    let forwarded = result.get_child("forwarded", ns::FORWARD)?;
    let message = forwarded.get_child("message", ns::JABBER_CLIENT)?;
    let room_message = RoomMessage::read(message, room)?;
    let real_jid = if room_message.is_from_room() {
        occupants.moderator_of(&room_message)
    } else {
        occupants.author_of(message)
    };
    Some(RoomMessage {
        real_jid,
        archive_id: result.attr("id").map(str::to_owned),
        sent: delayed_from(forwarded),
        ..room_message
    })
}

/// Returns whether a history has rolled past the bookmark, so that messages may lie in between.
pub(super) fn starts_too_late(history: &[RoomMessage], bookmark: &Bookmark) -> bool {
    let (Some(last_seen), Some(oldest)) = (bookmark.seen.back(), history.first()) else {
        return false;
    };
    let has_last_seen = history.iter().any(|message| message.was(*last_seen));
    !has_last_seen && after_bookmark(oldest, bookmark) > -STAMP_ERROR
}

/// Returns the part of a history, or of a page that was found by time, that comes after the
/// bookmark.
pub(super) fn unseen(mut history: Vec<RoomMessage>, bookmark: &Bookmark) -> Vec<RoomMessage> {
    let Some(last_seen) = bookmark.seen.back() else {
        return history;
    };
    // The same person may have said the same thing twice.
    let copies = history
        .iter()
        .enumerate()
        .filter(|(_, room_message)| room_message.was(*last_seen));
    match copies.min_by_key(|(_, room_message)| after_bookmark(room_message, bookmark).abs()) {
        Some((index, _)) => history.split_off(index + 1),
        None => history
            .into_iter()
            .filter(|room_message| after_bookmark(room_message, bookmark) > -STAMP_ERROR)
            .collect(),
    }
}

fn after_bookmark(room_message: &RoomMessage, bookmark: &Bookmark) -> SignedDuration {
    room_message.sent.map_or(SignedDuration::ZERO, |sent| {
        sent.duration_since(bookmark.time)
    })
}
