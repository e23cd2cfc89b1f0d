//! Reaching people with personal events before they have subscribed to any.

use super::PolicyState;
use crate::model::{
    Address, Audience, Channel, Cursor, Depth, Filter, Party, PrincipalName, Scope, chat_channel,
};
use crate::policy::{Caller, Ruling, Subscription, Terms};

/// Beyond this none is made unasked, which leaves room for those that people ask for.
const MAX_SUBSCRIPTIONS: usize = 400_000;

/// Whether a name that nothing vouches for is tried all the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unlisted {
    Skip,
    /// It is tried on a network that the gateway has joined as a client, since only that knows its users.
    Try,
}

impl PolicyState {
    /// Whether an address belongs to a protocol in which people chat.
    pub(crate) fn is_chat_address(&self, address: &Address) -> bool {
        self.reach_of(address)
            .is_some_and(|reach| reach.takes_chat || reach.hosts().is_some())
    }

    /// Gives the subscriptions that bring a personal event to a recipient who has none. One who has any, even a paused
    /// one, is only reached in a further protocol if they are there now: `present_in` names those.
    pub(crate) fn first_ways_to(
        &self,
        recipient: &Party,
        sender: &Caller,
        unlisted: Unlisted,
        present_in: &[String],
        head: Cursor,
    ) -> Vec<Subscription> {
        let mut held = self.subscriptions.held_by(recipient);
        let has_any = held.any(|held| held.terms.audience == Audience::Personal);
        if has_any && (present_in.is_empty() || unlisted == Unlisted::Skip) {
            return Vec::new();
        }
        let is_there = |address: &&Address| {
            let carrier = self.carrier_of(address);
            carrier.is_some_and(|carrier| {
                present_in
                    .iter()
                    .any(|protocol| protocol == carrier.protocol)
            })
        };
        let addresses = match recipient {
            Party::Member(name) => self.first_addresses_of(name, sender, unlisted),
            // A stranger who has never come here is sent nothing.
            Party::Outsider(_) if self.subscriptions.count_held_by(recipient) == 0 => Vec::new(),
            Party::Outsider(address) => vec![address.clone()],
        };
        addresses
            .iter()
            .filter(|address| !has_any || is_there(address))
            .filter_map(|address| self.personal_subscription_at(recipient, address, head))
            .collect()
    }

    /// Gives the subscription that brings answers back to where a sender writes from, if they lack it.
    pub(crate) fn way_back_to(&self, sender: &Caller, head: Cursor) -> Option<Subscription> {
        self.personal_subscription_at(&sender.party()?, &sender.sender.address, head)
    }

    /// A network that the gateway has merely joined is tried only for a sender who chats in another protocol, or if
    /// there is nothing else. Its own users can write to each other without the gateway.
    fn first_addresses_of(
        &self,
        name: &PrincipalName,
        sender: &Caller,
        unlisted: Unlisted,
    ) -> Vec<Address> {
        let is_listed = self.directory.is_in_copy(name);
        let is_guessed = unlisted == Unlisted::Try && sender.is_authenticated;
        if !self.is_active(name) || !(is_listed || is_guessed) {
            return Vec::new();
        }
        let mut hosted = Vec::new();
        let mut joined = Vec::new();
        // Of a scheme's addresses, the last is the likeliest to exist.
        for address in self.directory.member(name).addresses.into_iter().rev() {
            let takes_chat = self.reach_of(&address).is_some_and(|it| it.takes_chat);
            let is_same_scheme = |other: &Address| other.scheme() == address.scheme();
            if !takes_chat || hosted.iter().chain(&joined).any(is_same_scheme) {
                continue;
            }
            if !self.is_hosted(&address) {
                if sender.via != Some(address.scheme()) {
                    joined.push(address);
                }
            } else if is_listed {
                hosted.push(address);
            }
        }
        if hosted.is_empty() || self.is_chat_address(&sender.sender.address) {
            hosted.append(&mut joined);
        }
        hosted
    }

    /// Makes the widest personal subscription that the rules allow, unless the address has one or has given it up.
    fn personal_subscription_at(
        &self,
        holder: &Party,
        address: &Address,
        head: Cursor,
    ) -> Option<Subscription> {
        let carrier = self.carrier_of(address)?;
        let takes_chat = carrier.reach.is_some_and(|reach| reach.takes_chat);
        let is_the_gateway = carrier.account.as_deref() == Some(address.name());
        let was_given_one = self.endpoint(address).is_some_and(|it| it.greeted);
        let mut held = self.subscriptions.delivered_to(address);
        let has_one = held.any(|held| held.terms.audience == Audience::Personal);
        let is_full = self.subscriptions.len() >= MAX_SUBSCRIPTIONS;
        if !takes_chat || is_the_gateway || was_given_one || has_one || is_full {
            return None;
        }
        let subscription_to = |channel| {
            Subscription::pending(Terms {
                holder: Some(holder.clone()),
                scope: Scope {
                    channel,
                    depth: Depth::Tree,
                },
                audience: Audience::Personal,
                filter: Filter::default(),
                endpoint: Some(address.clone()),
            })
        };
        // A network that the gateway has merely joined may be less private than the channel of a personal event.
        let everywhere = self.is_hosted(address).then(Channel::root);
        let wanted = everywhere
            .into_iter()
            .chain([chat_channel()])
            .map(subscription_to)
            .find(|wanted| self.ruling_on(wanted) == Ruling::Allow)?;
        self.settled(&wanted, head)
    }

    /// Says which personal messages a subscription to them will never get, if there are such.
    pub(crate) fn note_on(&self, terms: &Terms) -> Option<String> {
        let covers_chat =
            terms.scope.covers(&chat_channel()) || chat_channel().contains(&terms.scope.channel);
        if terms.audience != Audience::Personal || !covers_chat {
            return None;
        }
        let holder = terms.holder.as_ref()?;
        let own_scheme = terms.endpoint.as_ref().map(Address::scheme);
        self.carriers.iter().find_map(|(scheme, carrier)| {
            let write_note = carrier.reach?.missed_personals?;
            let account = carrier.account.as_deref()?;
            (own_scheme != Some(scheme)).then(|| write_note(account, holder))
        })
    }
}
