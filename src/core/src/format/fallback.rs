//! The words that stand for a reply, a change or an action, where a protocol has no form for it.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::model::Event;
use crate::text::one_line;

/// Stands for a message whose words the gateway cannot read.
pub const ENCRYPTED: &str = "(an encrypted message, which cannot be shown here)";

pub const CORRECTED: &str = "(corrected) ";

/// A quotation is cut to this many characters, so that it fits one line of a terminal.
const MAX_QUOTATION_CHARS: usize = 68;

/// Writes what leads the text of an action.
pub fn action_prefix(event: &Event) -> String {
    format!("* {} ", event.sender.label())
}

/// Writes one short line, which starts with `>`, of who said what.
pub fn quotation(parent: &Event) -> String {
    let body = parent.content.body();
    let mut lines = body.lines().map(str::trim).filter(|line| !line.is_empty());
    // What the parent itself quotes says little of it.
    let own = lines.clone().find(|line| !line.starts_with('>'));
    let words = one_line(own.or(lines.next()).unwrap_or_default());
    let whole = if parent.content.action {
        format!("> {}{words}", action_prefix(parent))
    } else {
        format!("> {}: {words}", parent.sender.label())
    };
    match whole.char_indices().nth(MAX_QUOTATION_CHARS) {
        Some((end, _)) => format!("{}…", whole[..end].trim_end()),
        None => whole,
    }
}

/// Names a deleted message by its time, in the gateway's own zone, and never by its words.
pub fn deletion(written: Timestamp, deleted: Timestamp) -> String {
    deletion_in(&TimeZone::system(), written, deleted)
}

fn deletion_in(zone: &TimeZone, written: Timestamp, deleted: Timestamp) -> String {
    let written = zone.to_datetime(written);
    let is_same_day = written.date() == zone.to_datetime(deleted).date();
    let format = if is_same_day {
        "%H:%M"
    } else {
        "%Y-%m-%d %H:%M"
    };
    format!("(deleted a message of {})", written.strftime(format))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::event;

    #[test]
    fn a_quotation_is_one_short_line_of_the_parents_own_words() {
        let quote = |text: &str| quotation(&event("help", text));
        assert_eq!(quote("\n> earlier\nNo toner\nagain"), "> alice: No toner");
        assert_eq!(quote("> only this"), "> alice: > only this");
        assert_eq!(
            quote(&"é".repeat(500)),
            format!("> alice: {}…", "é".repeat(59))
        );
    }

    #[test]
    fn a_deletion_names_the_day_only_if_that_is_another() {
        let zone = TimeZone::fixed(jiff::tz::offset(-5));
        let written = "2026-03-01T16:22:00Z".parse().unwrap();
        let at = |time: &str| deletion_in(&zone, written, time.parse().unwrap());
        assert_eq!(at("2026-03-02T04:00:00Z"), "(deleted a message of 11:22)");
        assert_eq!(
            at("2026-03-02T06:00:00Z"),
            "(deleted a message of 2026-03-01 11:22)"
        );
    }
}
