//! Stream management (XEP-0198): counting stanzas, so that a broken stream can be resumed.

use std::collections::VecDeque;

use tokio_xmpp::parsers::ns;

use crate::xml::{Build, Element, element};

#[derive(Debug)]
pub(super) struct Managed {
    /// Absent if the server will not resume.
    id: Option<String>,
    received: u32,
    acknowledged: u32,
    unacknowledged: VecDeque<Vec<u8>>,
    has_asked: bool,
}

impl Managed {
    pub(super) fn enabled(answer: &Element) -> Self {
        let id = answer.attr("id").filter(|_| matches!(answer.attr("resume"), Some("true" | "1")));
        Self {
            id: id.map(str::to_owned),
            received: 0,
            acknowledged: 0,
            unacknowledged: VecDeque::new(),
            has_asked: false,
        }
    }

    pub(super) fn count_received(&mut self) {
        self.received = self.received.wrapping_add(1);
    }

    pub(super) fn keep_sent(&mut self, stanza: Vec<u8>) {
        self.unacknowledged.push_back(stanza);
    }

    /// A request for an acknowledgement, if one is needed and none is under way.
    pub(super) fn poll_request(&mut self) -> Option<Element> {
        let is_due = !self.has_asked && !self.unacknowledged.is_empty();
        self.has_asked |= is_due;
        is_due.then(|| element("r", ns::SM))
    }

    pub(super) fn acknowledgement(&self) -> Element {
        element("a", ns::SM).with("h", self.received.to_string())
    }

    /// Takes an `<a/>` or a `<resumed/>`.
    pub(super) fn handle_acknowledgement(&mut self, answer: &Element) {
        let handled = answer.attr("h").and_then(|count| count.parse::<u32>().ok()).unwrap_or(self.acknowledged);
        let newly = handled.wrapping_sub(self.acknowledged) as usize;
        self.unacknowledged.drain(..newly.min(self.unacknowledged.len()));
        (self.acknowledged, self.has_asked) = (handled, false);
    }

    pub(super) fn resumption(&self) -> Option<Element> {
        Some(element("resume", ns::SM).with("h", self.received.to_string()).with("previd", self.id.as_ref()?))
    }

    /// What must be sent again on a resumed stream.
    pub(super) fn unacknowledged(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.unacknowledged.iter().map(Vec::as_slice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::xml::stanza;

    #[test]
    fn only_what_the_server_has_not_handled_is_sent_again() {
        let mut managed = Managed::enabled(&stanza("<enabled id='s' resume='true'/>"));
        managed.acknowledged = u32::MAX;
        [b"a", b"b", b"c"].into_iter().for_each(|sent| managed.keep_sent(sent.into()));
        assert!(managed.poll_request().is_some() && managed.poll_request().is_none());
        managed.handle_acknowledgement(&stanza("<resumed h='1'/>"));
        assert_eq!(managed.unacknowledged().collect::<Vec<_>>(), [b"c"]);
    }
}
