//! Many short texts or lists in one allocation.
//!
//! A directory's copy lasts long, and is made among many values that do not. With an allocation for each name, it would
//! keep all those pages half used, and every request would then allocate from their scattered gaps.

use std::cmp::Ordering;
use std::ops::Range;

/// Where each of several consecutive parts ends.
#[derive(Debug, Default)]
pub(super) struct Ends(Vec<usize>);

impl Ends {
    pub(super) fn push(&mut self, end: usize) {
        self.0.push(end);
    }

    pub(super) fn range(&self, part: usize) -> Range<usize> {
        let start = part.checked_sub(1).map_or(0, |before| self.0[before]);
        start..self.0[part]
    }
}

#[derive(Debug, Default)]
pub(super) struct PackedTexts {
    joined: String,
    ends: Ends,
}

impl PackedTexts {
    pub(super) fn push(&mut self, text: &str) {
        self.joined.push_str(text);
        self.ends.push(self.joined.len());
    }

    pub(super) fn len(&self) -> usize {
        self.ends.0.len()
    }

    pub(super) fn get(&self, place: usize) -> &str {
        &self.joined[self.ends.range(place)]
    }

    /// Finds a text among those that were pushed in sorted order.
    pub(super) fn search(&self, wanted: &str) -> Option<usize> {
        let mut left = 0..self.len();
        while !left.is_empty() {
            let middle = left.start.midpoint(left.end);
            match self.get(middle).cmp(wanted) {
                Ordering::Less => left.start = middle + 1,
                Ordering::Greater => left.end = middle,
                Ordering::Equal => return Some(middle),
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_text_is_found_in_its_place_and_no_other_is() {
        let sorted = ["", "a", "ab", "c", "é"];
        let mut texts = PackedTexts::default();
        assert_eq!(texts.search("a"), None);
        for text in sorted {
            texts.push(text);
        }
        for (place, text) in sorted.into_iter().enumerate() {
            assert_eq!(texts.search(text), Some(place));
        }
        assert_eq!(["aa", "b", "ü"].map(|text| texts.search(text)), [None; 3]);
    }
}
