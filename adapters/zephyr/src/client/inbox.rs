//! Handing whole notices to the gateway, and telling when they may be acknowledged.

use encoding_rs::Encoding;
use futures::future::{BoxFuture, join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use windrose_core::adapter::Port;
use windrose_core::ingest::{Inbound, Refusal, Verdict};
use windrose_core::model::{Channel, ChannelError, Digest};

use super::classes::Classes;
use super::personals::Personals;
use crate::class_mapping::ClassMapping;
use crate::translate;
use crate::wire::{PendingAck, Reassembly, ReceivedNotice};

/// Beyond this, notices wait in the socket, or come again.
const MAX_UNSYNCED: usize = 4096;

/// A settled notice is on disk or is refused for good, so it may be acknowledged.
pub(super) struct Settled {
    pub(super) key: Digest,
    pub(super) acks: Vec<PendingAck>,
}

pub(super) struct Inbox {
    port: Port,
    charset: Option<&'static Encoding>,
    personals: Personals,
    unsynced: FuturesUnordered<BoxFuture<'static, Option<Settled>>>,
}

impl Inbox {
    pub(super) fn new(
        port: Port,
        charset: Option<&'static Encoding>,
        personals: Personals,
    ) -> Self {
        Self {
            port,
            charset,
            personals,
            unsynced: FuturesUnordered::new(),
        }
    }

    pub(super) fn has_room(&self) -> bool {
        self.unsynced.len() < MAX_UNSYNCED
    }

    pub(super) fn take(&mut self, arrival: ReceivedNotice, classes: &Classes) {
        let verdicts = join_all(self.submit(&arrival, classes));
        let settled = Settled {
            key: Reassembly::key(&arrival.notice),
            acks: arrival.acks,
        };
        let must_come_again =
            |verdict: &Result<_, Refusal>| verdict.as_ref().is_err_and(Refusal::is_retryable);
        let settle =
            move |verdicts: Vec<_>| (!verdicts.iter().any(must_come_again)).then_some(settled);
        self.unsynced.push(verdicts.map(settle).boxed());
    }

    /// Returns the next notice to acknowledge, or `None` if none is waiting.
    pub(super) async fn next_settled(&mut self) -> Option<Settled> {
        loop {
            if let Some(settled) = self.unsynced.next().await? {
                return Some(settled);
            }
        }
    }

    fn submit(&self, arrival: &ReceivedNotice, classes: &Classes) -> Vec<Verdict> {
        let notice = &arrival.notice;
        if translate::is_ping(notice) {
            return Vec::new();
        }
        if !notice.recipient.is_empty() {
            return Vec::from_iter(self.personals.submit(arrival));
        }
        let inbound = match translate::inbound(notice, arrival.verified, self.charset) {
            Ok(inbound) => inbound,
            Err(error) => {
                self.port.count_invalid();
                let named = classes.listening_to(&notice.class);
                let on_demand = classes.on_demand().filter(|_| named.is_empty());
                for leg in named.iter().map(|linked| &linked.leg).chain(on_demand) {
                    self.port.note_link_refusal(
                        leg,
                        format!("its instance is no channel's name: {error}"),
                    );
                }
                return Vec::new();
            }
        };
        let mut verdicts = Vec::new();
        for linked in classes.listening_to(&notice.class) {
            if let Some(path) = linked.mapping.path_for(&inbound.path) {
                let inbound = Inbound {
                    path,
                    ..inbound.clone()
                };
                verdicts.push(self.port.take_in(&linked.leg, inbound));
            }
        }
        if verdicts.is_empty()
            && let Some(leg) = classes.on_demand()
            && leg.direction().takes_in()
        {
            match whole_path(&notice.class, &inbound.path) {
                Ok(path) => verdicts.push(self.port.take_in(leg, Inbound { path, ..inbound })),
                Err(error) => {
                    self.port.count_invalid();
                    let why = format!("its class and instance are no channel's name: {error}");
                    self.port.note_link_refusal(leg, why);
                }
            }
        }
        verdicts
    }
}

/// The path by which a notice comes in for a link's `*`.
fn whole_path(class: &[u8], instance: &Channel) -> Result<Channel, ChannelError> {
    let class = Channel::from_segments([String::from_utf8_lossy(class)])?;
    let (mapping, _) = ClassMapping::split(&class);
    class.join(&mapping.path_for(instance).unwrap_or_default())
}
