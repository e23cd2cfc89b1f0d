//! The parts that all kinds of stanza share, read leniently: a part that we cannot read is absent.

use jiff::Timestamp;
use tokio_xmpp::parsers::ns;
use windrose_core::model::SettingError;

use crate::peer::Peer;
use crate::xml::{Build, Element, element};

pub(crate) const FALLBACK: &str = "urn:xmpp:fallback:0";
pub(crate) const MUC_OWNER: &str = "http://jabber.org/protocol/muc#owner";
pub(crate) const SHIM: &str = "http://jabber.org/protocol/shim";
/// This is under the 256 KiB at which Prosody and ejabberd end a client's stream.
pub(crate) const DEFAULT_STANZA_BYTES: usize = 200_000;
/// RFC 6120 has every server take this much.
pub(crate) const SAFE_STANZA_BYTES: usize = 10_000;
/// A longer id of somebody's stanza is neither kept nor repeated.
pub(crate) const MAX_ID_BYTES: usize = 256;

/// Checks the setting `max_stanza_bytes`.
pub(crate) fn stanza_limit(set: Option<usize>) -> Result<usize, SettingError> {
    let limit = set.unwrap_or(DEFAULT_STANZA_BYTES);
    if limit < SAFE_STANZA_BYTES {
        let why = format!("every server takes {SAFE_STANZA_BYTES}; set at least that");
        return Err(SettingError::new("max_stanza_bytes", why));
    }
    Ok(limit)
}

/// Returns the condition that a stream error names.
pub(crate) fn stream_error(error: &Element) -> String {
    let mut names = error.children().map(Element::name);
    let condition = names.find(|name| *name != "text").unwrap_or_default();
    format!("{condition:.40}")
}

pub(crate) fn sender(stanza: &Element) -> Option<Peer> {
    Peer::parse(stanza.attr("from")?)
}

pub(crate) fn has_type(stanza: &Element, wanted: &str) -> bool {
    stanza.attr("type") == Some(wanted)
}

/// Returns whether an answer to disco#info lists a feature.
pub(crate) fn has_feature(answer: &Element, name: &str) -> bool {
    answer
        .children()
        .flat_map(Element::children)
        .any(|child| child.name() == "feature" && child.attr("var") == Some(name))
}

/// Use this for a child that only a server may add. Servers miss some forgeries, so with two,
/// neither counts.
pub(crate) fn only_one<'a>(
    mut candidates: impl Iterator<Item = &'a Element>,
) -> Option<&'a Element> {
    let first = candidates.next()?;
    candidates.next().is_none().then_some(first)
}

/// Returns when a stanza that was held back was first sent.
pub(crate) fn delayed_from(parent: &Element) -> Option<Timestamp> {
    parent
        .get_child("delay", ns::DELAY)?
        .attr("stamp")?
        .parse()
        .ok()
}

pub(crate) fn origin_id(id: &str) -> Element {
    element("origin-id", ns::SID).with("id", id)
}

pub(crate) fn iq(kind: &str, to: &str, id: &str) -> Element {
    element("iq", ns::JABBER_CLIENT)
        .with("type", kind)
        .with("to", to)
        .with("id", id)
}

pub(crate) fn submitted_form(kind: &str, fields: &[(&str, &str)]) -> Element {
    let field = |name: &str, value: &str| {
        element("field", ns::DATA_FORMS)
            .with("var", name)
            .with_child(element("value", ns::DATA_FORMS).with_text(value))
    };
    element("x", ns::DATA_FORMS)
        .with("type", "submit")
        .with_child(field("FORM_TYPE", kind).with("type", "hidden"))
        .with_children(fields.iter().map(|(name, value)| field(name, value)))
}
