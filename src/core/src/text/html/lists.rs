//! The labels of list items that are not numbered 1, 2, 3, which `html2text` would number so all
//! the same.

use std::collections::HashMap;

use super::tokens::{Tag, Token, tokens_in};

/// Deeper lists keep plain numbers.
const MAX_DEPTH: usize = 24;

struct List {
    kind: Option<char>,
    start: Option<i64>,
    is_reversed: bool,
    /// Each item's number in the document, and its `value`.
    items: Vec<(usize, Option<i64>)>,
}

/// Returns the labels, keyed by each item's number in the document.
pub(super) fn labels_in(html: &str) -> HashMap<usize, String> {
    let mut labels = HashMap::new();
    let mut open: Vec<Option<List>> = Vec::new();
    let mut items = 0;
    for token in tokens_in(html) {
        match token {
            Token::Start(tag) if open.len() < MAX_DEPTH && ["ol", "ul"].contains(&&*tag.name) => {
                open.push(List::of(&tag))
            }
            Token::Start(tag) if tag.name == "li" => {
                if let Some(Some(list)) = open.last_mut() {
                    let value = tag.attribute("value").parse().ok();
                    list.items.push((items, value));
                }
                items += 1;
            }
            Token::End(name) if name == "ol" || name == "ul" => {
                if let Some(Some(list)) = open.pop() {
                    labels.extend(list.labels());
                }
            }
            _ => {}
        }
    }
    labels
}

impl List {
    fn of(tag: &Tag) -> Option<Self> {
        if tag.name != "ol" {
            return None;
        }
        let kind = tag.attribute("type").chars().next();
        Some(Self {
            kind: kind.filter(|kind| "aAiI".contains(*kind)),
            start: tag.attribute("start").parse().ok(),
            is_reversed: tag.has_attribute("reversed"),
            items: Vec::new(),
        })
    }

    /// A list that is numbered as usual needs no labels.
    fn labels(self) -> Vec<(usize, String)> {
        if self.kind.is_none()
            && !self.is_reversed
            && self.items.iter().all(|(_, value)| value.is_none())
        {
            return Vec::new();
        }
        let (first, step) = if self.is_reversed {
            (self.items.len() as i64, -1)
        } else {
            (1, 1)
        };
        let mut next = self.start.unwrap_or(first);
        let mut labels = Vec::new();
        for (item, value) in self.items {
            let number = value.unwrap_or(next);
            labels.push((item, spell(number, self.kind.unwrap_or('1'))));
            next = number.saturating_add(step);
        }
        labels
    }
}

fn spell(number: i64, kind: char) -> String {
    const UNITS: [&str; 10] = ["", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix"];
    let spelled = match (kind.to_ascii_lowercase(), u8::try_from(number)) {
        ('a', Ok(number @ 1..=26)) => char::from(b'a' + number - 1).to_string(),
        ('i', Ok(number @ 1..40)) => {
            "x".repeat(usize::from(number / 10)) + UNITS[usize::from(number % 10)]
        }
        _ => number.to_string(),
    };
    if kind.is_ascii_uppercase() {
        spelled.to_ascii_uppercase()
    } else {
        spelled
    }
}
