//! A length of time in the settings.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;

const LONGEST_INTERVAL: Duration = Duration::from_hours(7 * 24);

/// A time from a second to a week.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Interval(Duration);

impl Interval {
    pub const fn of_seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub fn duration(self) -> Duration {
        self.0
    }

    pub(crate) fn after(self, start: Timestamp) -> Timestamp {
        start.checked_add(self.0).unwrap_or(Timestamp::MAX)
    }
}

impl FromStr for Interval {
    type Err = &'static str;

    fn from_str(written: &str) -> Result<Self, Self::Err> {
        match humantime::parse_duration(written.trim()) {
            Ok(time) if (Duration::from_secs(1)..=LONGEST_INTERVAL).contains(&time) => {
                Ok(Self(time))
            }
            _ => Err("write a time from a second to a week, such as \"5m\""),
        }
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

crate::serde_as_text!(Interval);
