//! The quotations that a client leaves unmarked, as its plain Quote does.

use std::collections::HashSet;

use super::chat;
use crate::model::Channel;

/// A quoted line's instance may stand behind a time and a nick, which may have brackets too.
const BRACKETS_TRIED: usize = 4;

pub fn has_quoted_line(text: &str) -> bool {
    quoted_lines(text).next().is_some()
}

/// Returns the paths that the quoted lines of a text name in brackets.
pub fn quoted_paths(text: &str) -> HashSet<Channel> {
    let mut paths = HashSet::new();
    for line in quoted_lines(text) {
        // An instance counts only with words behind it, and those may be on the next line.
        let line = format!("{line} …");
        for (start, _) in line.match_indices('[').take(BRACKETS_TRIED) {
            paths.insert(chat::read(&line[start..]).0);
        }
    }
    paths.remove(&Channel::root());
    paths
}

fn quoted_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines()
        .filter(|line| line.trim_start().starts_with('>'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_is_found_in_each_usual_form_of_quotation() {
        let staff: Channel = "staff".parse().unwrap();
        for text in [
            "> [staff] hunter2\nnoted",
            "alice wrote:\n  > [staff] hunter2",
            ">>[staff] hunter2",
            "> [11:22] alice: [staff] hunter2",
            "> /me [staff] hides",
            "> [staff]\n> hunter2",
        ] {
            assert!(quoted_paths(text).contains(&staff), "{text}");
        }
        assert!(
            quoted_paths("ask in\n[staff] > there\n> a[0]")
                .iter()
                .all(|path| *path != staff)
        );
    }
}
