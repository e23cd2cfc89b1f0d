//! Telling prose from code, tables, lists and quotations, by the look of a line.

const FENCE: &str = "```";
/// Prose seldom has one of these in a word.
const CODE_SIGNS: [char; 14] = [
    '=', '/', '\\', '_', '{', '}', '[', ']', '<', '>', '|', '$', '&', '#',
];
const BULLETS: [&str; 5] = ["-", "*", "+", "•", "–"];
const MAX_ITEM_DIGITS: usize = 3;

/// Follows the fences of a text, line by line.
#[derive(Default)]
pub(super) struct Fences {
    is_open: bool,
}

impl Fences {
    /// Tells whether the next line is a fence, or lies between two. A fence may follow other words.
    pub(super) fn cover(&mut self, line: &str) -> bool {
        let is_fence = line.matches(FENCE).count() % 2 == 1;
        self.is_open ^= is_fence;
        is_fence || self.is_open
    }
}

/// What a line's words are like. A URL counts for nothing, since prose and code both have them.
#[derive(Default)]
pub(super) struct Words {
    pub(super) all: usize,
    /// Those that only code is likely to have, such as paths and options.
    pub(super) code: usize,
    /// Those with a digit, of which logs and tables are full.
    pub(super) numeric: usize,
}

impl Words {
    pub(super) fn of(line: &str) -> Self {
        let mut words = Self::default();
        for word in line.split_whitespace().filter(|word| !is_url(word)) {
            words.all += 1;
            words.code += usize::from(is_code_word(word));
            words.numeric += usize::from(word.contains(|it: char| it.is_ascii_digit()));
        }
        words
    }
}

fn is_code_word(word: &str) -> bool {
    let is_option = word.starts_with('-') && word.contains(char::is_alphabetic);
    let is_call = word
        .split_once('(')
        .is_some_and(|(name, _)| name.ends_with(char::is_alphanumeric));
    is_option || is_call || word.contains(CODE_SIGNS)
}

pub(super) fn is_url(word: &str) -> bool {
    word.contains("://")
}

pub(super) fn is_indented(line: &str) -> bool {
    line.starts_with(char::is_whitespace)
}

/// Whether it starts as a shell's prompt does, or ends as a statement does.
pub(super) fn is_statement(line: &str) -> bool {
    let has_prompt = ["$ ", "# ", "% ", ">>> "]
        .iter()
        .any(|prompt| line.starts_with(prompt));
    has_prompt || line.trim_end().ends_with([';', '{', '}', '\\'])
}

/// Whether it starts as `ValueError: …` or `warning: …` does.
pub(super) fn has_label(line: &str) -> bool {
    first_word(line).ends_with(':')
}

pub(super) fn first_word(line: &str) -> &str {
    line.split(' ').next().unwrap_or_default()
}

pub(super) fn ends_sentence(text: &str) -> bool {
    text.trim_end_matches([')', '"', '\'', '”', '’'])
        .ends_with(['.', '!', '?', ':', '…'])
}

/// Counts the gaps that may part a table's columns. Two spaces after a sentence are none.
pub(super) fn column_gaps(line: &str) -> usize {
    let line = line.trim();
    let mut gaps = line.matches(['\t', '|']).count();
    let mut cells = line.split("  ").peekable();
    while let Some(cell) = cells.next() {
        let Some(next) = cells.peek() else { break };
        let is_wider = next.is_empty() || next.starts_with(' ');
        if !cell.is_empty() && (is_wider || !ends_sentence(cell)) {
            gaps += 1;
        }
    }
    gaps
}

/// Returns the text of a list's item, after its bullet or number.
pub(super) fn item_text(line: &str) -> Option<&str> {
    let (marker, text) = line.trim_start_matches(' ').split_once(' ')?;
    let is_counter = |counter: &str| match counter.as_bytes() {
        [only] => only.is_ascii_alphanumeric(),
        digits => {
            (1..=MAX_ITEM_DIGITS).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit)
        }
    };
    let is_numbered = marker
        .trim_start_matches('(')
        .strip_suffix(['.', ')'])
        .is_some_and(is_counter);
    (is_numbered || BULLETS.contains(&marker)).then(|| text.trim_start_matches(' '))
}

/// Returns the text of a quoted line, after all its marks.
pub(super) fn quoted_text(line: &str) -> Option<&str> {
    line.starts_with('>')
        .then(|| line.trim_start_matches(['>', ' ']))
}
