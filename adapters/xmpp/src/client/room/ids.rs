//! The ids of a room's messages: those that we give our stanzas, and those that are kept as aliases.

use tokio_xmpp::jid::BareJid;
use windrose_core::model::{Alias, Digest, EventId, GatewayId, IdSource, MessageName};

use crate::files::FIRST_FILE_PART;
use crate::line;

/// Whose line in the room an id names. A deletion treats each kind differently.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum LineKind {
    /// An occupant has said it.
    Theirs,
    /// It is our first line of a message, or a correction of that line.
    Ours,
    /// It is ours, and no correction replaces it: a later part of a long text, or a correction in plain words.
    Extra,
    /// It is ours, and shows one file. Only a correction with other files takes it away.
    File,
}

/// Who has given a line the id by which the room knows it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum GivenBy {
    /// It is a stanza-id (XEP-0359).
    Room,
    /// The room gave none. Such ids are kept apart, since anybody can choose another's.
    Sender,
}

impl LineKind {
    pub(super) fn source(self, room: &BareJid, given_by: GivenBy) -> IdSource {
        let kind = match self {
            Self::Theirs => "theirs",
            Self::Ours => "ours",
            Self::Extra => "extra",
            Self::File => "file",
        };
        let given_by = match given_by {
            GivenBy::Room => "stanza-id",
            GivenBy::Sender => "id",
        };
        IdSource::of(&["xmpp-room", room.as_str(), kind, given_by])
    }

    /// Keeps the room's id for a line, or else its sender's.
    pub(super) fn alias(self, room: &BareJid, stanza_id: Option<&str>, id: &str) -> Option<Alias> {
        match stanza_id {
            Some(stanza_id) => self.source(room, GivenBy::Room).alias(stanza_id),
            None => self.source(room, GivenBy::Sender).alias(id),
        }
    }
}

/// Returns the source of one occupant's own ids, by which they correct their messages (XEP-0308).
pub(super) fn occupant_source(room: &BareJid, occupant: Option<Digest>) -> IdSource {
    let occupant = occupant.map(|it| it.to_string()).unwrap_or_default();
    IdSource::of(&["xmpp-room-occupant", room.as_str(), &occupant])
}

/// Returns all that an id may stand for, whoever has said the line.
pub(super) fn names_of(room: &BareJid, given_by: GivenBy, id: &str) -> Vec<MessageName> {
    [
        LineKind::Theirs,
        LineKind::Ours,
        LineKind::Extra,
        LineKind::File,
    ]
    .into_iter()
    .filter_map(|kind| kind.source(room, given_by).alias(id))
    .map(MessageName::Alias)
    .collect()
}

/// What one of our stanzas is for, if not to say something. This decides what follows its refusal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Reaction,
    /// It retracts a line, or says that a message is deleted.
    Deletion,
    /// It retracts a line that the room may well have taken away already.
    Cleanup,
    Moderation,
}

impl Purpose {
    const ALL: [Self; 4] = [
        Self::Reaction,
        Self::Deletion,
        Self::Cleanup,
        Self::Moderation,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Reaction => "reaction",
            Self::Deletion => "deletion",
            Self::Cleanup => "cleanup",
            Self::Moderation => "moderation",
        }
    }
}

/// Writes and reads the ids of our stanzas. They name the gateway, since two may share an account, and so a nick.
pub(super) struct OwnIds {
    prefix: String,
}

impl OwnIds {
    pub(super) fn new(gateway: GatewayId) -> Self {
        Self {
            prefix: format!("{gateway}-"),
        }
    }

    /// Every line but number 0 is a [`LineKind::Extra`] or a [`LineKind::File`].
    pub(super) fn of_line(&self, event: EventId, number: usize) -> String {
        format!("{}{event}-{number}", self.prefix)
    }

    /// Returns the id of a stanza that has none of a message's words.
    pub(super) fn of_change(&self, event: EventId, purpose: Purpose, number: usize) -> String {
        format!("{}{event}-{}{number}", self.prefix, purpose.name())
    }

    /// Reads an id that [`Self::of_change`] has written.
    pub(super) fn purpose_in(id: &str) -> Option<Purpose> {
        let (_, last) = id.rsplit_once('-')?;
        let mut all = Purpose::ALL.into_iter();
        all.find(|purpose| last.starts_with(purpose.name()))
    }

    pub(super) fn is_ours(&self, id: &str) -> bool {
        id.starts_with(&self.prefix)
    }

    /// Reads an id that [`Self::of_line`] has written.
    pub(super) fn line_in(&self, id: &str) -> Option<(EventId, LineKind)> {
        let (event, number) = id.strip_prefix(&self.prefix)?.rsplit_once('-')?;
        let kind = match number.parse::<usize>().ok()? {
            0 => LineKind::Ours,
            FIRST_FILE_PART.. => LineKind::File,
            _ => LineKind::Extra,
        };
        Some((line::event_in_id(event)?, kind))
    }
}
