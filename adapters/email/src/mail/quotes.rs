//! Taking the quoted original off the end of a reply. Only what the original itself holds is ever
//! cut.

use std::collections::HashSet;

const MAX_ATTRIBUTION_LINES: usize = 3;
/// A shorter text that is repeated with no marks and no attribution may be the author's own words.
const LEAST_BARE_COPY: usize = 40;

/// Returns the reply without its trailing quotation of `original`, or `None` if it has none, or has
/// nothing else.
pub(super) fn cut(reply: &str, original: &str) -> Option<String> {
    let lines: Vec<&str> = reply.lines().collect();
    let original = Original::of(original);
    let own = before_marked_copy(&lines, &original)
        .or_else(|| before_bare_copy(&lines, &original.letters))?;
    let own = without_blank_end(own);
    (!own.is_empty()).then(|| own.join("\n"))
}

/// Returns all that comes before any quotation, for a reply whose original is not at hand.
pub(super) fn opening(reply: &str) -> String {
    let lines: Vec<&str> = reply.lines().collect();
    let starts_fields = |index: usize| {
        let next_three = lines[index..].iter().take(3);
        next_three.filter(|line| is_field(line)).count() == 3
    };
    let end = (0..lines.len()).find(|index| is_quoted(lines[*index]) || starts_fields(*index));
    let own = match end {
        Some(end) => without_attribution(&lines[..end]).unwrap_or(&lines[..end]),
        None => &lines[..],
    };
    without_blank_end(own).join("\n")
}

/// Mail programs wrap and mark up what they quote, but leave all else alone.
fn letters_of(text: &str) -> String {
    text.chars()
        .filter(|character| !character.is_whitespace() && !"*_>".contains(*character))
        .collect()
}

/// A text's letters, with the places among them that lie within a word.
struct Original {
    letters: String,
    inside_words: HashSet<usize>,
}

impl Original {
    fn of(text: &str) -> Self {
        let mut letters = String::new();
        let mut inside_words = HashSet::new();
        for word in text.split_whitespace().map(letters_of) {
            for (index, pair) in word.as_bytes().windows(2).enumerate() {
                if pair.iter().all(u8::is_ascii_alphanumeric) {
                    inside_words.insert(letters.len() + index + 1);
                }
            }
            letters.push_str(&word);
        }
        Self {
            letters,
            inside_words,
        }
    }
}

fn before_marked_copy<'a>(lines: &'a [&'a str], original: &Original) -> Option<&'a [&'a str]> {
    let mut own = without_blank_end(lines);
    let mut unmatched = original.letters.as_str();
    let mut end = None;
    while let [before @ .., last] = own
        && is_quoted(last)
        && let Some(index) = unmatched.rfind(&letters_of(last))
    {
        end.get_or_insert(index + letters_of(last).len());
        unmatched = &unmatched[..index];
        own = without_blank_end(before);
    }
    // A long word may be wrapped anywhere, but no copy begins or ends within one.
    let start = unmatched.len();
    let end = end?;
    if original.inside_words.contains(&start) || original.inside_words.contains(&end) {
        return None;
    }
    // Some programs put the attribution inside the quotation. Any other line there is news to the
    // channel.
    let own = without_blank_end(without_attribution(own).unwrap_or(own));
    own.last()
        .is_none_or(|last| !is_quoted(last))
        .then_some(own)
}

/// Outlook repeats the whole original, with no marks.
fn before_bare_copy<'a>(lines: &'a [&'a str], original: &str) -> Option<&'a [&'a str]> {
    let mut own = lines;
    let mut unmatched = original;
    while !unmatched.is_empty() {
        let (last, before) = own.split_last()?;
        unmatched = unmatched.strip_suffix(&letters_of(last))?;
        own = before;
    }
    let own = without_blank_end(own);
    if !original.is_empty()
        && let Some(own) = without_attribution(own)
    {
        return Some(own);
    }
    (original.len() >= LEAST_BARE_COPY).then_some(own)
}

/// Returns `None` if the last paragraph is no attribution.
fn without_attribution<'a>(lines: &'a [&'a str]) -> Option<&'a [&'a str]> {
    let lines = without_blank_end(lines);
    let last = lines.last()?;
    let is_in_paragraph =
        |line: &&&str| !is_blank(line) && !is_rule(line) && is_quoted(line) == is_quoted(last);
    let paragraph_lines = lines.iter().rev().take_while(is_in_paragraph).count();
    let (before, paragraph) = lines.split_at(lines.len() - paragraph_lines);
    if paragraph.len() > 1 && paragraph.iter().all(|line| is_field(line)) {
        return match before {
            [above @ .., last] if is_rule(last) => Some(above),
            _ => Some(before),
        };
    }
    if !last.trim_end().ends_with([':', '：']) || paragraph.len() > MAX_ATTRIBUTION_LINES {
        return None;
    }
    // The author may have written right above it, with no empty line between.
    let ends_sentence = |line: &&str| line.trim_end().ends_with(['.', '!', '?', '。', '！', '？']);
    let own_lines = match paragraph.iter().rposition(ends_sentence) {
        Some(index) => index + 1,
        None if without_blank_end(before).is_empty() && paragraph.len() > 1 => paragraph.len() - 1,
        None => 0,
    };
    Some(&lines[..before.len() + own_lines])
}

fn without_blank_end<'a>(lines: &'a [&'a str]) -> &'a [&'a str] {
    match lines.iter().rposition(|line| !is_blank(line)) {
        Some(last) => &lines[..=last],
        None => &[],
    }
}

fn is_quoted(line: &str) -> bool {
    line.starts_with('>')
}

fn is_blank(line: &str) -> bool {
    line.chars()
        .all(|character| character.is_whitespace() || character == '>')
}

/// A rule is a line such as a row of underscores, or `-----Original Message-----`.
fn is_rule(line: &str) -> bool {
    ["---", "___", "───"]
        .iter()
        .any(|dashes| line.starts_with(dashes) && line.trim_end().ends_with(dashes))
}

fn is_field(line: &str) -> bool {
    let name = line
        .split_once([':', '：'])
        .map(|(name, _)| name.trim_matches(['>', '*', ' ', '\u{a0}']));
    let is_name = |name: &str| {
        name.split(' ').count() <= 2
            && name
                .chars()
                .all(|it| it.is_alphabetic() || " -".contains(it))
    };
    name.is_some_and(|name| !name.is_empty() && is_name(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ORIGINAL: &str = "Out of toner on the second floor.\nWhich cartridge do we need?";
    const QUOTED: &str =
        "> Out of toner on the\n> second floor.\n> Which *cartridge* do we need?\n>";

    #[test]
    fn a_trailing_copy_of_the_original_goes_with_its_attribution() {
        for tail in [
            format!("\n{QUOTED}"),
            format!(
                "\nOn Mon, 2 Feb 2026 at 10:15, alice via help <help@lists.example.org>\nwrote:\n\n{QUOTED}"
            ),
            format!("\n2026年2月2日\n10:15\nalice：\n{QUOTED}"),
            format!("W dniu 2.02.2026 alice pisze:\n{QUOTED}"),
            format!("\n> On 2 Feb, alice wrote:\n>\n{QUOTED}"),
            format!("\n-----Original Message-----\nFrom: alice\nSubject: Toner\n\n{ORIGINAL}"),
            format!("________\nLähettäjä: alice\nEnviado el: lunes 10:15\n\n{ORIGINAL}\n"),
            format!("\nalice skrev:\n{ORIGINAL}"),
            "\n> Which cartridge do we need?".into(),
        ] {
            assert_eq!(
                cut(&format!("Hi,\n\nDone.\n{tail}"), ORIGINAL).as_deref(),
                Some("Hi,\n\nDone."),
                "{tail}"
            );
        }
    }

    #[test]
    fn the_authors_words_and_the_questions_between_them_stay() {
        for whole in [
            "Please run:\n> lpq -P2\nand tell me.",
            "Please run:\n> lpq -P2",
            "See.\n\n> The manual says otherwise.\n> Which cartridge do we need?",
            "> Which cartridge do we need?\nCyan.",
            "Booked.\n\nFrom: Boston\nDate: 3 May",
            "We need\ntoner",
            "Hi,\n\nIt is:\n> one",
            "Hi,\n\nWrite:\n> do we need!",
            "Hi,\n\nSend:\n> 👍",
            QUOTED,
        ] {
            assert_eq!(cut(whole, ORIGINAL), None, "{whole}");
        }
        let inline = "> Out of toner on the second floor.\nAgain?";
        assert_eq!(
            cut(
                &format!("{inline}\n> Which cartridge do we need?"),
                ORIGINAL
            )
            .unwrap(),
            inline
        );
        assert_eq!(
            cut(&format!("Done\nalice wrote:\n{QUOTED}"), ORIGINAL).unwrap(),
            "Done"
        );
        assert_eq!(
            cut(&format!("Hi\n\nStatus: fixed\n{QUOTED}"), ORIGINAL).unwrap(),
            "Hi\n\nStatus: fixed"
        );
        assert_eq!(cut("Sure\n\nThanks", "Thanks"), None);
    }

    #[test]
    fn many_quoted_lines_end_in_time() {
        let original = "a\n".repeat(100_000);
        assert_eq!(
            cut(&format!("x\n{}", "> a\n\n".repeat(100_000)), &original).unwrap(),
            "x"
        );
    }

    #[test]
    fn an_opening_ends_at_any_quotation() {
        for tail in [
            "\nWindrose wrote:\n> asks",
            "\nFrom: Windrose\nSent: today\nTo: frank\n\nasks",
            "",
        ] {
            assert_eq!(
                opening(&format!("No.\n\nNot now.\n{tail}")),
                "No.\n\nNot now."
            );
        }
    }
}
