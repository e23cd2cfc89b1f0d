//! The gateway's own word as a mail, with the links and addresses that act on it.

use windrose_core::log::store::StoreError;
use windrose_core::model::{Challenge, Event, NoticeKind};

use super::body;
use super::headers::Headers;
use crate::Service;
use crate::lists::{PendingAction, ways_to_confirm};
use crate::local::LocalPart;
use crate::mail::TRAIL_HEADER;
use crate::threads::MessageIds;

pub(super) async fn write(
    service: &Service,
    mailbox: &str,
    event: &Event,
) -> Result<String, StoreError> {
    let mut text = event.content.text.clone();
    for (what, action) in actions_in(event, mailbox) {
        let token = action.store(service, &event.id.to_string()).await?;
        let ways = ways_to_confirm(service, &token);
        if !ways.is_empty() {
            text.push_str(&format!("\n\n{what}\n{ways}"));
        }
    }
    let mut headers = Headers::default();
    headers.put_date(event.time);
    headers.put_named("From", "Windrose", &service.address(&LocalPart::NoReply));
    headers.put("To", mailbox);
    headers.put_text("Subject", event.content.title());
    let id = MessageIds(&service.settings.domain).of(event.id);
    headers.put_bracketed("Message-ID", "", &[id]);
    if let Some(NoticeKind::Answer { request, reply_to }) = event.notice_kind() {
        headers.put_bracketed("Reply-To", ",", reply_to.as_slice());
        headers.put_bracketed("In-Reply-To", "", request.as_slice());
        headers.put_bracketed("References", "", request.as_slice());
        headers.put("Auto-Submitted", "auto-replied");
    } else {
        headers.put("Auto-Submitted", "auto-generated");
    }
    headers.put("X-Auto-Response-Suppress", "All");
    headers.put(TRAIL_HEADER, &event.origin.trail);
    Ok(headers.with_body(&body::of_text(&text)))
}

fn actions_in(event: &Event, mailbox: &str) -> Vec<(&'static str, PendingAction)> {
    match (event.notice_kind(), Challenge::asked_by(event)) {
        (Some(&NoticeKind::Application { subscription, .. }), _) => vec![
            (
                "To approve from here,",
                PendingAction::Approve {
                    subscription,
                    owner: mailbox.into(),
                },
            ),
            (
                "To deny from here, with a reason if you like,",
                PendingAction::Deny {
                    subscription,
                    owner: mailbox.into(),
                },
            ),
        ],
        (_, Some(Challenge { subscription, code })) => {
            vec![(
                "To agree from here,",
                PendingAction::Consent { subscription, code },
            )]
        }
        _ => Vec::new(),
    }
}
