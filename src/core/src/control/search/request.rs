//! What a search asks for.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::control::codes::Codes;
use crate::model::{Channel, Cursor, ParseError};

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SearchRequest {
    /// The words, which must all be in a message's text, subject, sender or file names.
    #[serde(rename = "q")]
    pub words: String,
    /// Search only this channel and those below it.
    #[serde(default)]
    pub channel: Channel,
    /// A principal or an address. Only a verified sender matches.
    pub sender: Option<String>,
    /// The earliest time or day, such as `2026-03-01T09:00:00Z` or `2026-03-01`.
    pub since: Option<TimeOrDay>,
    /// The latest time or day.
    pub until: Option<TimeOrDay>,
    /// The `next` of an answer, or the cursor of its last event.
    pub before: Option<Before>,
}

impl SearchRequest {
    pub(super) fn period(&self) -> Option<Range<Timestamp>> {
        let start = self.since.map_or(Timestamp::MIN, TimeOrDay::start);
        let end = self.until.map_or(Timestamp::MAX, TimeOrDay::end);
        (self.since.is_some() || self.until.is_some()).then_some(start..end)
    }
}

/// A day is one of UTC.
#[derive(Debug, Clone, Copy)]
pub enum TimeOrDay {
    Time(Timestamp),
    Day(Date),
}

#[derive(Debug, thiserror::Error)]
#[error("write a day such as 2026-03-01, or a time such as 2026-03-01T09:00:00Z")]
pub struct NotATime;

impl TimeOrDay {
    fn start(self) -> Timestamp {
        match self {
            Self::Time(time) => time,
            Self::Day(day) => match Offset::UTC.to_timestamp(day.into()) {
                Ok(midnight) => midnight,
                Err(_) if day.year() < 0 => Timestamp::MIN,
                Err(_) => Timestamp::MAX,
            },
        }
    }

    /// Events' times are shown to the millisecond.
    fn end(self) -> Timestamp {
        let length = match self {
            Self::Time(_) => SignedDuration::from_millis(1),
            Self::Day(_) => SignedDuration::from_hours(24),
        };
        self.start().checked_add(length).unwrap_or(Timestamp::MAX)
    }
}

impl FromStr for TimeOrDay {
    type Err = NotATime;

    fn from_str(written: &str) -> Result<Self, NotATime> {
        // A date's parser would take a time without a zone, and drop the time.
        if written.contains(['T', 't', ' ']) {
            written.parse().map(Self::Time).map_err(|_| NotATime)
        } else {
            written.parse().map(Self::Day).map_err(|_| NotATime)
        }
    }
}

impl fmt::Display for TimeOrDay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Time(time) => time.fmt(f),
            Self::Day(day) => day.fmt(f),
        }
    }
}

crate::serde_as_text!(TimeOrDay);

/// Where a search goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Before {
    position: Cursor,
    /// With this, the position is masked. It is that of a message which has the words, and which the caller may not
    /// be allowed to read.
    nonce: Option<u64>,
}

impl Before {
    pub(super) fn plain(position: Cursor) -> Self {
        Self {
            position,
            nonce: None,
        }
    }

    pub(super) fn masked(position: Cursor, codes: &Codes) -> Self {
        let nonce = rand::random();
        Self {
            position: Cursor::from_position(position.position() ^ codes.mask(nonce)),
            nonce: Some(nonce),
        }
    }

    pub(super) fn position(self, codes: &Codes) -> Cursor {
        let mask = self.nonce.map_or(0, |nonce| codes.mask(nonce));
        Cursor::from_position(self.position.position() ^ mask)
    }
}

impl FromStr for Before {
    type Err = ParseError;

    fn from_str(written: &str) -> Result<Self, ParseError> {
        let Some((position, nonce)) = written.split_once('-') else {
            return written.parse().map(Self::plain);
        };
        Ok(Self {
            position: position.parse()?,
            nonce: Some(u64::from_str_radix(nonce, 16).map_err(|_| ParseError::Cursor)?),
        })
    }
}

impl fmt::Display for Before {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.nonce {
            Some(nonce) => write!(f, "{}-{nonce:016x}", self.position),
            None => self.position.fmt(f),
        }
    }
}

crate::serde_as_text!(Before);
