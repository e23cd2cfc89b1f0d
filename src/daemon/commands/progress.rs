//! Showing how far a long copy has got.

use std::io::{IsTerminal, stderr};

/// Returns a reporter that keeps to one line on a terminal, and elsewhere prints a line for each
/// tenth.
pub(super) fn progress(doing: &'static str) -> impl FnMut(u64, u64) {
    let is_terminal = stderr().is_terminal();
    let step = if is_terminal { 1 } else { 10 };
    let mut shown = None;
    move |done, all| {
        let scaled = u128::from(done.min(all)) * 100;
        let exact = scaled.checked_div(all.into()).unwrap_or(100);
        let percent = exact / step * step;
        if shown != Some(percent) {
            shown = Some(percent);
            let end = if is_terminal && percent < 100 {
                '\r'
            } else {
                '\n'
            };
            eprint!("{doing}: {percent}%{end}");
        }
    }
}
