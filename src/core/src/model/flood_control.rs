//! How much a link or a subscription lets through.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::filter::Filter;
use super::interval::Interval;
use super::setting::SettingError;

/// The limits of one link or subscription. What they hold back is counted in a summary. The serde form is also the
/// stored format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FloodControl {
    /// A longer text is cut, and ends in a link to the message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_lines: Option<NonZeroU32>,
    /// For so long after a message, such as "5m", its repeats are only counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collapse_repeats: Option<Interval>,
    /// The most messages in a time, such as "10/1m".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<Rate>,
    /// The messages that pass `rate` all the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub urgent: Option<Filter>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rate {
    pub(crate) messages: NonZeroU32,
    pub(crate) interval: Interval,
}

impl FloodControl {
    pub(crate) fn check(&self) -> Result<(), SettingError> {
        let Some(urgent) = &self.urgent else {
            return Ok(());
        };
        if self.rate.is_none() {
            return Err(SettingError::new(
                "urgent",
                "there is no `rate` for it to pass; set one",
            ));
        }
        if *urgent == Filter::default() {
            return Err(SettingError::new(
                "urgent",
                "this would match every message; give it `tags`",
            ));
        }
        urgent
            .check()
            .map_err(|why| SettingError::new("urgent", why))
    }

    /// Gives nothing if it limits nothing.
    pub(crate) fn boxed(self) -> Option<Box<Self>> {
        (self != Self::default()).then(|| Box::new(self))
    }

    /// Whether it may hold a whole message back.
    pub(crate) fn may_hold(&self) -> bool {
        self.collapse_repeats.is_some() || self.rate.is_some()
    }
}

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(written: &str) -> Result<Self, Self::Err> {
        let read = || {
            let (messages, interval) = written.split_once('/')?;
            // People write "10/m" too.
            let of_one = format!("1{}", interval.trim());
            let has_number = interval
                .trim()
                .starts_with(|first: char| first.is_ascii_digit());
            Some(Self {
                messages: messages.trim().parse().ok()?,
                interval: if has_number { interval } else { &of_one }.parse().ok()?,
            })
        };
        read().ok_or("write a count and a time from a second to a week, such as \"10/1m\"")
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.messages, self.interval)
    }
}

crate::serde_as_text!(Rate);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_read_as_people_write_it() {
        let read = |written: &str| written.parse::<Rate>().ok().map(|rate| rate.to_string());
        for written in ["10/1m", " 10 / 60s ", "10/m", "10/minute"] {
            assert_eq!(read(written).as_deref(), Some("10/1m"), "{written}");
        }
        for written in ["10", "0/1m", "10/0s", "10/1M", "-1/1m", "10/"] {
            assert_eq!(read(written), None, "{written}");
        }
    }
}
