//! Answering with as much of a list as was asked for and fits in a stanza (XEP-0059).

use std::collections::VecDeque;
use std::ops::Range;

use tokio_xmpp::parsers::ns;

use crate::error_reply::{ErrorKind, ErrorReply};
use crate::xml::{Build, Element, element, serialize};

/// Ask [`Self::wanted`] for a position, and [`Self::add`] what is there, until it wants no more.
pub(super) struct Page {
    count: usize,
    remaining: Range<usize>,
    is_backwards: bool,
    most: usize,
    bytes_left: usize,
    /// They asked for a page, or got one because not all fitted.
    is_paged: bool,
    /// Each entry has its position and its id.
    entries: VecDeque<(usize, String, Element)>,
}

impl Page {
    /// `parent` may hold a `<set/>`. `position` finds an id among `count` entries.
    pub(super) fn new(
        parent: &Element,
        count: usize,
        bytes: usize,
        position: impl Fn(&str) -> Option<usize>,
    ) -> Result<Self, ErrorReply> {
        let set = parent.get_child("set", ns::RSM);
        let part = |name: &str| {
            set.and_then(|set| set.get_child(name, ns::RSM))
                .map(Element::text)
        };
        let number = |name: &str| {
            let read = part(name)
                .map(|text| text.trim().parse::<usize>())
                .transpose();
            read.map_err(|_| {
                ErrorKind::BAD_REQUEST.because(format!("<{name}/> takes a whole number"))
            })
        };
        let position_of = |name: &str| {
            let gone = || {
                ErrorKind::NOT_FOUND
                    .because("that page starts at something that is gone; start again")
            };
            part(name)
                .filter(|id| !id.is_empty())
                .map(|id| position(&id).ok_or_else(gone))
                .transpose()
        };
        let after = position_of("after")?;
        let index = number("index")?;
        let start = match after {
            Some(after) => after + 1,
            None => index.unwrap_or(0),
        };
        Ok(Self {
            count,
            remaining: start..position_of("before")?.unwrap_or(count),
            is_backwards: part("before").is_some(),
            most: number("max")?.unwrap_or(usize::MAX),
            bytes_left: bytes,
            is_paged: set.is_some(),
            entries: VecDeque::new(),
        })
    }

    /// Makes a page of entries that are all at hand, each with its id.
    pub(super) fn of(
        parent: &Element,
        entries: Vec<(String, Element)>,
        bytes: usize,
    ) -> Result<Self, ErrorReply> {
        let mut page = Self::new(parent, entries.len(), bytes, |wanted| {
            entries.iter().position(|(id, _)| id == wanted)
        })?;
        while let Some(position) = page.wanted()
            && let Some((id, entry)) = entries.get(position)
        {
            page.add(position, id, entry.clone());
        }
        Ok(page)
    }

    /// Leaves out all but the newest. If not all of those fit, the very newest go first.
    pub(super) fn keep_to_last(&mut self, count: usize) {
        self.remaining.start = self.remaining.start.max(self.count.saturating_sub(count));
        self.is_backwards |= !self.is_paged;
    }

    pub(super) fn wanted(&mut self) -> Option<usize> {
        if self.entries.len() >= self.most {
            return None;
        }
        if self.is_backwards {
            self.remaining.next_back()
        } else {
            self.remaining.next()
        }
    }

    pub(super) fn add(&mut self, position: usize, id: &str, entry: Element) {
        let bytes = serialize(&entry).len();
        // The first and the last id are named again.
        if bytes + 2 * id.len() > self.bytes_left && !self.entries.is_empty() {
            self.most = 0;
            self.is_paged = true;
            return;
        }
        self.bytes_left = self.bytes_left.saturating_sub(bytes);
        if self.is_backwards {
            self.entries.push_front((position, id.to_owned(), entry))
        } else {
            self.entries.push_back((position, id.to_owned(), entry))
        }
    }

    /// Returns the entries, and the `<set/>` that goes with them.
    pub(super) fn finish(self) -> (impl Iterator<Item = Element>, Option<Element>) {
        let part = |name: &str, text: &str| element(name, ns::RSM).with_text(text);
        let first = self
            .entries
            .front()
            .map(|(position, id, _)| part("first", id).with("index", position.to_string()));
        let set = element("set", ns::RSM)
            .with_children(first)
            .with_children(self.entries.back().map(|(_, id, _)| part("last", id)))
            .with_child(part("count", &self.count.to_string()));
        (
            self.entries.into_iter().map(|(.., entry)| entry),
            self.is_paged.then_some(set),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::xml::stanza;

    /// The entries are named a to e, and take 17 bytes each.
    fn page(set: Option<&str>, bytes: usize) -> Result<(String, Option<String>), ErrorKind> {
        let set = set
            .map(|set| format!("<set xmlns='{}'>{set}</set>", ns::RSM))
            .unwrap_or_default();
        let entries = ('a'..='e')
            .map(|id| (id.to_string(), element(&id.to_string(), "list")))
            .collect();
        let (entries, set) = Page::of(&stanza(&format!("<q>{set}</q>")), entries, bytes)
            .map_err(|it| it.kind)?
            .finish();
        let set = set.map(|set| set.children().map(Element::text).collect());
        Ok((entries.map(|entry| entry.name().to_owned()).collect(), set))
    }

    #[test]
    fn every_way_of_paging_works() {
        for (set, entries, summary) in [
            ("<max>2</max>", "ab", "ab5"),
            ("<max>2</max><after>d</after>", "e", "ee5"),
            ("<max>2</max><before/>", "de", "de5"),
            ("<max>2</max><before>d</before>", "bc", "bc5"),
            ("<max>1</max><index>2</index>", "c", "cc5"),
            ("<index>9</index>", "", "5"),
            ("<max>0</max>", "", "5"),
        ] {
            assert_eq!(
                page(Some(set), 1000),
                Ok((entries.into(), Some(summary.into()))),
                "{set}"
            );
        }
        assert_eq!(
            page(Some("<after>z</after>"), 1000),
            Err(ErrorKind::NOT_FOUND)
        );
        assert_eq!(
            page(Some("<max>-1</max>"), 1000),
            Err(ErrorKind::BAD_REQUEST)
        );
    }

    #[test]
    fn a_list_is_paged_unasked_only_if_it_does_not_fit() {
        assert_eq!(page(None, 1000), Ok(("abcde".into(), None)));
        assert_eq!(page(None, 40), Ok(("ab".into(), Some("ab5".into()))));
    }
}
