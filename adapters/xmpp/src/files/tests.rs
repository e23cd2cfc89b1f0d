use windrose_core::model::{Attachment, Channel, Content, Event};
use windrose_core::testing::event;

use super::*;
use crate::conversations::{Said, Words};
use crate::line;
use crate::stanza::SAFE_STANZA_BYTES;
use crate::xml::{Element, serialize, stanza};

const CAT: &str = "https://up.example/1/cat.jpg";

fn oob(url: &str, more: &str) -> String {
    format!("<x xmlns='{OOB}'><url>{url}</url>{more}</x>")
}

fn sharing(name: &str, urls: &[&str]) -> String {
    let source = |url: &&str| format!("<url-data xmlns='{URL_DATA}' target='{url}'/>");
    let sources: String = urls.iter().map(source).collect();
    format!(
        "<file-sharing xmlns='{SFS}'><file xmlns='{METADATA}'><name>{name}</name><size>7</size></file>\
         <sources>{sources}</sources></file-sharing>"
    )
}

fn words_in(message: &Element) -> Words {
    match Said::in_message(message) {
        Some(Said::Words(words)) => words,
        other => panic!("{other:?}"),
    }
}

fn content(inside: &str) -> Content {
    let words = words_in(&stanza(&format!("<message>{inside}</message>")));
    words.files.add_to(Content {
        text: words.body.clone(),
        ..Content::default()
    })
}

fn with_files(text: &str, urls: &[&str]) -> Event {
    let mut event = event("help", text);
    let file = |url: &&str| attachment_at(url, None, None, Some(7));
    event.content.attachments = urls.iter().map(file).collect();
    event
}

#[test]
fn each_file_is_read_once_and_none_vanishes() {
    let mirror = "https://mirror.example/c";
    let sims = format!(
        "<reference xmlns='urn:xmpp:reference:0'><media-sharing xmlns='{SIMS}'><sources>\
         <reference xmlns='urn:xmpp:reference:0' uri='{CAT}'/></sources></media-sharing></reference>"
    );
    let late =
        format!("<sources xmlns='{SFS}'><url-data xmlns='{URL_DATA}' target='{CAT}'/></sources>");
    let secret = "aesgcm://up.example/a%20b.png#key";
    for (inside, expected) in [
        (oob(CAT, "").repeat(2), vec![("cat.jpg", Some(CAT))]),
        (sims + &oob(CAT, ""), vec![("cat.jpg", Some(CAT))]),
        (late + &oob(CAT, ""), vec![("cat.jpg", Some(CAT))]),
        (
            sharing("a", &[mirror, CAT]) + &oob(CAT, ""),
            vec![("a", Some(CAT))],
        ),
        (
            sharing("a", &["ftp://x/y", CAT]) + &sharing("b", &[]),
            vec![("a", Some(CAT)), ("b", None)],
        ),
        (sharing("a", &[]) + &oob(secret, ""), vec![("a", None)]),
        (oob(secret, ""), vec![("a b.png", None)]),
    ] {
        let files = content(&inside).attachments;
        let found = Vec::from_iter(files.iter().map(|it| (it.info.name(), it.url())));
        assert_eq!(found, expected, "{inside}");
    }
}

#[test]
fn too_many_files_stay_too_many() {
    let links: String = (0..500).map(|n| oob(&format!("{CAT}?{n}"), "")).collect();
    assert!(content(&links).attachments.len() > Attachment::MAX_COUNT);
}

#[test]
fn a_description_never_changes_a_body() {
    let link = oob(CAT, "<desc>Our cat</desc>");
    for (body, text, subject) in [
        ("", "Our cat", None),
        (CAT, CAT, Some("Our cat")),
        ("Our cat!", "Our cat!", None),
    ] {
        let found = content(&format!("<body>{body}</body>{link}"));
        assert_eq!((&*found.text, found.subject.as_deref()), (text, subject));
    }
}

#[test]
fn another_gateway_reads_a_file_and_its_instance_back() {
    let event = with_files(CAT, &[CAT]);
    let path: Channel = "staff/2nd floor".parse().unwrap();
    let mut layout = Layout::apart(&event, None, &path, SAFE_STANZA_BYTES);
    assert_eq!(layout.words.content.text, "cat.jpg (7 B)");
    let words = words_in(&layout.files.remove(0).write("groupchat", "r", "1", &event));
    assert_eq!((words.typed().path, words.typed().text), (path, CAT));
    assert_eq!(words.files.attachments, event.content.attachments);
}

#[test]
fn a_file_that_can_have_no_message_is_named_in_the_text() {
    let long = format!("{CAT}?{}", "&".repeat(1000));
    let event = with_files("look", &["ftp://x/plan.pdf", &long, CAT]);
    let root = Channel::root();
    let apart = Layout::apart(&event, None, &root, SAFE_STANZA_BYTES);
    let named = format!("look\nplan.pdf (7 B)\ncat.jpg (7 B) {long}");
    assert_eq!(apart.words.content.text, named);
    assert_eq!(Vec::from_iter(apart.files.iter().map(|it| &it.url)), [CAT]);

    let together = Layout::together(&event, &root, SAFE_STANZA_BYTES);
    assert!(together.beside_words.is_empty() && together.words.content.text.ends_with(CAT));
    for text in line::write(&together.words, &root, SAFE_STANZA_BYTES) {
        let message = line::message("chat", "r", "1", &text, &event);
        assert!(serialize(&message).len() <= SAFE_STANZA_BYTES);
    }
}
