//! Our subscription to the personals that are sent to the gateway, and the second try of those that it sends.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use windrose_core::delivery::Outcome;

use super::Uplink;
use super::in_flight::SendQueue;
use crate::naming::DEFAULT_INSTANCE;
use crate::translate;
use crate::wire::{Fragments, Notice, Triple};

/// The server logs each refusal.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);

impl Uplink {
    /// Has the personals to our principal come to this port too.
    pub(in crate::client) fn taking_personals(mut self) -> Self {
        let triple = Triple {
            recipient: self.identity.principal.clone().into(),
            ..Triple::whole_class(translate::PERSONAL_CLASS)
        };
        self.personals = triple.encode();
        self
    }

    /// Subscribes again at a server that has lost the subscription, and now and then at one that refuses it.
    pub(super) fn check_personals(&mut self, now: Instant, server: SocketAddr, are_listed: bool) {
        let are_wanted = !self.personals.is_empty();
        let Some(peer) = self.peer(server).filter(|_| are_wanted) else {
            return;
        };
        if are_listed {
            peer.personals_asked = None;
        } else if peer
            .personals_asked
            .is_none_or(|asked| now >= asked + ASK_AGAIN_AFTER)
        {
            peer.personals_asked = Some(now);
            peer.subscriptions.start_over(now);
        }
    }

    /// zwgc takes only the instance `personal` by default, so a personal that found nobody is tried there.
    pub(super) fn handle_lost_personal(
        &mut self,
        now: Instant,
        mut queue: SendQueue,
        ack: &Notice,
    ) {
        let overhead = self.signer.as_ref().map_or(0, |signer| signer.overhead());
        let wall_clock = self.next_uid(now).time().unwrap_or_default();
        let recipient = String::from_utf8_lossy(&ack.recipient);
        if ack.instance != DEFAULT_INSTANCE.as_bytes()
            && let Some((parcel, fragments)) = queue.first_mut()
            && let notice =
                translate::with_way_to_answer(parcel, &recipient, &self.identity.principal)
            && let Ok(second_try) = Fragments::new(self.as_ours(notice), overhead)
        {
            let age = wall_clock.duration_since(parcel.event.time).unsigned_abs();
            *fragments = second_try.at_age(age);
            self.queues.push_back(queue);
        } else {
            queue.stop(Outcome::Absent("they are not logged in".into()));
        }
    }
}
