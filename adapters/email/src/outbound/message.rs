//! One event as a mail.

use std::sync::Arc;

use tokio::task::spawn_blocking;
use windrose_core::log::store::StoreError;
use windrose_core::model::Event;
use windrose_core::runtime::contain_panic;

use super::body::Body;
use super::headers::Headers;
use super::list::{AnswerTo, ListMember};
use super::thread::ThreadPosition;
use crate::Service;
use crate::mail::{self, Automation, TRAIL_HEADER};
use crate::threads::MessageIds;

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

/// All that is the same for every reader, unless the event has files.
pub(super) struct OutgoingMail {
    /// This is the id that the event's original has in In-Reply-To.
    pub(super) cited: Option<String>,
    is_automatic: bool,
    pub(super) body: Body,
}

impl OutgoingMail {
    pub(super) async fn of(event: &Arc<Event>) -> Result<Self, StoreError> {
        let event = Arc::clone(event);
        let write =
            move || contain_panic(|| Self::whole(&event)).unwrap_or_else(|| Self::plain(&event));
        spawn_blocking(write).await.map_err(StoreError::failed)
    }

    fn whole(event: &Event) -> Self {
        let head = mail::head_of(event);
        let is_automatic = match &head {
            Some(head) => head.automation == Automation::Generated,
            None => event.sender.is_program(),
        };
        Self {
            cited: head.and_then(|head| head.parent),
            is_automatic,
            body: Body::of(event),
        }
    }

    /// Writes the mail without all that needs the event's payload.
    fn plain(event: &Event) -> Self {
        Self {
            cited: None,
            is_automatic: event.sender.is_program(),
            body: Body::plain(event),
        }
    }

    /// Writes all headers but those of the body.
    pub(super) fn head_for(
        &self,
        service: &Service,
        member: &ListMember,
        event: &Event,
        position: &ThreadPosition,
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
            AnswerTo::of(event),
        );
        headers.put_text("Subject", &subject_of(event, position.topic.as_deref()));
        let id = MessageIds(&service.settings.domain).of_event(event);
        headers.put_bracketed("Message-ID", "", &[id]);
        headers.put_bracketed("In-Reply-To", "", position.parent.as_slice());
        headers.put_bracketed("References", "", &position.references);
        if self.is_automatic {
            headers.put("Auto-Submitted", "auto-generated");
        }
        headers.put(TRAIL_HEADER, &event.origin.trail);
        headers.with_body("")
    }
}

/// Some mail programs thread by the subject, so it must not change with each line of a chat.
fn subject_of(event: &Event, topic: Option<&str>) -> String {
    let title = event.content.title();
    match topic {
        Some(topic) if event.content.subject.is_none() => {
            format!("Re: {}", topic.trim_start_matches("Re: "))
        }
        _ if title.trim().is_empty() => event.channel.to_string(),
        _ => title.to_owned(),
    }
}
