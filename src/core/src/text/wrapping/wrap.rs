//! Breaking long lines of prose at their spaces.

use unicode_width::UnicodeWidthStr;

use super::shape::{
    Fences, Words, column_gaps, has_label, is_indented, is_statement, item_text, quoted_text,
};

/// BarnOwl's editor fills to this column.
const FILL_COLUMN: usize = 70;
/// BarnOwl shows this much of a line in a terminal of 80 columns, and cuts off the rest.
const VISIBLE_COLUMNS: usize = 73;
/// A margin is repeated on each line, so a longer one would multiply the text.
const MAX_MARGIN_BYTES: usize = 12;
/// A line is code if one of this many words is.
const WORDS_PER_CODE_WORD: usize = 4;

/// Whether a terminal shows all of a line.
pub fn fits(line: &str) -> bool {
    line.width() <= VISIBLE_COLUMNS
}

/// Breaks each line of prose that a terminal would cut off. Words, URLs and code stay whole.
pub fn wrap(text: &str) -> String {
    let mut wrapped = String::with_capacity(text.len());
    let mut fences = Fences::default();
    let mut previous = "";
    for line in text.split('\n') {
        let is_fenced = fences.cover(line);
        let ends_traceback = is_indented(previous) && has_label(line);
        if is_fenced || ends_traceback || fits(line) {
            wrapped.push_str(line);
        } else if let Some(prose) = Prose::of(line) {
            prose.fill(&mut wrapped);
        } else {
            wrapped.push_str(line);
        }
        wrapped.push('\n');
        previous = line;
    }
    wrapped.pop();
    wrapped
}

/// A line that may be broken.
struct Prose<'a> {
    /// The bullet of an item, or the marks of a quotation.
    marker: &'a str,
    /// What stands in the marker's place on the later lines.
    margin: String,
    text: &'a str,
}

impl<'a> Prose<'a> {
    fn of(line: &'a str) -> Option<Self> {
        let quoted = quoted_text(line);
        let text = quoted.or(item_text(line)).unwrap_or(line);
        let marker = line.strip_suffix(text)?;
        let words = Words::of(text);
        let is_code = is_indented(text)
            || is_statement(line)
            || column_gaps(text) > 1
            || words.code * WORDS_PER_CODE_WORD >= words.all.max(1);
        if is_code || marker.len() > MAX_MARGIN_BYTES {
            return None;
        }
        let margin = match quoted {
            Some(_) => marker.to_owned(),
            None => " ".repeat(marker.width()),
        };
        Some(Self {
            marker,
            margin,
            text,
        })
    }

    fn fill(&self, wrapped: &mut String) {
        wrapped.push_str(self.marker);
        let mut column = self.margin.len();
        for (gap, piece) in pieces(self.text) {
            let width = piece.width();
            if !gap.is_empty() && column + gap.len() + width > FILL_COLUMN {
                wrapped.push('\n');
                wrapped.push_str(&self.margin);
                column = self.margin.len();
            } else {
                wrapped.push_str(gap);
                column += gap.len();
            }
            wrapped.push_str(piece);
            column += width;
        }
    }
}

/// Gives each word, or each span in backticks, with the spaces before it.
fn pieces(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let has_spans = text.matches('`').count().is_multiple_of(2);
    let mut rest = text.trim_end_matches(' ');
    std::iter::from_fn(move || {
        let (gap, tail) = rest.split_at(rest.find(|character| character != ' ')?);
        let mut is_in_span = false;
        let end = tail.find(|character| {
            is_in_span ^= has_spans && character == '`';
            character == ' ' && !is_in_span
        });
        let (piece, after) = tail.split_at(end.unwrap_or(tail.len()));
        rest = after;
        Some((gap, piece))
    })
}
