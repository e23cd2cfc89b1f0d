//! The names of the channels that hold events, in memory, so that finding one by a part of its name
//! does not ask the store about all the others.

use std::collections::BTreeMap;
use std::ops::Bound;

use memchr::memmem::Finder;
use parking_lot::Mutex;
use tokio::time::{Duration, Instant};

use super::scan::SCAN_PAGE;
use super::store::{Store, StoreError};
use crate::model::{Channel, Cursor, Entry};

/// Anybody who may publish can make names. This holds about a hundred thousand usual ones.
const MAX_BYTES: usize = 16 << 20;
const OVERHEAD_BYTES: usize = 100;
const RETRY_AFTER: Duration = Duration::from_secs(600);

/// It is empty until the first search. It may hold names whose events have gone.
#[derive(Default)]
pub(crate) struct ChannelNames {
    state: Mutex<State>,
    loading: tokio::sync::Mutex<()>,
}

#[derive(Default)]
enum State {
    #[default]
    Unused,
    Following(Names),
    TooMany(Instant),
}

#[derive(Default)]
struct Names {
    /// The cursor of each channel's newest event.
    newest: BTreeMap<Channel, Cursor>,
    /// All keys in one piece, which is quick to search. It keeps those that were forgotten.
    joined: String,
    bytes: usize,
    is_loaded: bool,
}

impl ChannelNames {
    pub(crate) fn note(&self, entries: &[Entry]) {
        let mut state = self.state.lock();
        let State::Following(names) = &mut *state else {
            return;
        };
        for Entry { cursor, event } in entries {
            if let Some(newest) = names.newest.get_mut(&event.channel) {
                *newest = (*newest).max(*cursor);
            } else {
                names.bytes += size_of_name(&event.channel);
                names.joined.push_str(event.channel.key());
                names.newest.insert(event.channel.clone(), *cursor);
            }
        }
        if names.bytes + names.joined.len() > MAX_BYTES {
            *state = State::TooMany(Instant::now());
        }
    }

    /// Forgets a channel that was found empty, unless an event after `newest` has come meanwhile.
    pub(crate) fn forget(&self, channel: &Channel, newest: Cursor) {
        if let State::Following(names) = &mut *self.state.lock()
            && names.newest.get(channel) == Some(&newest)
        {
            names.newest.remove(channel);
            names.bytes = names.bytes.saturating_sub(size_of_name(channel));
        }
    }

    /// Reads the names from the store, unless it has them or there are too many.
    pub(crate) async fn load(&self, store: &dyn Store) -> Result<(), StoreError> {
        let _turn = self.loading.lock().await;
        match &mut *self.state.lock() {
            State::Following(names) if names.is_loaded => return Ok(()),
            State::TooMany(since) if since.elapsed() < RETRY_AFTER => return Ok(()),
            state => *state = State::Following(Names::default()),
        }
        let mut after = None;
        loop {
            let listing = store.newest_by_channel(Channel::root(), after, SCAN_PAGE);
            let newest = listing.await?;
            self.note(&newest);
            after = newest.last().map(|last| last.event.channel.clone());
            let State::Following(names) = &mut *self.state.lock() else {
                return Ok(());
            };
            if after.is_none() {
                names.is_loaded = true;
                return Ok(());
            }
        }
    }

    /// Gives the first `limit` channels at or below `top` whose keys contain `part`, each with its newest cursor. Gives
    /// nothing if the names are not at hand.
    pub(crate) fn containing(
        &self,
        part: &Finder<'_>,
        top: &Channel,
        after: Option<&Channel>,
        limit: usize,
    ) -> Option<Vec<(Channel, Cursor)>> {
        let state = self.state.lock();
        let State::Following(names) = &*state else {
            return None;
        };
        if part.find(names.joined.as_bytes()).is_none() {
            return names.is_loaded.then(Vec::new);
        }
        let start = match after {
            Some(after) if after >= top => Bound::Excluded(after),
            _ => Bound::Included(top),
        };
        let found = names
            .newest
            .range::<Channel, _>((start, Bound::Unbounded))
            .take_while(|(channel, _)| top.is_root() || top.contains(channel))
            .filter(|(channel, _)| part.find(channel.key().as_bytes()).is_some())
            .map(|(channel, newest)| (channel.clone(), *newest));
        names.is_loaded.then(|| found.take(limit).collect())
    }
}

/// A name is kept both as it is spelled and folded.
fn size_of_name(channel: &Channel) -> usize {
    2 * channel.key().len() + OVERHEAD_BYTES
}
