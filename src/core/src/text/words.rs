//! Cutting a text into the words that a search compares.

use std::borrow::Cow;
use std::ops::Range;

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::plain::fold;

/// A run of letters and digits, or one character of a script that does not space its words.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Word<'a> {
    pub(crate) place: Range<usize>,
    /// It has no case and no accents.
    pub(crate) folded: Cow<'a, str>,
    /// It and the word before it are neighbouring characters of such a script.
    pub(crate) is_joined: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Separator,
    Letter,
    Unspaced,
    /// It belongs to the character before it.
    Mark,
}

pub(crate) fn words(text: &str) -> impl Iterator<Item = Word<'_>> {
    let mut rest = text
        .char_indices()
        .map(|(at, character)| (at, class_of(character)))
        .peekable();
    let mut unspaced_end = None;
    std::iter::from_fn(move || {
        let (start, first) =
            rest.find(|(_, class)| matches!(class, Class::Letter | Class::Unspaced))?;
        let continues = |(_, class): &(usize, Class)| {
            *class == Class::Mark || (*class == Class::Letter && first == Class::Letter)
        };
        while rest.next_if(continues).is_some() {}
        let end = rest.peek().map_or(text.len(), |(at, _)| *at);
        let is_unspaced = first == Class::Unspaced;
        // Such a script breaks its lines anywhere, and may mark the ends of its words invisibly.
        let is_next = |end: usize| matches!(&text[end..start], "" | "\n" | "\r\n" | "\u{200b}");
        let is_joined = is_unspaced && unspaced_end.is_some_and(is_next);
        unspaced_end = is_unspaced.then_some(end);
        Some(Word {
            place: start..end,
            folded: fold_word(&text[start..end]),
            is_joined,
        })
    })
}

fn class_of(character: char) -> Class {
    match character {
        'a'..='z' | 'A'..='Z' | '0'..='9' => Class::Letter,
        '\0'..='\x7f' => Class::Separator,
        // These are the later parts of a Korean syllable, and the half-width voicing marks of Japanese.
        '\u{1160}'..='\u{11ff}' | '\u{ff9e}' | '\u{ff9f}' => Class::Mark,
        // This apostrophe counts as a letter, and is typed as the plain one.
        '\u{2bc}' => Class::Separator,
        // Text from a PDF may have these radicals in place of the characters that they look like.
        '\u{2f00}'..='\u{2fd5}' => Class::Unspaced,
        _ if is_ignored(character) || is_combining_mark(character) => Class::Mark,
        _ if !character.is_alphanumeric() => Class::Separator,
        _ if is_unspaced(character) => Class::Unspaced,
        _ => Class::Letter,
    }
}

/// Korean has spaces, but joins its particles to the word before them.
fn is_unspaced(character: char) -> bool {
    matches!(
        u32::from(character),
        0x0e00..=0x0eff // Thai and Lao
        | 0x1000..=0x109f // Myanmar
        | 0x1100..=0x11ff // Hangul's letters
        | 0x1780..=0x17ff // Khmer
        | 0x3000..=0x9fff // Kana and Han
        | 0xac00..=0xd7ff // Hangul's syllables
        | 0xf900..=0xfaff // Han
        | 0xff66..=0xffdc // Half-width Kana and Hangul
        | 0x20000..=0x3ffff // Han
    )
}

/// Whether it is an accent, a vowel sign that writers leave out at will, or invisible.
fn is_ignored(character: char) -> bool {
    let is_optional_sign = matches!(u32::from(character), 0x0591..=0x05c7 | 0x064b..=0x0670);
    let is_accent_or_invisible = matches!(
        u32::from(character),
        0x00ad | 0x0300..=0x036f | 0x0640 | 0x200c | 0x200d | 0x2060 | 0xfe00..=0xfe0f | 0xe0100..=0xe01ef
    );
    is_accent_or_invisible || (is_optional_sign && is_combining_mark(character))
}

fn fold_word(word: &str) -> Cow<'_, str> {
    let is_folded = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    if word.bytes().all(is_folded) {
        return word.into();
    }
    if word.is_ascii() {
        return fold(word).into();
    }
    let mut folded = String::new();
    for character in fold(word).nfd().filter(|it| !is_ignored(*it)) {
        // Unicode does not take these letters apart.
        match character {
            'æ' => folded.push_str("ae"),
            'œ' => folded.push_str("oe"),
            'đ' => folded.push('d'),
            'ħ' => folded.push('h'),
            'ı' => folded.push('i'),
            'ł' => folded.push('l'),
            'ø' => folded.push('o'),
            // Persian and Arabic keyboards give different letters and digits for the same word.
            'ی' => folded.push('ي'),
            'ک' => folded.push('ك'),
            '٠'..='٩' | '۰'..='۹' => {
                folded.extend(char::from_digit(u32::from(character) % 16, 10))
            }
            other => folded.push(other),
        }
    }
    folded.into()
}
