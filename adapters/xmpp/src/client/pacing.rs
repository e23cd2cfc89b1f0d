//! Sending no faster than the server reads, and resuming a broken stream (XEP-0198).
//!
//! Servers limit a client to a few kB a second. What we wrote ahead of that would sit in buffers,
//! with our acknowledgements stuck behind it, until one side gave the other up.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tokio_xmpp::parsers::ns;

use crate::xml::{Build, Element, element, serialize};

/// This is five seconds' worth at ejabberd's default rate.
const AHEAD_BYTES: usize = 16 * 1024;
/// A server that takes longer to acknowledge is behind.
const ACK_DELAY_LIMIT: Duration = Duration::from_secs(1);

/// The pacer releases stanzas in order, and stops once `AHEAD_BYTES` are unacknowledged.
///
/// It keeps each stanza until the server acknowledges it, so that a resumed stream can send it
/// again.
#[derive(Debug, Default)]
pub(super) struct Pacer {
    waiting: VecDeque<Vec<u8>>,
    waiting_bytes: usize,
    /// This is absent if the server does not manage the stream, and then nothing waits.
    managed: Option<Managed>,
}

#[derive(Debug, Default)]
struct Managed {
    /// There is no id if the server will not resume.
    id: Option<String>,
    received: u32,
    /// The server has asked how many stanzas we have handled, and has not been told yet.
    owes_acknowledgement: bool,
    acknowledged: u32,
    unacknowledged: VecDeque<Vec<u8>>,
    asked_at: Option<Instant>,
}

impl Pacer {
    /// Takes the server's answer to `<enable/>`, if it was asked.
    pub(super) fn new(answer: Option<&Element>) -> Self {
        let mut managed = None;
        if let Some(answer) = answer
            && answer.name() == "enabled"
        {
            let id = match answer.attr("resume") {
                Some("true" | "1") => answer.attr("id"),
                _ => None,
            };
            managed = Some(Managed {
                id: id.map(str::to_owned),
                ..Managed::default()
            });
        }
        Self {
            managed,
            ..Self::default()
        }
    }

    pub(super) fn queue(&mut self, stanzas: impl IntoIterator<Item = Vec<u8>>) {
        for stanza in stanzas {
            self.waiting_bytes += stanza.len();
            self.waiting.push_back(stanza);
        }
    }

    /// Returns the bytes that may be written now.
    pub(super) fn poll_transmit(&mut self, now: Instant) -> Vec<u8> {
        let mut ahead = self.unacknowledged().sum::<usize>();
        let mut bytes = Vec::new();
        while let Some(stanza) = self.waiting.pop_front_if(|_| ahead < AHEAD_BYTES) {
            self.waiting_bytes -= stanza.len();
            bytes.extend(&stanza);
            if let Some(managed) = &mut self.managed {
                ahead += stanza.len();
                managed.unacknowledged.push_back(stanza);
            }
        }
        if let Some(managed) = &mut self.managed
            && ahead > 0
            && managed.asked_at.is_none()
        {
            managed.asked_at = Some(now);
            bytes.extend(serialize(&element("r", ns::SM)));
        }
        bytes
    }

    pub(super) fn waiting_bytes(&self) -> usize {
        self.waiting_bytes
    }

    /// Returns the size of each stanza that was written and may not have been read.
    pub(super) fn unacknowledged(&self) -> impl Iterator<Item = usize> {
        self.managed
            .iter()
            .flat_map(|managed| &managed.unacknowledged)
            .map(Vec::len)
    }

    /// Returns whether a question may still be on its way to the server.
    pub(super) fn is_behind(&self, now: Instant) -> bool {
        let asked_at = self.managed.as_ref().and_then(|managed| managed.asked_at);
        !self.waiting.is_empty()
            || asked_at.is_some_and(|asked_at| now >= asked_at + ACK_DELAY_LIMIT)
    }

    pub(super) fn count_received(&mut self) {
        if let Some(managed) = &mut self.managed {
            managed.received = managed.received.wrapping_add(1);
        }
    }

    pub(super) fn handle_request(&mut self) {
        if let Some(managed) = &mut self.managed {
            managed.owes_acknowledgement = true;
        }
    }

    pub(super) fn owes_acknowledgement(&self) -> bool {
        self.managed
            .as_ref()
            .is_some_and(|managed| managed.owes_acknowledgement)
    }

    /// Returns the answer to the server's request, if one is owed.
    pub(super) fn take_acknowledgement(&mut self) -> Option<Element> {
        let managed = self.managed.as_mut()?;
        let is_owed = std::mem::take(&mut managed.owes_acknowledgement);
        is_owed.then(|| element("a", ns::SM).with("h", managed.received.to_string()))
    }

    pub(super) fn handle_acknowledgement(&mut self, answer: &Element) {
        let Some(managed) = &mut self.managed else {
            return;
        };
        let handled = answer
            .attr("h")
            .and_then(|count| count.parse::<u32>().ok())
            .unwrap_or(managed.acknowledged);
        let newly = handled.wrapping_sub(managed.acknowledged) as usize;
        managed
            .unacknowledged
            .drain(..newly.min(managed.unacknowledged.len()));
        managed.acknowledged = handled;
        managed.asked_at = None;
    }

    pub(super) fn resumption(&self) -> Option<Element> {
        let Managed { id, received, .. } = self.managed.as_ref()?;
        Some(
            element("resume", ns::SM)
                .with("h", received.to_string())
                .with("previd", id.as_ref()?),
        )
    }

    /// Takes the server's `<resumed/>`. What it had not handled goes again, first.
    pub(super) fn handle_resumed(&mut self, answer: &Element) {
        self.handle_acknowledgement(answer);
        let Some(managed) = &mut self.managed else {
            return;
        };
        for stanza in managed.unacknowledged.drain(..).rev() {
            self.waiting_bytes += stanza.len();
            self.waiting.push_front(stanza);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::xml::stanza;

    fn managed() -> Pacer {
        Pacer::new(Some(&stanza("<enabled id='s' resume='true'/>")))
    }

    #[test]
    fn an_acknowledgement_is_owed_until_it_is_taken() {
        let mut pacer = managed();
        pacer.count_received();
        assert_eq!(pacer.take_acknowledgement(), None);
        pacer.handle_request();
        assert!(pacer.owes_acknowledgement());
        assert_eq!(pacer.take_acknowledgement().unwrap().attr("h"), Some("1"));
        assert!(!pacer.owes_acknowledgement());
    }

    #[test]
    fn only_what_the_server_has_not_handled_is_sent_again() {
        let mut pacer = managed();
        let now = Instant::now();
        pacer.managed.as_mut().unwrap().acknowledged = u32::MAX;
        pacer.queue(["a", "b", "c", "d"].map(Vec::from));
        assert!(
            pacer.poll_transmit(now).starts_with(b"abcd<r") && pacer.poll_transmit(now).is_empty()
        );
        pacer.queue([b"e".into()]);
        pacer.handle_resumed(&stanza("<resumed h='1'/>"));
        assert!(pacer.poll_transmit(now).starts_with(b"cde<r"));
    }

    #[test]
    fn little_is_written_ahead_of_the_server() {
        let mut pacer = managed();
        let now = Instant::now();
        pacer.queue(vec![vec![b'x'; 10_000]; 3]);
        assert_eq!(
            (
                pacer.poll_transmit(now).len() / 10_000,
                pacer.is_behind(now)
            ),
            (2, true)
        );
        pacer.handle_acknowledgement(&stanza("<a h='2'/>"));
        assert_eq!(pacer.poll_transmit(now).len() / 10_000, 1);
        assert!(!pacer.is_behind(now) && pacer.is_behind(now + ACK_DELAY_LIMIT));
    }
}
