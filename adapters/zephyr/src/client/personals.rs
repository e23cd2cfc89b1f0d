//! Personals that are sent to the gateway's principal. The instance names whom each is for.

use std::sync::Arc;
use std::time::Duration;

use encoding_rs::Encoding;
use futures::{FutureExt, future};
use windrose_core::adapter::Port;
use windrose_core::ingest::{Draft, Reachability, Refusal, Submission, Verdict};
use windrose_core::model::{Party, chat_channel};
use windrose_core::runtime::RateLimit;

use super::asker::Asker;
use crate::translate;
use crate::wire::{Notice, ReceivedNotice};

/// A sender's name may be forged, and a program may answer our answers.
const ANSWERS_A_MINUTE: u32 = 10;

#[derive(Clone)]
pub(super) struct Personals {
    port: Port,
    principal: String,
    charset: Option<&'static Encoding>,
    asker: Asker,
    answers: Arc<RateLimit<Vec<u8>>>,
}

/// Tells a subscriber which personals they get.
pub(super) fn note_for_subscriber(principal: &str, subscriber: &Party) -> String {
    let command = translate::command_for(principal, subscriber);
    format!(
        "The gateway cannot receive what Zephyr users send to each other. They reach you here with: {command}"
    )
}

impl Personals {
    pub(super) fn new(
        port: Port,
        principal: String,
        charset: Option<&'static Encoding>,
        asker: Asker,
    ) -> Self {
        let answers = RateLimit::new(ANSWERS_A_MINUTE, Duration::from_secs(60));
        Self {
            port,
            principal,
            charset,
            asker,
            answers: Arc::new(answers),
        }
    }

    /// Publishes a personal in its sender's name. If it is refused, they are told why.
    pub(super) fn submit(&self, arrival: &ReceivedNotice) -> Option<Verdict> {
        let notice = &arrival.notice;
        // Any other was meant for whoever had our port before us.
        if !notice
            .recipient
            .eq_ignore_ascii_case(self.principal.as_bytes())
        {
            return None;
        }
        let verdict = self
            .publish(arrival)
            .unwrap_or_else(|refusal| future::ready(Err(self.port.count_refused(refusal))).boxed());
        let personals = self.clone();
        let header = Notice {
            body: Vec::new(),
            ..notice.clone()
        };
        let explained = verdict.inspect(move |verdict| {
            if let Err(refusal) = verdict {
                personals.explain(&header, refusal);
            }
        });
        Some(explained.boxed())
    }

    fn publish(&self, arrival: &ReceivedNotice) -> Result<Verdict, Refusal> {
        let inbound = translate::inbound(&arrival.notice, arrival.verified, self.charset)?;
        // On a gateway's personal, the instance names the author and not the recipient.
        if inbound.trail.is_some() {
            return Err(Refusal::Loop);
        }
        let control = self.port.control();
        let instance = inbound.path.to_foreign();
        let recipient =
            translate::name_in_instance(&instance).and_then(|name| control.party_called(name));
        let (Some(recipient), Some(author)) = (recipient, inbound.author) else {
            let gateway = translate::without_realm(&self.principal);
            return Err(Refusal::invalid(format!(
                "this is a gateway, so name the person in the instance: zwrite {gateway} -i NAME"
            )));
        };
        let draft = Draft {
            content: inbound.content,
            recipient: Some(recipient),
            sent: inbound.sent,
            ..Draft::default()
        };
        let native_id = inbound.native_id.as_ref().map(|id| &id.as_bytes()[..]);
        let submission = Submission {
            reachability: Reachability::Eventually,
            ..Submission::of_one(draft, native_id)
        };
        let caller = control.identify(author);
        Ok(self.port.publish(&caller, &chat_channel(), submission))
    }

    fn explain(&self, refused: &Notice, refusal: &Refusal) {
        let is_from_a_program = matches!(refusal, Refusal::Echo | Refusal::Loop)
            || refused.opcode.eq_ignore_ascii_case(translate::AUTOMATIC);
        // What we fail to store is not acknowledged, and so comes again.
        if is_from_a_program || refusal.is_retryable() {
            return;
        }
        if let Ok(sender) = str::from_utf8(&refused.sender)
            && let Some(answer) = translate::refusal(sender, refusal)
            && self.answers.admits(refused.sender.clone())
        {
            self.asker.tell(answer);
        }
    }
}
