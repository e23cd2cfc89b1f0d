//! Recognising another gateway's copy of a message that this one already has.

use hashlink::LruCache;

use crate::model::{Channel, Digest, Name, Trail};

/// A copy follows its original within moments, so a few seconds of heavy traffic is enough.
const REMEMBERED: usize = 16 * 1024;

/// Remembers how each recent message first arrived on its channel.
pub(crate) struct CopyDetector(LruCache<Digest, Arrival>);

struct Arrival {
    native_id: Option<Digest>,
    /// A hash of the link and the trail.
    route: Digest,
}

impl CopyDetector {
    pub(crate) fn new() -> Self {
        Self(LruCache::new(REMEMBERED))
    }

    /// Notes a message, and tells whether it is a relayed copy of one seen before.
    ///
    /// An original never counts as one, so a forged trail cannot silence anybody. Nor does a
    /// second try of the very message that was noted, since storing it may have failed. Nor does
    /// one that came the same way: that is a further part of it, or the same thing said again.
    pub(crate) fn is_copy(
        &mut self,
        channel: &Channel,
        link: &Name,
        trail: &Trail,
        native: Option<Digest>,
    ) -> bool {
        let message = Digest::of(&[channel.key().as_bytes(), &trail.original.to_be_bytes()]);
        let route = Digest::of(&[link.as_str().as_bytes(), trail.to_string().as_bytes()]);
        match self.0.get(&message) {
            Some(first) => trail.was_relayed() && first.native_id != native && first.route != route,
            None => {
                let arrival = Arrival {
                    native_id: native,
                    route,
                };
                self.0.insert(message, arrival);
                false
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_relayed_second_arrival_is_a_copy() {
        let mut copies = CopyDetector::new();
        let mut is_copy = |channel: &str, trail: &str, native: &[u8]| {
            copies.is_copy(
                &channel.parse().unwrap(),
                &"link".parse().unwrap(),
                &trail.parse().unwrap(),
                Some(Digest::of(&[native])),
            )
        };
        assert!(!is_copy("help", "1,b,a", b"forged or early copy"));
        assert!(!is_copy("help", "1,b,a", b"forged or early copy"));
        assert!(!is_copy("help", "1,b,a", b"said again"));
        assert!(!is_copy("help", "1,a", b"original"));
        assert!(is_copy("help", "1,c,a", b"another copy"));
        assert!(!is_copy("ops", "1,c,a", b"another copy"));
    }
}
