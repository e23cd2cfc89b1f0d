//! Waking those who wait for what concerns one party.

use std::hash::{BuildHasher, RandomState};

use tokio::sync::watch;

use crate::model::Party;

/// Parties share this many signals, so nothing needs removing. A wake may thus be for somebody else.
const SIGNALS: usize = 1024;

pub(crate) struct PartyWatchers {
    hasher: RandomState,
    signals: Vec<watch::Sender<()>>,
}

impl PartyWatchers {
    pub(crate) fn new() -> Self {
        Self {
            hasher: RandomState::new(),
            signals: (0..SIGNALS).map(|_| watch::Sender::default()).collect(),
        }
    }

    pub(crate) fn watch(&self, party: &Party) -> watch::Receiver<()> {
        self.signal_of(party).subscribe()
    }

    pub(crate) fn wake(&self, party: &Party) {
        self.signal_of(party).send_replace(());
    }

    fn signal_of(&self, party: &Party) -> &watch::Sender<()> {
        &self.signals[self.hasher.hash_one(party) as usize % SIGNALS]
    }
}
