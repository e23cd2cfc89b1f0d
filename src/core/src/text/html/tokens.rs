//! HTML as a flat list of tags and text. No tree is built, so time and memory follow its length.

use std::collections::BTreeMap;

use html5gum::{DefaultEmitter, Tokenizer};

pub struct Tag {
    pub name: String,
    attributes: BTreeMap<String, String>,
}

impl Tag {
    /// Returns an attribute's trimmed value, which is empty if the attribute is absent.
    pub fn attribute(&self, name: &str) -> &str {
        self.attributes.get(name).map_or("", |value| value.trim())
    }

    pub(super) fn has_attribute(&self, name: &str) -> bool {
        self.attributes.contains_key(name)
    }
}

pub(super) enum Token {
    Start(Tag),
    End(String),
    Text(String),
}

pub(super) fn tokens_in(html: &str) -> impl Iterator<Item = Token> {
    let mut emitter = DefaultEmitter::default();
    emitter.naively_switch_states(true);
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Tokenizer::new_with_emitter(html, emitter)
        .flatten()
        .filter_map(move |token| match token {
            html5gum::Token::StartTag(tag) => {
                let attributes = tag
                    .attributes
                    .iter()
                    .map(|(name, value)| (text(name), text(value)))
                    .collect();
                Some(Token::Start(Tag {
                    name: text(&tag.name),
                    attributes,
                }))
            }
            html5gum::Token::EndTag(tag) => Some(Token::End(text(&tag.name))),
            html5gum::Token::String(words) => Some(Token::Text(text(&words))),
            _ => None,
        })
}
