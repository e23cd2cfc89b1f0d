//! Terms and conditions in FTS5's own syntax. No user's text is ever among them.

use windrose_core::log::search::{Condition, Term};

/// The operators are in capitals, so no token can be one.
const ALPHABET: &[u8; 32] = b"0123456789abcdefghijklmnopqrstuv";
const LETTERS: usize = Term::BYTES * 8 / 5;

/// Takes the bytes of several terms, one after another.
pub(super) fn tokens(terms: &[u8]) -> String {
    let mut text = String::with_capacity(2 * terms.len());
    for term in terms.chunks(Term::BYTES) {
        let bits = term
            .iter()
            .fold(0, |bits, byte| bits << 8 | u64::from(*byte));
        for letter in 0..LETTERS {
            text.push(ALPHABET[(bits >> (5 * letter) & 31) as usize].into());
        }
        text.push(' ');
    }
    text
}

pub(super) fn expression(condition: &Condition) -> String {
    let joined = |parts: &[Condition], operator: &str| {
        let parts: Vec<String> = parts.iter().map(expression).collect();
        format!("({})", parts.join(operator))
    };
    match condition {
        Condition::Has(term) => tokens(&term.0),
        Condition::All(parts) => joined(parts, " AND "),
        Condition::Any(parts) => joined(parts, " OR "),
        Condition::Unless(parts) => joined(&parts[..], " NOT "),
    }
}
