//! Drives one machine in a test, as a session would.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot::Receiver;
use windrose_core::delivery::{Outcome, Parcel};
use windrose_core::ingest::Inbound;
use windrose_core::model::{Channel, Event, Target};
use windrose_core::monitoring::LegHealth;
use windrose_core::policy::Readership;
use windrose_core::testing::leg;

use super::access::Access;
use super::bookmark::Bookmark;
use super::conversation::Conversation;
use super::exchange::{CurrentTime, Exchange, Incoming, Limits, StateMachine};
use crate::stanza::DEFAULT_STANZA_BYTES;
use crate::xml::{Element, stanza};

const LIMITS: Limits = Limits {
    max_stanza_bytes: DEFAULT_STANZA_BYTES,
    check_every: Duration::from_secs(60),
};

pub(super) struct Harness {
    pub(super) conversation: Conversation,
    now: CurrentTime,
}

impl Harness {
    pub(super) fn start(machine: impl StateMachine + 'static, bookmark: Option<Bookmark>) -> Self {
        Self::start_with(machine, None, bookmark)
    }

    pub(super) fn start_with(
        machine: impl StateMachine + 'static,
        access: Option<Access>,
        bookmark: Option<Bookmark>,
    ) -> Self {
        let now = CurrentTime {
            instant: Instant::now(),
            time: "2030-01-01T12:00:00Z".parse().unwrap(),
        };
        let conversation = Conversation::new(
            Box::new(machine),
            access,
            Exchange::new(0, bookmark, LIMITS, now),
        );
        let mut harness = Self { conversation, now };
        harness.wait(0);
        harness
    }

    pub(super) fn wait(&mut self, seconds: u64) {
        let wait = Duration::from_secs(seconds);
        self.now = CurrentTime {
            instant: self.now.instant + wait,
            time: self.now.time + wait,
        };
        self.conversation.handle_tick(self.now);
    }

    pub(super) fn receive(&mut self, written: &str) {
        self.conversation.handle_stanza(self.now, &stanza(written));
    }

    /// Takes what was sent.
    pub(super) fn sent(&mut self) -> Vec<Element> {
        let sent = self.conversation.exchange.to_send.drain(..);
        sent.map(|bytes| stanza(str::from_utf8(&bytes).unwrap()))
            .collect()
    }

    /// Answers the last stanza sent, and returns it as written.
    pub(super) fn answer(&mut self, inside: &str) -> String {
        let asked = self.sent().pop().unwrap();
        let kind = if inside.starts_with("<error") {
            "error"
        } else {
            "result"
        };
        self.receive(&format!(
            "<{0} type='{kind}' id='{1}'>{inside}</{0}>",
            asked.name(),
            asked.attr("id").unwrap_or_default()
        ));
        String::from(&asked)
    }

    pub(super) fn refuse(&mut self, advice: &str, condition: &str) -> String {
        self.answer(&format!(
            "<error type='{advice}'><{condition} xmlns='urn:ietf:params:xml:ns:xmpp-stanzas'/></error>"
        ))
    }

    pub(super) fn hand_over(&mut self, event: &Event) -> Receiver<Outcome> {
        let (parcel, report) = Parcel::new(Arc::new(event.clone()), Channel::root());
        self.conversation.handle_parcels(
            self.now,
            Target::Leg(leg("help", "there").id().clone()),
            vec![parcel],
        );
        report
    }

    pub(super) fn set_readership(&mut self, readership: Readership) {
        self.conversation.handle_readership(self.now, readership);
    }

    pub(super) fn messages(&self) -> impl Iterator<Item = &Inbound> {
        self.conversation
            .exchange
            .to_take_in
            .iter()
            .filter_map(|incoming| match incoming {
                Incoming::Message(inbound) => Some(&**inbound),
                Incoming::Retraction { .. } | Incoming::LateBounce { .. } => None,
            })
    }

    /// Takes the texts that came in.
    pub(super) fn texts(&mut self) -> Vec<String> {
        let text = |incoming| match incoming {
            Incoming::Message(inbound) if inbound.path.is_root() => inbound.content.text,
            Incoming::Message(inbound) => format!("[{}] {}", inbound.path, inbound.content.text),
            Incoming::LateBounce { reason, .. } => reason,
            Incoming::Retraction { item, .. } => format!("not {}", item.unwrap_or("any".into())),
        };
        self.conversation
            .exchange
            .to_take_in
            .drain(..)
            .map(text)
            .collect()
    }

    pub(super) fn health(&self) -> &LegHealth {
        &self.conversation.exchange.health
    }

    pub(super) fn bookmark(&self) -> Option<Bookmark> {
        Some(self.conversation.exchange.bookmark.clone())
    }
}
