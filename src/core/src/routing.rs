//! Finding who may want an event, at a cost that depends on the channel's depth alone.

use std::collections::HashMap;

use crate::Channel;

#[derive(Debug)]
pub(crate) struct Routes<T> {
    by_channel: HashMap<Box<str>, Vec<T>>,
}

impl<T> Routes<T> {
    pub(crate) fn new() -> Self {
        Self { by_channel: HashMap::new() }
    }

    pub(crate) fn add(&mut self, channel: &Channel, target: T) {
        self.by_channel.entry(channel.key().into()).or_default().push(target);
    }

    /// Those added at `channel` or above it.
    pub(crate) fn above<'a>(&'a self, channel: &'a Channel) -> impl Iterator<Item = &'a T> {
        channel.lineage().filter_map(|key| self.by_channel.get(key)).flatten()
    }
}
