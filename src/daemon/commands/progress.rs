//! Showing how far a long copy has got.

use std::io::{IsTerminal, stderr};

/// On a terminal it keeps to one line. Elsewhere it prints a line for each tenth.
pub(super) fn progress(doing: &'static str) -> impl FnMut(u64, u64) {
    let (step, end, mut shown) = if stderr().is_terminal() { (1, '\r', None) } else { (10, '\n', None) };
    move |done, all| {
        let percent = (u128::from(done.min(all)) * 100).checked_div(all.into()).unwrap_or(100) / step * step;
        if shown.replace(percent) != Some(percent) {
            eprint!("{doing}: {percent}%{}", if percent == 100 { '\n' } else { end });
        }
    }
}
