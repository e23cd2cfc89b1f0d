//! Being in one room (XEP-0045): joining, catching up, speaking, and noticing when we are out.

mod archive;
mod catch_up;
mod ids;
mod incoming;
mod message;
mod occupants;
mod outgoing;
mod refusals;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use tokio_xmpp::jid::BareJid;
use tokio_xmpp::parsers::ns;
use windrose_core::delivery::Parcel;
use windrose_core::model::{Digest, GatewayId, Target};
use windrose_core::runtime::Secret;

use self::catch_up::CatchingUp;
use self::ids::OwnIds;
use self::message::RoomMessage;
use self::occupants::{Occupants, muc_user_in};
use super::access::requests;
use super::exchange::{Exchange, Existence, Incoming, StateMachine};
use super::remote::RemoteId;
use crate::peer::Peer;
use crate::stanza::{MUC_OWNER, delayed_from, has_type, sender, submitted_form};
use crate::stanza_error::{Condition, StanzaError};
use crate::xml::{Build, Element, element};

const OWN_PRESENCE: &str = "110";
const ROOM_IS_NEW: &str = "201";
const BANNED: &str = "301";
const KICKED: &str = "307";
const MEMBERSHIP_REVOKED: &str = "321";
const NOW_MEMBERS_ONLY: &str = "322";
/// At most this many messages are buffered, both of the history and of what is said while we catch
/// up.
const MAX_BUFFERED: usize = 1000;
const MAX_NICK_CLASHES: usize = 8;
/// The subject ends a join, but not every room sends one.
const SUBJECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
enum State {
    #[default]
    Outside,
    Joining,
    /// We are in, and are being told the history.
    Entering(Vec<RoomMessage>),
    CatchingUp(CatchingUp),
    Inside,
}

/// The state machine of one room.
///
/// It goes through the states in their order, and only a reset takes it back. What is said live
/// during catching up is buffered, so messages are taken in as the room ordered them.
pub(super) struct Room {
    jid: BareJid,
    wanted: Peer,
    nick_clashes: usize,
    occupant: Peer,
    own_ids: OwnIds,
    state: State,
    occupants: Occupants,
    /// We have joined again after the stanzas with these ids were refused.
    suspects: VecDeque<String>,
    /// The room did not find what this change names. It is done if a ping shows that we are still there.
    without_target: Option<String>,
    /// The room has refused the requests with these ids, so their deletions go as words.
    refused_moderations: VecDeque<String>,
    password: Option<Secret>,
    /// We keep the ids and texts of our latest lines, for a room that gives them back with no id of
    /// ours.
    lines: VecDeque<(String, String)>,
}

impl Room {
    pub(super) fn new(occupant: Peer, password: Option<Secret>, gateway: GatewayId) -> Self {
        Self {
            jid: occupant.bare.clone(),
            wanted: occupant.clone(),
            nick_clashes: 0,
            occupant,
            own_ids: OwnIds::new(gateway),
            state: State::Outside,
            occupants: Occupants::default(),
            suspects: VecDeque::new(),
            without_target: None,
            refused_moderations: VecDeque::new(),
            password,
            lines: VecDeque::new(),
        }
    }

    fn join(&mut self, exchange: &mut Exchange) {
        let lengthened = format!("{}{}", self.wanted, "_".repeat(self.nick_clashes));
        self.occupant = Peer::parse(&lengthened).unwrap_or_else(|| self.wanted.clone());
        let history = element("history", ns::MUC).with("maxstanzas", MAX_BUFFERED.to_string());
        let password = self
            .password
            .as_ref()
            .map(|password| element("password", ns::MUC).with_text(password.expose()));
        let join = element("x", ns::MUC)
            .with_child(history)
            .with_children(password);
        let presence = element("presence", ns::JABBER_CLIENT).with("to", self.occupant.to_string());
        exchange.send(&presence.with_child(join));
        exchange.expect_answer();
        self.state = State::Joining;
    }

    fn handle_rejection(&mut self, failure: &StanzaError, exchange: &mut Exchange) {
        if failure.condition == Condition::Conflict && self.nick_clashes < MAX_NICK_CLASHES {
            self.nick_clashes += 1;
            self.join(exchange);
        } else {
            self.nick_clashes = 0;
            exchange.bookmark.was_shut_out |= failure.condition == Condition::Forbidden;
            let advice = match failure.condition {
                Condition::Exhausted => {
                    "the room is full, or the account is in too many rooms: on ejabberd, raise `max_user_conferences` \
                     of `mod_muc`, which is 100"
                }
                Condition::Malformed => {
                    "the server does not take some character of `nick` or `remote`"
                }
                _ if failure.is_unauthorized() => "set the room's `password` on the link",
                _ => "check `remote`, that we may enter, and that it was not destroyed",
            };
            exchange.give_up(format!("cannot join the room: {failure}; {advice}"));
        }
    }

    fn handle_presence(&mut self, presence: &Element, exchange: &mut Exchange) {
        let Some(occupant) = sender(presence).filter(|from| from.resource.is_some()) else {
            return;
        };
        let parts = || {
            muc_user_in(presence)
                .into_iter()
                .flat_map(Element::children)
        };
        let codes: Vec<&str> = parts().filter_map(|status| status.attr("code")).collect();
        if codes.contains(&OWN_PRESENCE) {
            self.occupants.handle_statuses(&codes);
            self.occupants.we_moderate = parts().any(|item| item.attr("role") == Some("moderator"));
        }
        let is_leaving = has_type(presence, "unavailable");
        self.occupants
            .handle_presence(exchange.now.time, &occupant, presence);
        self.occupants
            .remember(&occupant, &mut exchange.bookmark.known_occupants);
        match (&self.state, codes.contains(&OWN_PRESENCE), is_leaving) {
            (State::Joining, true, false) => {
                self.occupant = occupant;
                if codes.contains(&ROOM_IS_NEW) && exchange.existence != Existence::Missing {
                    return self.undo_creation(exchange);
                }
                let affiliation = parts().find_map(|item| item.attr("affiliation"));
                if is_excluded(affiliation, exchange.existence) {
                    exchange.bookmark.was_shut_out = true;
                    self.leave(exchange);
                    return exchange.give_up(
                        "we are banned from the room, or are no member; ask its owner".into(),
                    );
                }
                if codes.contains(&ROOM_IS_NEW) {
                    self.set_password(exchange);
                }
                self.state = State::Entering(Vec::new());
                exchange.wake_in(SUBJECT_TIMEOUT);
            }
            (State::Outside | State::Joining, _, _) => {}
            (_, is_ours, true) if is_ours || occupant == self.occupant => {
                let barring = [BANNED, MEMBERSHIP_REVOKED, NOW_MEMBERS_ONLY];
                exchange.bookmark.was_shut_out |= barring.iter().any(|code| codes.contains(code));
                let how = if codes.contains(&BANNED) {
                    "banned"
                } else if codes.contains(&KICKED) {
                    "kicked"
                } else {
                    "removed"
                };
                exchange.give_up(format!("we were {how} from the room"));
            }
            _ => {}
        }
    }

    fn set_password(&self, exchange: &mut Exchange) {
        let Some(password) = &self.password else {
            return;
        };
        let fields = [
            ("muc#roomconfig_passwordprotectedroom", "1"),
            ("muc#roomconfig_roomsecret", password.expose()),
        ];
        let form = submitted_form("http://jabber.org/protocol/muc#roomconfig", &fields);
        exchange.request(
            "set",
            self.jid.as_str(),
            element("query", MUC_OWNER).with_child(form),
        );
    }

    /// The room vanished between our probe and our join, which made it anew.
    fn undo_creation(&self, exchange: &mut Exchange) {
        let room = RemoteId {
            jid: self.jid.clone(),
            node: None,
        };
        exchange.request("set", self.jid.as_str(), requests::make_temporary(&room));
        self.leave(exchange);
        exchange.give_up("the room is gone".into());
    }

    /// A ping to our own nick shows whether we are still in the room (XEP-0410).
    fn ping(&self, exchange: &mut Exchange) {
        exchange.ask("get", &self.occupant.to_string(), element("ping", ns::PING));
    }

    fn leave(&self, exchange: &mut Exchange) {
        let presence = element("presence", ns::JABBER_CLIENT).with("to", self.occupant.to_string());
        exchange.send(&presence.with("type", "unavailable"));
    }

    fn handle_message(&mut self, message: &Element, exchange: &mut Exchange) {
        let is_from_room = sender(message).is_some_and(|from| from.resource.is_none());
        if is_from_room && let Some(result) = message.get_child("result", ns::MAM) {
            return self.handle_archived(result);
        }
        if is_from_room {
            self.occupants.handle_announcement(message);
            if matches!(self.state, State::Inside) {
                exchange.bookmark.was_anonymous = self.occupants.is_anonymous();
            }
        }
        let room_message = RoomMessage::read(message, &self.jid);
        let delay = message.get_child("delay", ns::DELAY);
        if let State::Entering(history) = &mut self.state {
            match room_message {
                Some(room_message) if delay.is_some() => {
                    if history.len() < MAX_BUFFERED {
                        history.push(RoomMessage {
                            sent: delayed_from(message),
                            ..room_message
                        });
                    }
                    return;
                }
                None if !message.has_child("subject", ns::JABBER_CLIENT) => return,
                _ => self.start_catching_up(exchange),
            }
        }
        // A room that answers one join twice tells its history again. Other delays are the
        // server's.
        let is_history = delay.is_some_and(|delay| delay.attr("from") == Some(self.jid.as_str()));
        if is_history {
            return;
        }
        let Some(room_message) = room_message else {
            return;
        };
        let room_message = self.occupants.with_live_author(room_message);
        self.occupants.remember(
            &room_message.occupant,
            &mut exchange.bookmark.known_occupants,
        );
        match &mut self.state {
            State::Inside => self.take(room_message, exchange),
            State::CatchingUp(CatchingUp { live, .. }) if live.len() < MAX_BUFFERED => {
                live.push(room_message)
            }
            State::CatchingUp(_) => {
                exchange.give_up("the room is busier than its archive is fast".into())
            }
            State::Outside | State::Joining | State::Entering(_) => {}
        }
    }

    fn take(&self, room_message: RoomMessage, exchange: &mut Exchange) {
        advance_bookmark(&room_message, exchange);
        match self.our_id_of(&room_message, exchange) {
            Some(id) if room_message.occupant == self.occupant => {
                self.note_id(id, &room_message, exchange);
                exchange.confirm(id);
            }
            // A hosted room shows a correction under the nick that we had for its message.
            Some(id) if room_message.is_correction() && exchange.unconfirmed.holds(id) => {
                exchange.confirm(id);
            }
            Some(_) => {}
            None => {
                let native_id = match &room_message.archive_id {
                    Some(id) => Digest::of(&[self.jid.as_str().as_bytes(), id.as_bytes()]),
                    // A history may lack such a message, so it must not use up a number.
                    None if room_message.body.is_empty() => room_message.fingerprint(),
                    None => exchange.bookmark.next_id(room_message.fingerprint()),
                };
                let occupant = self.occupants.identity_of(&room_message);
                let incoming = room_message.to_incoming(native_id, occupant);
                exchange.to_take_in.extend(incoming);
            }
        }
    }

    /// Keeps the id by which the room knows one of our lines.
    fn note_id(&self, our_id: &str, echo: &RoomMessage, exchange: &mut Exchange) {
        if let Some((event, kind)) = self.own_ids.line_in(our_id)
            && let Some(alias) = kind.alias(&self.jid, echo.archive_id.as_deref(), our_id)
        {
            exchange.to_take_in.push(Incoming::Alias { event, alias });
        }
    }

    /// A room that is a gateway to another network may keep none of a message's ids, and may split
    /// its lines.
    fn our_id_of<'a>(
        &'a self,
        room_message: &'a RoomMessage,
        exchange: &Exchange,
    ) -> Option<&'a str> {
        let is_ours = |id: &str| self.own_ids.is_ours(id);
        if let Some(id) = room_message.id.as_deref()
            && is_ours(id)
        {
            return Some(id);
        }
        if room_message.occupant != self.occupant {
            return None;
        }
        if let Some(id) = room_message.origin_id.as_deref() {
            return is_ours(id).then_some(id);
        }
        if room_message.body.is_empty() {
            return None;
        }
        let alike = || {
            self.lines
                .iter()
                .filter(|(_, line)| line.contains(&room_message.body))
                .map(|(id, _)| id.as_str())
        };
        let is_sent = |id: &&str| exchange.unconfirmed.stanzas().any(|(_, sent)| sent == *id);
        alike()
            .find(is_sent)
            .or_else(|| alike().find(|id| !exchange.unconfirmed.holds(id)))
    }
}

/// In a moderated room, ejabberd lets in anybody who once had a role there, whatever their
/// affiliation is now.
fn is_excluded(affiliation: Option<&str>, existence: Existence) -> bool {
    match affiliation {
        Some("outcast") => true,
        Some("none") => match existence {
            Existence::Present { can_shut_us_out } => can_shut_us_out,
            Existence::Missing => false,
        },
        _ => false,
    }
}

/// Moves the bookmark past a message.
fn advance_bookmark(room_message: &RoomMessage, exchange: &mut Exchange) {
    let bookmark = &mut exchange.bookmark;
    if room_message.body.is_empty() {
        // A history need not have such a message, so we could not find our place there by it.
        if room_message.archive_id.is_some() {
            bookmark.archive_id.clone_from(&room_message.archive_id);
        }
        return;
    }
    bookmark.time = room_message.sent.unwrap_or(exchange.now.time);
    bookmark.archive_id.clone_from(&room_message.archive_id);
    bookmark.mark_seen(room_message.seen(), 1);
}

impl StateMachine for Room {
    fn handle_timer(&mut self, exchange: &mut Exchange) {
        match self.state {
            State::Outside => self.join(exchange),
            State::Entering(_) => self.start_catching_up(exchange),
            State::Inside => self.ping(exchange),
            State::Joining | State::CatchingUp(_) => {
                exchange.give_up("the room does not answer; check `remote`".into())
            }
        }
    }

    fn handle_stanza(&mut self, stanza: &Element, exchange: &mut Exchange) {
        match (stanza.name(), has_type(stanza, "error"), &self.state) {
            ("presence", true, State::Joining) => {
                self.handle_rejection(&StanzaError::of(stanza), exchange)
            }
            ("presence", false, _) => self.handle_presence(stanza, exchange),
            ("message", false, _) => match message::private_sender_of(stanza) {
                Some(occupant) => exchange.to_take_in.push(Incoming::Private(occupant)),
                None => self.handle_message(stanza, exchange),
            },
            _ => {}
        }
    }

    fn handle_answer(&mut self, answer: Result<&Element, StanzaError>, exchange: &mut Exchange) {
        match (std::mem::replace(&mut self.state, State::Inside), answer) {
            (State::CatchingUp(progress), answer) => {
                self.continue_catching_up(progress, answer, exchange)
            }
            (_, answer) => self.handle_ping_answer(answer.err(), exchange),
        }
    }

    fn compose(&mut self, _: &Target, parcel: &Parcel, exchange: &mut Exchange) -> Vec<Element> {
        self.stanzas_for(parcel, exchange)
    }

    fn keeps_aliases(&self) -> bool {
        true
    }

    /// A room that limits its rate refuses one message and takes the next, so only one at a time
    /// keeps their order.
    fn window(&self) -> usize {
        1
    }

    fn handle_refusal(&mut self, id: &str, failure: &StanzaError, exchange: &mut Exchange) {
        match OwnIds::purpose_in(id) {
            Some(purpose) => self.handle_refused_change(id, purpose, failure, exchange),
            None => self.handle_refused_line(id, failure, exchange),
        }
    }

    fn reset(&mut self) {
        self.state = State::Outside;
        self.without_target = None;
        self.occupants = Occupants::default();
    }
}
