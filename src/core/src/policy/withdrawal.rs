//! What has been taken back, so that one who reads forwards is not shown it.

use std::collections::{BTreeMap, HashMap};

use crate::model::{Channel, Cursor, Digest, Entry, Event};

/// Hides events on exactly one channel. It is kept for as long as they are.
#[derive(Debug, Clone)]
pub(crate) struct Withdrawal {
    pub(crate) channel: Channel,
    /// The item whose events are hidden. If it is absent, all events are.
    pub(crate) of: Option<Digest>,
    pub(crate) through: Cursor,
}

impl Withdrawal {
    /// Stands for all events under the same id.
    pub(crate) fn of_item(event: &Event) -> Digest {
        Digest::of(&[event.item_id().as_bytes()])
    }

    /// Stands for the events under the same id that have its source, so that reusing an id erases
    /// nobody else's words.
    pub(crate) fn of_own_item(event: &Event) -> Digest {
        let source = if let Some(link) = &event.origin.link {
            format!("link:{link}")
        } else if let Some(party) = event.sender.party() {
            party.to_string()
        } else {
            String::new()
        };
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
        let Some(withdrawn) = self.by_channel.get(&event.channel) else {
            return false;
        };
        let kinds = [
            None,
            Some(Withdrawal::of_item(event)),
            Some(Withdrawal::of_own_item(event)),
        ];
        kinds
            .iter()
            .filter_map(|of| withdrawn.get(of))
            .any(|through| cursor <= through)
    }

    /// Up to here, all of a channel's events are hidden.
    pub(crate) fn floor(&self, channel: &Channel) -> Cursor {
        self.by_channel
            .get(channel)
            .and_then(|withdrawn| withdrawn.get(&None))
            .copied()
            .unwrap_or_default()
    }

    /// The withdrawals that hide nothing from `oldest` on.
    pub(crate) fn before(
        &self,
        channel: &Channel,
        oldest: Cursor,
    ) -> impl Iterator<Item = Withdrawal> {
        let withdrawn = self.by_channel.get(channel).into_iter().flatten();
        let spent = withdrawn.filter(move |(_, through)| **through < oldest);
        spent.map(|(of, through)| Withdrawal {
            channel: channel.clone(),
            of: *of,
            through: *through,
        })
    }

    pub(crate) fn add(&mut self, withdrawal: Withdrawal) {
        let withdrawn = self.by_channel.entry(withdrawal.channel).or_default();
        if withdrawn
            .insert(withdrawal.of, withdrawal.through)
            .is_none()
        {
            self.count += 1;
        }
    }

    pub(crate) fn remove(&mut self, Withdrawal { channel, of, .. }: &Withdrawal) {
        let Some(withdrawn) = self.by_channel.get_mut(channel) else {
            return;
        };
        if withdrawn.remove(of).is_some() {
            self.count -= 1;
        }
        if withdrawn.is_empty() {
            self.by_channel.remove(channel);
        }
    }
}
