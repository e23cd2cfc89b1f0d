//! The words that somebody looks for, and where a text has them.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::ops::Range;

use super::words::{Word, words};

/// An excerpt shows this many bytes before a word that was found, and this many after it.
const BYTES_BEFORE: usize = 80;
const BYTES_AFTER: usize = 200;
const MAX_PASSAGES: usize = 3;
const ELLIPSIS: &str = "…";

/// What was typed, as words. Nothing in it is an operator.
///
/// A phrase is one word, or a run of characters in a script that does not space its words.
#[derive(Debug, Default)]
pub struct SearchWords {
    phrases: Vec<Vec<String>>,
    by_last_word: HashMap<String, Vec<usize>>,
}

/// A place at which a text has one of the phrases.
#[derive(Debug, Clone)]
pub(crate) struct Occurrence {
    phrase: usize,
    place: Range<usize>,
}

/// The parts of a text that show why it was found.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Excerpt(pub Vec<Piece>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Piece {
    Plain(String),
    Marked(String),
}

impl SearchWords {
    pub fn new(typed: &str) -> Self {
        let mut phrases: Vec<Vec<String>> = Vec::new();
        for word in words(typed) {
            match phrases.last_mut() {
                Some(phrase) if word.is_joined => phrase.push(word.folded.into()),
                _ => phrases.push(vec![word.folded.into()]),
            }
        }
        phrases.sort_unstable();
        phrases.dedup();
        let mut by_last_word: HashMap<String, Vec<usize>> = HashMap::new();
        for (number, phrase) in phrases.iter().enumerate() {
            if let Some(last) = phrase.last() {
                by_last_word.entry(last.clone()).or_default().push(number);
            }
        }
        Self {
            phrases,
            by_last_word,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.phrases.is_empty()
    }

    pub(crate) fn phrases(&self) -> &[Vec<String>] {
        &self.phrases
    }

    pub fn excerpt(&self, text: &str) -> Excerpt {
        Excerpt::of(text, &self.occurrences_in(text))
    }

    /// Gives them in the order of their ends.
    pub(crate) fn occurrences_in(&self, text: &str) -> Vec<Occurrence> {
        let longest = self.phrases.iter().map(Vec::len).max().unwrap_or(0);
        let mut found = Vec::new();
        let mut run: VecDeque<Word<'_>> = VecDeque::new();
        for word in words(text) {
            if !word.is_joined {
                run.clear();
            } else if run.len() >= longest {
                run.pop_front();
            }
            let candidates = self.by_last_word.get(&*word.folded);
            let end = word.place.end;
            run.push_back(word);
            for &phrase in candidates.into_iter().flatten() {
                let wanted = &self.phrases[phrase];
                if let Some(first) = run.len().checked_sub(wanted.len())
                    && run.range(first..).map(|word| &word.folded).eq(wanted)
                {
                    let place = run[first].place.start..end;
                    found.push(Occurrence { phrase, place });
                }
            }
        }
        found
    }

    pub(crate) fn are_all_among<'a>(&self, found: impl Iterator<Item = &'a Occurrence>) -> bool {
        let mut is_found = vec![false; self.phrases.len()];
        for occurrence in found {
            is_found[occurrence.phrase] = true;
        }
        !is_found.contains(&false)
    }
}

impl Excerpt {
    /// Shows the start of a text in which nothing was found.
    pub(crate) fn of(text: &str, found: &[Occurrence]) -> Self {
        let mut marks: Vec<Range<usize>> = found.iter().map(|it| it.place.clone()).collect();
        marks.sort_unstable_by_key(|mark| mark.start);
        let mut excerpt = Self::default();
        let mut shown = 0;
        for passage in passages(text, found) {
            if passage.start > shown {
                excerpt.push_plain(ELLIPSIS);
                shown = passage.start;
            }
            for mark in &marks {
                let place = mark.start.max(shown)..mark.end.min(passage.end);
                if !place.is_empty() {
                    excerpt.push_plain(&text[shown..place.start]);
                    shown = place.end;
                    excerpt.0.push(Piece::Marked(text[place].into()));
                }
            }
            let end = passage.end.max(shown);
            excerpt.push_plain(&text[shown..end]);
            shown = end;
        }
        if shown < text.len() {
            excerpt.push_plain(ELLIPSIS);
        }
        excerpt
    }

    pub fn has_marks(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Marked(_)))
    }

    fn push_plain(&mut self, text: &str) {
        if !text.is_empty() {
            self.0.push(Piece::Plain(text.into()));
        }
    }
}

impl fmt::Display for Excerpt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Piece::Plain(text) | Piece::Marked(text) in &self.0 {
            f.write_str(text)?;
        }
        Ok(())
    }
}

/// Gives the surroundings of each phrase's first occurrence.
fn passages(text: &str, found: &[Occurrence]) -> Vec<Range<usize>> {
    let mut passages: Vec<Range<usize>> = Vec::new();
    let mut shown_phrases = Vec::new();
    for Occurrence { phrase, place } in found {
        if passages.len() == MAX_PASSAGES {
            break;
        }
        if !shown_phrases.contains(phrase) {
            shown_phrases.push(*phrase);
            if passages.last().is_none_or(|last| last.end < place.end) {
                passages.push(surroundings(text, place));
            }
        }
    }
    if passages.is_empty() {
        passages.push(surroundings(text, &(0..0)));
    }
    passages
}

/// Cuts at blanks where there are any.
fn surroundings(text: &str, place: &Range<usize>) -> Range<usize> {
    let mut start = text.floor_char_boundary(place.start.saturating_sub(BYTES_BEFORE));
    if start > 0 {
        start += text[start..place.start].find([' ', '\n']).unwrap_or(0);
    }
    let mut end = text.floor_char_boundary(place.end + BYTES_AFTER);
    if end < text.len()
        && let Some(blank) = text[place.end..end].rfind([' ', '\n'])
    {
        end = place.end + blank + 1;
    }
    start..end
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn marked(typed: &str, text: &str) -> Option<String> {
        let words = SearchWords::new(typed);
        let show = |piece: &Piece| match piece {
            Piece::Plain(text) => text.clone(),
            Piece::Marked(text) => format!("[{text}]"),
        };
        words
            .are_all_among(words.occurrences_in(text).iter())
            .then(|| words.excerpt(text).0.iter().map(show).collect())
    }

    #[test]
    fn words_match_in_any_order_case_accent_and_script() {
        for (typed, expected) in [
            ("creme CAFE", "[Café] [crème]"),
            ("café", "[cafe\u{301}]?"),
            ("strasse lodz", "[Straße] in [Łódź]"),
            ("ISTANBUL", "[İstanbul]"),
            ("打印机", "二楼的[打印机]坏了"),
            ("打印机", "二楼的[打印\n机]坏了"),
            ("日本", "[\u{2f47}本]"),
            ("علي 123", "[علی] [١٢٣]"),
            ("机", "打印[机]"),
            ("プリンタ pdf", "[ＰＤＦ]を[ﾌﾟﾘﾝﾀ]で"),
            ("프린터", "[프린터]가 고장"),
            ("พิมพ์", "เครื่อง[พิมพ์]เสีย"),
            ("\"a\" NOT b*", "[b], [not] [a]"),
        ] {
            let text = expected.replace(['[', ']'], "");
            assert_eq!(marked(typed, &text), Some(expected.into()));
        }
    }

    #[test]
    fn parts_of_words_and_scattered_characters_do_not_match() {
        for (typed, text) in [
            ("print", "printer"),
            ("打印机", "打印。印机"),
            ("カス", "ガス"),
            ("toner paper", "toner"),
        ] {
            assert_eq!(marked(typed, text), None, "{typed}");
        }
    }

    #[test]
    fn a_long_text_is_cut_around_each_word() {
        let filler = "filler ".repeat(500);
        let excerpt = marked("one two", &format!("{filler}two {filler}one {filler}")).unwrap();
        assert!(excerpt.len() < 700 && excerpt.matches('…').count() == 3);
        assert!(excerpt.contains("[one]") && excerpt.contains("[two]"));
    }

    proptest! {
        #[test]
        fn an_excerpt_marks_whatever_was_found(typed in "[ab 打印é]{1,8}", text in "[ab 打印é\u{301}]{0,400}") {
            let words = SearchWords::new(&typed);
            prop_assert_eq!(words.excerpt(&text).has_marks(), !words.occurrences_in(&text).is_empty());
        }
    }
}
