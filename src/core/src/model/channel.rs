//! Channel names, and the parts of the channel tree that a reader can select.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::hash::{Hash, Hasher};
use std::str::FromStr;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::fold;

/// Ends each segment, so that an ancestor's name is a prefix of its descendants' names.
const END: char = '\0';
const MAX_BYTES: usize = 1024;
/// A few characters fold to many times their size.
const MAX_FOLDED_BYTES: usize = 2 * MAX_BYTES;
const MAX_DEPTH: usize = 32;
/// A path from outside may have half the depth, so that it still fits below the channel that it is
/// linked to.
const MAX_FOREIGN_DEPTH: usize = MAX_DEPTH / 2;

/// A path such as `food/fruit/apples`.
///
/// Any text can be a segment. Segments compare after NFKC and case folding, and keep their
/// spelling for display. The written form is a URL path that escapes only what it must.
#[derive(Clone, Default)]
pub struct Channel {
    spelled: Arc<str>,
    folded: Arc<str>,
}

/// Why some text is not a channel name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ChannelError {
    #[error("a channel name may hold {MAX_BYTES} bytes; use a shorter one")]
    TooLong,
    #[error("a channel name may have {MAX_DEPTH} segments; use fewer")]
    TooDeep,
    #[error("a %-escape in the channel name is not UTF-8; write a literal % as %25")]
    BadEscape,
}

impl Channel {
    /// The channel `/`, above all others.
    pub fn root() -> Self {
        Self::default()
    }

    /// Builds a name from unescaped segments. A NUL in one stands for nothing.
    pub fn from_segments<S: AsRef<str>>(
        segments: impl IntoIterator<Item = S>,
    ) -> Result<Self, ChannelError> {
        /// Most names fit in this without another allocation.
        const USUAL_BYTES: usize = 64;
        let mut spelled = String::with_capacity(USUAL_BYTES);
        let mut folded = String::with_capacity(USUAL_BYTES);
        for (depth, segment) in segments.into_iter().enumerate() {
            if depth == MAX_DEPTH {
                return Err(ChannelError::TooDeep);
            }
            let start = spelled.len();
            spelled.extend(segment.as_ref().split(END));
            if spelled.len() > MAX_BYTES {
                return Err(ChannelError::TooLong);
            }
            folded.push_str(&fold(&spelled[start..]));
            spelled.push(END);
            folded.push(END);
            if folded.len() > MAX_FOLDED_BYTES {
                return Err(ChannelError::TooLong);
            }
        }
        Ok(Self {
            spelled: spelled.into(),
            folded: folded.into(),
        })
    }

    /// The inverse of [`Self::key`]. The name is spelled as it is folded.
    pub fn from_key(key: &str) -> Self {
        let folded: Arc<str> = key.into();
        Self {
            spelled: Arc::clone(&folded),
            folded,
        }
    }

    /// Reads another protocol's path, in which slashes separate and nothing is escaped.
    pub fn from_foreign(path: &str) -> Result<Self, ChannelError> {
        Self::from_segments(path.splitn(MAX_FOREIGN_DEPTH, '/'))
    }

    /// The inverse of [`Self::from_foreign`].
    pub fn to_foreign(&self) -> String {
        self.segments().collect::<Vec<_>>().join("/")
    }

    /// The unescaped segments, as they were spelled.
    pub fn segments(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.spelled.split_terminator(END)
    }

    pub fn is_root(&self) -> bool {
        self.folded.is_empty()
    }

    /// Whether `other` is this channel or lies below it.
    pub fn contains(&self, other: &Self) -> bool {
        other.folded.starts_with(&*self.folded)
    }

    /// The channel at `path` below this one.
    pub fn join(&self, path: &Self) -> Result<Self, ChannelError> {
        Self::from_segments(self.segments().chain(path.segments()))
    }

    /// The path from `ancestor` down to this channel, if it is one.
    pub fn below(&self, ancestor: &Self) -> Option<Self> {
        let folded = self.folded.strip_prefix(&*ancestor.folded)?;
        let spelled = &self.spelled[length_of(&self.spelled, ancestor.depth())..];
        Some(Self {
            spelled: spelled.into(),
            folded: folded.into(),
        })
    }

    /// The ancestor that has `depth` segments, or this channel if it has no more.
    pub fn truncated(&self, depth: usize) -> Self {
        Self {
            spelled: self.spelled[..length_of(&self.spelled, depth)].into(),
            folded: self.folded[..length_of(&self.folded, depth)].into(),
        }
    }

    /// The entries of a map that are this channel's or lie below it.
    pub(crate) fn subtree_in<'a, T>(
        &self,
        map: &'a BTreeMap<Self, T>,
    ) -> impl Iterator<Item = (&'a Self, &'a T)> + use<'a, T> {
        let top = self.clone();
        map.range::<Self, _>(self..)
            .take_while(move |(channel, _)| top.contains(channel))
    }

    pub(crate) fn parent(&self) -> Option<Self> {
        let depth = self.depth().checked_sub(1)?;
        Some(self.truncated(depth))
    }

    /// A key that is the same for all spellings of a name: each folded segment, followed by a NUL.
    pub fn key(&self) -> &str {
        &self.folded
    }

    /// The first segment, folded. It is empty for the root.
    pub fn folded_top(&self) -> &str {
        self.folded.split(END).next().unwrap_or_default()
    }

    pub(crate) fn folded_segment(&self, index: usize) -> Option<&str> {
        self.folded.split_terminator(END).nth(index)
    }

    /// The keys of this channel and of each ancestor, nearest first and the root last.
    pub fn lineage(&self) -> impl Iterator<Item = &str> {
        self.ends().rev().chain([0]).map(|end| &self.folded[..end])
    }

    pub fn depth(&self) -> usize {
        self.ends().count()
    }

    /// Where each folded segment's key ends. Names are too short for a search to beat this walk.
    fn ends(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.folded
            .bytes()
            .enumerate()
            .filter(|(_, byte)| char::from(*byte) == END)
            .map(|(at, _)| at + 1)
    }

    pub(crate) fn common_ancestor(&self, other: &Self) -> Self {
        let ours = self.folded.split_terminator(END);
        let theirs = other.folded.split_terminator(END);
        let shared = ours.zip(theirs).take_while(|(ours, theirs)| ours == theirs);
        self.truncated(shared.count())
    }
}

fn length_of(name: &str, depth: usize) -> usize {
    name.split_inclusive(END).take(depth).map(str::len).sum()
}

impl FromStr for Channel {
    type Err = ChannelError;

    fn from_str(written: &str) -> Result<Self, ChannelError> {
        let path = written.trim_matches('/');
        if path.is_empty() {
            return Ok(Self::root());
        }
        let segments: Result<Vec<_>, _> = path
            .split('/')
            .take(MAX_DEPTH + 1)
            .map(|segment| percent_decode_str(segment).decode_utf8())
            .collect();
        Self::from_segments(segments.map_err(|_| ChannelError::BadEscape)?)
    }
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(last) = self.depth().checked_sub(1) else {
            return f.write_char('/');
        };
        for (index, segment) in self.segments().enumerate() {
            if index > 0 {
                f.write_char('/')?;
            }
            // Slashes at either end are ignored on reading, so an empty segment there needs a body.
            if segment.is_empty() && (index == 0 || index == last) {
                f.write_str("%00")?;
            }
            write_escaped(segment, f)?;
        }
        Ok(())
    }
}

fn write_escaped(segment: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    for (at, character) in segment.char_indices() {
        let next_two = segment.as_bytes().get(at + 1..at + 3);
        let reads_as_escape = next_two.is_some_and(|two| two.iter().all(u8::is_ascii_hexdigit));
        if character == '/' || character.is_ascii_control() || (character == '%' && reads_as_escape)
        {
            write!(f, "%{:02X}", u32::from(character))?;
        } else {
            f.write_char(character)?;
        }
    }
    Ok(())
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_string().fmt(f)
    }
}

impl PartialEq for Channel {
    fn eq(&self, other: &Self) -> bool {
        self.folded == other.folded
    }
}

impl Eq for Channel {}

/// A channel sorts right before all that lie below it.
impl Ord for Channel {
    fn cmp(&self, other: &Self) -> Ordering {
        self.folded.cmp(&other.folded)
    }
}

impl PartialOrd for Channel {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Lets a map of channels be searched by [`Channel::key`].
impl Borrow<str> for Channel {
    fn borrow(&self) -> &str {
        &self.folded
    }
}

impl Hash for Channel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.folded.hash(state);
    }
}

crate::serde_as_text!(Channel);

/// How much of the tree under a channel is meant.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Depth {
    #[default]
    Tree,
    Exact,
}

/// One channel, or a channel and all below it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Scope {
    pub channel: Channel,
    pub depth: Depth,
}

impl Scope {
    pub fn tree(channel: Channel) -> Self {
        Self {
            channel,
            depth: Depth::Tree,
        }
    }

    pub fn exact(channel: Channel) -> Self {
        Self {
            channel,
            depth: Depth::Exact,
        }
    }

    pub fn covers(&self, channel: &Channel) -> bool {
        match self.depth {
            Depth::Tree => self.channel.contains(channel),
            Depth::Exact => self.channel == *channel,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_name_that_folds_to_many_times_its_size_is_too_long() {
        assert_eq!(
            "\u{fdfa}".repeat(300).parse::<Channel>(),
            Err(ChannelError::TooLong)
        );
    }

    fn channel(written: &str) -> Channel {
        written.parse().unwrap()
    }

    #[test]
    fn spellings_of_one_name_are_equal_and_keep_their_look() {
        assert_eq!(channel("Straße/ＡＢＣ"), channel("/STRASSE/abc/"));
        assert_eq!(channel("E\u{301}"), channel("é"));
        assert_eq!(channel("Help/Printers").to_string(), "Help/Printers");
        assert_ne!(channel("a b"), channel("ab"));
    }

    #[test]
    fn a_slash_that_folding_makes_does_not_separate() {
        assert_ne!(channel("a／b"), channel("a/b"));
        assert_eq!(channel("a／b"), channel("a%2Fb"));
    }

    #[test]
    fn ancestry_goes_by_whole_segments() {
        assert!(channel("help").contains(&channel("HELP/printers")));
        assert!(!channel("help").contains(&channel("helpdesk")));
        assert_eq!(
            channel("ß/b/C").below(&channel("SS")).unwrap().to_string(),
            "b/C"
        );
        assert_eq!(
            channel("a/b/c").common_ancestor(&channel("A/b/d")),
            channel("a/b")
        );
        assert_eq!(
            channel("a/b").lineage().collect::<Vec<_>>(),
            ["a\0b\0", "a\0", ""]
        );
    }

    #[test]
    fn names_past_the_limits_are_refused() {
        assert!("x".repeat(1024).parse::<Channel>().is_ok());
        assert_eq!(
            "x".repeat(1025).parse::<Channel>(),
            Err(ChannelError::TooLong)
        );
        assert!("a/".repeat(32).parse::<Channel>().is_ok());
        assert_eq!(
            "a/".repeat(33).parse::<Channel>(),
            Err(ChannelError::TooDeep)
        );
        assert_eq!("%FF".parse::<Channel>(), Err(ChannelError::BadEscape));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_segments_survive_being_written(
            segments in prop::collection::vec("[/%2F0aß \n]{0,6}", 0..5)
        ) {
            let read = channel(&Channel::from_segments(&segments).unwrap().to_string());
            prop_assert_eq!(read.segments().collect::<Vec<_>>(), segments);
        }

        #[test]
        fn any_foreign_path_comes_back_as_it_was(path in "[/%2Fa ]{0,80}") {
            prop_assert_eq!(Channel::from_foreign(&path).unwrap().to_foreign(), path);
        }
    }
}
