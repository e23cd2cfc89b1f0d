//! What an adapter has written for one event, kept for its other destinations.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

/// Subscribers can choose among few forms. Any further one is written each time.
const MAX_FORMS: usize = 8;

#[derive(Default)]
pub(super) struct Encodings(Mutex<Vec<(String, Arc<dyn Any + Send + Sync>)>>);

impl Encodings {
    pub(super) fn get_or_write<T: Any + Send + Sync>(
        &self,
        form: &str,
        write: impl FnOnce() -> T,
    ) -> Arc<T> {
        let mut forms = self.0.lock();
        let mut named = forms.iter().filter(|(name, _)| name == form);
        if let Some(known) = named.find_map(|(_, written)| Arc::clone(written).downcast().ok()) {
            return known;
        }
        let written = Arc::new(write());
        if forms.len() < MAX_FORMS {
            forms.push((form.to_owned(), written.clone()));
        }
        written
    }
}

impl fmt::Debug for Encodings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Encodings(..)")
    }
}
