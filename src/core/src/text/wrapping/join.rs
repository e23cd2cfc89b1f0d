//! Joining the lines of prose that an editor broke. A wrong join is worse than none.

use std::ops::RangeInclusive;

use unicode_width::UnicodeWidthStr;

use super::shape::{
    Fences, Words, column_gaps, ends_sentence, first_word, has_label, is_indented, is_statement,
    is_url, item_text,
};

/// An editor's full line is this wide. A wider one shows that its author's editor breaks none.
const FULL_WIDTH: RangeInclusive<usize> = 50..=80;
/// No editor is taken to break a line to keep it narrower than this.
const MIN_FILL_COLUMN: usize = 69;
/// With fewer words, a full line may be in a script whose breaks are not at spaces.
const MIN_WORDS: usize = 5;
/// A line is not prose if one of this many words is code.
const WORDS_PER_CODE_WORD: usize = 6;
/// A paragraph is a log or a table if one of this many words has a digit.
const WORDS_PER_NUMBER: usize = 4;

/// Replaces by a space each line break that is only where its author's editor ended the line.
pub fn join(text: &str) -> String {
    let mut joined = String::with_capacity(text.len() + 1);
    let mut fences = Fences::default();
    let mut paragraph = Vec::new();
    for line in text.split('\n') {
        if fences.cover(line) || stands_apart(line) {
            write_paragraph(&paragraph, &mut joined);
            paragraph.clear();
            joined.push_str(line);
            joined.push('\n');
        } else {
            paragraph.push(line);
        }
    }
    write_paragraph(&paragraph, &mut joined);
    joined.pop();
    joined
}

fn stands_apart(line: &str) -> bool {
    let content = line.trim();
    let is_lone_url = is_url(content) && !content.contains(' ');
    content.is_empty() || is_lone_url || line.starts_with('>')
}

fn write_paragraph(lines: &[&str], joined: &mut String) {
    let fill_column = fill_column_of(lines);
    for (index, line) in lines.iter().enumerate() {
        let is_joined = fill_column
            .zip(lines.get(index + 1))
            .is_some_and(|(column, next)| was_forced(line, next, column));
        if is_joined {
            joined.push_str(line.trim_end_matches(' '));
            joined.push(' ');
        } else {
            joined.push_str(line);
            joined.push('\n');
        }
    }
}

/// Gives the column that a paragraph was filled to, if it is all prose and surely was filled.
fn fill_column_of(lines: &[&str]) -> Option<usize> {
    let widest = lines.iter().map(|line| line.trim_end().width()).max()?;
    if !FULL_WIDTH.contains(&widest) || !is_prose(lines) {
        return None;
    }
    let column = widest.max(MIN_FILL_COLUMN);
    // Whole sentences may stand on a line each by choice, but nobody chooses to break within one.
    let mut breaks = lines.iter().zip(lines.iter().skip(1));
    breaks
        .any(|(line, next)| was_forced(line, next, column) && continues_sentence(line, next))
        .then_some(column)
}

fn is_prose(lines: &[&str]) -> bool {
    let mut all = 0;
    let mut numeric = 0;
    for line in lines {
        let words = Words::of(line);
        let is_other = is_indented(line)
            || is_statement(line)
            || item_text(line).is_some()
            || column_gaps(line) > 0
            || words.code * WORDS_PER_CODE_WORD >= words.all.max(1);
        if is_other {
            return false;
        }
        all += words.all;
        numeric += words.numeric;
    }
    numeric * WORDS_PER_NUMBER < all
}

/// Whether a break stands for a space, after which the next word did not fit.
fn was_forced(line: &str, next: &str, fill_column: usize) -> bool {
    let line = line.trim_end_matches(' ');
    let width = line.width();
    let next_word = first_word(next);
    let is_full = FULL_WIDTH.contains(&width)
        && line.split(' ').count() >= MIN_WORDS
        && width + 1 + next_word.width() >= fill_column;
    let last_word = line.rsplit(' ').next().unwrap_or_default();
    let may_cut_word = is_url(last_word) || (last_word.ends_with('-') && last_word.len() > 2);
    let starts_record = has_label(next) || opening(line) == opening(next);
    is_full && !may_cut_word && !starts_record
}

/// The lines of a log or of a list of orders often open alike. So may prose, but in a short word.
fn opening(line: &str) -> &str {
    const MIN_BYTES: usize = 5;
    let end = line.match_indices(' ').find(|(at, _)| *at >= MIN_BYTES);
    end.map_or(line, |(at, _)| &line[..at])
}

fn continues_sentence(line: &str, next: &str) -> bool {
    let word = first_word(next);
    let is_pronoun = word == "I" || word.starts_with("I'");
    !ends_sentence(line.trim_end()) && (is_pronoun || !word.starts_with(char::is_uppercase))
}
