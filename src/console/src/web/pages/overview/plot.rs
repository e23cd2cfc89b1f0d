//! A small plot of the last hour.

use maud::{Markup, html};

const MINUTES: usize = 60;
const HEIGHT: u64 = 24;

/// Draws a bar for each minute, with the present at the right.
pub(super) fn of(minutes: &[u64]) -> Markup {
    let peak = minutes.iter().copied().max().unwrap_or_default();
    let mut bars = String::new();
    for (age, value) in minutes.iter().rev().take(MINUTES).enumerate() {
        if *value > 0 {
            let x = MINUTES - 1 - age;
            let height = (value * HEIGHT).div_ceil(peak);
            bars.push_str(&format!("M{x}.5 {HEIGHT}v-{height}"));
        }
    }
    html! {
        svg.plot viewBox={ "0 0 " (MINUTES) " " (HEIGHT) } preserveAspectRatio="none" role="img" {
            title { "The last hour, which peaks at " (peak) }
            path d=(bars) {}
        }
    }
}
