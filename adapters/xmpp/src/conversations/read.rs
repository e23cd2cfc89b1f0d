//! What a message says, apart from any fallback that it carries for older clients.

use std::ops::Range;

use tokio_xmpp::parsers::ns;
use windrose_core::format::chat::Typed;

use super::{
    CORRECT, FALLBACK, FASTEN, MODERATE, MODERATE_0, REACTIONS, REPLY, RETRACT, RETRACT_0,
};
use crate::files::{OOB, SFS, SIMS, SharedFiles};
use crate::xml::Element;

/// Some clients marked quotations in this namespace before XEP-0428 had ranges.
const EARLY_FALLBACK: &str = "urn:xmpp:feature-fallback:0";

/// The fallback of a shared file is its URL, which stays in the text for programs that read nothing else.
const FILES: [&str; 3] = [OOB, SFS, SIMS];
/// This follows the words of a message that also had a fallback for something which we do not know.
const LEFT_OUT: &str = " (and something that cannot be shown here)";

/// XEP-0380 marks an encrypted message. Not every client adds that, so the schemes' own elements count too.
const ENCRYPTED: [(&str, &str); 6] = [
    ("encryption", "urn:xmpp:eme:0"),
    ("encrypted", "eu.siacs.conversations.axolotl"),
    ("encrypted", "urn:xmpp:omemo:1"),
    ("encrypted", "urn:xmpp:omemo:2"),
    ("openpgp", "urn:xmpp:openpgp:0"),
    ("x", "jabber:x:encrypted"),
];

/// Each id is as its sender wrote it. Whose id that is depends on the XEP, and on whether this is a room.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Said {
    Words(Words),
    /// Its words cannot be read.
    Encrypted,
    /// Its whole body is marked as a fallback, so it has no words of its author's.
    OnlyFallback,
    Retraction {
        target: String,
    },
    /// Only a room itself may say this. `by` is the moderator's JID in the room.
    Moderation {
        target: String,
        by: Option<String>,
    },
    Reactions {
        target: String,
        reactions: Vec<String>,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Words {
    /// The body, without its fallbacks, such as the quotation that stands for `reply_to`. It is empty only beside files.
    pub(crate) body: String,
    pub(crate) replaces: Option<String>,
    pub(crate) reply_to: Option<String>,
    pub(crate) files: SharedFiles,
}

impl Words {
    /// Reads the body as a line in a room.
    pub(crate) fn typed(&self) -> Typed<'_> {
        let mut typed = Typed::read(&self.body);
        if typed.path.is_root() {
            typed.path = self.files.path.clone();
        }
        typed
    }
}

impl Said {
    /// Gives nothing for a message that says nothing, such as a typing notice.
    pub(crate) fn in_message(message: &Element) -> Option<Self> {
        if is_tombstone(message) {
            return None;
        }
        if let Some(deletion) = deletion_in(message) {
            return deletion;
        }
        if let Some(set) = message.get_child("reactions", REACTIONS) {
            let reactions = set
                .children()
                .filter(|child| child.is("reaction", REACTIONS));
            return Some(Self::Reactions {
                target: set.attr("id")?.to_owned(),
                reactions: reactions
                    .map(|reaction| reaction.text().trim().to_owned())
                    .collect(),
            });
        }
        let body = message
            .get_child("body", ns::JABBER_CLIENT)
            .map(Element::text);
        let is_encrypted = ENCRYPTED
            .iter()
            .any(|(name, namespace)| message.has_child(name, *namespace));
        if is_encrypted {
            // OMEMO also sends messages that only carry keys.
            let has_payload = message
                .children()
                .flat_map(Element::children)
                .any(|it| it.name() == "payload");
            return (body.is_some() || has_payload).then_some(Self::Encrypted);
        }
        let id_of = |name: &str, namespace: &str| {
            Some(message.get_child(name, namespace)?.attr("id")?.to_owned())
        };
        let body = body.filter(|body| !body.is_empty());
        let words = body.as_ref().and_then(|body| words_in(message, body));
        let files = SharedFiles::in_message(message);
        if words.is_none() && files.attachments.is_empty() {
            return body.map(|_| Self::OnlyFallback);
        }
        Some(Self::Words(Words {
            body: words.unwrap_or_default(),
            replaces: id_of("replace", CORRECT),
            reply_to: id_of("reply", REPLY),
            files,
        }))
    }
}

/// Returns whether an archive has put this in the place of a deleted message.
pub(crate) fn is_tombstone(message: &Element) -> bool {
    let moderated = message.get_child("moderated", MODERATE_0);
    message.has_child("retracted", RETRACT)
        || moderated
            .unwrap_or(message)
            .has_child("retracted", RETRACT_0)
}

/// Returns the part of a room's announcement that tells of the moderator.
pub(crate) fn moderated_in(message: &Element) -> Option<&Element> {
    match message.get_child("retract", RETRACT) {
        Some(retract) => retract.get_child("moderated", MODERATE),
        None => message
            .get_child("apply-to", FASTEN)?
            .get_child("moderated", MODERATE_0),
    }
}

/// Gives `Some(None)` for a deletion that names no message, whose body is a fallback all the same.
fn deletion_in(message: &Element) -> Option<Option<Said>> {
    let moderated = moderated_in(message);
    let named = if let Some(retract) = message.get_child("retract", RETRACT) {
        retract
    } else {
        let fastened = message.get_child("apply-to", FASTEN)?;
        moderated
            .unwrap_or(fastened)
            .get_child("retract", RETRACT_0)?;
        fastened
    };
    let deletion = named
        .attr("id")
        .map(str::to_owned)
        .map(|target| match moderated {
            Some(moderated) => Said::Moderation {
                target,
                by: moderated.attr("by").map(str::to_owned),
            },
            None => Said::Retraction { target },
        });
    Some(deletion)
}

/// Gives nothing if the whole body is fallback.
fn words_in(message: &Element, body: &str) -> Option<String> {
    let marks: Vec<&Element> = message
        .children()
        .filter(|child| {
            let is_mark = child.is("fallback", FALLBACK) || child.is("fallback", EARLY_FALLBACK);
            is_mark
                && !child
                    .attr("for")
                    .is_some_and(|feature| FILES.contains(&feature))
        })
        .collect();
    let quotations = marks
        .iter()
        .copied()
        .filter(|mark| mark.attr("for") == Some(REPLY));
    let unquoted = without_marked(quotations, body);
    let words = without_marked(marks.iter().copied(), body);
    if words.is_empty() {
        None
    } else if words == unquoted {
        Some(words)
    } else {
        Some(words + LEFT_OUT)
    }
}

/// XEP-0428 counts code points. A mark with no range covers the whole body, and so does one that cannot be read, since
/// the quotation may be of something private.
fn without_marked<'a>(marks: impl Iterator<Item = &'a Element>, body: &str) -> String {
    let mut ranges: Vec<Range<usize>> = Vec::new();
    for mark in marks {
        if mark.children().next().is_none() {
            return String::new();
        }
        for part in mark.children().filter(|part| part.name() == "body") {
            let offset = |name: &'static str| part.attr(name)?.parse::<usize>().ok();
            ranges.push(offset("start").unwrap_or(0)..offset("end").unwrap_or(usize::MAX));
        }
    }
    ranges.sort_by_key(|range| range.start);
    let mut ranges = ranges.into_iter().peekable();
    let mut kept = String::new();
    for (offset, character) in body.chars().enumerate() {
        while ranges.next_if(|range| range.end <= offset).is_some() {}
        if ranges.peek().is_none_or(|range| offset < range.start) {
            kept.push(character);
        }
    }
    kept
}
