//! Single notices that are no deliveries, such as a question where somebody is.

use std::time::Instant;

use tokio::sync::oneshot;

use super::Uplink;
use super::in_flight::{Answer, Proof, Purpose, Request, Unanswered};
use crate::wire::{Notice, Part};

const MAX_WAITING: usize = 256;

impl Uplink {
    /// The notice must fit in one datagram. It is dropped if no server can be asked, and its receiver then ends.
    pub(in crate::client) fn handle_request(
        &mut self,
        notice: Notice,
        proof: Proof,
        answer: oneshot::Sender<Answer>,
    ) {
        if self.refused.is_some() && self.requests.len() < MAX_WAITING {
            self.requests.push_back((notice, Request { proof, answer }));
        }
    }

    pub(super) fn handle_locations(&mut self, listing: &Notice) {
        let question = self.unanswered.get(&listing.multiuid);
        if question.is_some_and(|sent| sent.notice.class == listing.class)
            && let Some(sent) = self.unanswered.remove(&listing.multiuid)
            && let Purpose::Request(request) = sent.purpose
        {
            request.settle(Answer::Accepted(listing.body.clone()));
        }
    }

    pub(super) fn next_request(&mut self, now: Instant) -> Option<Unanswered> {
        let (notice, request) = self.requests.pop_front()?;
        let notice = self.as_request(now, notice);
        Some(Unanswered::new(notice, Purpose::Request(request), now))
    }

    /// Keeps a sender that the notice names, since a logout needs no proof.
    fn as_request(&mut self, now: Instant, notice: Notice) -> Notice {
        let uid = self.next_uid(now);
        let named = Some(notice.sender.clone()).filter(|sender| !sender.is_empty());
        let ours = self.as_ours(notice);
        Notice {
            uid,
            multiuid: uid,
            part: Some(Part {
                offset: 0,
                total: ours.body.len(),
            }),
            sender: named.unwrap_or_else(|| ours.sender.clone()),
            ..ours
        }
    }
}
