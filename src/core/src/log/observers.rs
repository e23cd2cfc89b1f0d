//! Telling the copies of records in memory of each change.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::store::{Change, DecodeError, Observer};

/// Those who follow the records under some prefix.
///
/// An observer is told for as long as its owner keeps it. That may outlast the adapter that made
/// it, whose requests go on while its successor starts.
#[derive(Default)]
pub(crate) struct RecordObservers(Mutex<Vec<(String, Weak<Observer>)>>);

impl RecordObservers {
    pub(crate) fn add(&self, prefix: String, observer: &Arc<Observer>) {
        let mut all = self.0.lock();
        all.retain(|(_, observer)| observer.strong_count() > 0);
        all.push((prefix, Arc::downgrade(observer)));
    }

    pub(crate) fn tell(&self, change: Change<'_>) -> Result<(), DecodeError> {
        for (prefix, observer) in self.0.lock().iter() {
            if change.key.starts_with(prefix)
                && let Some(observe) = observer.upgrade()
            {
                observe(change)?;
            }
        }
        Ok(())
    }
}
