//! Holding a destination's events in the log, to hand them over together when a period ends.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::destination::Destination;
use crate::log::store::{PAGE_BYTES, Page, StoreError};
use crate::log::{Log, PolicyStore};
use crate::model::{Address, Cursor, Scope, Target};

/// A busier period is handed over in several windows.
const MAX_EVENTS: usize = 1000;
/// This extra wait lets the period's last events be synced.
const GRACE: Duration = Duration::from_millis(250);

/// Periods are counted from the epoch, so a day ends at midnight UTC and a restart shifts nothing.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Period {
    seconds: i64,
}

impl Period {
    pub(crate) fn of(destination: &Destination) -> Option<Self> {
        let reach = destination.adapter.info.reach?;
        let address: Address = match &destination.target {
            Target::Endpoint(address) => address.clone(),
            Target::Leg(_) => {
                // Only the adapter can spell the channel, and the period does not depend on it.
                let remote = destination.leg.as_ref()?.remote(|_| "channel".into());
                remote.parse().ok()?
            }
        };
        let length = (reach.parse)(address.name()).ok()?.digest_period?;
        Some(Self {
            seconds: length.as_secs().cast_signed().max(1),
        })
    }

    /// The end of the period that holds `time`.
    pub(crate) fn end_after(self, time: Timestamp) -> Timestamp {
        let end = (time.as_second() / self.seconds + 1) * self.seconds;
        Timestamp::from_second(end).unwrap_or(time)
    }

    /// The wanted events of the periods that have ended and, if the next one has any yet, how long
    /// it still lasts.
    pub(crate) async fn gather(
        self,
        log: &Log,
        policy: &PolicyStore,
        destination: &Destination,
        scopes: &Arc<[Scope]>,
        after: Cursor,
    ) -> Result<(Page, Option<Duration>), StoreError> {
        let now = Timestamp::now();
        let mut scan = log.scan(Arc::clone(scopes), after, log.head());
        let mut entries = Vec::new();
        let mut bytes = 0;
        while let Some(page) = scan.next_page().await? {
            let state = policy.read();
            for entry in page {
                if !state.is_wanted(&destination.target, &entry) {
                    continue;
                }
                let end = self.end_after(entry.event.time);
                let left = Duration::try_from(end.duration_since(now)).ok();
                if left.is_some() || entries.len() == MAX_EVENTS || bytes >= PAGE_BYTES {
                    let next = entry.cursor.just_before();
                    let wait = left.map(|left| left + GRACE);
                    return Ok((Page { entries, next }, wait));
                }
                bytes += entry.event.content.size();
                entries.push(entry);
            }
        }
        let next = scan.position();
        Ok((Page { entries, next }, None))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_end_on_the_hour_and_at_midnight() {
        let end = |seconds, time: &str| {
            Period { seconds }
                .end_after(time.parse().unwrap())
                .to_string()
        };
        assert_eq!(end(3600, "2026-01-31T12:59:59.9Z"), "2026-01-31T13:00:00Z");
        assert_eq!(end(3600, "2026-01-31T13:00:00Z"), "2026-01-31T14:00:00Z");
        assert_eq!(end(86_400, "2026-01-31T00:00:01Z"), "2026-02-01T00:00:00Z");
    }
}
