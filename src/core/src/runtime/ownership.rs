//! One stretch of holding an adapter's lease.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// Whether this gateway does an adapter's work: its connections, its pollers and its deliveries.
#[derive(Clone, Default)]
pub(crate) enum Ownership {
    /// There is no other gateway.
    #[default]
    Sole,
    Held(Arc<HeldLease>),
    Standby,
}

/// A lease that this gateway holds. Once it has ended, no renewal brings it back.
pub(crate) struct HeldLease {
    until: Mutex<Instant>,
    ended: CancellationToken,
}

impl HeldLease {
    pub(crate) fn new(until: Instant) -> Arc<Self> {
        Arc::new(Self {
            until: Mutex::new(until),
            ended: CancellationToken::new(),
        })
    }

    pub(crate) fn has_ended(&self) -> bool {
        *self.until.lock() <= Instant::now()
    }

    /// It was ended on purpose, and did not run out.
    pub(crate) fn was_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    pub(crate) fn extend(&self, to: Instant) {
        let mut until = self.until.lock();
        if *until > Instant::now() {
            *until = to;
        }
    }

    pub(crate) fn end(&self) {
        *self.until.lock() = Instant::now();
        self.ended.cancel();
    }
}

impl Ownership {
    pub(crate) fn is_ours(&self) -> bool {
        !matches!(self, Self::Standby)
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Held(one), Self::Held(other)) => Arc::ptr_eq(one, other),
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }

    /// The clock is read before each step of `work`, so a process that was frozen takes no further
    /// one.
    pub(crate) async fn fence(self, mut work: BoxFuture<'_, ()>) {
        let Self::Held(lease) = self else {
            return work.await;
        };
        let fenced = poll_fn(|context| {
            if lease.has_ended() {
                Poll::Ready(())
            } else {
                work.as_mut().poll(context)
            }
        });
        lease.ended.run_until_cancelled(fenced).await;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::FutureExt;

    use super::*;

    #[test]
    fn work_takes_no_step_once_its_time_is_over_even_if_a_renewal_comes_late() {
        let later = Instant::now() + Duration::from_secs(3600);
        let steps_until = |until: Instant| {
            let lease = HeldLease::new(until);
            let mut steps = 0;
            lease.extend(later);
            let work = async { steps += 1 }.boxed();
            Ownership::Held(lease).fence(work).now_or_never();
            steps
        };
        assert_eq!([steps_until(later), steps_until(Instant::now())], [1, 0]);
    }
}
