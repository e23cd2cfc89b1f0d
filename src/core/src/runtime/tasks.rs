//! Tasks that are told to end together.

use std::time::Duration;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::ownership::Ownership;

/// Tasks that end together. Clones share one group.
///
/// - Once it is stopped, it starts no further task.
/// - A task is first asked to stop. [`Self::shut_down`] drops one that goes on, and so does the end
///   of the group's ownership.
#[derive(Clone, Default)]
pub(crate) struct TaskGroup {
    /// Asks the tasks to finish what is under way.
    pub(crate) stop: CancellationToken,
    abandoned: CancellationToken,
    tasks: TaskTracker,
    ownership: Ownership,
}

impl TaskGroup {
    /// Makes a group whose tasks also end, wherever they are, with the ownership.
    pub(crate) fn under(ownership: Ownership) -> Self {
        Self {
            ownership,
            ..Self::default()
        }
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if !self.stop.is_cancelled() {
            let fenced = self.ownership.clone().fence(Box::pin(task));
            let abandoned = self.abandoned.clone();
            self.tasks
                .spawn(abandoned.run_until_cancelled_owned(fenced));
        }
    }

    /// Asks the tasks to stop, and tells whether all ended in time.
    pub(crate) async fn stop_and_wait(&self, within: Duration) -> bool {
        self.stop.cancel();
        self.tasks.close();
        timeout(within, self.tasks.wait()).await.is_ok()
    }

    /// Asks the tasks to stop, and drops those that take longer than `within`.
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
