//! What the service, a node or a room says of itself in service discovery (XEP-0030).

use tokio_xmpp::parsers::ns;

use crate::conversations::FEATURES;
use crate::xml::{Build, Element, element};

pub(super) struct Info {
    pub(super) identities: Vec<Element>,
    pub(super) features: Vec<String>,
    pub(super) form: Option<Element>,
}

impl Info {
    pub(super) fn new(identity: Element, features: &[&str]) -> Self {
        Self {
            identities: vec![identity],
            features: features.iter().map(|it| (*it).to_owned()).collect(),
            form: None,
        }
    }

    /// Adds the features that rooms, people and the bot share.
    pub(super) fn with_conversations(mut self) -> Self {
        self.features.extend(FEATURES.map(str::to_owned));
        self
    }
}

pub(super) fn identity(category: &str, kind: &str, name: Option<&str>) -> Element {
    element("identity", ns::DISCO_INFO)
        .with("category", category)
        .with("type", kind)
        .with_optional("name", name)
}
