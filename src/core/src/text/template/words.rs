//! The words in a template's tags, as far as minijinja does not list them.

use std::sync::LazyLock;

use regex::Regex;

use crate::text::compile;

const STRING: &str = r#""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"#;

/// Gives all but attributes. minijinja's own list lacks a variable that is only sliced.
pub(super) fn names_in(source: &str) -> Vec<String> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| compile(&format!(r"(?s){STRING}|\.\w+|(\w+)")));
    captured_in_tags(source, &WORD)
}

pub(super) fn filters_in(source: &str) -> Vec<String> {
    static FILTER: LazyLock<Regex> =
        LazyLock::new(|| compile(&format!(r"(?s){STRING}|\|\s*(\w+)")));
    captured_in_tags(source, &FILTER)
}

/// Gives what the one group of `pattern` captures.
fn captured_in_tags(source: &str, pattern: &Regex) -> Vec<String> {
    static TAG: LazyLock<Regex> = LazyLock::new(|| {
        compile(&format!(
            r"(?s)\{{#.*?#\}}|(\{{[{{%](?:{STRING}|.)*?[}}%]\}})"
        ))
    });
    let tags = TAG.captures_iter(source).filter_map(|found| found.get(1));
    let words = tags.flat_map(|tag| pattern.captures_iter(tag.as_str()));
    words
        .filter_map(|found| Some(found.get(1)?.as_str().to_owned()))
        .collect()
}
