//! XML payloads as text that a person can read.

use tokio_xmpp::minidom::Node;
use tokio_xmpp::parsers::ns;

use crate::xml::Element;

const GEOLOC: &str = "http://jabber.org/protocol/geoloc";

/// The result is empty if the payload holds no text.
pub(crate) fn of(payload: &Element) -> String {
    let part = |name: &str| {
        let text = payload
            .children()
            .find(|child| child.name() == name)?
            .text();
        Some(text.trim().to_owned()).filter(|text| !text.is_empty())
    };
    let joined = |names: &[&str], between: &str| {
        let parts: Vec<String> = names.iter().filter_map(|name| part(name)).collect();
        (!parts.is_empty()).then(|| parts.join(between))
    };
    let (label, main, detail) = match payload.ns().as_str() {
        ns::TUNE if payload.children().next().is_none() => return "Stopped listening".into(),
        ns::TUNE => (
            "Listening to",
            joined(&["title", "artist"], " by "),
            part("source"),
        ),
        ns::MOOD => {
            let mood = payload
                .children()
                .map(Element::name)
                .find(|name| *name != "text");
            (
                "Mood:",
                mood.map(|mood| mood.replace('_', " ")),
                part("text"),
            )
        }
        GEOLOC => {
            let fields = [
                "text",
                "description",
                "room",
                "building",
                "street",
                "area",
                "locality",
                "region",
                "country",
            ];
            (
                "Location:",
                joined(&fields, ", "),
                joined(&["lat", "lon"], ", "),
            )
        }
        _ => ("", None, None),
    };
    match (main, detail) {
        (Some(main), Some(detail)) => format!("{label} {main} ({detail})"),
        (Some(only), None) | (None, Some(only)) => format!("{label} {only}"),
        (None, None) => text_in(payload),
    }
}

/// Joins the text of each part. A part with text of its own is mixed content, and is kept as it
/// reads.
fn text_in(element: &Element) -> String {
    let is_mixed = element.texts().any(|text| !text.trim().is_empty());
    let mut parts = Vec::new();
    for node in element.nodes() {
        let part = match node {
            Node::Text(text) => text.clone(),
            Node::Element(child) => text_in(child),
        };
        if is_mixed || !part.trim().is_empty() {
            parts.push(part);
        }
    }
    let separator = if is_mixed { "" } else { "\n" };
    parts.join(separator).trim().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::xml::stanza;

    #[test]
    fn well_known_payloads_read_as_sentences() {
        for (namespace, inside, expected) in [
            (
                ns::TUNE,
                "<artist>Yes</artist><length>9</length><title>Roundabout</title>",
                "Listening to Roundabout by Yes",
            ),
            (ns::TUNE, "", "Stopped listening"),
            (ns::MOOD, "<in_awe/><text>Wow</text>", "Mood: in awe (Wow)"),
            (
                GEOLOC,
                "<country>Italy</country><lat>45.4</lat><lon>12.3</lon>",
                "Location: Italy (45.4, 12.3)",
            ),
            ("urn:other", "<a>one</a> <b><c>two</c></b>", "one\ntwo"),
        ] {
            assert_eq!(
                of(&stanza(&format!("<x xmlns='{namespace}'>{inside}</x>"))),
                expected
            );
        }
    }
}
