//! A small plot of the last hour.

use maud::{Markup, html};

const MINUTES: usize = 60;
const HEIGHT: u64 = 24;

/// Draws a bar for each minute, with the present at the right.
pub(super) fn of(minutes: &[u64]) -> Markup {
    let peak = minutes.iter().copied().max().unwrap_or_default();
    let bar = |(age, value): (usize, &u64)| {
        format!(
            "M{}.5 {HEIGHT}v-{}",
            MINUTES - 1 - age,
            (value * HEIGHT).div_ceil(peak.max(1))
        )
    };
    let bars: String = minutes
        .iter()
        .rev()
        .take(MINUTES)
        .enumerate()
        .filter(|(_, value)| **value > 0)
        .map(bar)
        .collect();
    html! {
        svg.plot viewBox={ "0 0 " (MINUTES) " " (HEIGHT) } preserveAspectRatio="none" role="img" {
            title { "The last hour, which peaks at " (peak) }
            path d=(bars) {}
        }
    }
}
