//! Subscribing the two ends of a personal event, where they have never come to the gateway themselves.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{self, BoxFuture};
use jiff::Timestamp;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::task::coop::unconstrained;

use super::Intake;
use crate::ingest::{Draft, Reachability, Refusal, Submission};
use crate::model::{Channel, Digest, Party};
use crate::policy::{Caller, Endpoint, PolicyRecord, PolicyState, Subscription, Unlisted};
use crate::runtime::RateLimit;

/// Each name that is tried is stored, so one sender may try only so many in an hour that no directory lists.
const MAX_UNLISTED: u32 = 60;

/// No person says the same to one other more often in a minute, and two automatic replies would never stop.
const MAX_REPEATS: u32 = 10;

/// The protocols in which each of some recipients is present.
pub(crate) type Whereabouts = BTreeMap<Party, Vec<String>>;

pub(super) struct FirstContacts {
    /// Personal events take turns while subscriptions are being stored, so that none overtakes another.
    turn: Arc<Mutex<()>>,
    unlisted: RateLimit<Option<Party>>,
    repeats: RateLimit<Digest>,
}

impl Default for FirstContacts {
    fn default() -> Self {
        Self {
            turn: Arc::default(),
            unlisted: RateLimit::new(MAX_UNLISTED, Duration::from_secs(3600)),
            repeats: RateLimit::new(MAX_REPEATS, Duration::from_secs(60)),
        }
    }
}

impl FirstContacts {
    pub(super) fn is_busy(&self) -> bool {
        self.turn.try_lock().is_err()
    }

    /// The place in the queue is taken by the call itself.
    pub(super) fn take_turn(&self) -> BoxFuture<'static, OwnedMutexGuard<()>> {
        let mut waiting = unconstrained(Arc::clone(&self.turn).lock_owned()).boxed();
        match waiting.as_mut().now_or_never() {
            Some(turn) => future::ready(turn).boxed(),
            None => waiting,
        }
    }
}

impl Intake {
    /// Gives the subscriptions that the recipients of some drafts lack, and the one for answers to their sender.
    pub(super) fn lacking_subscriptions(
        &self,
        state: &PolicyState,
        caller: &Caller,
        channel: &Channel,
        drafts: &[Draft],
        reachability: Reachability,
        whereabouts: &Whereabouts,
    ) -> Vec<Subscription> {
        let recipients: BTreeSet<&Party> = drafts.iter().flat_map(|it| &it.recipient).collect();
        if recipients.is_empty() || state.authorize(caller, channel).is_err() {
            return Vec::new();
        }
        let is_chat = reachability == Reachability::Eventually
            && state.is_chat_address(&caller.sender.address);
        let unlisted = if is_chat {
            Unlisted::Try
        } else {
            Unlisted::Skip
        };
        let head = self.log.head();
        let mut lacking = Vec::new();
        for recipient in recipients {
            let present_in = whereabouts.get(recipient).map_or(&[][..], Vec::as_slice);
            lacking.extend(state.first_ways_to(recipient, caller, unlisted, present_in, head));
        }
        if is_chat {
            lacking.extend(state.way_back_to(caller, head));
        }
        lacking
    }

    /// Ends a loop between chat programs that answer whatever they are sent.
    pub(super) fn require_no_flood_of_repeats(
        &self,
        caller: &Caller,
        submission: &Submission,
    ) -> Result<(), Refusal> {
        let sender = &caller.sender.address;
        let is_too_often = |draft: &Draft| {
            draft.recipient.as_ref().is_some_and(|recipient| {
                let parts = [sender.as_str(), &recipient.to_string(), &draft.content.text];
                self.policy.read().is_chat_address(sender)
                    && !self
                        .first_contacts
                        .repeats
                        .admits(Digest::of(&parts.map(str::as_bytes)))
            })
        };
        if submission.reachability == Reachability::Eventually
            && submission.drafts.iter().any(is_too_often)
        {
            return Err(Refusal::invalid(format!(
                "you have sent them the same words {MAX_REPEATS} times; wait a minute"
            )));
        }
        Ok(())
    }

    /// Stores what [`Self::lacking_subscriptions`] has given.
    pub(super) async fn subscribe_lacking(
        &self,
        caller: &Caller,
        lacking: Vec<Subscription>,
    ) -> Result<(), Refusal> {
        let mut records = Vec::new();
        for subscription in lacking {
            let state = self.policy.read();
            let holder = &subscription.terms.holder;
            let is_guess = matches!(holder, Some(Party::Member(name)) if !state.directory.knows(name))
                && *holder != caller.party();
            if is_guess && !self.first_contacts.unlisted.admits(caller.party()) {
                return Err(Refusal::invalid(format!(
                    "you may write to {MAX_UNLISTED} new people in an hour; try again later"
                )));
            }
            if let Some(address) = &subscription.terms.endpoint {
                let known = state.endpoint(address).cloned();
                let mut endpoint =
                    known.unwrap_or_else(|| Endpoint::new(address.clone(), self.log.head()));
                endpoint.asked = Timestamp::now();
                // They are given it once, so that its removal holds. A hosted service greets them when they come.
                endpoint.greeted |= !state.is_hosted(address);
                records.push(PolicyRecord::Endpoint(endpoint));
            }
            records.push(PolicyRecord::Subscription(subscription.into()));
        }
        if !records.is_empty() {
            self.policy.record(records).await?;
        }
        Ok(())
    }
}
