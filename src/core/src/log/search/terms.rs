//! The terms that a message is indexed under, and the conditions that ask for them.

use std::borrow::Cow;

use super::index::{Candidate, Condition, Document, Term, TermKind};
use crate::model::{Channel, Cursor, Entry, Event, Party, Sender};
use crate::text::search::SearchWords;
use crate::text::words;

/// Raise this when a message would get other terms, so that every index is rebuilt.
pub(super) const VERSION: u8 = 1;

/// More terms would narrow a search no further, and the check of each hit covers the rest.
const MAX_WORD_TERMS: usize = 32;

impl Document {
    /// `version` has the cursor of the message's newest event, and the message as it stands.
    pub(super) fn of(position: Cursor, version: &Entry) -> Self {
        let event = &version.event;
        Self {
            message: event.message_id(),
            candidate: Candidate {
                position,
                version: version.cursor,
                channel: event.channel.clone(),
                time: event.time,
                readers: readers_of(event),
            },
            is_queued: event.origin.program.is_some() && event.expires.is_some(),
            expires: event.expires,
            terms: terms_of(event),
        }
    }
}

impl Candidate {
    pub(crate) fn is_broadcast(&self) -> bool {
        self.readers.is_empty()
    }

    pub(crate) fn is_personal_of(&self, party: &Party) -> bool {
        self.readers.contains(&reader_term(party))
    }

    pub(crate) fn is_sent_by(&self, party: &Party) -> bool {
        matches!(self.readers[..], [sender, _] if sender == reader_term(party))
    }

    /// Stands for the other end of somebody's personal message. A sender who proved no name has nothing.
    pub(crate) fn counterpart_of(&self, party: &Party) -> Option<Term> {
        match self.readers[..] {
            [_, recipient] if self.is_sent_by(party) => Some(recipient),
            [sender, _] => Some(sender),
            _ => None,
        }
    }

    pub(crate) fn is_between(&self, party: &Party, other: Option<&Party>) -> bool {
        self.counterpart_of(party) == other.map(reader_term)
    }
}

/// A notice is only for its recipient's inbox, and no word finds it.
fn terms_of(event: &Event) -> Vec<Term> {
    if event.is_notice() {
        return readers_of(event);
    }
    let content = &event.content;
    let file_names = content.attachments.iter().map(|file| file.info.name());
    let texts = [content.text.as_str()]
        .into_iter()
        .chain(content.subject.as_deref())
        .chain(file_names)
        .chain(shown_names(&event.sender));
    let mut terms = Vec::new();
    for text in texts {
        add_words(&mut terms, text);
    }
    let below_root = event.channel.lineage().filter(|key| !key.is_empty());
    terms.extend(below_root.map(|key| Term::of(TermKind::Channel, &[key])));
    terms.extend(proved_names(&event.sender).map(sender_term));
    terms.extend(readers_of(event));
    terms.extend(event.recipient.is_none().then(broadcast_term));
    terms.sort_unstable();
    terms.dedup();
    terms
}

fn readers_of(event: &Event) -> Vec<Term> {
    let Some(recipient) = &event.recipient else {
        return Vec::new();
    };
    let sender = event.sender.party();
    sender.iter().chain([recipient]).map(reader_term).collect()
}

/// A script without spaces is indexed by each character and by each pair of them.
fn add_words(terms: &mut Vec<Term>, text: &str) {
    let mut previous = Cow::Borrowed("");
    for word in words(text) {
        terms.push(Term::of(TermKind::Words, &[&word.folded]));
        if word.is_joined {
            terms.push(Term::of(TermKind::Words, &[&previous, &word.folded]));
        }
        previous = word.folded;
    }
}

/// Every reader of an event is shown these. An event that came under a pseudonym holds no other name.
pub(crate) fn shown_names(sender: &Sender) -> impl Iterator<Item = &str> {
    let principal = sender.principal.as_ref().map(|name| name.as_str());
    let address = Some(sender.address.name());
    [
        principal,
        address,
        sender.name.as_deref(),
        sender.handle.as_deref(),
    ]
    .into_iter()
    .flatten()
}

fn proved_names(sender: &Sender) -> impl Iterator<Item = &str> {
    let principal = sender.principal.as_ref().map(|name| name.as_str());
    let names = principal.into_iter().chain([sender.address.name()]);
    names.filter(|_| sender.verified)
}

/// Whether a sender has proved a name: a principal, or an address with or without its scheme.
pub(crate) fn has_proved(sender: &Sender, name: &str) -> bool {
    let address = sender.verified.then(|| sender.address.as_str());
    let wanted = name.to_lowercase();
    let mut names = proved_names(sender).chain(address);
    names.any(|name| name.to_lowercase() == wanted)
}

fn sender_term(name: &str) -> Term {
    Term::of(TermKind::Sender, &[&name.to_lowercase()])
}

fn reader_term(party: &Party) -> Term {
    Term::of(TermKind::Reader, &[&party.to_string()])
}

fn broadcast_term() -> Term {
    Term::of(TermKind::Reader, &[])
}

impl Condition {
    /// There must be at least one word.
    pub(crate) fn has_words(words: &SearchWords) -> Self {
        let mut terms = Vec::new();
        for phrase in words.phrases() {
            if let [word] = &phrase[..] {
                terms.push(Term::of(TermKind::Words, &[word]));
            }
            for pair in phrase.windows(2) {
                terms.push(Term::of(TermKind::Words, &[&pair[0], &pair[1]]));
            }
        }
        terms.truncate(MAX_WORD_TERMS);
        Self::All(terms.into_iter().map(Self::Has).collect())
    }

    /// The root has no term, since all lies in it.
    pub(crate) fn is_in(top: &Channel) -> Option<Self> {
        (!top.is_root()).then(|| Self::Has(Term::of(TermKind::Channel, &[top.key()])))
    }

    pub(crate) fn is_from(name: &str) -> Self {
        let without_scheme = name.split_once(':').map(|(_, rest)| rest);
        let names = [name].into_iter().chain(without_scheme);
        Self::Any(names.map(sender_term).map(Self::Has).collect())
    }

    pub(crate) fn is_broadcast() -> Self {
        Self::Has(broadcast_term())
    }

    /// It holds for the personal messages that somebody has sent, and for those sent to them.
    pub(crate) fn is_personal_of(party: &Party) -> Self {
        Self::Has(reader_term(party))
    }
}
