//! The allocator, and giving its free memory back to the system.

use std::hint::black_box;
use std::thread;
use std::time::Duration;

/// The system's allocator takes a quarter of the time that a stanza costs.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RETURN_EVERY: Duration = Duration::from_secs(5);

/// mimalloc returns free memory only while it is busy, or when a thread that has used it ends. Without such a thread, a
/// gateway would keep all that a burst has taken until the next one. Never returns.
pub(crate) async fn keep_returning_memory() {
    loop {
        tokio::time::sleep(RETURN_EVERY).await;
        // If no thread can be started, the memory only stays a little longer.
        let _ = thread::Builder::new().spawn(|| drop(black_box(Box::new(0_u8))));
    }
}
