//! A period's events as one mail.

use std::fmt::Write;

use windrose_core::delivery::Parcel;
use windrose_core::format::files::text_with_lines;
use windrose_core::model::{Content, Digest};
use windrose_core::text::indented;

use super::body;
use super::headers::Headers;
use super::list::{AnswerTo, ListMember};
use super::message::author_of;
use crate::Service;
use crate::mail::TRAIL_HEADER;
use crate::threads::MessageIds;

pub(super) fn write(service: &Service, member: &ListMember, parcels: &[Parcel]) -> String {
    let mut text = String::new();
    let mut headers = Headers::default();
    for Parcel { event, .. } in parcels.iter().filter(|parcel| !parcel.has_expired) {
        let time = event.time.strftime("%Y-%m-%d %H:%M UTC");
        let author = author_of(event);
        let place = if event.is_broadcast() {
            event.channel.to_string()
        } else {
            "to you alone".into()
        };
        let content = Content {
            subject: event.content.subject.clone(),
            text: text_with_lines(&event.content, |_| true),
            ..Content::default()
        };
        let _ = write!(
            text,
            "{time} [{place}] {author}:\n  {}\n\n",
            indented(&content.body())
        );
    }
    match parcels.iter().filter(|parcel| parcel.has_expired).count() {
        0 => {}
        1 => text.push_str("1 message expired before this digest was sent."),
        count => text.push_str(&format!(
            "{count} messages expired before this digest was sent."
        )),
    }
    let count = parcels.len();
    let list = format!("{:.80}", member.list.to_string());
    let is_public = parcels.iter().all(|parcel| parcel.event.is_broadcast());
    // An answer would quote all of the digest, so nobody may get one that holds a personal.
    let answer_to = if is_public {
        AnswerTo::List(&member.list)
    } else {
        AnswerTo::Nobody
    };
    member.put_headers(
        service,
        &mut headers,
        &format!("Digest of {list}"),
        answer_to,
    );
    let plural = if count == 1 { "" } else { "s" };
    let subject = format!("Digest of {list}: {count} message{plural}");
    headers.put_text("Subject", &subject);
    let event_ids: Vec<&[u8]> = parcels
        .iter()
        .map(|parcel| &parcel.event.id.as_bytes()[..])
        .collect();
    let name = format!("digest.{}", Digest::of(&event_ids));
    let ids = MessageIds(&service.settings.domain);
    let id = if is_public {
        ids.of(name)
    } else {
        ids.of_personal(name)
    };
    headers.put_bracketed("Message-ID", "", &[id]);
    headers.put("Auto-Submitted", "auto-generated");
    if let Some(Parcel { event: last, .. }) = parcels.last() {
        headers.put_date(last.time);
        headers.put(TRAIL_HEADER, &last.origin.trail);
    }
    headers.with_body(&body::of_text(text.trim_end()))
}
