//! What a hosted service does for the person at an address, who need not be there to ask.

use std::sync::Arc;
use std::time::Duration;

use super::notices::Notice;
use super::{Answer, SubscriptionView, carry_out};
use crate::gateway::Core;
use crate::state::{Fact, State};
use crate::subscription::Subscription;
use crate::{Address, Party, Port, Standing, SubscriptionId, Tidings};

/// An answer that waits longer for its way out is of no more use.
const ANSWER_LIFE: Duration = Duration::from_secs(24 * 3600);

impl Port {
    pub fn subscription(&self, id: SubscriptionId) -> Option<SubscriptionView> {
        let state = self.office.core.state.read();
        state.views_of(state.subscriptions.get(id).into_iter()).pop()
    }

    /// Those that go to a person's address or to any outlet of theirs, whoever holds them.
    pub fn subscriptions_of(&self, person: &Address) -> Vec<SubscriptionView> {
        let state = self.office.core.state.read();
        state.views_of(state.reaching(person))
    }

    /// Pauses all that goes to a person who cannot be reached. Each subscription shows the reason.
    pub async fn suspend(&self, person: Address, reason: String) -> Answer<()> {
        let core = Arc::clone(&self.office.core);
        carry_out(core.turn_alone().await?, async move {
            let paused = {
                let (state, head) = (core.state.read(), core.head());
                let pause = |held: &Arc<Subscription>| Subscription {
                    reason: Some(reason.clone()),
                    ..held.moved(Standing::Paused, head)
                };
                let active = state.reaching(&person).filter(|held| held.standing == Standing::Active);
                active.map(|held| Fact::Subscription(pause(held).into())).collect()
            };
            tracing::warn!(
                to = person.as_str(),
                reason,
                "subscriber is paused; `windrose subscription resume` undoes it"
            );
            Ok(core.record(paused).await?)
        })
        .await
    }

    pub fn addressee(&self, to: &Address) -> Answer<Addressee> {
        let core = Arc::clone(&self.office.core);
        let to = core.state.read().spell_endpoint(to)?;
        Ok(Addressee { core, to })
    }
}

/// Somebody who is to be sent the gateway's word, once.
pub struct Addressee {
    core: Arc<Core>,
    to: Address,
}

impl Addressee {
    /// Counts the answer against whoever asked for it.
    pub fn count_asker(&self, asker: &str) -> Answer<()> {
        self.core.codes.count_for_caller("answers", asker)
    }

    /// Counts it against an address that may have been forged, within the same limit as codes.
    pub fn count_unproved(&self) -> Answer<()> {
        self.core.codes.count_to_address("codes", &self.to)
    }

    pub async fn send(self, subject: String, advice: String, tidings: Tidings) -> Answer<()> {
        let Self { core, to } = self;
        let _turn = core.shared_turn().await?;
        core.open_endpoint(&to).await?;
        let (tidings, ttl) = (Some(tidings), Some(ANSWER_LIFE));
        Ok(core
            .tell(Party::Outsider(to), &Notice { tag: "answer", subject, advice, tidings, ttl, ..Notice::default() })
            .await?)
    }
}

impl State {
    fn reaching<'a>(&'a self, person: &'a Address) -> impl Iterator<Item = &'a Arc<Subscription>> {
        let is_theirs = |endpoint: &Address| self.person_at(endpoint) == *person;
        self.subscriptions.delivered_under(person).filter(move |held| held.terms.endpoint.iter().any(is_theirs))
    }
}
