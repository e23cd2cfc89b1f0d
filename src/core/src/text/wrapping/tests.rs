use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{fits, join, wrap};

const LONG: &str = "The printer on the second floor has been out of toner since Monday, and nobody \
    seems to know who orders it. I have put a note on the door.";
const FILLED: &str = "The printer on the second floor has been out of toner since Monday,\n\
    and nobody seems to know who orders it. I have put a note on the door.";

#[test]
fn a_paragraph_is_wrapped_and_joined_again() {
    assert_eq!(wrap(LONG), FILLED);
    assert_eq!(join(FILLED), LONG);
}

#[test]
fn items_and_quotations_keep_their_margin() {
    let rest = "Monday, and nobody seems to know who orders it. I have put a note";
    let first = "The printer on the second floor has been out of toner since";
    assert_eq!(
        wrap(&format!("12. {LONG}")),
        format!("12. {first}\n    {rest}\n    on the door.")
    );
    assert_eq!(
        wrap(&format!("> > {LONG}")),
        format!("> > {first}\n> > {rest}\n> > on the door.")
    );
}

#[test]
fn urls_and_spans_of_code_stay_whole() {
    let url = format!("https://example.org/{}", "a-b/".repeat(20));
    assert_eq!(wrap(&format!("See {url} now")), format!("See\n{url}\nnow"));
    let before = "If that does not help then you could always try to run the command";
    assert_eq!(
        wrap(&format!("{before} `a b c d` again")),
        format!("{before}\n`a b c d` again")
    );
}

#[test]
fn width_is_what_a_terminal_shows() {
    let line = |word: &str, count| vec![word; count].join(" ");
    assert_eq!(
        wrap(&line("世界", 20)),
        format!("{}\n{}", line("世界", 14), line("世界", 6))
    );
    let accented = line("e\u{301}e\u{301}", 24);
    assert_eq!(wrap(&accented), accented);
}

#[test]
fn code_is_not_wrapped() {
    for text in [
        format!("    {LONG}"),
        format!("$ echo {LONG}"),
        format!("Try this: ```\n{LONG}\n```"),
        format!("Traceback:\n  File \"a.py\", line 1\nValueError: {LONG}"),
        format!("name    state    {LONG}"),
        "rsync -av --delete /srv/www/ backup:/srv/www/ && systemctl reload nginx apache2".into(),
        "SELECT name, room FROM printers WHERE toner IS NULL ORDER BY floor, room, name;".into(),
        "世界".repeat(50),
    ] {
        assert_eq!(wrap(&text), text);
    }
}

#[test]
fn only_the_breaks_that_an_editor_made_are_joined() {
    let around = |middle: &str| {
        format!("> {FILLED:.20}\nHi Bob,\n{middle}\n\nhttps://example.org/a\n{middle}\n\nAlice\n")
    };
    assert_eq!(join(&around(FILLED)), around(LONG));
    assert_eq!(
        join(&format!("{FILLED}\nIt is yellow.\nThanks")),
        format!("{LONG} It is yellow.\nThanks")
    );
}

#[test]
fn what_may_not_be_prose_is_not_joined() {
    let full = "The printer on the second floor has been out of toner since Monday,";
    for text in [
        "roses are red\nviolets are blue".into(),
        format!("{full}\n- and paper"),
        format!("{full}\n2) and paper"),
        format!("- {full}\nand paper"),
        format!("> {full}\nand paper"),
        format!("{full}\n  and paper"),
        format!("{full}\nwarning: no paper"),
        format!("{full}\nlpq -P second"),
        format!("{full} and so has the one next to it\nand paper"),
        format!("```\n{FILLED}\n```"),
        format!("Traceback (most recent call last):\n  File \"a.py\"\nOSError: {FILLED}"),
        "The printer on the second floor is out of toner, and it is a well-\nknown fault".into(),
        "The printer on the second floor is at https://example.org/printers/se\ncond".into(),
        "The printer on the second floor has been out of toner since Monday.\nNobody knows.".into(),
        "reboot the first database server when the nightly backup has finished\n\
         reboot the second one after that"
            .into(),
        "printer   floor   state of the toner and of the paper, as last reported\n\
         lobby     ground  fine"
            .into(),
        "03:07:15 db1 accepted a connection from 192.0.2.7 on port 22 for root\n\
         03:07:16 db1 closed it"
            .into(),
        "for printer in printers if printer.toner is None and is_due(printer)\norder(it)".into(),
        format!("{}\n世界", "世界".repeat(17)),
    ] {
        assert_eq!(join(&text), text);
    }
}

/// Quadratic work on any of these would take hours.
#[test]
fn long_texts_take_linear_time_and_space() {
    for unit in [
        "a ",
        " ",
        "> ",
        "`a ",
        "\n",
        "(",
        "a.  ",
        &format!("{FILLED}\n"),
    ] {
        let text = unit.repeat(500_000 / unit.len()) + LONG;
        assert!(wrap(&text).len() < 2 * text.len());
        assert!(join(&text).len() <= text.len());
    }
}

fn any_text() -> impl Strategy<Value = String> {
    let word = prop_oneof![
        60 => "[a-z]{1,9} ",
        6 => "(世界|é|e\u{301}|I|So|end\\.|end\\. |x{60,80}|http://a/b) ",
        3 => "(\n|\n\n|\n> |\n- |\n1\\. |\n  |`|```|\t|  |--a |\u{a0})",
    ];
    prop::collection::vec(word, 0..120).prop_map(|words| words.concat())
}

/// The marks of a quotation are left out, since wrapping repeats them.
fn words_of(text: &str) -> Vec<&str> {
    let words = text.split([' ', '\n']);
    words.filter(|word| !["", ">"].contains(word)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 300,
        ..Default::default()
    })]

    #[test]
    fn wrapping_keeps_the_words_and_is_done_at_once(text in any_text()) {
        let wrapped = wrap(&text);
        prop_assert_eq!(words_of(&wrapped), words_of(&text));
        prop_assert_eq!(&wrap(&wrapped), &wrapped);
    }

    #[test]
    fn joining_keeps_the_words_and_the_paragraphs(text in any_text()) {
        let wrapped = wrap(&text);
        let joined = join(&wrapped);
        prop_assert_eq!(words_of(&joined), words_of(&text));
        prop_assert_eq!(joined.matches("\n\n").count(), wrapped.matches("\n\n").count());
    }

    #[test]
    fn wrapped_prose_fits_and_is_joined_as_it_was(text in "[a-z]{3,12}( [a-z]{3,12}){0,80}") {
        let wrapped = wrap(&text);
        prop_assert!(wrapped.lines().all(fits));
        prop_assert_eq!(&join(&wrapped), &text);
        prop_assert_eq!(&join(&text), &text);
    }
}
