//! Making elements. All text goes through here, and loses what XML forbids.

use rxml::{Namespace, NcName};
use windrose_core::text::{one_line, printable};

use super::{Element, INITIAL_CAPACITY};

pub(crate) fn element(name: &str, namespace: &str) -> Element {
    Element::bare(name, namespace)
}

pub(crate) trait Build {
    /// Prosody passes a line break in an attribute on as a blank, so we write none.
    fn with(self, attribute: &'static str, value: impl AsRef<str>) -> Self;
    fn with_optional(self, attribute: &'static str, value: Option<impl AsRef<str>>) -> Self;
    fn with_text(self, text: &str) -> Self;
    fn with_child(self, child: Element) -> Self;
    fn with_children(self, children: impl IntoIterator<Item = Element>) -> Self;
}

impl Build for Element {
    fn with(mut self, attribute: &'static str, value: impl AsRef<str>) -> Self {
        if let Ok(name) = NcName::try_from(attribute) {
            self.set_attr(Namespace::NONE, name, one_line(value.as_ref()));
        }
        self
    }

    fn with_optional(self, attribute: &'static str, value: Option<impl AsRef<str>>) -> Self {
        match value {
            Some(value) => self.with(attribute, value),
            None => self,
        }
    }

    fn with_text(mut self, text: &str) -> Self {
        self.append_text(printable(text));
        self
    }

    fn with_child(self, child: Element) -> Self {
        self.with_children([child])
    }

    fn with_children(mut self, children: impl IntoIterator<Item = Element>) -> Self {
        for child in children {
            self.append_child(child);
        }
        self
    }
}

/// The result is empty for an element that XML cannot hold. No element that was built or parsed
/// here is such.
pub(crate) fn serialize(element: &Element) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(INITIAL_CAPACITY);
    match element.write_to(&mut bytes) {
        Ok(()) => bytes,
        Err(_) => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::xml::parse_document;

    fn foreign_xml() -> impl Strategy<Value = String> {
        let name = || prop::sample::select(&["a", "p:a", "xml:a"][..]);
        let attributes = || {
            let all = [
                " xmlns=''",
                " xmlns:p='other'",
                " p:b='1'",
                " q:c='&#10;'",
                " xml:lang='en'",
                " d='&apos;'",
            ];
            prop::sample::subsequence(all.to_vec(), 0..=6).prop_map(|chosen| chosen.concat())
        };
        let tree = Just("]]&gt;&#13;".to_owned()).prop_recursive(4, 16, 3, move |inner| {
            (name(), attributes(), prop::collection::vec(inner, 0..3)).prop_map(
                |(name, attributes, inside)| {
                    format!("<{name}{attributes}>{}</{name}>", inside.concat())
                },
            )
        });
        tree.prop_map(|tree| format!("<r xmlns='r' xmlns:p='p' xmlns:q='r' p:e=''>{tree}</r>"))
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn any_text_makes_well_formed_xml(text in "(.|[\0-\x1f<&'\"\u{fffe}\u{ffff}]|]]>){1,20}") {
            let built = element("a", "b").with("c", &text).with_text(&text);
            prop_assert_eq!(parse_document(&serialize(&built)), Some(built));
        }

        #[test]
        fn what_was_parsed_is_written_with_the_same_meaning(written in foreign_xml()) {
            let parsed = parse_document(written.as_bytes()).unwrap();
            let wrapped = element("item", "pubsub").with_child(parsed);
            prop_assert_eq!(parse_document(&serialize(&wrapped)), Some(wrapped));
        }
    }
}
