//! Drives one machine in a test, as a session would.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot::Receiver;
use windrose_core::delivery::{Outcome, Parcel, Relations, Rendition};
use windrose_core::ingest::Inbound;
use windrose_core::model::{Alias, Channel, Cursor, Envelope, Event, Target};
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

/// What the core would know of a message.
pub(super) fn envelope(first: &Event, aliases: Vec<Alias>) -> Envelope {
    Envelope {
        id: first.id,
        cursor: Cursor::START,
        time: first.time,
        sender: first.sender.clone(),
        link: None,
        aliases,
        corrections: Vec::new(),
        max_body_bytes: 1024,
        max_files: first.content.attachments.len(),
        file_changes: Vec::new(),
    }
}

pub(super) fn about(message: &Envelope) -> Relations {
    Relations {
        target: Some(message.clone()),
        ..Relations::default()
    }
}

pub(super) struct Harness {
    pub(super) conversation: Conversation,
    pub(super) target: Target,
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
        let target = Target::Leg(leg("help", "there").id().clone());
        let mut harness = Self {
            conversation,
            target,
            now,
        };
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
        self.hand_over_related(event, Relations::default())
    }

    pub(super) fn hand_over_related(
        &mut self,
        event: &Event,
        relations: Relations,
    ) -> Receiver<Outcome> {
        let rendition = Rendition {
            relations: Some(relations.into()),
            ..Rendition::verbatim(Arc::new(event.clone()))
        };
        let (parcel, report) = Parcel::of(rendition, Channel::root());
        self.conversation
            .handle_parcels(self.now, self.target.clone(), vec![parcel]);
        report
    }

    /// Does what the journal would: takes all that came in, and then reports what has been delivered.
    pub(super) fn store(&mut self) -> Vec<Incoming> {
        let exchange = &mut self.conversation.exchange;
        for parcel in exchange.unconfirmed.take_delivered() {
            parcel.report(Outcome::Done);
        }
        std::mem::take(&mut exchange.to_take_in)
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
                _ => None,
            })
    }

    /// Takes the texts that came in.
    pub(super) fn texts(&mut self) -> Vec<String> {
        let text = |incoming| match incoming {
            Incoming::Message(inbound) if inbound.path.is_root() => Some(inbound.content.text),
            Incoming::Message(inbound) => {
                Some(format!("[{}] {}", inbound.path, inbound.content.text))
            }
            Incoming::Retraction { item, .. } => {
                Some(format!("not {}", item.unwrap_or("any".into())))
            }
            Incoming::Alias { .. } => None,
            other => Some(format!("{other:?}")),
        };
        self.store().into_iter().filter_map(text).collect()
    }

    pub(super) fn health(&self) -> &LegHealth {
        &self.conversation.exchange.health
    }

    pub(super) fn bookmark(&self) -> Option<Bookmark> {
        Some(self.conversation.exchange.bookmark.clone())
    }
}
