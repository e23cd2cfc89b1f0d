//! Tasks that are told to end together.

use std::time::Duration;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::ownership::Ownership;

#[derive(Clone, Default)]
pub(crate) struct TaskGroup {
    /// Asks them to finish what is under way.
    pub(crate) stop: CancellationToken,
    abandoned: CancellationToken,
    tasks: TaskTracker,
    ownership: Ownership,
}

impl TaskGroup {
    /// They also end, wherever they are, with the ownership.
    pub(crate) fn under(ownership: Ownership) -> Self {
        Self {
            ownership,
            ..Self::default()
        }
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if !self.stop.is_cancelled() {
            self.tasks.spawn(
                self.abandoned
                    .clone()
                    .run_until_cancelled_owned(self.ownership.clone().fence(Box::pin(task))),
            );
        }
    }

    /// Tells whether all ended in time.
    pub(crate) async fn stop_and_wait(&self, within: Duration) -> bool {
        self.stop.cancel();
        self.tasks.close();
        timeout(within, self.tasks.wait()).await.is_ok()
    }

    /// Ends those that outstay their time wherever they are.
    pub(crate) async fn shut_down(&self, within: Duration) -> bool {
        let were_in_time = self.stop_and_wait(within).await;
        self.abandoned.cancel();
        self.tasks.wait().await;
        were_in_time
    }

    /// Runs a task that needs no time to finish, and drops it when the group is stopped.
    pub(crate) fn spawn_until_stopped(&self, task: impl Future<Output = ()> + Send + 'static) {
        let stop = self.stop.clone();
        self.spawn(async move {
            stop.run_until_cancelled(task).await;
        });
    }
}
