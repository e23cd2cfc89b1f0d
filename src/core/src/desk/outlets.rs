//! The outlet of a running program, which subscribes to many channels at once and takes them all with it.

use std::sync::Arc;

use jiff::Timestamp;

use super::subscriptions::MAX_FOR_ONE_ENDPOINT;
use super::{Answer, Desk, Objection, Office, SubscriptionView, Wish, carry_out};
use crate::state::{Endpoint, Fact};
use crate::store::Cursor;
use crate::subscription::{Subscription, Subscriptions, Terms};
use crate::{Address, DefaultSubscription, Scope, Standing};

/// Anybody can claim any name, so such names cannot fill the gateway beyond this.
const MAX_ON_TRUST: usize = 100_000;

impl Desk {
    /// Subscribes one of the caller's outlets, in one sync. Wishes that the rules refuse are left out.
    pub async fn subscribe_outlet(self, outlet: Address, wishes: Vec<Wish>) -> Answer<()> {
        carry_out(self.core.shared_turn().await?, async move {
            let person = self.person_at_own(&outlet)?;
            let mut wanted = Vec::new();
            for wish in wishes {
                match self.draw_up(Wish { endpoint: Some(outlet.clone()), ..wish }) {
                    Err(Objection::Denied(_)) => {}
                    drawn => wanted.push(drawn?),
                }
            }
            let changed = self.changes_among(&outlet, wanted)?;
            let is_closed = |address: &&Address| self.core.state.read().endpoint(address).is_none();
            // No code was sent to them, so they are forgotten as soon as they are out of use.
            let open = |address| Endpoint { asked: Timestamp::UNIX_EPOCH, ..self.core.endpoint_at(address) };
            let endpoints = [&person, &outlet].into_iter().filter(is_closed).map(open).map(Fact::Endpoint);
            self.core.record(endpoints.chain(changed.iter().cloned().map(Fact::Subscription)).collect()).await?;
            for application in changed.iter().filter(|held| held.standing == Standing::Pending) {
                self.core.tell_owners(application).await?;
            }
            Ok(())
        })
        .await
    }

    /// Makes this the one subscription of an outlet that has agreed to it in its own protocol. A new outlet gets the
    /// events after `since`, which is when it was asked.
    pub async fn subscribe_agreed(self, wish: Wish, since: Cursor, ends: Timestamp) -> Answer<SubscriptionView> {
        carry_out(self.core.shared_turn().await?, async move {
            let desk = self.keeping_nameless();
            let wanted = Subscription { confirmed: true, ends: Some(ends), ..desk.draw_up(wish)? };
            let (core, view) = (&desk.core, desk.enter(wanted).await?);
            let Some(outlet) = &view.endpoint else { return Ok(view) };
            let held: Vec<_> = core.state.read().subscriptions.delivered_to(outlet).cloned().collect();
            let (this, others): (Vec<_>, Vec<_>) = held.into_iter().partition(|held| held.id == view.id);
            core.erase(others.into_iter().map(Fact::Subscription).collect()).await?;
            if core.state.read().endpoint(outlet).is_none() {
                let backdated =
                    this.iter().map(|held| Fact::Subscription(Subscription { since, ..(**held).clone() }.into()));
                core.record(
                    backdated.chain([Fact::Endpoint(Endpoint { start: since, ..core.endpoint_at(outlet) })]).collect(),
                )
                .await?;
                core.state
                    .read()
                    .destination_at(outlet)
                    .into_iter()
                    .for_each(|destination| destination.call(core, None));
            }
            Ok(view)
        })
        .await
    }

    /// Ends those of the wishes that the outlet has.
    pub async fn unsubscribe_outlet(self, outlet: Address, wishes: Vec<Wish>) -> Answer<()> {
        carry_out(self.core.turn_alone().await?, async move {
            self.person_at_own(&outlet)?;
            let held = |Wish { channel, depth, audience, filter, .. }: Wish| {
                let (holder, scope, endpoint) = (self.caller.party(), Scope { channel, depth }, Some(outlet.clone()));
                self.core
                    .state
                    .read()
                    .subscriptions
                    .get(Terms { holder, scope, audience, filter, endpoint }.id())
                    .cloned()
            };
            Ok(self.core.erase(wishes.into_iter().filter_map(held).map(Fact::Subscription).collect()).await?)
        })
        .await
    }

    fn person_at_own(&self, outlet: &Address) -> Answer<Address> {
        let person = self.core.state.read().person_at(outlet);
        match self.caller.addresses.contains(&person) {
            true => Ok(person),
            false => Err(Objection::Denied("this endpoint is somebody else's".into())),
        }
    }

    /// Those that are not held already just so, in the standing that the rules give them.
    fn changes_among(&self, outlet: &Address, wanted: Vec<Subscription>) -> Answer<Vec<Arc<Subscription>>> {
        let (state, head) = (self.core.state.read(), self.core.head());
        let settled = wanted.into_iter().map(|drawn| Arc::new(state.settled(&drawn, head).unwrap_or(drawn)));
        let changed: Vec<_> = settled.filter(|new| state.subscriptions.get(new.id) != Some(new)).collect();
        let added = changed.iter().filter(|new| state.subscriptions.get(new.id).is_none()).count();
        let is_full = state.subscriptions.count_delivered_to(outlet) + added > MAX_FOR_ONE_ENDPOINT
            || (self.caller.is_on_trust && state.subscriptions.len() + added > MAX_ON_TRUST);
        if added > 0 && is_full {
            return Err(Objection::TooMany(format!(
                "a program may have {MAX_FOR_ONE_ENDPOINT} subscriptions, and names on trust {MAX_ON_TRUST}; remove some"
            )));
        }
        Ok(changed)
    }
}

impl Office {
    /// The site's default subscriptions, for an outlet that asks for them.
    pub fn default_wishes(&self) -> Vec<Wish> {
        let wish = |DefaultSubscription { channel, depth, audience, filter }: DefaultSubscription| Wish {
            depth,
            audience,
            filter,
            ..Wish::new(channel, None)
        };
        self.core.setup().defaults.iter().map(|(_, default)| wish(default.clone())).collect()
    }

    /// Ends the subscriptions that `choose` gives, whoever's they are.
    pub(crate) async fn end<F>(&self, choose: F) -> Answer<()>
    where
        F: FnOnce(&Subscriptions) -> Vec<Arc<Subscription>> + Send + 'static,
    {
        let core = Arc::clone(&self.core);
        carry_out(core.turn_alone().await?, async move {
            let held = choose(&core.state.read().subscriptions).into_iter().map(Fact::Subscription).collect();
            Ok(core.erase(held).await?)
        })
        .await
    }
}
