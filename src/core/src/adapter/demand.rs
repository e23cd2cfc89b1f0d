//! Telling an adapter which classes its link's `*` wants, and telling subscribers of those that they cannot have.

use std::collections::{BTreeSet, HashSet};
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::Port;
use crate::log::store::StoreError;
use crate::model::{Channel, SubscriptionId};
use crate::policy::{MAX_CLASSES, Subscription};

/// A burst of joins makes one change for the adapter.
const PAUSE: Duration = Duration::from_millis(20);
/// A round reads all subscriptions. The pause after it is so many times as long, which bounds its share of a core.
const PAUSE_FACTOR: u32 = 20;
const RETRY_AFTER: Duration = Duration::from_secs(5);
const TOLD_AT_ONCE: usize = 100;

/// Folded names of classes.
pub type ClassNames = BTreeSet<String>;

/// The classes that an adapter is to take in for its link's `*`. There are none while it has no such link.
pub struct Demand {
    wanted: watch::Receiver<ClassNames>,
    refused: watch::Sender<ClassNames>,
}

impl Demand {
    pub fn wanted(&mut self) -> ClassNames {
        self.wanted.borrow_and_update().clone()
    }

    /// Completes when [`Self::wanted`] has another answer. This may be cancelled and called again.
    pub async fn changed(&mut self) {
        if self.wanted.changed().await.is_err() {
            pending().await
        }
    }

    /// Names all classes that the far side keeps from the gateway. Their subscribers are told, and so are later ones.
    pub fn set_refused(&self, classes: ClassNames) {
        self.refused.send_replace(classes);
    }
}

impl Port {
    /// Follows the demand until the adapter stops.
    pub fn demand(&self) -> Demand {
        let follower = Follower {
            port: self.clone(),
            wanted: watch::Sender::default(),
            told: HashSet::new(),
        };
        let changes = self.control.changes();
        // The first answer must be whole, or a restart would give up the classes of the last run.
        follower.survey(&ClassNames::new());
        let demand = Demand {
            wanted: follower.wanted.subscribe(),
            refused: watch::Sender::default(),
        };
        let task = follower.run(changes, demand.refused.subscribe());
        self.adapter.own_tasks.spawn_until_stopped(task);
        demand
    }
}

/// Why nothing comes in from a class that is in demand.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Obstacle {
    Refused,
    OverLimit,
}

impl Obstacle {
    fn advice(self) -> String {
        let cause = match self {
            Self::Refused => "It is restricted, and the gateway may not read it".into(),
            Self::OverLimit => {
                format!("The gateway already follows {MAX_CLASSES} classes on demand")
            }
        };
        format!(
            "{cause}. What is said here is still sent there. Ask the operator for a link that names the class."
        )
    }
}

struct Follower {
    port: Port,
    wanted: watch::Sender<ClassNames>,
    /// This only spares the store, which drops a repeated notice by itself.
    told: HashSet<(SubscriptionId, Timestamp, Obstacle)>,
}

impl Follower {
    async fn run(
        mut self,
        mut changes: watch::Receiver<()>,
        mut refused: watch::Receiver<ClassNames>,
    ) {
        loop {
            let began = Instant::now();
            let unserved = self.survey(&refused.borrow_and_update());
            let pause = PAUSE.max(began.elapsed() * PAUSE_FACTOR);
            let has_failed = self.tell(unserved).await.is_err();
            sleep(pause).await;
            tokio::select! {
                Ok(()) = changes.changed() => {}
                Ok(()) = refused.changed() => {}
                () = sleep(RETRY_AFTER), if has_failed => {}
                else => return,
            }
        }
    }

    /// Hands the adapter what is wanted now, and gives the subscriptions that get nothing from their class.
    fn survey(&self, refused: &ClassNames) -> Vec<(Arc<Subscription>, Obstacle)> {
        let state = self.port.control.services.policy.read();
        let link = state.setup.on_demand_link(self.port.adapter_name());
        let mut wanted = ClassNames::new();
        let mut unserved = Vec::new();
        if let Some(link) = link.filter(|link| link.leg.direction.takes_in()) {
            let mut note = |class: &Channel, obstacle| {
                unserved.extend(
                    state
                        .demand_for(link, class)
                        .map(|held| (Arc::clone(held), obstacle)),
                );
            };
            for class in state.classes_in_demand(link) {
                if wanted.len() == MAX_CLASSES {
                    note(&class, Obstacle::OverLimit);
                    continue;
                }
                if refused.contains(class.folded_top()) {
                    note(&class, Obstacle::Refused);
                }
                wanted.insert(class.folded_top().to_owned());
            }
        }
        drop(state);
        if *self.wanted.borrow() != wanted {
            self.wanted.send_replace(wanted);
        }
        unserved
    }

    async fn tell(
        &mut self,
        mut unserved: Vec<(Arc<Subscription>, Obstacle)>,
    ) -> Result<(), StoreError> {
        let key =
            |(held, obstacle): &(Arc<Subscription>, Obstacle)| (held.id, held.changed, *obstacle);
        let all = unserved.iter().map(key).collect();
        unserved.retain(|one| !self.told.contains(&key(one)));
        let notifier = &self.port.control.services.notifier;
        let protocol = self.port.adapter.info.protocol;
        for group in unserved.chunks(TOLD_AT_ONCE) {
            let mut notices = Vec::new();
            for (held, obstacle) in group {
                let advice = obstacle.advice();
                notices.push(async move {
                    notifier
                        .notify_of_missing_class(held, protocol, &advice)
                        .await
                });
            }
            try_join_all(notices).await?;
        }
        self.told = all;
        Ok(())
    }
}
