//! The files of a message.

use maud::{Markup, html};
use url::Url;
use windrose_core::format::files::size_in_words;
use windrose_core::log::FILES_PATH;
use windrose_core::model::Attachment;

use super::widgets::name;

pub(super) fn list(attachments: &[Attachment]) -> Markup {
    html! {
        @if !attachments.is_empty() {
            ul.files aria-label="Files" {
                @for attachment in attachments { li { (file(attachment)) } }
            }
        }
    }
}

/// Only the gateway's own pictures are shown, so that opening a page tells no other host of its reader.
fn file(attachment: &Attachment) -> Markup {
    let info = &attachment.info;
    let label = name(info.name());
    let size = html! {
        @if let Some(size) = attachment.size { " " span.quiet { (size_in_words(size)) } }
    };
    html! {
        @if let Some(path) = own_path(attachment) {
            a href=(path) download { (label) } (size)
            @if info.is_plain_image() {
                img src=(path) alt={ "The picture " (info.shown_name()) } loading="lazy";
            }
        } @else if let Some(url) = attachment.url().and_then(|url| Url::parse(url).ok()) {
            a href=(url) rel="noreferrer nofollow" { (label) } (size)
            // Its sender chose the name, so the host shows where the link leads.
            " " span.quiet { "at " (url.host_str().unwrap_or_default()) }
        } @else {
            (label) (size) " " span.quiet { "not available here" }
        }
    }
}

/// The page may have been reached by another name than the public URL's, and may load only from its own origin.
fn own_path(attachment: &Attachment) -> Option<&str> {
    let href = attachment.href().filter(|_| attachment.is_own())?;
    Some(&href[href.rfind(FILES_PATH)?..])
}
