//! Limiting the memory that deliveries under way hold.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::runtime::{BYTES_FOR_DESTINATIONS, BYTES_FOR_HANGING, FREE_BYTES};

/// An event is held once as it is, and once as its protocol has it.
const COPIES: usize = 2;
/// Events of this size together need no reservation.
pub(super) const FREE_EVENT_BYTES: usize = FREE_BYTES / COPIES;
/// An attempt that fails sooner has kept nobody waiting for long.
const HANGS_AFTER: Duration = Duration::from_secs(2);

/// Which share of the budget a destination draws on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Standing {
    /// It has taken a delivery, and has not hung since.
    Answering,
    #[default]
    Unproved,
    Hanging,
}

impl Standing {
    pub(super) fn after_failure(self, took: Duration) -> Self {
        match self {
            _ if took >= HANGS_AFTER => Self::Hanging,
            Self::Hanging => Self::Unproved,
            unchanged => unchanged,
        }
    }
}

pub(super) struct Budget {
    for_answering: Share,
    for_unproved: Share,
    for_hanging: Share,
}

struct Share {
    free: Arc<Semaphore>,
    bytes: usize,
}

/// Room for some events, until it is dropped.
pub(super) struct Reservation {
    event_bytes: usize,
    _permit: OwnedSemaphorePermit,
}

impl Reservation {
    pub(super) fn covers(&self, event_bytes: usize) -> bool {
        self.event_bytes >= event_bytes
    }
}

impl Share {
    fn of(bytes: usize) -> Self {
        Self {
            free: Arc::new(Semaphore::new(bytes)),
            bytes,
        }
    }

    /// What is larger than the share takes all of it.
    fn permits_for(&self, event_bytes: usize) -> u32 {
        (COPIES * event_bytes).min(self.bytes) as u32
    }
}

impl Budget {
    pub(super) fn new() -> Self {
        Self {
            for_answering: Share::of(BYTES_FOR_DESTINATIONS),
            for_unproved: Share::of(BYTES_FOR_DESTINATIONS),
            for_hanging: Share::of(BYTES_FOR_HANGING),
        }
    }

    pub(super) fn try_reserve(
        &self,
        standing: Standing,
        event_bytes: usize,
    ) -> Option<Reservation> {
        let share = self.share_of(standing);
        let permit = Arc::clone(&share.free).try_acquire_many_owned(share.permits_for(event_bytes));
        Some(Reservation {
            event_bytes,
            _permit: permit.ok()?,
        })
    }

    /// Those who wait are served in turn.
    pub(super) async fn reserve(
        &self,
        standing: Standing,
        event_bytes: usize,
    ) -> Option<Reservation> {
        let share = self.share_of(standing);
        let permit = Arc::clone(&share.free).acquire_many_owned(share.permits_for(event_bytes));
        Some(Reservation {
            event_bytes,
            _permit: permit.await.ok()?,
        })
    }

    fn share_of(&self, standing: Standing) -> &Share {
        match standing {
            Standing::Answering => &self.for_answering,
            Standing::Unproved => &self.for_unproved,
            Standing::Hanging => &self.for_hanging,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn those_who_hang_take_no_room_from_a_new_destination_or_one_that_failed_quickly() {
        let budget = Budget::new();
        let hanging = Standing::Answering.after_failure(Duration::from_secs(30));
        let held = Vec::from_iter(std::iter::from_fn(|| budget.try_reserve(hanging, 1 << 20)));
        assert_eq!(held.len(), 4);
        for standing in [Standing::default(), Standing::Answering, hanging] {
            let standing = standing.after_failure(Duration::from_millis(5));
            assert!(budget.try_reserve(standing, 1 << 20).is_some());
        }
    }
}
