//! The elements by which a message points to files.

use windrose_core::format::chat::in_brackets;
use windrose_core::model::{Attachment, Channel, Disposition, Event};

use super::{INSTANCE, METADATA, OOB, SFS, URL_DATA};
use crate::line;
use crate::stanza::{FALLBACK, origin_id};
use crate::trail::WINDROSE;
use crate::xml::{Build, Element, element};

/// A message that is one file. Clients show a file only if the body is exactly its URL.
pub(crate) struct FileMessage {
    /// Its number among the stanzas of its event.
    pub(crate) part: usize,
    pub(super) url: String,
    pub(super) children: Vec<Element>,
}

impl FileMessage {
    pub(super) fn new(part: usize, file: &Attachment, path: &Channel) -> Option<Self> {
        let url = file.url()?.to_owned();
        let mut children = elements_for(std::slice::from_ref(file), None);
        children.extend(fallback_mark(&children));
        children.extend(instance_mark(path));
        Some(Self {
            part,
            url,
            children,
        })
    }

    pub(crate) fn write(self, kind: &str, to: &str, id: &str, event: &Event) -> Element {
        line::plain_message(kind, to, id, &self.url, event)
            .with_children(self.children)
            .with_child(origin_id(id))
    }
}

/// Writes XEP-0066 for each file that has a URL, and XEP-0447 where there is more to say than the URL tells.
pub(crate) fn elements_for(files: &[Attachment], mut description: Option<&str>) -> Vec<Element> {
    let mut elements = Vec::new();
    for (index, file) in files.iter().enumerate() {
        let Some(url) = file.url() else { continue };
        let description = description.take();
        let link = element("x", OOB)
            .with_child(element("url", OOB).with_text(url))
            .with_children(description.map(|text| element("desc", OOB).with_text(text)));
        elements.push(link);
        if files.len() > 1 || Attachment::remote(url, None, None, None).as_ref() != Some(file) {
            let id = (files.len() > 1).then(|| index.to_string());
            elements.push(file_sharing(file, url, description).with_optional("id", id));
        }
    }
    elements
}

/// Tells a client that knows XEP-0447 that the body has only the URLs.
pub(super) fn fallback_mark(elements: &[Element]) -> Option<Element> {
    elements.iter().any(|it| it.has_ns(SFS)).then(|| {
        element("fallback", FALLBACK)
            .with("for", SFS)
            .with_child(element("body", FALLBACK))
    })
}

pub(super) fn instance_mark(path: &Channel) -> Option<Element> {
    let mark = || element(INSTANCE, WINDROSE).with_text(in_brackets(path).trim_end());
    (!path.is_root()).then(mark)
}

fn file_sharing(file: &Attachment, url: &str, description: Option<&str>) -> Element {
    let field = |name: &str, text: &str| element(name, METADATA).with_text(text);
    let metadata = element("file", METADATA)
        .with_child(field("media-type", file.info.essence()))
        .with_child(field("name", &file.info.safe_name()))
        .with_children(file.size.map(|size| field("size", &size.to_string())))
        .with_children(description.map(|text| field("desc", text)));
    let source = element("url-data", URL_DATA).with("target", url);
    let is_inline = file.info.disposition == Disposition::Inline;
    element("file-sharing", SFS)
        .with_optional("disposition", is_inline.then_some("inline"))
        .with_child(metadata)
        .with_child(element("sources", SFS).with_child(source))
}
