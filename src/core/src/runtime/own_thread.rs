//! Work that takes much memory for a moment.

use std::io;
use std::thread;

use tokio::runtime::Builder;
use tokio::sync::oneshot;

/// Runs work on a thread that ends with it. The allocator keeps pages for each thread, and gives them up only then. The
/// work may block, and is dropped if its caller has gone.
pub(crate) async fn on_own_thread<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> io::Result<T> {
    let (mut answer, answered) = oneshot::channel();
    thread::Builder::new().spawn(move || {
        let runtime = Builder::new_current_thread().enable_all().build();
        let outcome = runtime.and_then(|runtime| {
            let outcome = runtime.block_on(async {
                tokio::select! {
                    done = work => Ok(done),
                    () = answer.closed() => Err(io::ErrorKind::Interrupted.into()),
                }
            });
            // A call to a resolver cannot be cancelled, and is not worth waiting for.
            runtime.shutdown_background();
            outcome
        });
        let _ = answer.send(outcome);
    })?;
    answered.await.map_err(io::Error::other)?
}
