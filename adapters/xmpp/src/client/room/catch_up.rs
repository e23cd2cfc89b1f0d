//! The steps between joining a room and being in it: paging through its archive, and then taking in
//! what its history and its occupants have added.

use tokio_xmpp::parsers::ns;
use windrose_core::monitoring::LegHealth;

use super::archive::{self, Page};
use super::message::RoomMessage;
use super::{MAX_BUFFERED, Room, State, advance_bookmark};
use crate::client::bookmark::Bookmark;
use crate::client::exchange::Exchange;
use crate::stanza::has_feature;
use crate::stanza_error::{Condition, StanzaError};
use crate::xml::{Element, element};

#[derive(Debug, Default)]
pub(super) struct CatchingUp {
    /// There is no page while we ask what kind of room it is.
    page: Option<Page>,
    /// We began before the bookmark.
    overlaps: bool,
    coverage: ArchiveCoverage,
    /// These messages are from the current page.
    archived: Vec<RoomMessage>,
    /// The history has what was said while the room kept no archive.
    history: Vec<RoomMessage>,
    /// These messages were said meanwhile, and wait until the older ones are taken in.
    pub(super) live: Vec<RoomMessage>,
}

/// This tracks whether the archive still has what we saw last. ejabberd does not say so when it is
/// asked for what came after.
#[derive(Debug, Default)]
enum ArchiveCoverage {
    /// It has, or we have seen nothing of it.
    #[default]
    Enough,
    Unknown,
    /// It has, if it has anything before the first message that it gave us.
    ToBefore(String),
}

impl Room {
    pub(super) fn start_catching_up(&mut self, exchange: &mut Exchange) {
        let State::Entering(history) = std::mem::take(&mut self.state) else {
            return;
        };
        exchange.ask("get", self.jid.as_str(), element("query", ns::DISCO_INFO));
        self.state = State::CatchingUp(CatchingUp {
            history,
            ..CatchingUp::default()
        });
    }

    pub(super) fn continue_catching_up(
        &mut self,
        mut progress: CatchingUp,
        answer: Result<&Element, StanzaError>,
        exchange: &mut Exchange,
    ) {
        let page = match (progress.page.take(), answer) {
            (_, Err(failure)) if failure.is_temporary() => {
                return exchange.give_up(format!("cannot catch up: {failure}"));
            }
            (None, Ok(description)) => {
                self.occupants.handle_description(description);
                if exchange.bookmark.archive_id.is_some() && !exchange.skips_backlog() {
                    progress.coverage = ArchiveCoverage::Unknown;
                }
                // With its archive off, ejabberd answers queries from the history, under other ids.
                if has_feature(description, ns::MAM) {
                    Page::first(&progress.history, exchange)
                } else {
                    None
                }
            }
            (Some(Page::Before(_)), Ok(answer)) => {
                progress.archived.clear();
                exchange.found_gap |= archive::first_in(answer).is_none();
                None
            }
            (Some(page), Ok(answer)) => {
                let mut archived = std::mem::take(&mut progress.archived);
                let count = archived.len();
                if progress.overlaps {
                    archived = archive::unseen(archived, &exchange.bookmark);
                }
                progress.coverage = match progress.coverage {
                    _ if archived.len() < count => ArchiveCoverage::Enough,
                    ArchiveCoverage::Unknown => archive::first_in(answer)
                        .map_or(ArchiveCoverage::Enough, ArchiveCoverage::ToBefore),
                    known => known,
                };
                self.take_missed(archived, exchange);
                let check = if let ArchiveCoverage::ToBefore(id) = &progress.coverage {
                    Some(Page::Before(id.clone()))
                } else {
                    None
                };
                page.next(answer).or(check)
            }
            (Some(Page::After(_)), Err(failure)) if failure.condition == Condition::NotFound => {
                Some(Page::Since)
            }
            (_, Err(_)) => None,
        };
        let Some(page) = page else {
            return self.finish_catching_up(progress, exchange);
        };
        exchange.ask("set", self.jid.as_str(), page.query(&exchange.bookmark));
        self.state = State::CatchingUp(CatchingUp {
            overlaps: progress.overlaps || page == Page::Since,
            page: Some(page),
            ..progress
        });
    }

    pub(super) fn handle_archived(&mut self, result: &Element) {
        let State::CatchingUp(CatchingUp { archived, live, .. }) = &mut self.state else {
            return;
        };
        // The live copy is the better one: an archive may hide who spoke.
        let is_needed = |room_message: &RoomMessage| {
            archived.len() < MAX_BUFFERED && !live.iter().any(|live| live.is_same(room_message))
        };
        let room_message = archive::archived(result, &self.jid, &self.occupants).filter(is_needed);
        archived.extend(room_message);
    }

    fn finish_catching_up(&mut self, progress: CatchingUp, exchange: &mut Exchange) {
        let CatchingUp { history, live, .. } = progress;
        exchange.found_gap |=
            !exchange.skips_backlog() && archive::starts_too_late(&history, &exchange.bookmark);
        let Bookmark {
            was_anonymous,
            known_occupants,
            ..
        } = &exchange.bookmark;
        let with_author = |room_message: RoomMessage| RoomMessage {
            real_jid: self.occupants.historic_author(
                &room_message,
                !was_anonymous,
                known_occupants,
            ),
            ..room_message
        };
        let missed = archive::unseen(history, &exchange.bookmark)
            .into_iter()
            .map(with_author)
            .collect();
        self.take_missed(missed, exchange);
        for room_message in live {
            self.take(room_message, exchange);
        }
        self.occupants
            .remember_some(&mut exchange.bookmark.known_occupants);
        exchange.bookmark.was_shut_out = false;
        exchange.bookmark.was_anonymous = self.occupants.is_anonymous();
        self.state = State::Inside;
        self.nick_clashes = 0;
        exchange.settle(LegHealth::Up);
    }

    fn take_missed(&self, missed: Vec<RoomMessage>, exchange: &mut Exchange) {
        for room_message in missed {
            if exchange.skips_backlog() {
                advance_bookmark(&room_message, exchange);
            } else {
                // An archive does not say what the room promised then, so either end of our absence
                // counts.
                let is_anonymous = exchange.bookmark.was_anonymous || self.occupants.is_anonymous();
                let room_message = RoomMessage {
                    is_anonymous,
                    ..room_message
                };
                self.take(room_message, exchange);
            }
        }
    }
}
