//! A task that died must not leave a daemon that only looks alive. But a parser's fault must not
//! let input end it.

use std::cell::Cell;
use std::panic::{self, UnwindSafe};

thread_local! {
    static IS_CONTAINED: Cell<bool> = const { Cell::new(false) };
}

/// From now on a panic ends the process, unless it is in [`contain_panic`].
pub fn abort_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        // A contained panic is not reported either, since its message may quote the input.
        if !IS_CONTAINED.get() {
            report(panic);
            std::process::abort();
        }
    }));
}

/// Runs another project's parser, which must share no state with us. It gives `None` if the parser
/// panicked.
pub fn contain_panic<T>(work: impl FnOnce() -> T + UnwindSafe) -> Option<T> {
    let before = IS_CONTAINED.replace(true);
    let result = panic::catch_unwind(work);
    IS_CONTAINED.set(before);
    result.ok()
}
