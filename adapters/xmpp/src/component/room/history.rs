//! The history that somebody gets on joining: the newest messages, with the changes to them.

use std::ops::Bound;
use std::time::Duration;

use jiff::Timestamp;
use tokio_xmpp::parsers::ns;
use windrose_core::control::archive::{self, ArchiveQuery, Archived};
use windrose_core::control::{ControlError, Session};
use windrose_core::delivery::Rendition;
use windrose_core::model::{Cursor, Scope};

use super::stanzas::Showing;
use crate::component::address::{Peer, RoomName};
use crate::component::service::Service;
use crate::component::wire::delay;
use crate::xml::{Build, Element, serialize};

const DEFAULT_HISTORY: usize = 20;
const MAX_HISTORY: usize = 500;
const MAX_HISTORY_BYTES: usize = 1 << 20;

/// A joiner limits the history in these ways.
pub(super) struct History {
    stanzas: usize,
    bytes: usize,
    since: Option<Timestamp>,
}

impl History {
    pub(super) fn asked_in(request: &Element) -> Self {
        let limit = |name: &'static str| request.get_child("history", ns::MUC)?.attr(name);
        let number = |name: &'static str| limit(name)?.trim().parse::<usize>().ok();
        let ago = number("seconds").and_then(|it| {
            Timestamp::now()
                .checked_sub(Duration::from_secs(it as u64))
                .ok()
        });
        let since = ago.max(limit("since").and_then(|time| time.parse().ok()));
        let default = if since.is_some() || number("maxchars").is_some() {
            MAX_HISTORY
        } else {
            DEFAULT_HISTORY
        };
        let bytes = number("maxchars")
            .unwrap_or(usize::MAX)
            .min(MAX_HISTORY_BYTES);
        Self {
            stanzas: if bytes == 0 {
                0
            } else {
                number("maxstanzas").unwrap_or(default).min(MAX_HISTORY)
            },
            bytes,
            since,
        }
    }

    /// Reads up to a cursor or to now, the newest first.
    pub(super) async fn read(
        &self,
        session: &Session,
        scope: &Scope,
        through: Option<Cursor>,
    ) -> Result<Vec<Rendition>, ControlError> {
        if self.stanzas == 0 {
            return Ok(Vec::new());
        }
        let query = ArchiveQuery {
            to: through.map_or(Bound::Unbounded, Bound::Included),
            start: self.since,
            ..ArchiveQuery::newest(scope.clone(), self.stanzas)
        };
        let mut past = Vec::new();
        for entry in archive::read(session, &query).await?.entries {
            if let Archived::Entry(rendition) = entry
                && self.since.is_none_or(|since| rendition.event.time > since)
            {
                past.push(rendition);
            }
        }
        session.note_read(&scope.channel, past.len());
        Ok(past)
    }

    pub(super) fn write(
        &self,
        service: &Service,
        room: &RoomName,
        to: &Peer,
        past: &[Rendition],
    ) -> Vec<Element> {
        let by = room.jid(&service.domain);
        let stanzas = past.iter().flat_map(
            |Rendition {
                 event, relations, ..
             }| {
                let stamp = delay(&by, event.time);
                let parts = Showing::new(service, room, event, relations.as_deref()).write(to);
                parts
                    .into_iter()
                    .rev()
                    .map(move |part| part.with_child(stamp.clone()))
            },
        );
        let mut bytes = 0;
        let fits = |stanza: &Element| {
            bytes += serialize(stanza).len();
            bytes <= self.bytes
        };
        let mut written: Vec<Element> = stanzas.take(self.stanzas).take_while(fits).collect();
        written.reverse();
        written
    }
}
