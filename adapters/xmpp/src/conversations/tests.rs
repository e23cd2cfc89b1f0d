use tokio_xmpp::parsers::ns;

use super::*;
use crate::xml::{Build, Element, element, stanza};

fn said(inside: &str) -> Option<Said> {
    Said::in_message(&stanza(&format!("<message>{inside}</message>")))
}

fn message(children: impl IntoIterator<Item = Element>) -> Element {
    element("message", ns::JABBER_CLIENT).with_children(children)
}

fn body(text: &str) -> Element {
    element("body", ns::JABBER_CLIENT).with_text(text)
}

fn words_of(said: Option<Said>) -> Option<String> {
    match said.unwrap() {
        Said::Words(words) => Some(words.body),
        Said::OnlyFallback => None,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_quotation_is_cut_by_code_points_and_a_doubtful_one_takes_the_whole_body() {
    for (ranges, kept) in [
        ("<body start='0' end='4'/>", Some("yes")),
        (
            "<body start='2' end='4'/><body start='0' end='3'/>",
            Some("yes"),
        ),
        ("<body start='4' end='99'/>", Some("> 🦀\n")),
        ("<subject/>", Some("> 🦀\nyes")),
        ("<body start='0' end='many'/>", None),
        ("<body start='0' end='99'/>", None),
        ("<body/>", None),
        ("", None),
    ] {
        let mark = format!("<fallback xmlns='{FALLBACK}' for='{REPLY}'>{ranges}</fallback>");
        let found = words_of(said(&format!("<body>&gt; 🦀\nyes</body>{mark}")));
        assert_eq!(found.as_deref(), kept, "{ranges}");
    }
}

#[test]
fn a_reply_and_a_correction_read_as_they_were_written() {
    for text in ["yes 🦀", "/me nods"] {
        let written = message([body(text), correction("first")]);
        let reply = with_reply(written, "parent", None, "> bob: é\u{1b}?");
        let expected = Words {
            body: text.into(),
            replaces: Some("first".into()),
            reply_to: Some("parent".into()),
            ..Words::default()
        };
        assert_eq!(Said::in_message(&reply), Some(Said::Words(expected)));
    }
}

#[test]
fn changes_read_as_they_were_written() {
    let target = || "m".to_owned();
    let set = vec!["👍".to_owned(), "🎉".to_owned()];
    let retracted = Some(Said::Retraction { target: target() });
    assert_eq!(
        Said::in_message(&message(retraction("m", "(deleted)"))),
        retracted
    );
    assert_eq!(Said::in_message(&message(bare_retraction("m"))), retracted);
    let early =
        format!("<apply-to xmlns='{FASTEN}' id='m'><retract xmlns='{RETRACT_0}'/></apply-to>");
    assert_eq!(said(&format!("{early}<body>fallback</body>")), retracted);
    assert_eq!(
        Said::in_message(&message(reactions("m", &set))),
        Some(Said::Reactions {
            target: target(),
            reactions: set
        })
    );
    for version in moderation_notice("m", "room@rooms/carol") {
        assert_eq!(
            Said::in_message(&message([version])),
            Some(Said::Moderation {
                target: target(),
                by: Some("room@rooms/carol".into())
            })
        );
    }
}

#[test]
fn the_body_of_a_tombstone_or_of_a_broken_change_is_not_words() {
    for beside in [
        format!("<retracted xmlns='{RETRACT}'/>"),
        format!("<retracted xmlns='{RETRACT_0}'/>"),
        format!("<moderated xmlns='{MODERATE_0}'><retracted xmlns='{RETRACT_0}'/></moderated>"),
        format!("<retract xmlns='{RETRACT}'/>"),
        format!("<reactions xmlns='{REACTIONS}'/>"),
    ] {
        assert_eq!(
            said(&format!("<body>fallback</body>{beside}")),
            None,
            "{beside}"
        );
    }
}

#[test]
fn an_encrypted_message_counts_unless_it_only_carries_keys() {
    let omemo =
        |inside: &str| format!("<encrypted xmlns='urn:xmpp:omemo:2'><header/>{inside}</encrypted>");
    let marked = "<body>I sent you an encrypted message</body><encryption xmlns='urn:xmpp:eme:0'/>";
    assert_eq!(said(marked), Some(Said::Encrypted));
    assert_eq!(said(&omemo("<payload/>")), Some(Said::Encrypted));
    assert_eq!(said(&omemo("")), None);
}

#[test]
fn no_fallback_is_words_but_that_of_a_file() {
    for (feature, ranges, kept) in [
        ("for='urn:xmpp:call-invites:0'", "", None),
        ("", "", None),
        (
            "for='urn:example'",
            "<body start='1' end='3'/>",
            Some("a (and something that cannot be shown here)"),
        ),
        ("for='jabber:x:oob'", "<body/>", Some("a b")),
        ("for='urn:xmpp:sfs:0'", "", Some("a b")),
    ] {
        let mark = format!("<fallback xmlns='{FALLBACK}' {feature}>{ranges}</fallback>");
        let found = words_of(said(&format!("<body>a b</body>{mark}")));
        assert_eq!(found.as_deref(), kept, "{feature}");
    }
}
