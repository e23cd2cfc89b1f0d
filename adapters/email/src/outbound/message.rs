//! One event as a mail.

use std::sync::Arc;

use tokio::task::spawn_blocking;
use windrose_core::delivery::Parcel;
use windrose_core::log::store::StoreError;
use windrose_core::model::Event;
use windrose_core::runtime::contain_panic;

use super::body;
use super::headers::Headers;
use super::list::ListMember;
use crate::Service;
use crate::mail::{self, Automation, TRAIL_HEADER};
use crate::threads::{MessageIds, ThreadPosition};

/// A name that looks like an address is taken for phishing, and a list must not hand out its
/// outsiders' addresses.
pub(super) fn author_of(event: &Event) -> String {
    let label = event.sender.label();
    match label.split_once('@') {
        Some((name, _)) if event.sender.verified => format!("{name} at ..."),
        Some((name, _)) => format!("{name} at ... (unverified)"),
        None => label,
    }
}

/// All that is the same for every reader.
pub(super) struct OutgoingMail {
    subject: String,
    references: Vec<String>,
    /// It cites its own original, and answers nothing.
    begins_thread: bool,
    is_automatic: bool,
    body: String,
}

impl OutgoingMail {
    pub(super) async fn of(
        service: &Service,
        Parcel { event, cursor, .. }: &Parcel,
    ) -> Result<Self, StoreError> {
        let is_threaded = event.content.thread.is_some() && event.is_broadcast();
        let thread = event.content.thread.as_ref();
        let is_first =
            thread.is_some_and(|thread| mail::came_with_id(event, thread.trim_matches(['<', '>'])));
        let earlier = if is_threaded && !is_first {
            service.port.recent(&event.channel, Some(*cursor)).await?
        } else {
            Vec::new()
        };
        let event = Arc::clone(event);
        let domain = service.settings.domain.clone();
        let write = move || {
            let whole = contain_panic(|| {
                let position = MessageIds(&domain).position_of(&event, &earlier);
                Self::write(&event, position, is_first)
            });
            whole.unwrap_or_else(|| Self::plain(&event))
        };
        spawn_blocking(write).await.map_err(StoreError::failed)
    }

    fn write(
        event: &Event,
        ThreadPosition { references, topic }: ThreadPosition,
        begins_thread: bool,
    ) -> Self {
        let plain = Self::plain(event);
        // Some mail programs thread by the subject, so it must not change with each line of a chat.
        let subject = match topic {
            Some(topic) if event.content.subject.is_none() => {
                format!("Re: {}", topic.trim_start_matches("Re: "))
            }
            _ => plain.subject,
        };
        let is_automatic = match mail::head_of(event) {
            Some(head) => head.automation == Automation::Generated,
            None => plain.is_automatic,
        };
        Self {
            subject,
            references,
            begins_thread,
            is_automatic,
            body: body::of(event),
        }
    }

    /// Writes the mail without all that needs the event's payload.
    fn plain(event: &Event) -> Self {
        let title = event.content.title();
        let subject = if title.trim().is_empty() {
            event.channel.to_string()
        } else {
            title.to_owned()
        };
        Self {
            subject,
            references: Vec::new(),
            begins_thread: true,
            is_automatic: event.sender.is_program(),
            body: body::of_text(&event.content.text),
        }
    }

    pub(super) fn addressed_to(
        &self,
        service: &Service,
        member: &ListMember,
        Parcel { event, .. }: &Parcel,
    ) -> String {
        let author = author_of(event);
        let place = if event.is_broadcast() {
            format!("{:.80}", event.channel.to_string())
        } else {
            "Windrose, to you alone".into()
        };
        let mut headers = Headers::default();
        headers.put_date(event.sent().min(event.time));
        member.put_headers(
            service,
            &mut headers,
            &format!("{author} via {place}"),
            event.is_broadcast().then_some(&event.channel),
        );
        headers.put_text("Subject", &self.subject);
        let id = MessageIds(&service.settings.domain).of(event.id);
        headers.put_bracketed("Message-ID", "", &[id]);
        if !self.begins_thread
            && let Some(parent) = self.references.last()
        {
            headers.put_bracketed("In-Reply-To", "", std::slice::from_ref(parent));
        }
        headers.put_bracketed("References", "", &self.references);
        if self.is_automatic {
            headers.put("Auto-Submitted", "auto-generated");
        }
        headers.put(TRAIL_HEADER, &event.origin.trail);
        headers.with_body(&self.body)
    }
}
