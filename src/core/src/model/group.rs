//! The names of groups of people.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::parse_error::ParseError;
use super::party::MAX_NAME_BYTES;
use crate::text::reorders;

/// A group's name, in lower case and with single spaces, as directories compare it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct GroupName(Arc<str>);

impl FromStr for GroupName {
    type Err = ParseError;

    fn from_str(written: &str) -> Result<Self, Self::Err> {
        let words: Vec<&str> = written.split_whitespace().collect();
        let name = words.join(" ").to_lowercase();
        let is_unfit =
            |character: char| character.is_control() || reorders(character) || character == '*';
        if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(is_unfit) {
            return Err(ParseError::Group(written.into()));
        }
        Ok(Self(name.into()))
    }
}

impl fmt::Display for GroupName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

crate::serde_as_text!(GroupName);
