//! What has been taken back, so that one who reads forwards is not shown it.

use std::collections::{BTreeMap, HashMap};

use crate::model::{Channel, Cursor, Digest, Entry, Event};

/// Hides events on exactly one channel. It is kept for as long as they are.
#[derive(Debug, Clone)]
pub(crate) struct Withdrawal {
    pub(crate) channel: Channel,
    /// Which events: all, if absent.
    pub(crate) of: Option<Digest>,
    pub(crate) through: Cursor,
}

impl Withdrawal {
    /// Stands for all events under the same id.
    pub(crate) fn of_item(event: &Event) -> Digest {
        Digest::of(&[event.item_id().as_bytes()])
    }

    /// Stands for those of them that have its source, so that reusing an id erases nobody else's
    /// words.
    pub(crate) fn of_own_item(event: &Event) -> Digest {
        let party = || {
            event
                .sender
                .party()
                .map(|party| party.to_string())
                .unwrap_or_default()
        };
        let source = event
            .origin
            .link
            .as_ref()
            .map_or_else(party, |link| format!("link:{link}"));
        Digest::of(&[event.item_id().as_bytes(), source.as_bytes()])
    }
}

#[derive(Default)]
pub(crate) struct Withdrawals {
    by_channel: BTreeMap<Channel, HashMap<Option<Digest>, Cursor>>,
    count: usize,
}

impl Withdrawals {
    pub(crate) fn len(&self) -> usize {
        self.count
    }

    pub(crate) fn channels(&self) -> impl Iterator<Item = &Channel> {
        self.by_channel.keys()
    }

    pub(crate) fn hide(&self, Entry { cursor, event }: &Entry) -> bool {
        self.by_channel
            .get(&event.channel)
            .is_some_and(|withdrawn| {
                let kinds = [
                    None,
                    Some(Withdrawal::of_item(event)),
                    Some(Withdrawal::of_own_item(event)),
                ];
                kinds
                    .iter()
                    .filter_map(|of| withdrawn.get(of))
                    .any(|through| cursor <= through)
            })
    }

    /// Up to here, all of a channel's events are hidden.
    pub(crate) fn floor(&self, channel: &Channel) -> Cursor {
        self.by_channel
            .get(channel)
            .and_then(|withdrawn| withdrawn.get(&None))
            .copied()
            .unwrap_or_default()
    }

    /// Those that hide nothing from `oldest` on.
    pub(crate) fn before(
        &self,
        channel: &Channel,
        oldest: Cursor,
    ) -> impl Iterator<Item = Withdrawal> {
        let spent = self
            .by_channel
            .get(channel)
            .into_iter()
            .flatten()
            .filter(move |(_, through)| **through < oldest);
        spent.map(|(of, through)| Withdrawal {
            channel: channel.clone(),
            of: *of,
            through: *through,
        })
    }

    pub(crate) fn add(
        &mut self,
        Withdrawal {
            channel,
            of,
            through,
        }: Withdrawal,
    ) {
        self.count += usize::from(
            self.by_channel
                .entry(channel)
                .or_default()
                .insert(of, through)
                .is_none(),
        );
    }

    pub(crate) fn remove(&mut self, Withdrawal { channel, of, .. }: &Withdrawal) {
        let Some(withdrawn) = self.by_channel.get_mut(channel) else {
            return;
        };
        self.count -= usize::from(withdrawn.remove(of).is_some());
        if withdrawn.is_empty() {
            self.by_channel.remove(channel);
        }
    }
}
