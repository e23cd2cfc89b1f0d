//! How an event's words and files are spread over messages.

use std::borrow::Cow;
use std::iter;

use windrose_core::format::files::{caption, label, text_with_lines};
use windrose_core::model::{Attachment, Channel, Envelope, Event, EventId, MessageChange};

use super::write::{FileMessage, elements_for, fallback_mark, instance_mark};
use crate::line::{STANZA_TO_TEXT, versions_of};
use crate::xml::{Element, serialize};

/// Files are numbered from here, beyond the parts of any text. Their ids thus do not depend on the text's length.
pub(crate) const FIRST_FILE_PART: usize = 100_000;
/// A stanza needs this much for its addresses, ids and marks.
const ENVELOPE_BYTES: usize = 3000;

/// An event always starts with a message of words, even if it has only files. That message names the author and the
/// instance, and is the one that replies, reactions and corrections name.
pub(crate) struct Layout<'a> {
    /// The event, with the text that its lines are to have.
    pub(crate) words: Cow<'a, Event>,
    /// These go in the first line's stanza.
    pub(crate) beside_words: Vec<Element>,
    /// The text is only URLs, before which no instance may stand.
    pub(crate) is_bare: bool,
    /// These follow the lines.
    pub(crate) files: Vec<FileMessage>,
}

impl<'a> Layout<'a> {
    /// Gives each file a message, unless the reader has had it with an earlier version of `corrected`. A file that can
    /// have none is named in the text.
    pub(crate) fn apart(
        event: &'a Event,
        corrected: Option<&Envelope>,
        path: &Channel,
        max_stanza_bytes: usize,
    ) -> Self {
        let content = &event.content;
        if content.attachments.is_empty() {
            return Self::of_words(Cow::Borrowed(event));
        }
        let message_for = |part, file: &Attachment| {
            let message = FileMessage::new(part, file, path)?;
            // The link's element is as long as the body.
            let bytes = size_of(&message.children) + size_of(&message.children[..1]);
            (bytes + ENVELOPE_BYTES <= max_stanza_bytes).then_some(message)
        };
        let mut files: Vec<FileMessage> = (FIRST_FILE_PART..)
            .zip(&content.attachments)
            .filter_map(|(part, file)| message_for(part, file))
            .collect();
        let has_message = |file: &Attachment| files.iter().any(|it| Some(&*it.url) == file.url());
        let mut text = text_with_lines(content, |file| !has_message(file));
        if text.is_empty() && content.subject.is_none() {
            let labels: Vec<String> = content.attachments.iter().map(label).collect();
            text = labels.join("\n");
        }
        if corrected.is_some_and(|message| !message.has_new_files_in(event.id)) {
            files.clear();
        }
        Self {
            files,
            ..Self::with_text(event, text)
        }
    }

    /// Keeps words and files in one message, for the room in which a client has sent them so. It is made from the event
    /// alone, from which the core has taken any reader's own URL.
    pub(crate) fn together(event: &'a Event, path: &Channel, max_stanza_bytes: usize) -> Self {
        let content = &event.content;
        if content.attachments.is_empty() {
            return Self::of_words(Cow::Borrowed(event));
        }
        let has_caption = !caption(content).is_empty();
        let mut elements = elements_for(&content.attachments, content.subject.as_deref());
        let mut words = event.clone();
        words.content.text = text_beside_files(event, has_caption);
        if !elements.is_empty() {
            words.content.subject = None;
        }
        let has_only_urls = !has_caption && content.attachments.iter().all(|it| it.url().is_some());
        // Another gateway has named the instance in a line of its own.
        let is_bare = has_only_urls && (path.is_root() || event.origin.trail.was_relayed());
        if is_bare {
            elements.extend(fallback_mark(&elements));
            elements.extend(instance_mark(path));
        }
        if fits(&words, &elements, max_stanza_bytes) {
            Self {
                beside_words: elements,
                is_bare,
                ..Self::of_words(Cow::Owned(words))
            }
        } else {
            Self::with_text(event, text_with_lines(content, |_| true))
        }
    }

    fn of_words(words: Cow<'a, Event>) -> Self {
        Self {
            words,
            beside_words: Vec::new(),
            is_bare: false,
            files: Vec::new(),
        }
    }

    fn with_text(event: &Event, text: String) -> Self {
        let mut words = event.clone();
        words.content.text = text;
        Self::of_words(Cow::Owned(words))
    }
}

/// Gives the sender's own body, and a line for each file that a reader would otherwise miss.
fn text_beside_files(event: &Event, has_caption: bool) -> String {
    let content = &event.content;
    let mut urls = content.attachments.iter().filter_map(Attachment::url);
    let has_body = has_caption || urls.any(|url| content.text.contains(url));
    let body = if has_body { content.text.as_str() } else { "" };
    // A correction takes the place of the message that had the URL.
    let needs_urls = !has_caption || event.replaces().is_some();
    let line_for = |file: &Attachment| match file.url() {
        Some(url) => (needs_urls && !body.contains(url)).then(|| url.to_owned()),
        None => (!body.contains(file.info.name())).then(|| label(file)),
    };
    let mut lines = Vec::from_iter(has_body.then(|| body.to_owned()));
    lines.extend(content.attachments.iter().filter_map(line_for));
    lines.join("\n")
}

fn fits(words: &Event, elements: &[Element], max_stanza_bytes: usize) -> bool {
    let text_bytes = words.content.text.len() * STANZA_TO_TEXT;
    text_bytes + size_of(elements) + ENVELOPE_BYTES <= max_stanza_bytes
}

fn size_of(elements: &[Element]) -> usize {
    elements.iter().map(|it| serialize(it).len()).sum()
}

/// Gives the version and part of each file's message that a change must retract: all for a deletion, and those that it
/// replaces for a correction. The first version may have gone out with a later one's files, so each may have had the most.
pub(crate) fn outdated_parts(message: &Envelope, change: &Event) -> Vec<(EventId, usize)> {
    let is_deletion = matches!(change.change(), Some(MessageChange::Deletion(_)));
    if !is_deletion && !message.has_new_files_in(change.id) {
        return Vec::new();
    }
    let parts = FIRST_FILE_PART..FIRST_FILE_PART + message.max_files;
    versions_of(message)
        .take_while(|version| *version != change.id)
        .filter(|version| message.has_new_files_in(*version))
        .flat_map(|version| iter::repeat(version).zip(parts.clone()))
        .collect()
}
