//! Zephyr's `@name(text)` markup.

const STYLES: [&str; 16] = [
    "", "b", "bold", "i", "italic", "roman", "l", "left", "c", "center", "r", "right", "large",
    "medium", "small", "beep",
];
/// Their brackets hold an argument, which is not shown.
const SETTINGS: [&str; 2] = ["color", "font"];

/// Returns plain text that no client will read as markup.
pub(crate) fn escape(text: &str) -> String {
    text.replace('@', "@@")
}

/// Returns the text that a reader sees. An unknown name, as in `me@host(work)`, is left as it is.
pub(crate) fn render(marked_up: &str) -> String {
    let mut text = String::with_capacity(marked_up.len());
    let mut closers = Vec::new();
    let mut rest = marked_up;
    while let Some(character) = rest.chars().next() {
        rest = &rest[character.len_utf8()..];
        if closers.last() == Some(&character) {
            closers.pop();
        } else if character != '@' {
            text.push(character);
        } else {
            match command(rest) {
                Some((name, closer, inside)) if is_one_of(&STYLES, name) => {
                    closers.push(closer);
                    rest = inside;
                }
                Some((name, closer, inside)) if is_one_of(&SETTINGS, name) => {
                    rest = inside.split_once(closer).map_or("", |(_, after)| after);
                }
                _ => {
                    text.push('@');
                    rest = rest.strip_prefix('@').unwrap_or(rest);
                }
            }
        }
    }
    text
}

/// Returns the name after an `@`, the bracket that will end it, and what follows the one that opens
/// it.
fn command(after_at: &str) -> Option<(&str, char, &str)> {
    let name_end = after_at.find(|character: char| !character.is_ascii_alphabetic())?;
    let (name, rest) = after_at.split_at(name_end);
    let brackets = [('(', ')'), ('[', ']'), ('{', '}'), ('<', '>')];
    brackets
        .into_iter()
        .find_map(|(opener, closer)| Some((name, closer, rest.strip_prefix(opener)?)))
}

fn is_one_of(names: &[&str], name: &str) -> bool {
    names.iter().any(|known| known.eq_ignore_ascii_case(name))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn markup_is_rendered_as_plain_text() {
        for (marked_up, text) in [
            ("@b(bold) and @I{a)b}", "bold and a)b"),
            ("@(@color(red)warm @bold<é>) (aside)", "warm é (aside)"),
            ("@center[never closed", "never closed"),
            ("a@@b c@d me@host(work) @", "a@b c@d me@host(work) @"),
            ("@@b(not markup)", "@b(not markup)"),
        ] {
            assert_eq!(render(marked_up), text);
        }
    }

    #[test]
    fn deep_nesting_needs_no_stack() {
        assert_eq!(render(&format!("{}x", "@b(".repeat(100_000))), "x");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn escaped_text_stays_text(text in "(@|b|color|[(){}]|é){0,12}") {
            prop_assert_eq!(render(&escape(&text)), text);
        }
    }
}
