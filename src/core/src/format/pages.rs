//! The URLs at which a reader finds what a message only points to.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::model::{Channel, Cursor, EventId};

const IN_A_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// The gateway's pages. Each asks who its reader is, so their URLs are no secrets.
#[derive(Debug, Clone, Default)]
pub struct Pages {
    /// The public URL, with no slash at its end. Without one, it is empty.
    pub base: String,
    /// Without the console, the API stands in.
    pub has_console: bool,
}

impl Pages {
    pub fn of_message(&self, id: EventId) -> String {
        let Self { base, has_console } = self;
        let path = if *has_console {
            "events"
        } else {
            "api/v1/messages"
        };
        format!("{base}/{path}/{id}")
    }

    /// The page of the events on a channel, from one cursor to another.
    pub fn of_stretch(&self, channel: &Channel, first: Cursor, last: Cursor) -> String {
        let Self { base, has_console } = self;
        let channel = path_of(channel);
        if *has_console {
            format!("{base}/channels/{channel}?through={last}")
        } else {
            format!(
                "{base}/api/v1/events/{channel}?after={}",
                first.just_before()
            )
        }
    }
}

/// Writes a channel as part of the path of a URL.
pub fn path_of(channel: &Channel) -> String {
    let segments: Vec<String> = channel.segments().map(path_segment).collect();
    segments.join("/")
}

pub fn path_segment(text: &str) -> String {
    // A NUL stands for nothing in a channel's name. It keeps a URL from dropping the segment.
    let guard = if matches!(text, "" | "." | "..") {
        "%00"
    } else {
        ""
    };
    format!("{guard}{}", utf8_percent_encode(text, IN_A_SEGMENT))
}
